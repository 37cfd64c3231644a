"""From the names in the settings to a wrapped Gymnasium environment."""

import importlib
import inspect
import re
from typing import Any, cast

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.hyperparameters import Hyperparameters
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.literals import with_numbers


def factory_of(name: str) -> Any:
    """The class or function that `name` stands for. None if it is a registered id."""
    module, _, attribute = name.rpartition(":")
    factory = getattr(importlib.import_module(module), attribute, None) if module else None
    return factory if callable(factory) else None


def make(name: str, kwargs: dict[str, Any]) -> Any:
    if factory := factory_of(name):
        taken = inspect.signature(factory).parameters
        takes_limit = "max_episode_steps" in taken or any(p.kind == p.VAR_KEYWORD for p in taken.values())
        steps = None if takes_limit else (kwargs := dict(kwargs)).pop("max_episode_steps", None)
        env = factory(**_unquoted(kwargs, factory))
        if not isinstance(env, gymnasium.Env | VectorEnv):
            raise SettingsError(
                f"it gave a {type(env).__name__}, not a Gymnasium environment; derive its class from gymnasium.Env"
            )
        return gymnasium.wrappers.TimeLimit(cast(Any, env), int(float(steps))) if steps else env
    registered = name.rpartition(":")[2]
    steps = kwargs.get("max_episode_steps")  # Gymnasium takes this one itself, and only as an int
    kwargs = kwargs | {"max_episode_steps": steps and int(float(steps))}
    creator = getattr(gymnasium.registry.get(registered), "entry_point", None)
    creator = load_env_creator(creator) if isinstance(creator, str) else creator
    return gymnasium.make(registered, **(_unquoted(kwargs, creator) if creator else kwargs))


def apply_wrappers(env: Any, given: Hyperparameters) -> Any:
    for entry in given.env_wrapper or []:
        for name, kwargs in ({entry: {}} if isinstance(entry, str) else entry).items():
            # Before Gymnasium 1.0 each wrapper had a module of its own, which the zoo still names.
            moved = re.fullmatch(r"gymnasium\.wrappers\.[a-z_]+\.(\w+)", name)
            known = moved and ".vector." not in name and getattr(gymnasium.wrappers, moved[1], None)
            env = (known or resolve(name, "env_wrapper"))(env, **kwargs)
    return env


def _unquoted(kwargs: dict[str, Any], factory: Any) -> dict[str, Any]:
    """A quoted number is a number where the argument's default is one. Elsewhere it may be meant as text."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(factory).parameters.items()}
    return {k: with_numbers(v) if type(defaults.get(k)) in (int, float) else v for k, v in kwargs.items()}
