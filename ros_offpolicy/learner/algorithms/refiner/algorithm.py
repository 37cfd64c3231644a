"""The method for a base policy, which may be wrong in all that it shows, so that no choice among those actions helps.

It is TD3 whose actor has one loss of three parts:

- The distance from the examples' actions. Steps that gained more value than others weigh more, so hesitation dies out.
- A bounded pull towards the actions that the critics prefer. They are also asked about the state which a model of one
  step predicts: they soon know which states are good, but noise of millimetres tells them little about actions.
- A group lasso, which drops the features that explain nothing.

The robots act on a slow average of that actor.

It clones the base policy's successes, and so leaves behind what the base does only when it fails. Where
there are too few, or `max_correction` asks to stay near the base, it learns a correction of the base's action instead.
"""

import copy
import math
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ros_offpolicy.core.algorithms import ALGORITHMS
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.learner.algorithms import scheduled
from ros_offpolicy.learner.algorithms.keypoint_motion import KeypointMotion
from ros_offpolicy.learner.algorithms.refiner.networks import Critics, FeaturesWithBase, Model, RefinerActor
from ros_offpolicy.learner.interface import Batch, Progress, Sampler
from ros_offpolicy.learner.replay.batches import Batches
from ros_offpolicy.learner.replay.examples import Examples

_NETWORK = {"net_arch": [128, 128], "n_critics": 2}
_CLONING_RATE = 3e-3
_MODEL_RATE = 2e-3
_ACTOR_RATE = 0.3
"""A share of the critics' rate."""
_WEIGHT_DECAY = 0.1
_TARGET_NOISE = 0.1
_GAIN, _OF_MODEL = 3.0, 0.5
_REACH, _TRIED = 0.1, 0.2
"""The critics may move an action by the first, and only while it is within the second of one that was tried."""
_REACH_WITH_ANCHORS = 0.01
"""A steady shift of an offset is a speed, which adds up over the ticks."""
_FAILING = 0.3
_BOLDER = 1.5
"""Allow shifts that are larger by this factor while the learned policy fails."""
_LEAST_VALUE, _LEAST_STEP, _MOST_FITTED, _MOST_ROWS = 0.05, 0.02, 200, 2000


