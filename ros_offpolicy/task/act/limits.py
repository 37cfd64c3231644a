"""The bounds of an action, and how far it may be from the one before."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ros_offpolicy.core.errors import Interrupted


def limit(
    action: Any,
    space: spaces.Box,
    previous: Any = None,
    change: Any = None,
    joints: list[str] | None = None,
    setting: str = "max_action_change",
) -> np.ndarray:
    """The action within its bounds, and within `change` of the previous one.

    With `joints`, `previous` is where those are now, and a position from which no such action exists is refused.
    """
    action = np.asarray(action, np.float32).reshape(space.shape)
    if not np.isfinite(action).all():
        raise Interrupted(f"an action that is not finite, {action}")
    if change is not None and previous is not None:
        if not np.isfinite(previous).all():
            raise Interrupted(f"a position that is not known, {previous}")
        resting = np.broadcast_to(previous, space.shape)
        beyond = np.flatnonzero((resting + change < space.low) | (resting - change > space.high))
        if joints and len(beyond):
            at, low, high = (values.flat[beyond[0]] for values in (resting, space.low, space.high))
            raise Interrupted(
                f"{joints[beyond[0]]} resting at {at:.4g}, more than {setting} outside its bounds of "
                f"{low:.4g} to {high:.4g}; move it inside them"
            )
        action = np.clip(action, resting - change, resting + change)
    return np.clip(action, space.low, space.high).astype(np.float32)
