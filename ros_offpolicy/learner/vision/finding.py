"""Drawing keypoints to the things that lie somewhere else at the start of each episode.

Those are what a task is about. Imitation alone seldom finds a small or dull one: in the examples, the robot's own
motion soon gives away where it is.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ros_offpolicy.learner.vision.keypoints import Augmentation, Keypoints
from ros_offpolicy.learner.vision.recipe import Recipe

MOST_STARTS = 50


class Finding:
    """For one camera, whose first frames of some episodes are `starts`."""

    def __init__(self, network: Keypoints, augment: Augmentation, starts: Sequence[np.ndarray], recipe: Recipe) -> None:
        self._network, self._augment, self._starts, self._recipe = network, augment, np.array(starts), recipe
        patches = network.cut(torch.as_tensor(self._starts, device=network.grid.device))
        beyond = (patches - patches.median(0).values).abs() / recipe.least_difference - 1
        self._things = beyond.clamp(0, 1).mean(3).flatten(1).square()

    def loss(self, random: np.random.Generator) -> Tensor:
        """The cells of those things should be likely under the finders' attention, each of which takes a part."""
        chosen = random.integers(len(self._starts), size=self._recipe.finding_batch_size)
        attention = self._network.attention(self._augment(self._starts[chosen], random, shift=False))
        things, likelihood = self._things[chosen], attention[:, : self._recipe.finders].mean(1)
        return -self._recipe.finding_weight * (things * (likelihood + 1e-6).log()).sum() / (things.sum() + 1)
