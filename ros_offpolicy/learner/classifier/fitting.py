"""Small networks, each of which is judged on episodes that it did not see. The classifier is their average."""

import json
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn

from ros_offpolicy.core.classifier import FORMAT
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.learner.algorithms.features import Features
from ros_offpolicy.learner.classifier.labels import Labelled
from ros_offpolicy.learner.policies.export import to_onnx
from ros_offpolicy.learner.replay.normalizer import Normalizer, from_zero

_FOLDS, _UPDATES, _BATCH, _WIDTH, _RATE = 5, 500, 64, 32, 1e-2
_LASSO, _NOISE, _DOUBT = 0.015, 0.2, 4.0
_FALSE_COST, _LOGITS = 4, np.linspace(0.25, 6, 24)
"""A false success counts as so many misses. The threshold is one of these logits."""


class Member(nn.Module):
    def __init__(self, space: Dict) -> None:
        super().__init__()
        self.features = Features(space)
        self.layers: Any = nn.Sequential(nn.Linear(self.features.size, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        return self.layers(self.features(observations))[:, 0]

    def fit(self, episodes: list[Labelled], inputs: list[dict[str, Tensor]]) -> None:
        everywhere = {key: torch.cat([own[key] for own in inputs]) for key in inputs[0]}
        ends = [(own, int(e.success.argmax())) for e, own in zip(episodes, inputs, strict=True) if e.success.any()]
        self.features.fit([{key: part[: end + 1] for key, part in own.items()} for own, end in ends], everywhere)
        features = self.features(everywhere)
        success, certainty = (
            torch.tensor(np.concatenate(part)) for part in zip(*(e[2:] for e in episodes), strict=True)
        )
        positives, negatives, weights = features[success], features[~success], certainty[~success].float() ** _DOUBT
        optimizer = torch.optim.Adam(self.layers.parameters(), _RATE, fused=True)
        signs = torch.tensor([1.0] * _BATCH + [-1.0] * 2 * _BATCH)
        for number in range(_UPDATES):
            if number % 25 == 0:  # half of the negatives are those that look most like a success
                hard = weights * (self.layers(negatives).detach()[:, 0].sigmoid() + 1e-6)
            drawn = [negatives[torch.multinomial(chances, _BATCH, replacement=True)] for chances in (weights, hard)]
            batch = torch.cat([positives[torch.randint(len(positives), (_BATCH,))], *drawn])
            logits = self.layers(batch + _NOISE * torch.randn_like(batch))[:, 0]
            loss = nn.functional.softplus(-signs * logits).mean()
            size = self.layers[0].weight.norm(dim=0).sum() + self.layers[2].weight.norm()
            optimizer.param_groups[0]["lr"] = _RATE * (1 - number / _UPDATES)
            optimizer.zero_grad()
            (loss + _LASSO * size).backward()
            optimizer.step()


class Detector(nn.Module):
    def __init__(self, spaces: Spaces, keys: list[str]) -> None:
        super().__init__()
        self.spaces, self._keys, self.logit = spaces, keys, 0.0
        space = from_zero(Dict([(key, spaces.inputs[key]) for key in keys]))
        self._from_zero = Normalizer(Spaces(Dict([(key, spaces.inputs[key]) for key in keys]), None, {}), None, 0)
        self.members: Any = nn.ModuleList(Member(space) for _ in range(_FOLDS))

    def inputs(self, observations: dict[str, Any]) -> dict[str, Tensor]:
        return self._from_zero({key: torch.as_tensor(observations[key]) for key in self._keys})

    def forward(self, *observations: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self._from_zero(dict(zip(self.spaces.inputs, observations, strict=True)))
        logits = torch.stack([member({key: inputs[key] for key in self._keys}) for member in self.members]).mean(0)
        return logits.sigmoid(), logits > self.logit


class Result(NamedTuple):
    model: bytes
    threshold: float
    false_successes: list[str]
    """The names of episodes, which were judged by a network and a threshold that had not seen them."""
    misses: list[str]


def fit(spaces: Spaces, keys: list[str], episodes: list[Labelled], seed: int = 0) -> Result:
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    episodes = sorted(episodes, key=lambda episode: bool(episode.success.any()))  # so that each fold gets its share
    detector, folds = Detector(spaces, keys), np.arange(len(episodes)) % _FOLDS
    inputs, wrong, best = [detector.inputs(e.observations) for e in episodes], *np.full((2, len(episodes)), -np.inf)
    for fold, member in enumerate(detector.members):
        seen = np.flatnonzero(folds != fold)
        member.fit([episodes[i] for i in seen], [inputs[i] for i in seen])
        for i in np.flatnonzero(folds == fold):
            logits, (*_, success, certainty) = member(inputs[i]).detach().numpy(), episodes[i]
            sure = ~success & (certainty == 1)
            wrong[i], best[i] = logits[sure].max(initial=-np.inf), logits[~sure].max(initial=-np.inf)
    bars = np.array([_threshold(wrong[folds != fold], best[folds != fold]) for fold in range(_FOLDS)])[folds]
    false = [episode.name for i, episode in enumerate(episodes) if wrong[i] > bars[i]]
    misses = [e.name for i, e in enumerate(episodes) if e.success.any() and max(wrong[i], best[i]) <= bars[i]]
    detector.logit = _threshold(wrong, best)
    threshold = float(1 / (1 + np.exp(-detector.logit)))
    model = to_onnx(detector.eval(), spaces.inputs, ("probability", "success"))
    metadata = {"classifier": str(FORMAT), "threshold": str(threshold), "spaces": json.dumps(spaces.describe())}
    onnx.helper.set_model_props(model, metadata)
    return Result(model.SerializeToString(), threshold, false, misses)


def _threshold(wrong: np.ndarray, best: np.ndarray) -> float:
    """From each episode's highest logit where it surely was no success, and where it may have been one."""
    missed = np.isfinite(best)[:, None] & (np.maximum(wrong, best)[:, None] <= _LOGITS)
    costs = (_FALSE_COST * (wrong[:, None] > _LOGITS) + missed).sum(0)
    return float(np.median(_LOGITS[costs == costs.min()][:5]))
