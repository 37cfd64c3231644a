"""Small networks, each of which is judged on episodes that it did not see. The classifier is their average."""

import json
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ros_offpolicy.core import scene
from ros_offpolicy.core.classifier import FORMAT
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.policy import SCENES
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.scenes import with_latest
from ros_offpolicy.learner.classifier.labels import Labelled
from ros_offpolicy.learner.classifier.member import Member
from ros_offpolicy.learner.policies.export import to_onnx

_FOLDS = 5
_FALSE_COST = 4
"""A false success counts as so many misses."""
_LOGITS = np.linspace(0.25, 6, 24)
"""The threshold is one of these."""


class Detector(nn.Module):
    def __init__(self, spaces: Spaces, keys: list[str]) -> None:
        super().__init__()
        self.spaces, self.logit = spaces, 0.0
        self.members: Any = nn.ModuleList(Member({key: spaces.inputs[key] for key in keys}) for _ in range(_FOLDS))

    def forward(self, *observations: Tensor) -> tuple[Tensor, Tensor]:
        inputs = dict(zip(self.spaces.inputs, observations, strict=True))
        logits = torch.stack([member(inputs) for member in self.members]).mean(0)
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
    # So that each fold gets its share of each kind.
    episodes = sorted(episodes, key=lambda episode: (bool(episode.success.any()), not episode.is_sure_of_a_failure()))
    detector, folds, random = Detector(spaces, keys), np.arange(len(episodes)) % _FOLDS, np.random.default_rng(seed)
    wrong, best = np.full((2, len(episodes)), -np.inf)
    for fold, member in enumerate(detector.members):
        member.fit([episodes[i] for i in np.flatnonzero(folds != fold)], random)
        for i in np.flatnonzero(folds == fold):
            success, certainty = episodes[i].success, episodes[i].certainty
            logits = member.logits(len(success), episodes[i].seen).numpy()
            sure = ~success & (certainty == 1)
            wrong[i], best[i] = logits[sure].max(initial=-np.inf), logits[~sure].max(initial=-np.inf)
    bars = np.array([_threshold(wrong[folds != fold], best[folds != fold]) for fold in range(_FOLDS)])[folds]
    false = [episode.name for i, episode in enumerate(episodes) if wrong[i] > bars[i]]
    misses = [e.name for i, e in enumerate(episodes) if e.success.any() and max(wrong[i], best[i]) <= bars[i]]
    _require_skill(episodes, false, misses)
    detector.logit = _threshold(wrong, best)
    threshold = float(1 / (1 + np.exp(-detector.logit)))
    model = to_onnx(detector.eval(), spaces.inputs, ("probability", "success"))
    metadata = {"classifier": str(FORMAT), "threshold": str(threshold), "spaces": json.dumps(spaces.describe())}
    onnx.helper.set_model_props(model, metadata | _scenes(episodes, keys))
    return Result(model.SerializeToString(), threshold, false, misses)


def _require_skill(episodes: list[Labelled], false: list[str], misses: list[str]) -> None:
    successes = sum(bool(episode.success.any()) for episode in episodes)
    if 2 * len(misses) > successes or 4 * len(false) > len(episodes):
        raise SettingsError(
            f"no classifier was written: on episodes that it had not seen, it missed {len(misses)} of {successes} "
            f"successes, and was wrong to see one in {len(false)} of {len(episodes)} episodes. Make sure that the "
            "observation shows a success, with a camera that looks at it, and that each mark is on a step that shows "
            "it. Then record more episodes, both successes and near misses"
        )


def _scenes(episodes: list[Labelled], keys: list[str]) -> dict[str, str]:
    """What the cameras that it uses saw, for its metadata."""
    scenes: list[scene.Scene] = []
    for run in dict.fromkeys(episode.run for episode in episodes):
        scenes = with_latest(scenes, run)
    scenes = [own.only(keys) for own in scenes]
    return {SCENES: scene.dump(scenes)} if scenes and scenes[0].cameras else {}


def _threshold(wrong: np.ndarray, best: np.ndarray) -> float:
    """From each episode's highest logit where it surely was no success, and where it may have been one."""
    missed = np.isfinite(best)[:, None] & (np.maximum(wrong, best)[:, None] <= _LOGITS)
    costs = (_FALSE_COST * (wrong[:, None] > _LOGITS) + missed).sum(0)
    return float(np.median(_LOGITS[costs == costs.min()][:5]))
