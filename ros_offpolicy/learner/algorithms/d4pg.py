"""D4PG (Barth-Maron et al., 2018): DDPG whose critic gives a categorical distribution over returns."""

from typing import Any

import torch
from stable_baselines3.td3.policies import TD3Policy

from ros_offpolicy.learner.algorithms.prioritized import PrioritizedDDPG
from ros_offpolicy.learner.interface import Batch


def project(
    probabilities: torch.Tensor, rewards: torch.Tensor, discounts: torch.Tensor, atoms: torch.Tensor
) -> torch.Tensor:
    """The distribution of `rewards + discounts * atoms`, each moved atom's mass split between its two neighbours."""
    moved = (rewards + discounts * atoms).clamp(atoms[0], atoms[-1])
    place = (moved - atoms[0]) / (atoms[1] - atoms[0])
    below = place.floor().clamp(0, len(atoms) - 2)
    upper_part = (place - below).clamp(0, 1)
    projected = torch.zeros_like(probabilities).scatter_add(1, below.long(), probabilities * (1 - upper_part))
    return projected.scatter_add(1, below.long() + 1, probabilities * upper_part)


class D4PGPolicy(TD3Policy):
    def __init__(self, *arguments: Any, n_atoms: int = 51, **options: Any) -> None:
        if n_atoms < 2 or options["n_critics"] != 1:
            raise ValueError("d4pg has one critic, with n_atoms of 2 or more")
        self.n_atoms = n_atoms
        super().__init__(*arguments, **options)

    def make_critic(self, features_extractor: Any = None) -> Any:
        critic: Any = super().make_critic(features_extractor)
        critic.qf0[-1] = torch.nn.Linear(critic.qf0[-1].in_features, self.n_atoms)
        return critic.to(self.device)


class D4PG(PrioritizedDDPG):
    policy_aliases = {"MlpPolicy": D4PGPolicy}  # noqa: RUF012
    policy: D4PGPolicy

    def __init__(self, *arguments: Any, v_min: float, v_max: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.atoms = torch.linspace(v_min, v_max, self.policy.n_atoms, device=self.device)

    def critic_losses(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.no_grad():
            next_actions = self.actor_target(batch.next_observations)
            following = self.critic_target(batch.next_observations, next_actions)[0].softmax(1)
            target = project(following, batch.rewards, (1 - batch.dones) * batch.discounts, self.atoms)
        log_probabilities = self.critic(batch.observations, batch.actions)[0].log_softmax(1)
        divergences = (torch.xlogy(target, target) - target * log_probabilities).sum(1, keepdim=True)
        return divergences, divergences

    def value(self, observations: Any, actions: torch.Tensor) -> torch.Tensor:
        return self.critic.q1_forward(observations, actions).softmax(1) @ self.atoms
