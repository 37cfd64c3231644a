"""A person's word on an episode: success or failure."""

import threading
from collections.abc import Callable

Amend = Callable[[bool, float], None]
"""Given the mark, and what it adds to the reward of the episode's last step."""


class Marks:
    """One that comes during an episode waits for its step. One that comes after it amends it, until the next begins."""

    def __init__(self) -> None:
        self.pending: bool | None = None
        self._lock = threading.Lock()
        self._rescore: Callable[[bool], float] | None = None
        self._amend: Amend | None = None
        self._over = False

    def give(self, success: bool) -> None:
        """On any thread. Raises ValueError if it would be lost."""
        with self._lock:
            if self._rescore is None:
                raise ValueError("no episode of a topic environment has begun")
            if self._over and not self._amend:
                raise ValueError("the episode is over, and has no stored step to put that on")
            self.pending = success
            self._flush()

    def take(self) -> bool | None:
        with self._lock:
            mark, self.pending = self.pending, None
            return mark

    def begin_episode(self, rescore: Callable[[bool], float]) -> None:
        with self._lock:
            self._rescore, self._amend, self.pending, self._over = rescore, None, None, False

    def end_episode(self) -> None:
        self._over = True

    def offer(self, amend: Amend) -> None:
        """Once the episode's last step has been handed over."""
        with self._lock:
            self._amend = amend
            self._flush()

    def _flush(self) -> None:
        if self.pending is not None and self._amend and self._rescore:
            mark, self.pending = self.pending, None
            self._amend(mark, self._rescore(mark))
