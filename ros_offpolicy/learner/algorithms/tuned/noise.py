"""The two kinds of SAC's actor, before the tanh.

`sample` gives the values, and minus their log-densities up to a constant. `learn` takes one step, given the gradient of
the first rows' values and the weight of entropy.
"""

from typing import Any

import torch
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor, nn

from ros_offpolicy.learner.algorithms.tuned.flat import Flat
from ros_offpolicy.learner.algorithms.tuned.stack import Stack


class Gaussian:
    def __init__(self, actor: Any) -> None:
        self.stack = Stack([actor.latent_pi], actor.optimizer, [actor.mu, actor.log_std])
        self.learned: list[Flat] = []

    def sample(self, inputs: Tensor, size: int) -> tuple[Tensor, Tensor]:
        mean, self._unbounded = self.stack.forward(inputs)[0].chunk(2, 1)
        noise = torch.cat([torch.randn(size, mean.shape[1]) for _ in range(len(inputs) // size)])
        self._log_std = self._unbounded.clamp(LOG_STD_MIN, LOG_STD_MAX)
        self._spread = self._log_std.exp().mul_(noise)
        return mean + self._spread, torch.addcmul(self._log_std, noise, noise, value=0.5)

    def learn(self, by_value: Tensor, alpha: float, rate: float) -> None:
        size = len(by_value)
        by_log_std = (by_value * self._spread[:size]).sub_(alpha).mul_(self._log_std[:size] == self._unbounded[:size])
        self.stack.backward(torch.cat([by_value, by_log_std], 1).div_(size)[None], size)
        self.stack.flat.step(rate)


class StateDependent:
    """gSDE: the noise is the last hidden layer times one random matrix for each update."""

    def __init__(self, actor: Any) -> None:
        self._bound = actor.clip_mean if isinstance(actor.mu, nn.Sequential) else float("inf")
        self.stack = Stack([actor.latent_pi], actor.optimizer, [actor.mu[0] if actor.clip_mean > 0 else actor.mu])
        self.learned, self._epsilon = [Flat([actor.log_std], actor.optimizer)], actor.action_dist.epsilon
        self._log_std, self._by_log_std = self.learned[0].views([actor.log_std], *actor.log_std.shape)

    def sample(self, inputs: Tensor, size: int) -> tuple[Tensor, Tensor]:
        self._mean, latent, std = self.stack.forward(inputs)[0], self.stack.latent()[0], self._log_std.exp()
        matrix, _ = (torch.randn_like(std) for _ in range(2))  # SB3 draws one more, for collecting
        self._matrix, self._variances, self._squares = matrix.mul_(std), std.square_(), latent.square()
        # As transposes, since BLAS is slow at products with few columns.
        self._spread = (self._matrix.T @ latent.T).T
        self._variance = (self._variances.T @ self._squares.T).T.add_(self._epsilon)
        negative_log_probability = self._variance.log().addcdiv_(self._spread.square(), self._variance).mul_(0.5)
        return self._mean.clamp(-self._bound, self._bound).add_(self._spread), negative_log_probability

    def learn(self, by_value: Tensor, alpha: float, rate: float) -> None:
        size = len(by_value)
        latent, spread, variance = self.stack.latent()[0, :size], self._spread[:size], self._variance[:size]
        ratio = spread / variance
        by_spread = torch.add(by_value, ratio, alpha=-alpha).div_(size)
        twice_by_variance = (ratio * spread).sub_(1).div_(variance).mul_(alpha / size)
        by_latent = (twice_by_variance @ self._variances.T).mul_(latent).addmm_(by_spread, self._matrix.T)
        torch.mul((by_spread.T @ latent).T, self._matrix, out=self._by_log_std)
        self._by_log_std.addcmul_((twice_by_variance.T @ self._squares[:size]).T, self._variances)
        by_mean = by_value.mul_(self._mean[:size].abs() < self._bound).div_(size)
        self.stack.backward(by_mean[None], size, by_latent)
        for flat in (self.stack.flat, *self.learned):
            flat.step(rate)
