"""Exploring as the algorithm would. The policy file gives distributions; all randomness is the robot's own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.spaces import BASE_ACTION, Arrays, Spaces
from ros_offpolicy.core.transition import BASE, GREEDY, PROBE
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.robot.agents import Step

# The defaults of Stable-Baselines3's OrnsteinUhlenbeckActionNoise.
_THETA, _DT = 0.15, 1e-2
# With a base policy: the slow noise of a probe and of an overdue episode, as multiples of `noise_std`.
_PROBE_SCALE = 1.5
_OVERDUE_SCALE = 5.0
_NOISE_AUTOCORRELATION = 0.93
_SMOOTH_SECONDS = 1.0


class SmoothNoise:
    """Standard normal at each tick. It glides from one draw to the next in so many ticks, so it seldom turns back."""

    def __init__(self, shape: tuple[int, ...], ticks: int, random: np.random.Generator) -> None:
        self._shape, self._ticks, self._random = shape, ticks, random
        self._start = self._end = random.standard_normal(shape)
        self._tick = 0

    def draw(self) -> np.ndarray:
        if self._tick == 0:
            self._start, self._end = self._end, self._random.standard_normal(self._shape)
        angle = math.pi / 2 * self._tick / self._ticks
        self._tick = (self._tick + 1) % self._ticks
        return math.cos(angle) * self._start + math.sin(angle) * self._end


class Explorer:
    """With a topic environment's `actuator`, its absolute positions are explored smoothly.

    Once there is a teacher, which is demonstrations or a base policy, their noise is scaled by a tick's motion. In
    their whole range, a policy that knows the task would find only ways to spoil it.
    """

    def __init__(self, spaces: Spaces, agents: int, seed: int, actuator: Any = None) -> None:
        self._space = spaces.action
        self._discrete = spaces.discrete
        self._shape = (agents, *self._space.shape)
        self._random = np.random.default_rng(seed)
        self._drift = np.zeros(self._shape)
        self._sde_weights: np.ndarray | None = None
        self._steps = 0
        self._based, self._held = bool(spaces.base), np.zeros(self._shape)
        self._lengths, self._starts = np.zeros((2, agents))
        self._trials: dict[int, int] = {}
        """The kind of each agent's episode."""
        self._played = self._longest = 0
        """How many episodes the policy has begun that were no probes, and the steps of the longest that ended."""
        if not self._discrete:
            self._half = (self._space.high - self._space.low) / 2
            self._middle = self._space.low + self._half
        self._actuator = actuator if actuator and actuator.channels.ramped.any() else None
        if self._actuator:
            ticks = max(1, round(_SMOOTH_SECONDS * spaces.interface["rate"]))
            self._smooth = SmoothNoise(self._shape, ticks, self._random)

    def act(self, policy: Policy, observations: Arrays, how: Exploration, own: Callable[[], np.ndarray]) -> np.ndarray:
        """One action for each agent, in the environment's units. `own` gives the policy's, without exploration."""
        self._own, chooses = own, self._based and policy.chunked
        for agent in range(self._shape[0]):
            if agent not in self._trials:
                self._begin_episode(agent, how, explores=not chooses)
        self._lengths += 1
        if chooses:  # among chunks that are drawn, which explores enough
            of_base = self._kinds() == BASE
            return observations[BASE_ACTION] if of_base.all() else np.where(of_base, observations[BASE_ACTION], own())
        actions = self._explored(policy, observations, how)
        # Without exploration a policy may be stuck for ever, where there is no time limit.
        if greedy := [
            i for i, trial in self._trials.items() if trial == GREEDY and self._lengths[i] <= 2 * self._longest
        ]:
            actions[greedy] = own()[greedy]
        return actions

    def _begin_episode(self, agent: int, how: Exploration, explores: bool) -> None:
        self._trials[agent] = self._lengths[agent] = 0
        if self._based:
            chance = self._random.random()
            self._trials[agent] = (
                BASE if chance < how.base_share else PROBE * (explores and chance > 1 - how.probe_share)
            )
            self._held[agent] = self._random.standard_normal(self._shape[1:])
            self._starts[agent] = max(0, self._random.uniform(-0.2, 0.8)) * how.overdue
        if explores and how.greedy_every and self._longest and not self._trials[agent]:
            self._played += 1
            self._trials[agent] = GREEDY * (self._played % how.greedy_every == 0)

    def _kinds(self) -> np.ndarray:
        return np.reshape([self._trials[agent] for agent in range(self._shape[0])], (-1, *[1] * len(self._shape[1:])))

    def _explored(self, policy: Policy, observations: Arrays, how: Exploration) -> np.ndarray:
        if not self._based:
            return self._smoothed(self._explore(policy, observations, how), policy, observations, how, how.noise_std)
        trials, base, actions = self._kinds(), observations[BASE_ACTION], self._explore(policy, observations, how)
        if not self._discrete:
            fresh = math.sqrt(1 - _NOISE_AUTOCORRELATION**2) * self._random.standard_normal(self._shape)
            self._held = _NOISE_AUTOCORRELATION * self._held + fresh
            overdue = self._lengths.reshape(trials.shape) > (how.overdue or np.inf)
            probing = (trials == PROBE) & (self._lengths > self._starts).reshape(trials.shape)
            scale = np.interp(self._starts, [0, how.overdue or 1], [_PROBE_SCALE, _OVERDUE_SCALE]).reshape(trials.shape)
            std = how.noise_std * np.where(overdue, _OVERDUE_SCALE, probing * scale)
            actions = actions + std * self._half * self._held
            actions = self._smoothed(actions, policy, observations, how, np.hypot(how.noise_std, std))
            reach = self._half * (policy.view.max_correction or np.inf)
            actions = np.clip(actions, base - reach, base + reach)
            actions = np.clip(actions, self._space.low, self._space.high).astype(np.float32)
        return np.where(trials == BASE, base, actions)

    def follow(self, steps: list[Step], how: Exploration) -> list[Step]:
        """Returns the steps with the kind of their episode."""
        steps = [step._replace(trial=trial) if (trial := self._trials.get(step.agent)) else step for step in steps]
        for step in steps:
            if step.terminated or step.truncated:
                self._end_episode(step.agent, how)
        return steps

    def forget(self) -> None:
        self._trials.clear()

    def _explore(self, policy: Policy, observations: Arrays, how: Exploration) -> np.ndarray:
        if self._discrete:
            return self._choose(1.0 if how.warm_up else how.epsilon)
        if how.warm_up:
            unit = self._random.uniform(-1, 1, self._shape)
        elif "latent" in policy.outputs:
            unit = self._state_dependent(policy, observations, how.sde_steps)
        elif "std" in policy.outputs:
            mean, std = policy.run(["mean", "std"], observations)
            unit = np.tanh(mean + std * self._random.standard_normal(mean.shape, np.float32)).reshape(self._shape)
        else:
            unit = (self._own() - self._middle) / self._half
        if how.noise_type:
            unit = unit + policy.noise_scale * self._noise(how)
        action = (self._middle + self._half * unit).astype(np.float32, copy=False)
        return np.minimum(np.maximum(action, self._space.low), self._space.high)

    def _smoothed(self, actions: np.ndarray, policy: Policy, seen: Arrays, how: Exploration, std: Any) -> np.ndarray:
        """With other values for the absolute positions, if there are any. `std` is that of the added noise."""
        if not self._actuator:
            return actions
        channels, noise = self._actuator.channels, self._smooth.draw()
        if how.warm_up:
            positions = self._middle + self._half * np.tanh(noise)
        elif self._based or policy.demonstrated_change is not None:
            step = np.where(channels.ramped, np.minimum(channels.usual_change, channels.max_change), 0)
            positions = self._own() + std * step * noise
        elif "std" in policy.outputs and "latent" not in policy.outputs:
            mean, own_std = policy.run(["mean", "std"], seen)
            positions = self._middle + self._half * (
                np.tanh(mean + own_std * noise) + bool(how.noise_type) * std * noise
            )
        else:
            positions = self._own() + std * self._half * noise
        positions = np.clip(positions, self._space.low, self._space.high)
        return np.where(channels.ramped, positions, actions).astype(np.float32)

    def _end_episode(self, agent: int, how: Exploration) -> None:
        self._trials.pop(agent, None)
        self._longest = max(self._longest, int(self._lengths[agent]))
        self._drift[agent] = 0
        if how.sde_steps == 0 and self._sde_weights is not None:
            self._sde_weights[agent] = self._random.standard_normal(self._sde_weights.shape[1:])

    def _choose(self, epsilon: float) -> np.ndarray:
        actions = self._own().copy()
        explores = self._random.random(self._shape) < epsilon
        if explores.any():
            actions[explores] = self._space.start + self._random.integers(self._space.n, size=explores.sum())
        return actions

    def _state_dependent(self, policy: Policy, observations: Arrays, every: int) -> np.ndarray:
        """gSDE: noise that is a fixed linear function of the last layer, drawn anew every few steps."""
        mean, latent, std = policy.run(["mean", "latent", "std"], observations)
        if self._sde_weights is None or (every and self._steps % every == 0):
            self._sde_weights = self._random.standard_normal((len(mean), *std.shape))
        self._steps += 1
        return np.tanh(mean + np.einsum("nl,nla->na", latent, self._sde_weights * std)).reshape(self._shape)

    def _noise(self, how: Exploration) -> np.ndarray:
        noise = how.noise_std * self._random.standard_normal(self._shape)
        if how.noise_type == "normal":
            return noise
        self._drift += -_THETA * _DT * self._drift + np.sqrt(_DT) * noise
        return self._drift
