"""Updates that weigh each sample and report its error, as prioritised replay needs (Schaul et al., 2016)."""

from typing import Any

import torch
from stable_baselines3 import DDPG, DQN, TD3
from stable_baselines3.common.utils import polyak_update
from torch.nn import functional

from ros_offpolicy.learner.algorithms import descend
from ros_offpolicy.learner.algorithms.sb3 import count_update, follow_schedule
from ros_offpolicy.learner.interface import Batch


class PrioritizedDQN(DQN):
    """Double Q-learning, as in Ape-X (Horgan et al., 2018)."""

    def train(self: Any, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        follow_schedule(self, self.policy.optimizer)
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size)
            with torch.no_grad():
                best = self.q_net(batch.next_observations).argmax(1, keepdim=True)
                next_q = self.q_net_target(batch.next_observations).gather(1, best)
                target = batch.rewards + (1 - batch.dones) * batch.discounts * next_q
            q = self.q_net(batch.observations).gather(1, batch.actions)
            loss = (batch.weights * functional.smooth_l1_loss(q, target, reduction="none")).mean()
            self.policy.optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            self.policy.optimizer.step()
            self.replay_buffer.report_errors(q - target)
        self.logger.record("train/loss", loss.item())


class PrioritizedTD3(TD3):
    def train(self: Any, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        follow_schedule(self, self.actor.optimizer, self.critic.optimizer)
        for _ in range(gradient_steps):
            number = count_update(self)
            batch = self.replay_buffer.sample(batch_size)
            losses, errors = self.critic_losses(batch)
            critic_loss = (batch.weights * losses).mean()
            descend(self.critic.optimizer, critic_loss)
            self.replay_buffer.report_errors(errors)
            if number % self.policy_delay == 0:
                actor_loss = -self.value(batch.observations, self.actor(batch.observations)).mean()
                descend(self.actor.optimizer, actor_loss)
                polyak_update(self.critic.parameters(), self.critic_target.parameters(), self.tau)
                polyak_update(self.actor.parameters(), self.actor_target.parameters(), self.tau)
                polyak_update(self.critic_batch_norm_stats, self.critic_batch_norm_stats_target, 1.0)
                polyak_update(self.actor_batch_norm_stats, self.actor_batch_norm_stats_target, 1.0)
                self.logger.record("train/actor_loss", actor_loss.item())
        self.logger.record("train/critic_loss", critic_loss.item())

    def critic_losses(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Each sample's loss, and the error that sets its priority."""
        with torch.no_grad():
            noise = (self.target_policy_noise * torch.randn_like(batch.actions)).clamp(
                -self.target_noise_clip, self.target_noise_clip
            )
            next_actions = (self.actor_target(batch.next_observations) + noise).clamp(-1, 1)
            next_q = torch.stack(self.critic_target(batch.next_observations, next_actions)).amin(0)
            target = batch.rewards + (1 - batch.dones) * batch.discounts * next_q
        errors = torch.stack(self.critic(batch.observations, batch.actions)) - target
        return (errors**2).sum(0), errors.abs().mean(0)

    def value(self, observations: Any, actions: torch.Tensor) -> torch.Tensor:
        return self.critic.q1_forward(observations, actions)


class PrioritizedDDPG(DDPG, PrioritizedTD3):
    pass
