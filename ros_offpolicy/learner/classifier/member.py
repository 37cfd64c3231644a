"""One of a classifier's small networks. It sees cameras as the apprentice does, through keypoints of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn

from ros_offpolicy.core.spaces import Arrays, Spaces, is_image
from ros_offpolicy.learner.algorithms.features import Features
from ros_offpolicy.learner.classifier.labels import Labelled
from ros_offpolicy.learner.replay.normalizer import Normalizer, from_zero
from ros_offpolicy.learner.vision.finding import MOST_STARTS, Finding
from ros_offpolicy.learner.vision.keypoints import Augmentation, Keypoints
from ros_offpolicy.learner.vision.recipe import Recipe

_UPDATES = 500
_WIDTH = 32
_RATE = 1e-2
_LASSO = 0.015
_NOISE = 0.2
_DOUBT = 4.0
"""A step that is no success weighs its certainty to this power."""
_BATCH = 64
_BATCH_OF_FRAMES = 8
"""A batch holds so many successes, as many other steps, and as many of those that look most like a success."""
_RESCORED_EVERY = 25
_FRAMES_RESCORED_EVERY = 100
_MOST_FRAMES = 1500
"""Steps whose frames are decoded for training, at most."""
_POINT_SCALE = 4.0
"""It gives keypoints about the spread of the other features."""
_AT_ONCE = 32


class Member(nn.Module):
    def __init__(self, inputs: dict[str, Any]) -> None:
        super().__init__()
        self._cameras = {key: space for key, space in inputs.items() if is_image(space)}
        others = Dict([(key, space) for key, space in inputs.items() if key not in self._cameras])
        self._from_zero, self._others = Normalizer(Spaces(others, None, {}), None, 0), list(others)
        self.features = Features(from_zero(others)) if self._others else None
        self.keypoints: Any = nn.ModuleList(Keypoints(space, Recipe()) for space in self._cameras.values())
        size = (self.features.size if self.features else 0) + 2 * Recipe().keypoints * len(self._cameras)
        self.layers: Any = nn.Sequential(nn.Linear(size, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    def forward(self, observations: dict[str, Tensor], noise: float = 0.0) -> Tensor:
        parts = [self.features(self._vectors(observations))] if self.features else []
        for key, network in zip(self._cameras, self.keypoints, strict=True):
            parts.append(_POINT_SCALE * network(observations[key]).flatten(1))
        seen = torch.cat(parts, 1)
        return self.layers(seen + noise * torch.randn_like(seen) if noise else seen)[:, 0]

    @torch.no_grad()
    def logits(self, count: int, seen: Callable[[np.ndarray], dict[str, Any]]) -> Tensor:
        """Of so many observations, which `seen` gives by their numbers."""
        parts = np.array_split(np.arange(count), count // _AT_ONCE + 1 if self._cameras else 1)
        return torch.cat([self(_tensors(seen(part))) for part in parts])

    def fit(self, episodes: list[Labelled], random: np.random.Generator) -> None:
        self._fit_features(episodes)
        steps = [self._chosen_steps(episode, len(episodes), random) for episode in episodes]
        parts = [episode.seen(own) for episode, own in zip(episodes, steps, strict=True)]
        seen = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        success = np.concatenate([episode.success[own] for episode, own in zip(episodes, steps, strict=True)])
        certainty = np.concatenate([episode.certainty[own] for episode, own in zip(episodes, steps, strict=True)])
        some = episodes[:: 1 + len(episodes) // MOST_STARTS] if self._cameras else []
        starts = [episode.seen(np.zeros(1, int)) for episode in some]
        self._train(seen, success, ~success * certainty**_DOUBT, starts, random)

    def _train(
        self,
        seen: Arrays,
        success: np.ndarray,
        weights: np.ndarray,
        starts: list[Arrays],
        random: np.random.Generator,
    ) -> None:
        size, every = (_BATCH_OF_FRAMES, _FRAMES_RESCORED_EVERY) if self._cameras else (_BATCH, _RESCORED_EVERY)
        augment = {key: Augmentation(space, Recipe(), torch.device("cpu")) for key, space in self._cameras.items()}
        findings = [
            Finding(network, augment[key], [start[key][0] for start in starts], Recipe())
            for key, network in zip(self._cameras, self.keypoints, strict=True)
        ]
        optimizer = torch.optim.Adam(self.parameters(), _RATE, fused=True)
        signs, hard = torch.tensor([1.0] * size + [-1.0] * 2 * size), weights

        def take(rows: np.ndarray) -> dict[str, Any]:
            return {key: part[rows] for key, part in seen.items()}

        for number in range(1, _UPDATES + 1):
            if number % every == 0:
                hard = weights * (self.logits(len(success), take).sigmoid().numpy() + 1e-6)
            batch = take(np.concatenate([random.choice(len(p), size, p=p / p.sum()) for p in (success, weights, hard)]))
            batch |= {key: change(batch[key], random) for key, change in augment.items()}
            loss = nn.functional.softplus(-signs * self(_tensors(batch), _NOISE)).mean()
            lasso = self.layers[0].weight.norm(dim=0).sum() + self.layers[2].weight.norm()
            optimizer.param_groups[0]["lr"] = _RATE * (1 - number / (_UPDATES + 1))
            optimizer.zero_grad()
            sum((finding.loss(random) for finding in findings), loss + _LASSO * lasso).backward()
            optimizer.step()

    def _fit_features(self, episodes: list[Labelled]) -> None:
        if not self.features:
            return
        inputs = [self._vectors(_tensors(episode.observations)) for episode in episodes]
        everywhere = {key: torch.cat([own[key] for own in inputs]) for key in self._others}
        ends = [(own, int(e.success.argmax())) for e, own in zip(episodes, inputs, strict=True) if e.success.any()]
        self.features.fit([{key: part[: end + 1] for key, part in own.items()} for own, end in ends], everywhere)

    def _chosen_steps(self, episode: Labelled, episodes: int, random: np.random.Generator) -> np.ndarray:
        """With cameras, an episode's share of the frames. Its first success and its last step are among them."""
        count = len(episode.success)
        if not self._cameras:
            return np.arange(count)
        drawn = random.permutation(count)[: _MOST_FRAMES // episodes]
        return np.union1d(drawn, [episode.success.argmax(), count - 1])

    def _vectors(self, observations: dict[str, Tensor]) -> dict[str, Tensor]:
        return self._from_zero({key: observations[key] for key in self._others})


def _tensors(observations: dict[str, Any]) -> dict[str, Tensor]:
    return {key: torch.as_tensor(part) for key, part in observations.items()}
