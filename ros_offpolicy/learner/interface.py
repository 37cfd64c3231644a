"""What the learner asks of an algorithm, and what it gives one. docs/extending.md has an example."""

from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import torch


class Batch(NamedTuple):
    """SB3's ReplayBufferSamples, and importance weights. From `rewards` on, each has the shape (batch, 1).

    A sample's target is `rewards + discounts * (1 - dones) * V(next_observations)`.
    """

    observations: Any
    actions: torch.Tensor
    next_observations: Any
    rewards: torch.Tensor
    dones: torch.Tensor
    discounts: torch.Tensor
    weights: torch.Tensor | float = 1.0


class Sampler(Protocol):
    def sample(self, batch_size: int | None = None, env: None = None, batches: int = 1) -> Batch:
        """One batch, or several laid end to end."""

    def report_errors(self, errors: torch.Tensor) -> None:
        """Turn the errors of the latest batch into its priorities, where replay has them."""


class Progress(NamedTuple):
    updates: int
    """Those that were done before this call."""
    transitions: float
    """What a learner in lock-step would have collected by now: the clock of schedules."""
    remaining: float
    """Falls from 1 to 0 over the run."""


class Algorithm(Protocol):
    """Made as `Name(observation_space, action_space, device, **hyperparameters)`."""

    @property
    def actor(self) -> torch.nn.Module:
        """From observations to actions in [-1, 1]; or to `(mean, std)` before a tanh; or to discrete ones' values."""

    def update(self, replay: Sampler, count: int, progress: Progress) -> dict[str, float]:
        """Do `count` updates. Returns the metrics to log."""

    def state_dict(self) -> dict[str, Any]:
        """All that must survive a restart, as tensors and plain values."""

    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...


@runtime_checkable
class Imitating(Protocol):
    """An algorithm that learns from examples by itself. Any other gets imitation added to its actor's gradient."""

    def prepare(self, batches: Any, examples: Any, start: Literal["new", "taken over", "resumed"]) -> None:
        """Before any update, once the demonstrations or a base policy's first episodes are in replay."""

    def pretrain(self, count: int, remaining: float) -> dict[str, float]:
        """So many of `pretrain_updates`, with that share of them still to come."""
