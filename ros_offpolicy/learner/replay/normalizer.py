"""From stored observations to network inputs. The same module runs in training and inside the policy file."""

import copy
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.hyperparameters import Normalize
from ros_offpolicy.core.outcomes import Key
from ros_offpolicy.core.spaces import Arrays, Spaces, channel_axis, is_image
from ros_offpolicy.learner.replay.returns import Returns, Spread

_EPSILON = 1e-8
_OF_THE_BOUND = 0.8
"""The rest is for the entropy bonus, and for a policy that does better than any so far."""


def from_zero(space: Any) -> Any:
    if isinstance(space, Dict):
        return Dict([(key, from_zero(inner)) for key, inner in space.spaces.items()])
    if isinstance(space, MultiDiscrete):
        return MultiDiscrete(space.nvec)
    return Discrete(space.n) if isinstance(space, Discrete) else space


def network_spaces(spaces: Spaces) -> tuple[Any, Any]:
    """As a batch holds them: images with their channels first, and actions flat and in [-1, 1]."""
    inputs = {
        key: Box(0, 255, (space.shape[2], *space.shape[:2]), np.uint8)
        if is_image(space) and channel_axis(space)
        else space
        for key, space in spaces.inputs.items()
    }
    action = spaces.action if spaces.discrete else Box(-1, 1, (spaces.action.low.size,))
    return from_zero(Dict(list(inputs.items())) if spaces.keyed else inputs["observation"]), from_zero(action)


class Moments(torch.nn.Module):
    """A running mean and variance, started as SB3's RunningMeanStd starts."""

    mean: torch.Tensor
    var: torch.Tensor
    count: torch.Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        for name, value in (("mean", torch.zeros(shape)), ("var", torch.ones(shape)), ("count", torch.tensor(1e-4))):
            self.register_buffer(name, value.double())

    def update(self, batch: np.ndarray) -> None:
        values = torch.tensor(np.array(batch, np.float64), device=self.mean.device)
        total = self.count + len(values)
        shift, weight = values.mean(0) - self.mean, len(values) / total
        self.var.copy_((1 - weight) * (self.var + weight * shift**2) + weight * values.var(0, unbiased=False))
        self.mean += weight * shift
        self.count.copy_(total)


class Normalizer(torch.nn.Module):
    """With a `value_bound`, rewards are always scaled, never clipped, and so that the largest return is within it."""

    largest: torch.Tensor

    def __init__(self, spaces: Spaces, options: Normalize | None, gamma: float, value_bound: float = 0.0) -> None:
        super().__init__()
        self._room = _OF_THE_BOUND * value_bound
        if value_bound:
            self.register_buffer("largest", torch.zeros(()))
        self.options = options or Normalize(norm_obs=False, norm_reward=False)
        self.keys = [
            key
            for key, space in spaces.inputs.items()
            if self.options.norm_obs and not (is_image(space) or isinstance(space, Discrete | MultiDiscrete))
        ]
        self.moments: Any = torch.nn.ModuleList(Moments(spaces.inputs[key].shape) for key in self.keys)
        self.returns = Moments(())
        self._inputs, self._keyed = spaces.inputs, spaces.keyed
        self._transposed = [key for key, space in spaces.inputs.items() if is_image(space) and channel_axis(space)]
        self.inherited = copy.deepcopy(self.state_dict())
        """The statistics before this run's transitions: those of `initial_policy`, or none."""
        self._gamma, self.by_episode, self._uncounted = gamma, Returns(gamma), 0
        self._largest_sampled, self._has_outliers = 0.0, False

    def forward(self, observations: dict[str, torch.Tensor]) -> Any:
        """The observations in the form that SB3's networks take."""
        inputs = dict(observations)
        for key, moments in zip(self.keys, self.moments, strict=True):
            scaled = (inputs[key].float() - moments.mean.float()) / torch.sqrt(moments.var.float() + _EPSILON)
            inputs[key] = scaled.clamp(-self.options.clip_obs, self.options.clip_obs)
        for key in self._transposed:
            inputs[key] = inputs[key].permute(0, 3, 1, 2)
        for key, space in self._inputs.items():
            if isinstance(space, Discrete):
                inputs[key] = inputs[key] - int(space.start)
            elif isinstance(space, MultiDiscrete):
                inputs[key] = inputs[key] - torch.tensor(space.start.tolist(), device=inputs[key].device)
        return inputs if self._keyed else inputs["observation"]

    def rewards(self, rewards: torch.Tensor) -> torch.Tensor:
        if self._room:
            if not self._has_outliers:  # hindsight and late marks make rewards of their own
                self._largest_sampled = max(self._largest_sampled, float(rewards.abs().max()))
                self.largest.clamp_(min=self._largest_sampled)
            return rewards / torch.maximum(torch.sqrt(self.returns.var + _EPSILON).float(), self.largest / self._room)
        if not self.options.norm_reward:
            return rewards
        bound = self.options.clip_reward
        return (rewards / torch.sqrt(self.returns.var + _EPSILON).float()).clamp(-bound, bound)

    def update(self, session: Hashable, steps: t.Transitions, unseen: Any = True) -> None:
        """A resumed run gives all its steps again. Its checkpoint has the observations of all but the `unseen`."""
        if not (self.keys or self.options.norm_reward or self._room):
            return
        usable = ~steps.flagged(t.EVALUATION | t.INTERRUPTED)
        if self.keys and (usable & unseen).any():
            self._observe(steps.select(usable & unseen).rows["observation"])
        if (self.options.norm_reward or self._room) and usable.any():
            self.by_episode.add(session, steps.select(usable))
            self._uncounted += int(usable.sum())
            if 100 * self._uncounted >= len(self.by_episode):  # so that the cost of a step does not grow with the run
                self._count_returns()

    def forget_returns(self, episodes: Iterable[Key]) -> None:
        for episode in episodes:
            self.by_episode.remove(episode)
        self._largest_sampled = 0.0
        self._count_returns()

    def observe_anew(self, batches: Iterable[Arrays]) -> None:
        """Taking an episode out by subtraction would leave only rounding errors, if its values were wild."""
        for name, buffer in self.moments.named_buffers("moments"):
            buffer.copy_(self.inherited[name])
        for observations in batches if self.keys else ():
            self._observe(observations)

    def _observe(self, observations: Any) -> None:
        for key, moments in zip(self.keys, self.moments, strict=True):
            moments.update(observations[key])

    def _count_returns(self) -> None:
        names = ("returns.count", "returns.mean", "returns.var", "largest")
        outliers = self.by_episode.outliers() if self._room else []
        spread = self.by_episode.spread(Spread(*(float(self.inherited.get(name, 0)) for name in names)), outliers)
        self._uncounted, self._has_outliers = 0, bool(outliers)
        self._largest_sampled = 0.0 if outliers else self._largest_sampled
        for buffer, value in zip((self.returns.count, self.returns.mean, self.returns.var), spread, strict=False):
            buffer.fill_(value)
        if self._room:
            self.largest.fill_(max(spread.largest, self._largest_sampled))