class Refiner:
    faster_on_cpu = True

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        device: torch.device,
        base: BasePolicy,
        robot: Spaces,
        learning_rate: float | str = 1e-3,
        tau: float = 0.02,
        policy_delay: int = 2,
        policy_kwargs: dict[str, Any] | None = None,
    ) -> None:
        network: Any = _NETWORK | {key: value for key, value in (policy_kwargs or {}).items() if value is not None}
        if len(network) > len(_NETWORK) or network["n_critics"] not in range(1, 10**4):
            raise ValueError("its policy_kwargs are net_arch, and n_critics of 1 or more")
        sizes, actions = network["net_arch"], action_space.shape[0]
        sizes = sizes if isinstance(sizes, dict) else {"pi": sizes, "qf": sizes}
        self.features = FeaturesWithBase(observation_space, actions, robot).to(device)
        self.learning_actor = RefinerActor(self.features, sizes["pi"], actions, base.max_correction or 1.0).to(device)
        self.actor = copy.deepcopy(self.learning_actor, {id(self.features): self.features}).requires_grad_(False)
        self.critics = Critics(network["n_critics"], self.features.size + actions, sizes["qf"]).to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.model = Model(self.features.size, actions).to(device)
        self._weights = {name: list(network.parameters()) for name, network in self._networks().items()}
        self._optimizers = {
            "actor": torch.optim.AdamW(self._weights["learning_actor"], weight_decay=_WEIGHT_DECAY, fused=True),
            "critics": torch.optim.Adam(self._weights["critics"], fused=True),
            "model": torch.optim.Adam(self._weights["model"], fused=True),
        }
        self._rate, self._tau, self._delay = learning_rate, tau, policy_delay
        self._base = base
        self._bound = ALGORITHMS["apprentice"].value_bound

    def prepare(self, batches: Batches, examples: Examples, start: Literal["new", "taken over", "resumed"]) -> None:
        """Before any update. Networks that have been trained keep their features."""
        self._batches, self._examples = batches, examples
        self._motion = KeypointMotion(self.features, batches, examples)
        # Or a robot that is paid for each step near the goal would learn to put its success off.
        batches.after_success = 2 * batches.replay.max_nonterminal_return()
        if start == "taken over":  # the actor may be a pinned one
            self._follow("learning_actor", "actor", 1.0)
        elif start == "new":
            episodes = [batches.of(slots, n_steps=1) for slots in examples.demonstrations()[-_MOST_FITTED:]]
            everywhere = batches.of(batches.draw(_MOST_ROWS), n_steps=1).observations
            self.features.fit([episode.observations for episode in episodes], everywhere, bool(self.features.anchors))
            if self.features.anchors:
                numbers = torch.cat([self.features.numbers(episode.observations) for episode in episodes])
                self.features.anchors.fit(
                    numbers[:, : self.features.measured], torch.cat([episode.actions for episode in episodes])
                )
            self.features.leans.fill_(bool(self._base.max_correction) or not examples.has_successes())
            steps = [self.features(e.next_observations) - self.features(e.observations) for e in episodes]
            self.model.step_sizes[:] = torch.cat(steps).std(0, correction=0).clamp(min=_LEAST_STEP)

    def pretrain(self, count: int, remaining: float) -> dict[str, float]:
        """The actor only clones. In the second half, the critics and the model learn beside it."""
        metrics = dict[str, Tensor]()
        for _ in range(count):
            metrics |= self._clone(_CLONING_RATE * remaining + 1e-4)
            if remaining < 0.5:
                metrics |= self._fit_critics(scheduled(self._rate, 1.0)) | self._fit_model()
        return {name: float(value) for name, value in metrics.items()}

    def update(self, replay: Sampler, count: int, progress: Progress) -> dict[str, float]:
        rate, metrics = scheduled(self._rate, progress.remaining), dict[str, Tensor]()
        for number in range(progress.updates + 1, progress.updates + count + 1):
            metrics |= self._fit_critics(rate)
            if number % self._delay == 0:
                metrics |= self._fit_model() | self._fit_actor(_ACTOR_RATE * rate)
        return {name: float(value) for name, value in metrics.items()} | {"learning_rate": rate}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            # Networks that were trained without anchors keep ours as they are before `fit`, which change nothing.
            anchors = {key: value for key, value in part.state_dict().items() if ".anchors." in key}
            part.load_state_dict(anchors | state[name])

    def _fit_critics(self, rate: float) -> dict[str, Tensor]:
        batch = self._batch(self._slots(examples=0.25, others=0.75))
        with torch.no_grad():
            after = self.features(batch.next_observations)
            actions = (self.actor.act(after) + _TARGET_NOISE * torch.randn_like(batch.actions)).clamp(-1, 1)
            following = self.targets(after, actions).amin(0).clamp(-self._bound, self._bound)
            target = batch.rewards + (1 - batch.dones) * batch.discounts * following
        loss = (self.critics(self.features(batch.observations), batch.actions) - target).square().mean()
        self._descend("critics", loss, rate)
        self._follow("targets", "critics", self._tau)
        return {"critic_loss": loss.detach()}

    def _fit_model(self) -> dict[str, Tensor]:
        batch = self._batch(self._slots(examples=0.5, others=0.5), n_steps=1)
        before, after = self.features(batch.observations), self.features(batch.next_observations)
        errors = (self.model(before, batch.actions) - after) / self.model.step_sizes
        loss = torch.nn.functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.2)
        self._descend("model", loss, _MODEL_RATE)
        return {"model_loss": loss.detach()}

    def _clone(self, rate: float) -> dict[str, Tensor]:
        random, size = self._batches.random, self._batches.size
        loss = self._cloning_loss(self._examples.draw(size, random))
        if len(openings := self._examples.openings):
            loss = (loss + self._cloning_loss(random.choice(openings, size))) / 2
        self._descend("actor", loss + self.learning_actor.lasso(), rate)
        self._follow("actor", "learning_actor", 1.0)
        return {"imitation_loss": loss.detach()}

    def _cloning_loss(self, slots: np.ndarray) -> Tensor:
        batch = self._batch(slots, n_steps=1)
        features, shown = self.features.to_imitate(batch.observations, batch.actions, self._motion)
        return (self._briskness(batch) * (self.learning_actor.act(features) - shown).square()).mean()

    def _briskness(self, batch: Batch) -> Tensor:
        if not (anchors := self.features.anchors):
            return torch.ones_like(batch.rewards)
        return anchors.briskness(*map(self.features.numbers, (batch.observations, batch.next_observations)))

    def _fit_actor(self, rate: float) -> dict[str, Tensor]:
        batch, shown = self._batch(self._slots(examples=0.75, others=0.5)), self._part(0.75)
        before, taken = self.features.to_imitate(batch.observations, batch.actions, self._motion)
        actions = self.learning_actor.act(before)
        distances = (actions - taken).square().mean(1, keepdim=True)
        exact = self.features(batch.observations) if self.features.anchors else before
        imitation = self._weights_of_examples(batch, exact, shown) * (self._briskness(batch) * distances)[:shown]
        bolder = 1 + _BOLDER * min(1.0, self._examples.failure_rate / (2 * _FAILING))
        shifts = bolder * self._shifts(before, actions.detach(), batch.dones) * (distances < (bolder * _TRIED) ** 2)
        # Nothing holds the actor where there is no example, so it is changed there only as far as the robots fail.
        shifts[shown:] *= min(1.0, self._examples.failure_rate / _FAILING)
        loss = imitation.mean() - 2 * (shifts * actions).mean()  # least at the examples' actions plus the shifts
        self._descend("actor", loss + self.learning_actor.lasso(), rate)
        self._follow("actor", "learning_actor", self._tau)
        return {"imitation_loss": distances[:shown].detach().mean(), "actor_loss": loss.detach()}

    def _shifts(self, before: Tensor, actions: Tensor, ending: Tensor) -> Tensor:
        """How the critics would change each action, as far as they agree, and within their reach.

        They know no value for the state in which an episode has ended, so near one the model is not asked.
        """
        before, actions = (part.repeat(self.critics.count, 1, 1) for part in (before, actions))
        predicted = self.model(before, actions.requires_grad_())
        following = self.actor.act(predicted[0].detach()).expand_as(actions)
        now, then = self.critics(torch.cat([before, predicted], 1), torch.cat([actions, following], 1)).chunk(2, 1)
        values = torch.lerp(now, then, _OF_MODEL * (1 - ending))
        (slopes,) = torch.autograd.grad(values.sum(), actions)
        agreed = slopes.amin(0).clamp(min=0) + slopes.amax(0).clamp(max=0)
        shifts = _GAIN * agreed / values.detach().abs().mean().clamp(min=_LEAST_VALUE)
        reach = _REACH_WITH_ANCHORS if self.features.anchors else _REACH
        return shifts.renorm(2, 0, reach * math.sqrt(actions.shape[-1]))

    @torch.no_grad()
    def _weights_of_examples(self, batch: Batch, before: Tensor, shown: int) -> Tensor:
        """The exponential of each one's standardised advantage, as in advantage-weighted regression."""
        ends = torch.cat([before[:shown], self.features(batch.next_observations)[:shown]])
        now, then = self.targets(ends, self.actor.act(ends)).mean(0).chunk(2)
        advantages = batch.rewards[:shown] + ((1 - batch.dones) * batch.discounts)[:shown] * then - now
        spread, mean = torch.std_mean(advantages, correction=0)
        weights = ((advantages - mean) / (spread + 1e-6)).clamp(-3, 1.5).exp()
        return weights / weights.mean()

    def _batch(self, slots: np.ndarray, n_steps: int | None = None) -> Batch:
        batch = self._batches.of(slots, n_steps)
        return batch._replace(actions=self.features.to_offsets(batch.observations, batch.actions))

    def _slots(self, examples: float, others: float) -> np.ndarray:
        """Those shares of a batch: first the examples, and then steps from all of replay."""
        chosen = self._examples.draw(self._part(examples), self._batches.random)
        return np.concatenate([chosen, self._batches.draw(self._part(others))])

    def _part(self, share: float) -> int:
        return math.ceil(share * self._batches.size)

    def _descend(self, name: str, loss: Tensor, rate: float) -> None:
        optimizer = self._optimizers[name]
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()

    @torch.no_grad()
    def _follow(self, slow: str, fast: str, share: float) -> None:
        for old, new in zip(self._weights[slow], self._weights[fast], strict=True):
            old.lerp_(new, share)

    def _networks(self) -> dict[str, torch.nn.Module]:
        return {name: getattr(self, name) for name in ("actor", "learning_actor", "critics", "targets", "model")}

    def _parts(self) -> dict[str, Any]:
        return self._networks() | {f"{name}.optimizer": optimizer for name, optimizer in self._optimizers.items()}
