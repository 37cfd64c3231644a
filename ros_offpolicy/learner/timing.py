"""Updates in short turns, on the number of threads that is fastest under the machine's present load.

The count of cores does not tell. They may be busy, shared or under a quota, and then a second thread makes an update
several times slower. So the counts are timed in the run itself.
"""

import math
import os
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Callable

import torch

from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.threads import MOST_THREADS, flush_denormals
from ros_offpolicy.learner.training import Training

_TURN_SECONDS, _MOST_UPDATES = 0.05, 64
"""Turns are short, so that new data and a stop are never kept waiting."""
_LEAST_TRIALS, _TRIALS, _REMEMBERED = 2, 4, 12
"""In turns. The first on more threads is slow, until the kernel has spread those over the cores."""
_LEAST_PAUSE, _BEFORE_MORE, _BEFORE_FEWER = 0.5, 30, 200
"""A count that lost is tried again after so many times the seconds that its trial wasted. The speed of fewer threads
depends less on the load, so that is tried less often."""
_CLEAR_GAIN, _HOPELESS = 1.1, 1.5
_WORTH_SHARING = 0.004
"""Seconds. In a shorter update, threads mostly wait for each other."""


class TimedUpdates:
    def __init__(self, training: Training, pacing: Pacing, clock: Callable[[], float] = time.monotonic) -> None:
        self._training, self._pacing, self._clock = training, pacing, clock
        self._usual = torch.get_num_threads()
        free = training.device.type == "cpu" and not training.settings.threads
        self._modest = [self._usual, 1] if free else [self._usual]
        self._greedy = [min(MOST_THREADS, len(os.sched_getaffinity(0)))] if free else []
        self._seconds: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        """Of one update, in the latest turns on each number of threads."""
        self._again: dict[int, float] = {}
        """When each count that has lost is tried again."""

    def take(self, owed: int, robots_can_wait: bool) -> None:
        """Do some of the owed updates. The robots' cores are used only while they would be waiting for the learner."""
        flush_denormals()
        long = min(self._seconds[self._usual], default=0) > _WORTH_SHARING
        greedy = long and robots_can_wait and self._pacing.behind()
        if (threads := self._choose(self._modest + self._greedy * greedy)) != torch.get_num_threads():
            torch.set_num_threads(threads)
        seconds = self._seconds[threads]
        count = min(owed, _MOST_UPDATES, max(1, int(_TURN_SECONDS / seconds[-1])) if seconds else 1)
        started = self._clock()
        self._training.update(count, self._pacing)
        seconds.append((self._clock() - started) / count)

    def _choose(self, counts: list[int]) -> int:
        """A count's trials follow each other, or TD3's actor updates could all fall to one count."""
        now, costs = self._clock(), dict[int, float]()
        for threads in dict.fromkeys(counts):
            seconds = self._seconds[threads]
            if now >= self._again.get(threads, math.inf):
                del self._again[threads]
                seconds.clear()
            bar = _HOPELESS * min(costs.values(), default=math.inf)
            hopeless = len(seconds) >= _LEAST_TRIALS and min(seconds) > bar
            if len(seconds) < _TRIALS and not hopeless and threads not in self._again:
                return threads
            costs[threads] = statistics.median_low(seconds) * (1 if threads == self._usual else _CLEAR_GAIN)
        best = min(costs, key=costs.__getitem__)
        self._again.pop(best, None)
        for threads in costs.keys() - {best, *self._again}:
            turns = min(_TRIALS, len(self._seconds[threads]))
            wasted = turns * max(_TURN_SECONDS, costs[threads]) * (1 - costs[best] / costs[threads])
            self._again[threads] = now + max(_LEAST_PAUSE, wasted * (_BEFORE_MORE if threads > best else _BEFORE_FEWER))
        return best
