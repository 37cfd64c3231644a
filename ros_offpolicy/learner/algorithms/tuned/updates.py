"""The same arithmetic as SB3's `train()`, on the same stream of random numbers."""

import math
from typing import Any

import torch
from torch import Tensor

from ros_offpolicy.learner.algorithms.tuned.flat import Flat
from ros_offpolicy.learner.algorithms.tuned.noise import Gaussian, StateDependent
from ros_offpolicy.learner.algorithms.tuned.stack import Stack
from ros_offpolicy.learner.interface import Sampler

SQUASH_EPSILON = 1e-6


class TunedUpdate:
    def __init__(self, model: Any, actor: Stack) -> None:
        self.model, self.actor = model, actor
        self.critics = Stack(model.critic.q_networks, model.critic.optimizer)
        self.targets = Stack(model.critic_target.q_networks)
        self.learned = [actor.flat, self.critics.flat]
        self.rate, self.number = 0.0, 0
        self.losses: dict[str, Any] = {}
        """Functions that give the latest losses. Only those of a call's last update are ever computed."""

    @torch.inference_mode()
    def train(self, replay: Sampler, count: int, done: int, rate: float) -> None:
        """`count` updates, after the `done` that the run has had."""
        model, batch_size, self.rate = self.model, self.model.batch_size, rate
        batch = replay.sample(batch_size, batches=count)
        before, after = (
            model.actor.extract_features(x, model.actor.features_extractor)
            for x in (batch.observations, batch.next_observations)
        )
        pairs, discounts = torch.cat([before, batch.actions], 1), (1 - batch.dones) * batch.discounts
        columns = before, after, pairs, batch.rewards, discounts
        for number, parts in enumerate(zip(*(column.split(batch_size) for column in columns), strict=True), done + 1):
            self.number = number
            self.update(*parts)
        model.logger.record("train/learning_rate", self.rate)
        for name, loss in self.losses.items():
            model.logger.record(f"train/{name}", float(loss()))

    def update(self, before: Tensor, after: Tensor, pairs: Tensor, rewards: Tensor, discounts: Tensor) -> None:
        raise NotImplementedError

    def _next_value(self, after: Tensor, actions: Tensor) -> Tensor:
        return self.targets.forward(torch.cat([after, actions], 1)).amin(0)

    def _fit_critics(self, pairs: Tensor, target: Tensor, weight: float) -> None:
        """One step on `weight` times the sum of the critics' mean squared errors."""
        errors = self.critics.forward(pairs).sub_(target)
        self.critics.backward(errors * (2 * weight / len(pairs)))
        self.critics.flat.step(self.rate)
        self.losses["critic_loss"] = lambda: weight * errors.square().sum() / len(pairs)

    def share_optimizer_steps(self) -> None:
        for flat in self.learned:
            flat.share_steps()


class TunedSAC(TunedUpdate):
    _droq = False

    def __init__(self, model: Any) -> None:
        self._noise = (StateDependent if model.use_sde else Gaussian)(model.actor)
        super().__init__(model, self._noise.stack)
        self.learned += self._noise.learned
        self._delay = model.policy_delay if self._droq else 1
        self._log_alpha = Flat([model.log_ent_coef], model.ent_coef_optimizer) if model.ent_coef_optimizer else None
        self.learned += [self._log_alpha] if self._log_alpha else []

    def update(self, before: Tensor, after: Tensor, pairs: Tensor, rewards: Tensor, discounts: Tensor) -> None:
        model, size, width = self.model, len(before), pairs.shape[1] - before.shape[1]
        alpha = self._log_alpha.values.exp().item() if self._log_alpha else float(model.ent_coef)
        actors_turn = self.number % self._delay == 0

        # One pass through the actor serves both the observations and the next ones.
        raw, negative_log_probability = self._noise.sample(torch.cat([before, after]) if actors_turn else after, size)
        actions = raw.tanh_()
        slope = 1 - actions * actions
        padded = slope + SQUASH_EPSILON
        negative_log_probability = negative_log_probability.add_(padded.log()).sum(
            1, keepdim=True
        )  # minus the log-probability of each action
        negative_log_probability += 0.5 * width * math.log(2 * math.pi)

        next_q = self._next_value(after, actions[-size:])
        self._fit_critics(
            pairs, torch.addcmul(rewards, discounts, next_q.add_(negative_log_probability[-size:], alpha=alpha)), 0.5
        )
        self.targets.flat.values.lerp_(self.critics.flat.values, model.tau)
        self.losses["ent_coef"] = lambda: alpha
        if not actors_turn:
            return

        actions, negative_log_probability = actions[:size], negative_log_probability[:size]
        q = self.critics.forward(torch.cat([before, actions], 1))
        if self._droq:
            chosen = torch.full_like(q, 1 / len(q))
        else:
            chosen = torch.zeros_like(q).scatter_(0, q.min(0, keepdim=True).indices, 1)
        ascent = self.critics.action_gradient(chosen, width, sparse=not self._droq)
        by_action = torch.addcdiv(-ascent, actions, padded[:size], value=2 * alpha)
        self._noise.learn(by_action.mul_(slope[:size]), alpha, self.rate)
        if self._log_alpha:
            torch.sub(negative_log_probability.mean(0), model.target_entropy, out=self._log_alpha.gradient)
            self._log_alpha.step(self.rate)
        self.losses["actor_loss"] = lambda: -(alpha * negative_log_probability + (chosen * q).sum(0)).mean()


class TunedDroQ(TunedSAC):
    """It differs from SAC in its critics' layers, in delaying the actor, and in giving that the critics' mean."""

    _droq = True


class TunedTD3(TunedUpdate):
    """TD3, and DDPG, which is TD3 with one critic, no delay and no noise on the targets."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, Stack([model.actor.mu], model.actor.optimizer))
        self._actor_target = Stack([model.actor_target.mu])

    def update(self, before: Tensor, after: Tensor, pairs: Tensor, rewards: Tensor, discounts: Tensor) -> None:
        model, size, width = self.model, len(before), pairs.shape[1] - before.shape[1]
        noise = torch.empty(size, width).normal_(0, model.target_policy_noise)
        noise.clamp_(-model.target_noise_clip, model.target_noise_clip)
        next_actions = noise.add_(self._actor_target.forward(after)[0].tanh_()).clamp_(-1, 1)
        next_q = self._next_value(after, next_actions)
        self._fit_critics(pairs, torch.addcmul(rewards, discounts, next_q), 1.0)
        if self.number % model.policy_delay:
            return

        actions = self.actor.forward(before)[0].tanh_()
        q = self.critics.forward(torch.cat([before, actions], 1), first_only=True)
        by_action = self.critics.action_gradient(torch.full_like(q, -1 / size), width)
        self.actor.backward((by_action * (1 - actions * actions))[None])
        self.actor.flat.step(self.rate)
        self.targets.flat.values.lerp_(self.critics.flat.values, model.tau)
        self._actor_target.flat.values.lerp_(self.actor.flat.values, model.tau)
        self.losses["actor_loss"] = lambda: -q.mean()
