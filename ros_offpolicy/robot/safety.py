"""The safety chain: whether the robot may move, and what of an action may reach it. It is not certified."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from ros_offpolicy.core.log import log

_BUTTON_SECONDS = 1.0


class Interrupted(Exception):
    """The robot may not, or no longer, do what it was doing. The message says why."""


class Safety:
    """The switches that hold a robot. Any thread may turn them.

    Commands are sent while holding `lock`, and `halt` runs under it, so no command can follow a stop.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.lock = threading.Condition()
        self.halt: Callable[[], None] = lambda: None
        self.armed = True
        self.paused = False
        self.stop_reason = ""
        self.closing = False
        self.holds = 0
        """Counts the times that the robot was held, so that an action notices a stop that is already released."""
        self.waiting_for = ""
        self.reset_confirmed: bool | None = None
        self._clock = clock
        self._pressed_at: dict[str, float] = {}

    def obstacle(self) -> str:
        """What must happen before the robot may move; empty if it may."""
        if self.closing:
            return "the node to exit"
        if self.stop_reason:
            return f"a release, after {self.stop_reason} (ros-offpolicy control release)"
        if not self.armed:
            return "arming (ros-offpolicy control arm)"
        return "the end of its pause (ros-offpolicy control resume)" if self.paused else ""

    def wait_for(self, what: str) -> None:
        """Say what the robot waits for, once."""
        if what and what != self.waiting_for and not self.closing:
            log.info(f"waiting for {what}")
        self.waiting_for = what

    def arm(self) -> None:
        self._turn(armed=True)

    def disarm(self) -> None:
        self._turn(armed=False)

    def pause(self) -> None:
        self._turn(paused=True)

    def resume(self) -> None:
        self._turn(paused=False)

    def close(self) -> None:
        self._turn(closing=True)

    def stop(self, reason: str = "an emergency stop") -> None:
        """Stop now, and stay stopped until `release`."""
        first = not self.stop_reason
        self._turn(stop_reason=self.stop_reason or reason)
        if first:
            log.warning(f"stopped by {reason}")

    def button(self, topic: str, pressed: bool) -> None:
        """A message on an emergency stop topic. False does not release, but allows a release."""
        self._pressed_at[topic] = self._clock() if pressed else -math.inf
        if pressed:
            self.stop()

    def release(self) -> None:
        with self.lock:
            for topic, pressed_at in list(self._pressed_at.items()):
                if self._clock() - pressed_at < _BUTTON_SECONDS:
                    raise ValueError(f"{topic} still says true")
            self._turn(stop_reason="")

    def confirm_reset(self) -> None:
        if self.reset_confirmed is None:
            raise ValueError("no manual reset is being waited for")
        self._turn(reset_confirmed=True)

    def _turn(self, **switches: Any) -> None:
        with self.lock:
            was_free = not self.obstacle()
            vars(self).update(switches)
            self.lock.notify_all()
            if was_free and self.obstacle():
                self.holds += 1
                self.halt()


def limit(action: Any, space: spaces.Box, previous: np.ndarray | None = None, change: Any = None) -> np.ndarray:
    """The action within its bounds, and within `change` of the previous one."""
    action = np.asarray(action, np.float32).reshape(space.shape)
    if not np.isfinite(action).all():
        raise Interrupted(f"an action that is not finite, {action}")
    if change is not None and previous is not None:
        if not np.isfinite(previous).all():
            raise Interrupted(f"a position that is not known, {previous}")
        action = np.clip(action, previous - change, previous + change)
    return np.clip(action, space.low, space.high).astype(np.float32)
