"""Updates in short turns, each computed in the way that is fastest on this machine under its present load.

The CPU's name does not tell. Cores may be busy, shared or under a quota, and torch's BLAS can run at half of a
CPU's speed. So the ways are timed in the run itself. They differ only in rounding.
"""

import math
import os
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

import torch

from ros_offpolicy.core.log import log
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


class Way(NamedTuple):
    threads: int
    blas: str = "torch"


class TimedUpdates:
    def __init__(self, training: Training, pacing: Pacing, clock: Callable[[], float] = time.monotonic) -> None:
        self._training, self._pacing, self._clock = training, pacing, clock
        self._tuned = training.tuned
        self._usual = self._in_use = usual = Way(torch.get_num_threads())
        free = training.device.type == "cpu" and not training.settings.threads
        self._modest = self._ways(usual.threads) + (self._ways(1) if free else [])
        self._greedy = self._ways(min(MOST_THREADS, len(os.sched_getaffinity(0)))) if free else []
        self._seconds: defaultdict[Way, deque[float]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        """Of one update, in each way's latest turns."""
        self._pause, self._next_trials = _FIRST_PAUSE, -math.inf
        self._count, self._announced = 1, {usual}

    def take(self, owed: int, robots_can_wait: bool) -> None:
        """Do some of the owed updates. The robots' cores are used only while they would be waiting for the learner."""
        # Adam's averages for dead units decay into denormals, which are slow. ONNX Runtime's first session resets this.
        torch.set_flush_denormal(True)
        if self._clock() >= self._next_trials:
            self._next_trials, self._pause = self._clock() + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
            self._seconds.clear()
        long = min(self._seconds[self._usual], default=0) > _WORTH_SHARING
        greedy = long and robots_can_wait and self._pacing.behind()
        way = self._choose(self._modest + self._greedy if greedy else self._modest)
        if way != self._in_use:
            self._in_use = way
            torch.set_num_threads(way.threads)
            if self._tuned:
                self._tuned.use_blas(way.blas)
        count, started = min(owed, self._count), self._clock()
        self._training.update(count, self._pacing)
        self._seconds[way].append((self._clock() - started) / count)
        self._count = max(1, min(_MOST_UPDATES, int(_TURN_SECONDS / self._seconds[way][-1])))

    def _ways(self, threads: int) -> list[Way]:
        if not self._tuned:
            return [Way(threads)]
        # NumPy's OpenBLAS takes every core unless it is told otherwise, as the launcher does.
        single = threads == 1 and os.environ.get("OPENBLAS_NUM_THREADS") == "1"
        return [Way(threads, name) for name in self._tuned.products if single or name != "numpy"]

    def _choose(self, ways: list[Way]) -> Way:
        """A way's trials follow each other, or TD3's actor updates could all fall to one way."""
        costs: dict[Way, float] = {}
        for way in ways:
            seconds = self._seconds[way]
            hopeless = len(seconds) >= _LEAST_TRIALS and min(seconds) > _HOPELESS * costs.get(self._usual, math.inf)
            if len(seconds) < _TRIALS and not hopeless:
                return way
            costs[way] = statistics.median(seconds) * (1 if way == self._usual else _CLEAR_GAIN)
        best = min(ways, key=costs.__getitem__)
        if best not in self._announced and len(self._seconds[best]) == _REMEMBERED:
            self._announced.add(best)
            library = "" if best.blas == "torch" else f", with {best.blas}'s matrix products"
            log.info(f"updates are fastest now on {best.threads} of the cores{library}")
        return best
