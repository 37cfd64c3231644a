"""Environments for the benchmarks."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np


class Timed(gymnasium.Wrapper):
    """Pendulum, with steps that take from `low` to `high` seconds. With `log`, each step's end is noted there.

    With `paced`, steps end on a fixed grid, as those of a real control loop do.
    """

    def __init__(self, low=0.0, high=None, log=None, paced=False):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self._range, self._paced, self._due = (low, high or low), paced, 0.0
        self._random = np.random.default_rng()
        self._log = log and os.open(Path(log) / f"{os.getpid()}.steps", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def step(self, action):
        seconds, now = self._random.uniform(*self._range), time.monotonic()
        self._due = (self._due if self._paced and now - self._due < seconds else now) + seconds
        result = self.env.step(action)
        time.sleep(max(0, self._due - time.monotonic()))
        if self._log:
            os.write(self._log, np.float64([time.monotonic(), seconds, *result[0]]).tobytes())
        return result


def scaled_pendulum(scale):
    return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda reward: scale * reward)


def read_steps(folder):
    """For each process: the end time, intended seconds and next observation of each of its steps."""
    return {int(path.stem): np.fromfile(path).reshape(-1, 5) for path in Path(folder).glob("*.steps")}
