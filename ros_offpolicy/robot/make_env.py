"""A robot's environment, made from the settings."""

import dataclasses
import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv

from ros_offpolicy.core.errors import SettingsError, blame
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.literals import with_numbers
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import channel_axis
from ros_offpolicy.robot.agents import Agents, ManyAgents, OneAgent
from ros_offpolicy.robot.placement import Placement, placement


def make_agents(settings: Settings, robot: str | None, place: Placement) -> Agents:
    name, options = settings.require_env(robot), settings.options(robot)
    given = {key: getattr(options, key) for key in ("topic_namespace", "autostart", "use_sim_time")}
    overrides = {key: value for key, value in given.items() if value is not None}
    token, env = placement.set(dataclasses.replace(place, overrides=overrides)), None
    try:
        env = _make(name, options.env_kwargs)
        env = _wrap(env, settings)
        if place.safety.attached and any(isinstance(layer, gymnasium.ActionWrapper) for layer in layers(env)):
            raise SettingsError(
                "an action wrapper would hide what the robot really did from the learner; remove it, "
                "since actions are scaled for the network anyway"
            )
        return ManyAgents(env) if isinstance(env, VectorEnv) else OneAgent(env)
    except Exception as error:
        if env is not None:
            env.close()
        place.safety.detach()
        raise SettingsError(f"cannot make the environment '{name}': {blame(error)}") from error
    finally:
        placement.reset(token)


def layers(env: Any) -> Iterator[gymnasium.Wrapper]:
    """An environment's wrappers, from the outside in."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _make(name: str, kwargs: dict[str, Any]) -> Any:
    module, _, attribute = name.rpartition(":")
    factory = getattr(importlib.import_module(module), attribute, None) if module else None
    if callable(factory):
        taken = inspect.signature(factory).parameters
        takes_limit = "max_episode_steps" in taken or any(p.kind == p.VAR_KEYWORD for p in taken.values())
        steps = None if takes_limit else (kwargs := dict(kwargs)).pop("max_episode_steps", None)
        env = factory(**_unquoted(kwargs, factory))
        env = gymnasium.wrappers.TimeLimit(env, int(float(steps))) if steps else env
    else:
        steps = kwargs.get("max_episode_steps")  # Gymnasium takes this one itself, and only as an int
        kwargs = kwargs | {"max_episode_steps": steps and int(float(steps))}
        creator = getattr(gymnasium.registry.get(attribute), "entry_point", None)
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
        env = gymnasium.make(attribute, **(_unquoted(kwargs, creator) if creator else kwargs))
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise SettingsError(f"it gave a {type(env).__name__}, not a Gymnasium environment")
    return env


def _unquoted(kwargs: dict[str, Any], factory: Any) -> dict[str, Any]:
    """A quoted number is a number where the argument's default is one. Elsewhere it may be meant as text."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(factory).parameters.items()}
    return {k: with_numbers(v) if type(defaults.get(k)) in (int, float) else v for k, v in kwargs.items()}


def _wrap(env: Any, settings: Settings) -> Any:
    for entry in settings.hyperparameters.env_wrapper or []:
        for name, kwargs in ({entry: {}} if isinstance(entry, str) else entry).items():
            env = resolve(name, "env_wrapper")(env, **kwargs)
    frames = settings.hyperparameters.frame_stack or 1
    return _stack_frames(env, frames) if frames > 1 else env


def _stack_frames(env: Any, frames: int) -> Any:
    """Join frames as SB3's VecFrameStack does: along an image's channels, else along the last axis."""
    space = env.observation_space
    if isinstance(env, VectorEnv) or not isinstance(space, gymnasium.spaces.Box):
        raise SettingsError("frame_stack needs a single environment with Box observations")
    axis = channel_axis(space)
    low, high = (np.concatenate([bound] * frames, axis) for bound in (space.low, space.high))
    copied = gymnasium.wrappers.TransformObservation(env, np.array, space)  # the environment may reuse its array
    stacked = gymnasium.wrappers.FrameStackObservation(copied, frames, padding_type="zero")
    joined = gymnasium.spaces.Box(low, high, dtype=low.dtype.type)
    return gymnasium.wrappers.TransformObservation(stacked, lambda stack: np.concatenate(stack, axis), joined)
