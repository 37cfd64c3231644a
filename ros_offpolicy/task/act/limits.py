"""The bounds of an action, how far it may be from the one before, and how often it may turn back."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from ros_offpolicy.core.errors import Interrupted

_REVERSAL_SECONDS = 0.2
"""So no joint oscillates faster than 2.5 Hz, which is about as fast as a hand means to."""
_LAG_KEPT = 0.7


def limit(
    action: Any, space: spaces.Box, previous: Any = None, change: Any = None, from_outside: bool = False
) -> np.ndarray:
    """The action within its bounds, and within `change` of the previous one.

    Where both cannot hold, the bounds win, unless it is a position that ramps in `from_outside`.
    """
    action = np.asarray(action, np.float32).reshape(space.shape)
    if not np.isfinite(action).all():
        raise Interrupted(f"an action that is not finite, {action}")
    action = np.clip(action, space.low, space.high)
    if change is not None and previous is not None:
        if not np.isfinite(previous).all():
            raise Interrupted(f"a position that is not known, {previous}")
        resting = np.broadcast_to(previous, space.shape)
        action = np.clip(action, resting - change, resting + change)
    return (action if from_outside else np.clip(action, space.low, space.high)).astype(np.float32)


def require_near_bounds(at: Any, space: spaces.Box, margin: Any, names: list[str], margin_name: str) -> None:
    """Refuses to start from a position that is more than `margin` outside the bounds."""
    resting = np.broadcast_to(at, space.shape)
    for i in np.flatnonzero((resting + margin < space.low) | (resting - margin > space.high)):
        position, low, high = (values.flat[i] for values in (resting, space.low, space.high))
        raise Interrupted(
            f"{names[i]} resting at {position:.4g}, more than {margin_name} outside its bounds of "
            f"{low:.4g} to {high:.4g}; move it inside them"
        )


class Reversals:
    """Keeps a policy from shaking the robot: a position that has just turned back waits before it does so again.

    A filter would also delay smooth motion, and a policy that imitates what it executed would grow ever slower.
    """

    def __init__(self, steadied: np.ndarray, period: float) -> None:
        self._steadied = steadied
        self._ticks = math.ceil(_REVERSAL_SECONDS / period - 1e-9)
        self.forget()

    def forget(self) -> None:
        self._direction = np.zeros(len(self._steadied))
        self._wait = np.zeros(len(self._steadied), int)
        self._lag = np.zeros(len(self._steadied))

    def hold_back(self, action: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """What a wait has cost is made up over a few ticks, and not in one jump."""
        way = np.where(np.isfinite(action), action - previous, 0)
        waits = self._steadied & (np.sign(way) * self._direction < 0) & (self._wait > 0)
        self._lag = np.where(waits, way, np.clip(_LAG_KEPT * self._lag, np.minimum(way, 0), np.maximum(way, 0)))
        return np.where(waits, previous, np.where(self._lag != 0, action - self._lag, action))

    def note(self, executed: np.ndarray, previous: np.ndarray) -> None:
        direction = np.sign(executed - previous)
        self._wait = np.where(direction * self._direction < 0, self._ticks, self._wait) - 1
        self._direction = np.where(direction != 0, direction, self._direction)
