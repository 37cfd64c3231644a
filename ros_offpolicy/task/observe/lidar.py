"""A LaserScan as the nearest range in each of a few bins."""

import math
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import ANGLE_TOLERANCE, same_angles


def valid_ranges(scan: Any) -> np.ndarray:
    """NaN where there was no return. Many lidars give 0 for that, and also for what is too near."""
    ranges = np.array(scan.ranges, np.float32)
    return np.where((ranges == 0) & (scan.range_min > 0), np.nan, ranges)


def pool_ranges(ranges: np.ndarray, low: np.ndarray, high: np.ndarray, no_return: str = "low") -> np.ndarray:
    """NaN is ignored, unless a bin has nothing else."""
    if not len(ranges):
        return low
    nearest = np.fmin.reduceat(ranges, np.arange(len(low)) * len(ranges) // len(low))
    return np.clip(np.where(np.isnan(nearest), low if no_return == "low" else high, nearest), low, high)


class Aligner:
    """Gives a scan's ranges over the angles of training. Until those are known, the first scan's become them."""

    def __init__(self, topic: str, name: str, angles: dict[str, list[float]]) -> None:
        self._topic, self._name, self._angles = topic, name, angles
        self._covered: list[float] | None = None

    def __call__(self, scan: Any) -> np.ndarray:
        ranges, step = valid_ranges(scan), scan.angle_increment
        own = [scan.angle_min, scan.angle_min + len(ranges) * step]
        if own[0] == own[1] or not np.isfinite(own).all():
            return ranges
        first, last = wanted = self._angles.setdefault(self._name, own)
        if same_angles(own, wanted):
            self._covered = wanted
            return ranges
        beams = scan.angle_min + step * np.arange(len(ranges))
        along = (math.copysign(1, last - first) * (beams - first) + abs(step) / 2) % math.tau
        inside = np.argsort(along)[: np.count_nonzero(along < abs(last - first))]
        if (len(inside) + 1) * abs(step) >= abs(last - first) - 2 * ANGLE_TOLERANCE:
            self._covered = wanted
        elif self._covered != wanted:  # later on, it is one scan that lost a packet
            raise SettingsError(
                f"{self._topic} covers {own[0]:.2f} to {own[1]:.2f} rad, but training covered {first:.2f} to "
                f"{last:.2f}; use a lidar that sees all of that, or train on this one"
            )
        return ranges[inside]
