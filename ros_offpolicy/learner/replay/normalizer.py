"""From stored observations to network inputs. The same module runs in training and inside the policy file."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.hyperparameters import Normalize
from ros_offpolicy.core.spaces import Spaces, channel_axis, is_image

_EPSILON = 1e-8
_OF_THE_BOUND = 0.8
"""The rest is for the entropy bonus, and for a policy that does better than any so far."""
_LEAST_STEPS = 10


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
        self._inputs, self._keyed, self._gamma = spaces.inputs, spaces.keyed, gamma
        self._transposed = [key for key, space in spaces.inputs.items() if is_image(space) and channel_axis(space)]
        self._running: dict[tuple[Hashable, int], tuple[float, float]] = {}
        """Each agent's own discounted return and ticks, since arrivals of different robots interleave."""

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
            self.largest.copy_(torch.maximum(self.largest, rewards.abs().max()))  # hindsight makes rewards of its own
            return rewards / torch.maximum(torch.sqrt(self.returns.var + _EPSILON).float(), self.largest / self._room)
        if not self.options.norm_reward:
            return rewards
        bound = self.options.clip_reward
        return (rewards / torch.sqrt(self.returns.var + _EPSILON).float()).clamp(-bound, bound)

    def update(self, session: Hashable, transitions: t.Transitions) -> None:
        if not (self.keys or self.options.norm_reward or self._room):
            return
        transitions = transitions.select(~transitions.flagged(t.EVALUATION | t.INTERRUPTED | t.NO_STEP))
        rows = transitions.rows
        if not len(rows):
            return
        for key, moments in zip(self.keys, self.moments, strict=True):
            moments.update(rows["observation"][key])
        if self.options.norm_reward or self._room:
            self._follow_returns(session, transitions)

    def _follow_returns(self, session: Hashable, transitions: t.Transitions) -> None:
        returns, largest = transitions.discounted_rewards(self._gamma), 0.0
        for i, (agent, step, duration, flags) in enumerate(
            transitions.rows[["agent", "step", "duration", "flags"]].tolist()
        ):
            # An episode whose start was not seen, as after a resume, counts as so long that nothing was cut off.
            before, ticks = self._running.get((session, agent), (0.0, np.inf)) if step else (0.0, 0.0)
            returns[i] += self._gamma**duration * before
            self._running[session, agent] = returns[i], ticks + duration
            # Values look beyond a time limit, where rewards are taken to go on as they did.
            goes_on = flags & t.ENDED == t.TRUNCATED and step >= _LEAST_STEPS and self._gamma < 1
            largest = max(largest, abs(returns[i]) / (1 - self._gamma ** (ticks + duration) if goes_on else 1))
        self.returns.update(returns)
        if self._room:
            self.largest.clamp_(min=largest)
