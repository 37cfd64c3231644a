"""DroQ (Hiraoka et al., 2022): SAC whose critics have dropout and LayerNorm, and take many updates a transition."""

from typing import Any

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.utils import polyak_update
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from ros_offpolicy.learner.algorithms import descend
from ros_offpolicy.learner.algorithms.sb3 import count_update, follow_schedule


class DroQPolicy(SACPolicy):
    def __init__(self, *arguments: Any, dropout_rate: float = 0.01, **options: Any) -> None:
        self.dropout_rate = dropout_rate
        super().__init__(*arguments, **options)

    def make_critic(self, features_extractor: Any = None) -> Any:
        critic = super().make_critic(features_extractor)
        network: Any
        for network in critic.q_networks:
            for i in reversed(range(1, len(network), 2)):  # before each activation
                width = network[i - 1].out_features
                network.insert(i, nn.LayerNorm(width))
                network.insert(i, nn.Dropout(self.dropout_rate))
        return critic.to(self.device)


class DroQ(SAC):
    policy_aliases = {"MlpPolicy": DroQPolicy}  # noqa: RUF012

    def __init__(self, *arguments: Any, policy_delay: int = 20, **options: Any) -> None:
        self.policy_delay = policy_delay
        super().__init__(*arguments, **options)

    def train(self: Any, gradient_steps: int, batch_size: int = 256) -> None:
        self.policy.set_training_mode(True)
        for network in self.critic_target.q_networks:
            network.train()  # the targets drop out too
        follow_schedule(self, self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer)
        for _ in range(gradient_steps):
            number = count_update(self)
            batch = self.replay_buffer.sample(batch_size)
            if self.use_sde:
                self.actor.reset_noise()
            alpha = self.log_ent_coef.detach().exp() if self.ent_coef_optimizer else self.ent_coef_tensor
            actors_turn = number % self.policy_delay == 0
            if actors_turn:
                actions, log_prob = self.actor.action_log_prob(batch.observations)

            with torch.no_grad():
                next_actions, next_log_prob = self.actor.action_log_prob(batch.next_observations)
                next_q = torch.stack(self.critic_target(batch.next_observations, next_actions)).amin(0)
                target = batch.rewards + (1 - batch.dones) * batch.discounts * (next_q - alpha * next_log_prob[:, None])
            critic_loss: Any = 0.5 * sum(
                ((q - target) ** 2).mean() for q in self.critic(batch.observations, batch.actions)
            )
            descend(self.critic.optimizer, critic_loss)
            polyak_update(self.critic.parameters(), self.critic_target.parameters(), self.tau)
            polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)

            if actors_turn:
                actor_loss = (
                    alpha * log_prob[:, None] - torch.stack(self.critic(batch.observations, actions)).mean(0)
                ).mean()
                descend(self.actor.optimizer, actor_loss)
                if self.ent_coef_optimizer:
                    descend(
                        self.ent_coef_optimizer, -(self.log_ent_coef * (log_prob.detach() + self.target_entropy)).mean()
                    )
                self.logger.record("train/actor_loss", actor_loss.item())
        self.logger.record("train/critic_loss", critic_loss.item())
        self.logger.record("train/ent_coef", alpha.item())
