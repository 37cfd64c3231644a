"""Batches for the algorithms. To Stable-Baselines3, this is the replay buffer."""

from typing import Any, NamedTuple

import numpy as np
import torch

from ros_offpolicy.core.hyperparameters import Hyperparameters
from ros_offpolicy.core.spaces import Arrays
from ros_offpolicy.learner.replay.buffer import Replay
from ros_offpolicy.learner.replay.hindsight import Relabeller
from ros_offpolicy.learner.replay.normalizer import Normalizer


class Batch(NamedTuple):
    """SB3's ReplayBufferSamples, and importance weights. From `rewards` on, each has the shape (batch, 1)."""

    observations: Any
    actions: torch.Tensor
    next_observations: Any
    rewards: torch.Tensor
    dones: torch.Tensor
    discounts: torch.Tensor
    weights: torch.Tensor | float = 1.0


class Batches:
    def __init__(
        self, replay: Replay, normalizer: Normalizer, given: Hyperparameters, device: torch.device, seed: int
    ) -> None:
        self.random = np.random.default_rng(seed)
        self._replay, self._normalizer, self._given, self._device = replay, normalizer, given, device
        self._relabeller = Relabeller(given.replay_buffer_kwargs, replay) if given.replay_buffer_kwargs else None
        self._positions = np.zeros(0, np.int64)

    def ready(self) -> bool:
        return bool(self._replay.shares.weights().any()) and (not self._relabeller or self._replay.episodes_ended > 0)

    def sample(self, batch_size: int, env: None = None, batches: int = 1) -> Batch:
        """One batch, or several laid end to end. SB3 passes `env`, its own normaliser, which is never set."""
        slots, self._positions, odds = self._replay.shares.draw(batches, batch_size, self.random)
        samples = self._replay.samples(slots, self._given.n_steps)
        if self._relabeller:
            self._relabeller.relabel(slots, samples, self.random)
        return Batch(
            self._inputs(samples.observations),
            torch.as_tensor(samples.actions, device=self._device),
            self._inputs(samples.next_observations),
            self._normalizer.rewards(self._column(samples.rewards)),
            self._column(samples.terminated),
            self._column(samples.discounts),
            1.0 if odds is None else self._column((odds.min() / odds) ** self._given.prioritized_replay_beta),
        )

    def report_errors(self, errors: torch.Tensor) -> None:
        """Turn the errors of the latest batch into its priorities, where replay has them."""
        if self._given.prioritized_replay:
            sizes = np.nan_to_num(errors.detach().abs().flatten().cpu().numpy(), posinf=0).astype(np.float64)
            self._replay.shares.prioritize(self._positions, (sizes + 1e-6) ** self._given.prioritized_replay_alpha)

    def _inputs(self, observations: Arrays) -> Any:
        return self._normalizer.forward(
            {key: torch.as_tensor(v, device=self._device) for key, v in observations.items()}
        )

    def _column(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values[:, None], dtype=torch.float32, device=self._device)
