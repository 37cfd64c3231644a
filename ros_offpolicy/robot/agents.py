"""One environment or a vector of them, as agents that each have their own stream of episodes."""

import dataclasses
import functools
import random
import sys
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from ros_offpolicy.core.scene import Sample
from ros_offpolicy.core.spaces import FRAMES, Arrays, Spaces
from ros_offpolicy.core.truth import truth

_SUCCESS_KEYS = ("success", "succeed")
"""Other names of `is_success`."""
_INFO_KEYS = ("duration", "tick_rewards", "executed_action", "override", "interrupted", "is_success", *_SUCCESS_KEYS)


class Step(NamedTuple):
    agent: int
    observation: bytes
    action: np.ndarray
    next_observation: bytes
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    trial: int = 0
    """The flag BASE, PROBE or GREEDY, and BASE_CHUNK."""


class Agents(Protocol):
    env: Any
    spaces: Spaces
    count: int
    seed: int | None
    """For the next reset."""
    between_episodes: bool
    actuator: Any
    """That of a topic environment, else None."""
    check_view: bool

    def observe(self) -> Arrays:
        """What each agent sees now, after the resets that are due."""

    def step(self, actions: np.ndarray) -> list[Step]:
        """Act, and return the transitions that this finished."""


def seed_globals(seed: int | None) -> None:
    """For environments that draw from these, and not from their own `np_random`."""
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)


def _judged(info: dict[str, Any]) -> dict[str, Any]:
    """With `is_success` as a truth value. Under its other names, what is no single number means something else."""
    for key in ("is_success", *_SUCCESS_KEYS) if info else ():
        value = info.get(key)
        single = isinstance(value, int | float) or getattr(value, "shape", None) in ((), (1,))
        if single or (key == "is_success" and value is not None):
            return {**info, "is_success": truth(value, f"the environment's info['{key}']")}
    return info


def _ends(terminated: Any, truncated: Any) -> tuple[bool, bool]:
    return truth(terminated, "the environment's `terminated`"), truth(truncated, "the environment's `truncated`")


def _pack(observations: Arrays, agent: int) -> bytes:
    return b"".join([values[agent].tobytes() for values in observations.values()])


class OneAgent:
    def __init__(self, env: gymnasium.Env, encoders: dict[str, Any] | None = None, check_view: bool = True) -> None:
        """`encoders` are those of a wrapper. An environment's own are in its interface already."""
        self.env, self.count, self.check_view = env, 1, check_view
        judges = (getattr(layer, "offpolicy_classifier", None) for layer in (env, env.unwrapped))
        self.classifier = next(filter(None, judges), None)
        self.actuator = getattr(env.unwrapped, "offpolicy_actuator", None)
        interface = dict(getattr(env.unwrapped, "offpolicy_interface", None) or {})
        if encoders:
            interface["encoders"] = {key: encoder.label for key, encoder in encoders.items()}
        self.encoders = getattr(env.unwrapped, "offpolicy_encoders", {}) | (encoders or {})
        self._kept = {key: encoder for key, encoder in self.encoders.items() if encoder.keep}
        frames = {key: encoder.frame_space for key, encoder in self._kept.items()}
        self.spaces = dataclasses.replace(Spaces.of(env.observation_space, env.action_space, interface), frames=frames)
        if hasattr(env.unwrapped, "offpolicy_angles"):
            self.spaces = dataclasses.replace(self.spaces, angles=env.unwrapped.offpolicy_angles)
        if self.actuator:
            positions = np.flatnonzero(self.actuator.channels.ramped & self.actuator.channels.measured)
            self.spaces = dataclasses.replace(self.spaces, positions=tuple(positions.tolist()))
        self.seed: int | None = None
        self.between_episodes = True
        self.at_start = False
        """Whether the latest observation is an episode's first."""
        self._now: Arrays = {}
        self._packed = b""
        self._held_at_reset: bool | None = None

    def observe(self) -> Arrays:
        if self.between_episodes:
            seed_globals(self.seed)
            observation, info = self.env.reset(seed=self.seed)
            self._now, self._held_at_reset = self.spaces.copy_observation(observation), _judged(info).get("is_success")
            self.seed, self.between_episodes, self._packed = None, False, self._pack()
            self.at_start = True
        return self._now

    def step(self, actions: np.ndarray) -> list[Step]:
        observation, reward, terminated, truncated, info = self.env.step(actions[0].copy())
        self._now = self.spaces.copy_observation(observation)
        ends, before, self._packed = _ends(terminated, truncated), self._packed, self._pack()
        self.between_episodes, self.at_start = any(ends), False
        info, held, self._held_at_reset = _judged(info), self._held_at_reset, None
        if held and ends[0] and info.get("is_success"):
            info = info | {"trivial": True}
        return [Step(0, before, actions[0], self._packed, _number(reward), *ends, info)]

    def sample(self, observation: Any = None) -> Sample:
        """By default, of the latest one."""
        parts = self._now if observation is None else self.spaces.copy_observation(observation)
        frames = {key + FRAMES: encoder.frame for key, encoder in self.encoders.items()}
        return Sample.of({key: values[0] for key, values in parts.items()} | frames, self._filmed)

    @functools.cached_property
    def _filmed(self) -> Spaces:
        return dataclasses.replace(self.spaces, frames={key: own.frame_space for key, own in self.encoders.items()})

    def _pack(self) -> bytes:
        return b"".join([_pack(self._now, 0), *(encoder.frame for encoder in self._kept.values())])


class ManyAgents:
    def __init__(self, env: VectorEnv) -> None:
        self.env, self.count = env, env.num_envs
        self.actuator, self.check_view = None, False
        self.spaces = Spaces.of(env.single_observation_space, env.single_action_space)
        self.seed: int | None = None
        self.between_episodes = True
        mode = env.metadata.get("autoreset_mode", "NextStep")
        self._mode = getattr(mode, "value", mode)
        self._ended = np.zeros(self.count, bool)
        self._now: Arrays = {}

    def observe(self) -> Arrays:
        if self.between_episodes:
            seed_globals(self.seed)
            self._now = self.spaces.copy_observation(self.env.reset(seed=self.seed)[0], self.count)
            self.seed, self.between_episodes = None, False
            self._ended[:] = False
        elif self._mode == "Disabled" and self._ended.any():
            observations, _ = self.env.reset(options={"reset_mask": self._ended.copy()})
            self._now = self.spaces.copy_observation(observations, self.count)
            self._ended[:] = False
        return self._now

    def step(self, actions: np.ndarray) -> list[Step]:
        before = self._now
        observations, rewards, terminated, truncated, infos = self.env.step(actions.copy())
        self._now = self.spaces.copy_observation(observations, self.count)
        # In NextStep mode, the step after an episode's end only resets: it is no transition.
        acted = ~self._ended if self._mode == "NextStep" else np.ones(self.count, bool)
        self._ended = np.logical_or(terminated, truncated)
        steps = []
        for i in np.flatnonzero(acted).tolist():
            after, info = _pack(self._now, i), infos
            if self._mode == "SameStep" and self._ended[i]:
                after, info = _pack(self.spaces.copy_observation(infos["final_obs"][i]), 0), infos.get("final_info", {})
            agents_info = {
                key: info[key][i] for key in _INFO_KEYS if key in info and (f"_{key}" not in info or info[f"_{key}"][i])
            }
            ends = _ends(terminated[i], truncated[i])
            steps.append(Step(i, _pack(before, i), actions[i], after, float(rewards[i]), *ends, _judged(agents_info)))
        return steps


def _number(reward: Any) -> float:
    return reward.item() if isinstance(reward, np.ndarray) else float(reward)
