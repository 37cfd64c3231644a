"""Telling a camera that has frozen from a simulator's still scene. Only a real camera has noise."""

from typing import Any

import numpy as np

from ros_offpolicy.task.observe import images

_EVIDENCE = 5
"""Frames in a row that decide."""
_MOST_FRAMES = 300
"""After so many that did not, no more are decoded."""
_SAMPLED = 32
_NOISE_LEVELS = 0.06
"""Noise changes a pixel by less than this share of the frame's brightest, on average."""


class Freezing:
    def __init__(self) -> None:
        self._last = np.zeros(0, np.uint8)
        self._samples: list[np.ndarray] = []
        self._has_noise: bool | None = None
        self._frames = self._still = self._noisy = 0

    def __call__(self, message: Any) -> bool:
        """Whether this frame repeats the last, from a camera that never would."""
        data, last = np.frombuffer(message.data, np.uint8), self._last
        same, self._last = np.array_equal(data, last), data
        if self._has_noise is None:
            self._weigh(message, same)
        return same and bool(self._has_noise)

    def _weigh(self, message: Any, same: bool) -> None:
        self._frames, self._still = self._frames + 1, (self._still + 1) * same
        if not same:
            self._noisy = (self._noisy + 1) * self._looks_like_noise(message)
        if self._noisy >= _EVIDENCE:
            self._has_noise = True
        elif self._still >= _EVIDENCE or self._frames >= _MOST_FRAMES:
            self._has_noise = False

    def _looks_like_noise(self, message: Any) -> bool:
        """It changes many pixels a little, and each change tends to undo the one before. Motion goes on instead."""
        try:
            pixels = images.decode(message)[0]
        except ValueError:  # observing will say why
            return False
        rows, columns = (max(1, side // _SAMPLED) for side in pixels.shape[:2])
        sample = np.nan_to_num(pixels[::rows, ::columns].astype(float), posinf=0, neginf=0)
        self._samples = [*(old for old in self._samples[-2:] if old.shape == sample.shape), sample]
        if len(self._samples) < 3:
            return False
        before, now = np.diff(self._samples, axis=0)
        undone = np.sign(before * now)
        many = np.count_nonzero(undone) > 0.1 * undone.size
        slight = np.abs(now).mean() < _NOISE_LEVELS * sample.max()
        return bool(many and slight and undone.sum() < -0.15 * np.count_nonzero(undone))
