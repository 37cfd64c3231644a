"""A robot's environment, made from the settings."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.vector import VectorEnv

from ros_offpolicy.core.environments import apply_wrappers, make
from ros_offpolicy.core.errors import SettingsError, blame
from ros_offpolicy.core.held_encoders import from_the_policy
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.view import View
from ros_offpolicy.robot.agents import Agents, ManyAgents, OneAgent, seed_globals
from ros_offpolicy.robot.gym_adapter import with_todays_api
from ros_offpolicy.robot.placement import Placement, placement
from ros_offpolicy.robot.safety import Safety

if TYPE_CHECKING:
    from ros_offpolicy.robot.base.proposer import Base


def make_agents(settings: Settings, robot: str | None, place: Placement) -> Agents:
    with from_the_policy(settings) as complete:
        return _make_agents(complete, robot, place)


def _make_agents(settings: Settings, robot: str | None, place: Placement) -> Agents:
    name, options = settings.require_env(robot), settings.options(robot)
    given = {key: getattr(options, key) for key in ("topic_namespace", "autostart", "use_sim_time")}
    overrides = {key: value for key, value in given.items() if value is not None}
    token, env = placement.set(dataclasses.replace(place, overrides=overrides, history=settings.history)), None
    try:
        seed_globals(settings.robot_seed(f"/making/{robot}"))
        env = make(name, settings.env_kwargs_of(robot))
        env = apply_wrappers(env, settings.hyperparameters)
        attached: list[Any] = place.safety.attached
        limited = any(isinstance(layer, gymnasium.wrappers.TimeLimit) for layer in layers(env))
        if place.attempts and not (limited or all(ros.options.max_episode_steps for ros in attached)):
            raise SettingsError("attempts need env_kwargs.max_episode_steps, or one that fails would never end")
        if attached and any(isinstance(layer, gymnasium.ActionWrapper) for layer in layers(env)):
            raise SettingsError(
                "an action wrapper would hide what the robot really did from the learner; remove it, "
                "since actions are scaled for the network anyway"
            )
        return as_agents(env, settings, scored=place.scored)
    except Exception as error:
        if env is not None:
            env.close()
        place.safety.detach()
        raise SettingsError(f"cannot make the environment '{name}': {blame(error)}") from error
    finally:
        placement.reset(token)


def as_agents(env: Any, settings: Settings, scored: bool = True) -> Agents:
    encoders: dict[str, Any] = {}
    env = env if isinstance(env, VectorEnv) else with_todays_api(env)
    if settings.encoder:
        from ros_offpolicy.robot.encoding import Encoded

        env = Encoded(env, settings.encoder, settings.keep_frames)
        encoders = env.encoders
    if settings.success and scored:
        from ros_offpolicy.robot.classified import Classified

        env = Classified(env, settings.success.classifier, encoders)
    return ManyAgents(env) if isinstance(env, VectorEnv) else OneAgent(env, encoders, settings.check_view)


def load_base(spec: BasePolicy, view: View, agents: Agents, safety: Safety) -> "Base":
    from ros_offpolicy.robot.base.proposer import Base

    frames = {key: encoder.frame_space for key, encoder in getattr(agents, "encoders", {}).items()}
    return Base(spec, view, frames, lambda: safety.closing)


def is_real_time(settings: Settings, robot: str | None, safety: Safety) -> bool:
    given = settings.options(robot).real_time
    return bool(safety.attached) if given is None else given


def attach_base(settings: Settings, agents: Agents, safety: Safety) -> "Base | None":
    """For training. From now on, the robot's records hold that base policy's actions."""
    if not settings.base_policy:
        return None
    base = load_base(settings.base_policy, View.of(settings, agents.spaces), agents, safety)
    agents.spaces = dataclasses.replace(agents.spaces, base=base.label)
    return base


def layers(env: Any) -> Iterator[gymnasium.Wrapper]:
    """An environment's wrappers, from the outside in."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
