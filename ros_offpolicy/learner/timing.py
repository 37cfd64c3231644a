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
from ros_offpolicy.learner.training import MOST_THREADS, Training

_TURN_SECONDS, _MOST_UPDATES = 0.05, 64
"""Turns are short, so that new data and a stop are never kept waiting."""
_LEAST_TRIALS, _TRIALS, _REMEMBERED = 3, 8, 24
"""In turns. The first few on more threads are slow, until the kernel has spread those over the cores."""
_FIRST_PAUSE, _LONGEST_PAUSE = 4.0, 16.0
"""Between trials. The pause doubles, because the load changes most while robots are still starting."""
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
        self._pause, self._next_trials, self._count = _FIRST_PAUSE, -math.inf, 1

    def take(self, owed: int, robots_can_wait: bool) -> None:
        """Do some of the owed updates. The robots' cores are used only while they would be waiting for the learner."""
        # Adam's averages for dead units decay into denormals, which are slow. ONNX Runtime's first session resets this.
        torch.set_flush_denormal(True)
        if self._clock() >= self._next_trials:
            self._next_trials, self._pause = self._clock() + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
            self._seconds.clear()
        long = min(self._seconds[self._usual], default=0) > _WORTH_SHARING
        greedy = long and robots_can_wait and self._pacing.behind()
        if (threads := self._choose(self._modest + self._greedy * greedy)) != torch.get_num_threads():
            torch.set_num_threads(threads)
        count, started = min(owed, self._count), self._clock()
        self._training.update(count, self._pacing)
        self._seconds[threads].append((self._clock() - started) / count)
        self._count = max(1, min(_MOST_UPDATES, int(_TURN_SECONDS / self._seconds[threads][-1])))

    def _choose(self, counts: list[int]) -> int:
        """A count's trials follow each other, or TD3's actor updates could all fall to one count."""
        costs: dict[int, float] = {}
        for threads in counts:
            seconds = self._seconds[threads]
            hopeless = len(seconds) >= _LEAST_TRIALS and min(seconds) > _HOPELESS * costs.get(self._usual, math.inf)
            if len(seconds) < _TRIALS and not hopeless:
                return threads
            costs[threads] = statistics.median(seconds) * (1 if threads == self._usual else _CLEAR_GAIN)
        return min(counts, key=costs.__getitem__)
