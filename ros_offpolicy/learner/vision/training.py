"""Training the encoder on the good episodes, beside an algorithm that sees only its features."""

import copy
import dataclasses
import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict

from ros_offpolicy.core.spaces import BASE_ACTION, Spaces
from ros_offpolicy.core.view import FEATURES
from ros_offpolicy.learner.replay.buffer import Replay
from ros_offpolicy.learner.replay.examples import Examples
from ros_offpolicy.learner.vision.encoder import LearnedEncoder
from ros_offpolicy.learner.vision.features import EncodedFrames
from ros_offpolicy.learner.vision.finding import MOST_STARTS, Finding
from ros_offpolicy.learner.vision.keypoints import Augmentation
from ros_offpolicy.learner.vision.recipe import Recipe

_GATHERED_EVERY = 200
"""Updates, after which the latest good episodes join."""
_WARM_UP = 0.03


class Vision:
    recipe = Recipe()

    def __init__(self, seen: Spaces, device: torch.device, trains_on: torch.device) -> None:
        """`encoder` is on the algorithm's `device`. It is the slow average of one that learns on `trains_on`."""
        self.encoder = LearnedEncoder(seen, self.recipe).to(device)
        others = [(key, space) for key, space in seen.inputs.items() if key not in self.encoder.cameras]
        parts = sorted([*others, (FEATURES, self.encoder.space)], key=lambda part: part[0] == BASE_ACTION)
        self.spaces = dataclasses.replace(seen, observation=Dict(parts))
        """What the algorithm sees."""
        self.pretrained = 0
        self._numbers = np.zeros(0, int)
        """Of the observations that it learns from."""
        self._updating = False
        self._learning, self._device = copy.deepcopy(self.encoder).to(trains_on), trains_on
        self.encoder.requires_grad_(False)
        self._optimizer = torch.optim.AdamW(self._learning.parameters(), fused=True)
        self._augment = {key: Augmentation(seen.inputs[key], self.recipe, trains_on) for key in self.encoder.cameras}

    def prepare(self, replay: Replay, examples: Examples, random: np.random.Generator, start: str) -> None:
        """As an algorithm's."""
        assert isinstance(replay.frames, EncodedFrames)
        self._replay, self._frames, self._examples, self._random = replay, replay.frames, examples, random
        if start == "new" and self.encoder.vectors:
            states = self._frames.states(replay.frame[np.concatenate(examples.demonstrations())])
            _fit(self.encoder.mean, self.encoder.spread, states)
        self.gather()
        if start == "new":
            _fit(self.encoder.forecast_mean, self.encoder.forecast_spread, self._outcomes)
        if start != "resumed":
            self._learning.load_state_dict(self.encoder.state_dict())

    def gather(self) -> None:
        """Learn from the episodes that are good now."""
        episodes = [slots for slots in self._examples.demonstrations() if len(slots)]
        self._numbers = self._replay.frame[np.concatenate([np.zeros(0, int), *episodes])]
        if not episodes:  # all were discarded
            return
        self._outcomes = np.concatenate([self._outcomes_of(slots) for slots in episodes])
        starts = self._frames.raw(self._replay.frame[[slots[0] for slots in episodes[-MOST_STARTS:]]])
        networks = zip(self.encoder.cameras, self._learning.keypoints, strict=True)
        self._finding = [Finding(own, self._augment[key], starts[key], self.recipe) for key, own in networks]

    def pretraining_left(self, pretrain_updates: int) -> int:
        return math.ceil(self.recipe.pretraining * pretrain_updates) - self.pretrained

    def pretrain(self, pretrain_updates: int) -> dict[str, float]:
        """One update."""
        left = self.pretraining_left(pretrain_updates)
        remaining = left / (left + self.pretrained)
        loss = self._learn(self.recipe.pretraining_rate * min(remaining, (1.001 - remaining) / _WARM_UP), 1.0)
        self.pretrained += 1
        self._frames.forget()
        return {"forecast_loss": loss}

    def update(self, done: int, count: int) -> dict[str, float]:
        """Beside so many of the algorithm's updates, after those that are `done`."""
        recipe, metrics = self.recipe, {}
        if not self._updating or (done + count) // _GATHERED_EVERY > done // _GATHERED_EVERY:
            self._updating = True
            self.gather()
        for _ in range((done + count) // recipe.interval - done // recipe.interval if len(self._numbers) else 0):
            metrics["forecast_loss"] = self._learn(recipe.rate, recipe.averaging)
            self._frames.forget(recipe.refreshed)
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()} | {"pretrained": self.pretrained}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.pretrained = state["pretrained"]

    def _learn(self, rate: float, tau: float) -> float:
        network, chosen = self._learning, self._random.integers(len(self._numbers), size=self.recipe.batch_size)
        seen = self._frames.raw(self._numbers[chosen])
        seen |= {key: augment(seen[key], self._random) for key, augment in self._augment.items()}
        inputs = {key: torch.as_tensor(values, device=self._device) for key, values in seen.items()}
        wanted = torch.as_tensor(self._outcomes[chosen], device=self._device)
        wanted = (wanted - network.forecast_mean) / network.forecast_spread
        loss = torch.nn.functional.smooth_l1_loss(network.forecast(inputs), wanted, beta=0.1)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.zero_grad()
        sum((finding.loss(self._random) for finding in self._finding), loss).backward()
        self._optimizer.step()
        with torch.no_grad():
            for average, parameter in zip(self.encoder.parameters(), network.parameters(), strict=True):
                average.lerp_(parameter.to(average.device), tau)
        return float(loss.detach())

    def _outcomes_of(self, slots: np.ndarray) -> np.ndarray:
        """What each step of one episode is to forecast."""
        replay = self._replay
        before, after = self._frames.states(replay.frame[slots]), self._frames.states(replay.next_frame[slots])
        path = np.linalg.norm((after - before) / self.encoder.spread.cpu().numpy(), axis=1).cumsum()
        reached = np.searchsorted(path, path[-1] * np.array(self.recipe.waypoints)).clip(max=len(slots) - 1)
        ways = (after[reached] - before[:, None]).reshape(len(slots), -1)
        return np.hstack([replay.actions[slots][:, self.encoder.actions], ways])

    def _parts(self) -> dict[str, Any]:
        return {"encoder": self.encoder, "learning": self._learning, "optimizer": self._optimizer}


def _fit(mean: torch.Tensor, spread: torch.Tensor, rows: np.ndarray) -> None:
    deviations = rows.std(0)
    mean[:] = torch.as_tensor(rows.mean(0))
    spread[:] = torch.as_tensor(deviations.clip(min=0.01 * deviations.max() or 1.0))
