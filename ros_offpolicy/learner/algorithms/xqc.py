"""XQC (Palenicek et al., 2025): SAC with batch normalisation, weights of unit norm, and categorical critics.

Replay scales the rewards so that returns fit the critics' atoms.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from ros_offpolicy.core.algorithms import ALGORITHMS
from ros_offpolicy.learner.algorithms import BuiltIn, descend, scheduled
from ros_offpolicy.learner.algorithms.d4pg import project
from ros_offpolicy.learner.algorithms.tuned.xqc import TunedXQC, xqc_obstacle
from ros_offpolicy.learner.algorithms.xqc_networks import Networks, XQCActor, sample
from ros_offpolicy.learner.interface import Progress, Sampler

_NETWORK = {"net_arch": {"pi": [128, 128], "qf": [128, 128, 128]}, "n_critics": 2, "n_atoms": 51}
_FIRST_RATE, _LAST_RATE, _SETTLING = 1e-2, 1e-3, 2000


class XQC(BuiltIn):
    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        device: torch.device,
        tuned_update: bool = True,
        learning_rate: float | str | None = None,
        tau: float = 0.03,
        policy_delay: int = 2,
        ent_coef: float | str = "auto",
        target_entropy: float | str = "auto",
        policy_kwargs: dict[str, Any] | None = None,
    ) -> None:
        network: Any = _NETWORK | {key: value for key, value in (policy_kwargs or {}).items() if value is not None}
        least = {"n_atoms": 2, "n_critics": 1}
        if len(network) > len(_NETWORK) or any(network[key] not in range(low, 10**4) for key, low in least.items()):
            raise ValueError("its policy_kwargs are net_arch, n_critics, and n_atoms of 2 or more")
        sizes, actions = network["net_arch"], action_space.shape[0]
        sizes = sizes if isinstance(sizes, dict) else {"pi": sizes, "qf": sizes}
        self._actor = XQCActor(observation_space, actions, sizes["pi"]).to(device)
        self.critics = Networks(network["n_critics"], [self._actor.size + actions, *sizes["qf"], network["n_atoms"]])
        self.targets = copy.deepcopy(self.critics.to(device)).requires_grad_(False)
        bound = ALGORITHMS["xqc"].value_bound
        self.atoms = torch.linspace(-bound, bound, network["n_atoms"], device=device)
        self.learns_alpha = isinstance(ent_coef, str)
        alpha = float(ent_coef.partition("_")[2] or 0.003) if isinstance(ent_coef, str) else ent_coef
        self.log_alpha = torch.tensor([math.log(alpha) if alpha else -100.0], device=device, requires_grad=True)
        self.target_entropy = -actions if target_entropy == "auto" else float(target_entropy)
        self.tau, self._delay, self._rate, self._may_tune = tau, policy_delay, learning_rate, tuned_update
        learned = {"actor": self._actor.parameters(), "critics": self.critics.parameters(), "alpha": [self.log_alpha]}
        self.optimizers = {name: torch.optim.Adam(parameters) for name, parameters in learned.items()}
        self._tune()

    @property
    def actor(self) -> XQCActor:
        return self._actor

    def update(self, replay: Sampler, count: int, progress: Progress) -> dict[str, float]:
        rate = self._learning_rate(progress)
        for optimizer in self.optimizers.values():
            optimizer.param_groups[0]["lr"] = rate
        batch, steps, metrics = replay.sample(batches=count), self.tuned or self, {}
        before, after = self.actor.vector(batch.observations), self.actor.vector(batch.next_observations)
        columns = before, batch.actions, batch.rewards, (1 - batch.dones) * batch.discounts, after
        batches = zip(*(column.chunk(count) for column in columns), strict=True)
        for number, parts in enumerate(batches, progress.updates + 1):
            metrics["critic_loss"] = steps.fit_critics(*parts)
            if number % self._delay == 0:
                metrics["actor_loss"] = steps.fit_actor(parts[0])
        metrics["ent_coef"] = self.log_alpha.detach().exp()
        return {name: float(value) for name, value in metrics.items()} | {"learning_rate": rate}

    def fit_critics(self, before: Tensor, actions: Tensor, rewards: Tensor, discounts: Tensor, after: Tensor) -> Tensor:
        """Both ends of the transitions are one batch, so that they are normalised alike, as in CrossQ."""
        size = len(before)
        with torch.no_grad():
            next_actions, negative_log_probability, _ = sample(self.actor.networks(after))
            pairs = torch.cat([torch.cat([before, actions], 1), torch.cat([after, next_actions], 1)])
            target = self.target(
                self.targets(pairs, of_batch=True)[:, :, size:], rewards, discounts, negative_log_probability
            )
        loss = -(target * self.critics(pairs, of_batch=True, track=True)[:, :, :size].log_softmax(1)).sum() / size
        descend(self.optimizers["critics"], loss)
        self.critics.project()
        for old, new in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            old.lerp_(new.detach(), self.tau)
        return loss.detach()

    def fit_actor(self, before: Tensor) -> Tensor:
        actions, negative_log_probability, _ = sample(self.actor.networks(before, of_batch=True, track=True))
        values = self.atoms @ self.critics(torch.cat([before, actions], 1)).softmax(1)
        loss = -(self.log_alpha.detach().exp() * negative_log_probability).mean() - values.min(0).values.mean()
        self.optimizers["actor"].zero_grad()
        loss.backward(inputs=list(self.actor.parameters()))
        self.optimizers["actor"].step()
        self.actor.networks.project()
        if self.learns_alpha:
            descend(
                self.optimizers["alpha"],
                self.log_alpha.exp() * (negative_log_probability.detach().mean() - self.target_entropy),
            )
        return loss.detach()

    def target(self, logits: Tensor, rewards: Tensor, discounts: Tensor, negative_log_probability: Tensor) -> Tensor:
        """The distribution of the critic that expects least, moved by each transition. As (atoms, rows)."""
        chances = logits.softmax(1)
        lowest = (self.atoms @ chances).min(0, keepdim=True).indices
        following = chances.gather(0, lowest.expand(1, len(self.atoms), -1))[0].T
        soft_rewards = torch.addcmul(rewards, discounts, self.log_alpha.exp() * negative_log_probability)
        return project(following, soft_rewards, discounts, self.atoms).T

    def state_dict(self) -> dict[str, Any]:
        if self.tuned:
            self.tuned.share_optimizer_steps()
        state: dict[str, Any] = {name: part.state_dict() for name, part in self._parts().items()}
        return state | ({"log_ent_coef": self.log_alpha.detach()} if self.learns_alpha else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        if self.learns_alpha:
            self.log_alpha.data.copy_(state["log_ent_coef"])
        self._tune()  # the optimisers' tensors are new ones

    def _learning_rate(self, progress: Progress) -> float:
        """Weights of unit norm cannot outgrow their random start, so by default they are turned fast at first.

        The critics' own count serves, since networks from an earlier run are past that stage.
        """
        if self._rate is None:
            return _LAST_RATE + (_FIRST_RATE - _LAST_RATE) * math.exp(-self.critics.batches.item() / _SETTLING)
        return scheduled(self._rate, progress.remaining)

    def _parts(self) -> dict[str, Any]:
        optimizers = {f"{name}.optimizer": optimizer for name, optimizer in self.optimizers.items()}
        return {"actor": self.actor, "critics": self.critics, "targets": self.targets} | optimizers

    def _tune(self) -> None:
        self.obstacle = xqc_obstacle(self.atoms.device) if self._may_tune else "tuned_update is false"
        self.tuned = None if self.obstacle else TunedXQC(self)
