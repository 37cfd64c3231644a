"""Replay's observations as the algorithm sees them, with features in place of images."""

from typing import Any

import numpy as np
import torch

from ros_offpolicy.core.spaces import Arrays, Spaces
from ros_offpolicy.core.view import FEATURES
from ros_offpolicy.learner.replay.frames import Frames
from ros_offpolicy.learner.replay.stored_frames import StoredFrames
from ros_offpolicy.learner.vision.encoder import LearnedEncoder

_AT_ONCE = 16


class EncodedFrames(Frames):
    """It holds the frames' ids. Their features are found when they are first drawn."""

    def __init__(self, spaces: Spaces, count: int, encoder: LearnedEncoder, stored: StoredFrames) -> None:
        super().__init__(spaces, count)
        self._encoder, self._stored = encoder, stored
        self._features = np.empty((count, *encoder.space.shape), np.float32)
        self._known = np.zeros(count, bool)
        self._used = self._turn = 0

    def add(self, observations: Arrays, row: int, after: int | None = None) -> int:
        number = super().add(observations, row, after)
        self._known[number] = False
        self._used = max(self._used, number + 1)
        return number

    def take(self, numbers: np.ndarray) -> Arrays:
        unknown = np.unique(numbers[~self._known[numbers]])
        for start in range(0, len(unknown), _AT_ONCE):
            self._encode(unknown[start : start + _AT_ONCE])
        features = self._features[numbers] + self._encoder.errors(len(numbers))
        others = {key: column[numbers] for key, column in self.columns.items() if key not in self._encoder.cameras}
        return others | {FEATURES: features}

    def raw(self, numbers: np.ndarray) -> dict[str, Any]:
        """With a list of images for each camera."""
        found = super().take(numbers)
        return found | {key: self._stored.images(key, found[key]) for key in self._encoder.cameras}

    def states(self, numbers: np.ndarray) -> np.ndarray:
        parts = [self.columns[key][numbers].reshape(len(numbers), -1) for key in self._encoder.vectors]
        return np.hstack([np.zeros((len(numbers), 0), np.float32), *parts])

    def forget(self, count: int | None = None) -> None:
        """The features of so many in turn, or of all."""
        turns = self._turn + np.arange(self._used if count is None else count)
        self._known[turns % max(1, self._used)] = False
        self._turn = (self._turn + len(turns)) % max(1, self._used)

    @torch.no_grad()
    def _encode(self, numbers: np.ndarray) -> None:
        device = self._encoder.mean.device
        inputs = {key: torch.as_tensor(np.array(values), device=device) for key, values in self.raw(numbers).items()}
        self._features[numbers] = self._encoder(inputs)[0][FEATURES].cpu().numpy()
        self._known[numbers] = True
