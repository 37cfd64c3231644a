"""Exploring as the algorithm would. The policy file gives distributions; all randomness is the robot's own."""

import numpy as np

from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.spaces import Arrays, Spaces
from ros_offpolicy.core.wire import Exploration

# The defaults of Stable-Baselines3's OrnsteinUhlenbeckActionNoise.
_THETA, _DT = 0.15, 1e-2


class Explorer:
    def __init__(self, spaces: Spaces, agents: int, seed: int) -> None:
        self._space = spaces.action
        self._discrete = spaces.discrete
        self._shape = (agents, *self._space.shape)
        self._random = np.random.default_rng(seed)
        self._drift = np.zeros(self._shape)
        self._sde_weights: np.ndarray | None = None
        self._steps = 0
        if not self._discrete:
            self._half = (self._space.high - self._space.low) / 2
            self._middle = self._space.low + self._half

    def act(self, policy: Policy, observations: Arrays, how: Exploration) -> np.ndarray:
        """One action for each agent, in the environment's units."""
        if self._discrete:
            return self._choose(policy, observations, 1.0 if how.warm_up else how.epsilon)
        if how.warm_up:
            unit = self._random.uniform(-1, 1, self._shape)
        elif "latent" in policy.outputs:
            unit = self._state_dependent(policy, observations, how.sde_steps)
        elif "std" in policy.outputs:
            mean, std = policy.run(["mean", "std"], observations)
            unit = np.tanh(mean + std * self._random.standard_normal(mean.shape, np.float32)).reshape(self._shape)
        else:
            unit = (policy.run(["action"], observations)[0] - self._middle) / self._half
        if how.noise_type:
            unit = unit + self._noise(how)
        action = (self._middle + self._half * unit).astype(np.float32, copy=False)
        return np.minimum(np.maximum(action, self._space.low), self._space.high)

    def end_episode(self, agent: int, how: Exploration) -> None:
        self._drift[agent] = 0
        if how.sde_steps == 0 and self._sde_weights is not None:
            self._sde_weights[agent] = self._random.standard_normal(self._sde_weights.shape[1:])

    def _choose(self, policy: Policy, observations: Arrays, epsilon: float) -> np.ndarray:
        actions = policy.run(["action"], observations)[0]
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
