"""A person's word on an episode, success or failure, and which episode it is about."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ros_offpolicy.core.outcomes import MARKABLE

Amend = Callable[[bool, float], None]
"""Given the mark, and what it adds to the reward of the episode's last step."""
REACTION_SECONDS = 1.0
"""Nobody judges an episode so soon after its start, so a word in that time is about the one before."""


@dataclass
class _Markable:
    number: int
    rescore: Callable[[bool], float]
    noticed_at: float
    amend: Amend | None = None
    over: bool = False


class Marks:
    """One for the episode under way waits for its step. One for an episode that has ended amends that."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.pending: bool | None = None
        self.numbering: Callable[[], int] = itertools.count().__next__
        """Gives the number of the episode that begins."""
        self._clock, self._lock = clock, threading.RLock()
        self._episodes: deque[_Markable] = deque(maxlen=MARKABLE)

    def meant(self, age: float = 0.0) -> int | None:
        """The number of the episode that a person meant `age` seconds ago. None if none has begun."""
        with self._lock:
            noticed = [episode for episode in self._episodes if episode.noticed_at <= self._clock() - age]
            return noticed[-1].number if noticed else self._episodes[0].number if self._episodes else None

    def give(self, success: bool, number: int | None = None) -> int:
        """On any thread. Returns the episode's number, or raises ValueError if the mark would be lost."""
        with self._lock:
            if not self._episodes:
                raise ValueError("no episode of a topic environment has begun")
            number = self.meant() if number is None else number
            episode = next((episode for episode in self._episodes if episode.number == number), None)
            if episode and episode.amend:
                episode.amend(success, episode.rescore(success))
            elif episode and not episode.over:
                self.pending = success
            else:
                raise ValueError("the episode is over, and has no stored step to put that on")
            return episode.number

    def take(self, seconds: float = 0.0) -> bool | None:
        """For the step that ends so many seconds into the episode, on the robot's clock, which may run fast."""
        with self._lock:
            if seconds >= REACTION_SECONDS:
                self._notice()
            mark, self.pending = self.pending, None
            return mark

    def note_idle(self) -> None:
        """Nothing has been done in the episode so far, so a word is still about the one before."""
        with self._lock:
            self._episodes[-1].noticed_at = self._clock() + REACTION_SECONDS

    def begin_episode(self, rescore: Callable[[bool], float]) -> None:
        with self._lock:
            number, self.pending = self.numbering(), None
            if self._episodes and self._episodes[-1].number == number:  # it ended before its first step
                self._episodes.pop()
            self._episodes.append(_Markable(number, rescore, self._clock() + REACTION_SECONDS))

    def end_episode(self) -> None:
        with self._lock:
            if self._episodes:
                self._episodes[-1].over = True

    def offer(self, amend: Amend) -> None:
        """Once the episode's last step has been handed over."""
        with self._lock:
            if self._episodes:
                self._notice()
                self._episodes[-1].amend = amend
                if (mark := self.take()) is not None:
                    self.give(mark, self._episodes[-1].number)

    def _notice(self) -> None:
        if self._episodes:
            self._episodes[-1].noticed_at = min(self._episodes[-1].noticed_at, self._clock())
