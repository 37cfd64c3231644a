"""The acting code's signs of life."""

import contextlib
import math
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterator

from ros_offpolicy.core.errors import is_the_users
from ros_offpolicy.ros.guard.channel import Shared
from ros_offpolicy.task.calls import slow_call

_all: "weakref.WeakSet[Pulse]" = weakref.WeakSet()


class Pulse:
    """Of one environment. Only the thread that last stepped or reset it counts."""

    def __init__(self) -> None:
        self.shared = Shared()
        self._thread, self._stepped_at, self._excuses = threading.get_ident(), -math.inf, 0
        self._company: list[Pulse] = []
        _all.add(self)

    def on_its_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def begin(self, stepping: bool) -> None:
        """A step also vouches for the environments that take turns with this one, as the parts of one robot do."""
        self._thread = threading.get_ident()
        self._company = [p for p in list(_all) if stepping and p.on_its_thread() and p._stepped_at > self._stepped_at]
        if stepping:
            self._stepped_at = time.monotonic()
        self.beat()

    def beat(self) -> None:
        if self.on_its_thread():
            for pulse in (self, *self._company):
                pulse.shared.pulse = math.inf if pulse._excuses else time.monotonic()

    @contextlib.contextmanager
    def excused(self) -> Iterator[None]:
        """Around code that may take as long as it likes, so long as the process runs."""
        pulses = [self, *self._company]
        try:
            for pulse in pulses:
                pulse._excuses += 1
            self.beat()
            yield
        finally:
            for pulse in pulses:
                pulse._excuses -= 1
            self.beat()

    def running_code(self, timeout: float | None) -> str:
        """What has kept the thread busy. Code that held the GIL has returned before anyone can look at the stack."""
        frame = sys._current_frames().get(self._thread)
        stack = [(inner.f_code, line) for inner, line in traceback.walk_stack(frame)] if frame else []
        users = (
            f"{code.co_name} ({code.co_filename}:{line})" for code, line in stack if is_the_users(code.co_filename)
        )
        return slow_call((timeout or math.inf) / 2) or next(users, "a wrapper, a library or the policy")
