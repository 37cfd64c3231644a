"""Batches for the algorithms. To Stable-Baselines3, this is the replay buffer."""

from typing import Any

import numpy as np
import torch

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.hyperparameters import Hyperparameters
from ros_offpolicy.core.spaces import Arrays
from ros_offpolicy.learner.interface import Batch
from ros_offpolicy.learner.replay.buffer import Replay, memory_bytes
from ros_offpolicy.learner.replay.examples import Examples
from ros_offpolicy.learner.replay.hindsight import Relabeller
from ros_offpolicy.learner.replay.normalizer import Normalizer

_ACTIVATION_BYTES = 16_000
"""For each sample, in networks of the default size. Both observations also exist as bytes and as float32."""


class Batches:
    def __init__(
        self,
        replay: Replay,
        normalizer: Normalizer,
        given: Hyperparameters,
        size: int,
        device: torch.device,
        seed: int,
        relabeller: Relabeller | None,
    ) -> None:
        self.size, self.random = size, np.random.default_rng(seed)
        if (needed := size * (_ACTIVATION_BYTES + 10 * replay.observation_bytes)) > memory_bytes():
            raise SettingsError(
                f"an update with a batch_size of {size} would need about {needed / 1e9:.0f} GB, "
                f"and this machine has {memory_bytes() / 1e9:.0f} GB; lower hyperparameters.batch_size"
            )
        self.replay, self._normalizer, self._given, self._device = replay, normalizer, given, device
        self._relabeller, self.n_steps = relabeller, given.n_steps
        self._positions = np.zeros(0, np.int64)
        self.after_success = 0.0
        """The value that follows a success which ends its episode."""
        self.time_limit_terminates = False
        self.coasting: np.ndarray | None = None
        """As `Replay.actions_from` takes it."""

    def ready(self) -> bool:
        return bool(self.replay.shares.weights().any())

    def sample(self, batch_size: int | None = None, env: None = None, batches: int = 1) -> Batch:
        """One batch, or several laid end to end. SB3 passes `env`, its own normaliser, which is never set."""
        slots, self._positions, odds = self.replay.shares.draw(batches, batch_size or self.size, self.random)
        weights = 1.0 if odds is None else self._column((odds.min() / odds) ** self._given.prioritized_replay_beta)
        return self.of(slots)._replace(weights=weights)

    def draw(self, count: int) -> np.ndarray:
        return self.replay.shares.draw(1, count, self.random).slots

    def of(self, slots: np.ndarray, n_steps: int | None = None) -> Batch:
        samples = self.replay.samples(slots, n_steps or self.n_steps)
        if self._relabeller:
            self._relabeller.relabel(slots, samples, self.random)
        if self.after_success:
            samples.rewards += self.after_success * samples.discounts * samples.terminated * samples.succeeded
        if self.time_limit_terminates:
            samples.terminated = np.maximum(samples.terminated, samples.ended)
        return Batch(
            self._inputs(samples.observations),
            torch.as_tensor(samples.actions, device=self._device),
            self._inputs(samples.next_observations),
            self._normalizer.rewards(self._column(samples.rewards)),
            self._column(samples.terminated),
            self._column(samples.discounts),
        )

    def actions_from(self, slots: np.ndarray, steps: int, speeds: np.ndarray | None = None) -> torch.Tensor:
        """So many actions from each slot on, as (slots, steps, numbers), played at each one's speed of 1 or more."""
        if speeds is None or speeds.max() == 1:
            return torch.as_tensor(self.replay.actions_from(slots, steps, self.coasting), device=self._device)
        places = self._column(speeds) * torch.arange(1, steps + 1, device=self._device) - 1
        actions, earlier = self.actions_from(slots, int(places.max()) + 2), places.long()
        rows = torch.arange(len(slots), device=self._device)[:, None]
        return torch.lerp(actions[rows, earlier], actions[rows, earlier + 1], (places - earlier)[..., None])

    def among(self, examples: Examples) -> tuple[Any, torch.Tensor]:
        """A batch of observations and their actions."""
        samples = self.replay.samples(examples.draw(self.size, self.random))
        return self._inputs(samples.observations), torch.as_tensor(samples.actions, device=self._device)

    def report_errors(self, errors: torch.Tensor) -> None:
        """Turn the errors of the latest batch into its priorities, where replay has them."""
        if self._given.prioritized_replay:
            sizes = np.nan_to_num(errors.detach().abs().flatten().cpu().numpy(), posinf=0).astype(np.float64)
            self.replay.shares.prioritize(self._positions, (sizes + 1e-6) ** self._given.prioritized_replay_alpha)

    def _inputs(self, observations: Arrays) -> Any:
        return self._normalizer.forward(
            {key: torch.as_tensor(v, device=self._device) for key, v in observations.items()}
        )

    def _column(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values[:, None], dtype=torch.float32, device=self._device)
