"""The function with which hindsight rewards a relabelled goal."""

import atexit
from collections.abc import Callable
from typing import Any

from ros_offpolicy.core.environments import apply_wrappers, factory_of, make
from ros_offpolicy.core.errors import SettingsError, blame
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces


def goal_reward(settings: Settings, spaces: Spaces) -> Callable[..., Any]:
    """The `reward_function`, or else the `compute_reward` of an environment that is made for this and never reset."""
    options = settings.hyperparameters.replay_buffer_kwargs
    if options and options.reward_function:
        return resolve(options.reward_function, "replay_buffer_kwargs.reward_function")
    robot = next(iter(settings.groups()))
    name = settings.require_env(robot)
    if reason := settings.needs_goal_reward(may_be_real=spaces.may_be_real):
        raise SettingsError(reason)
    try:
        if factory_of(name):
            raise SettingsError("it is no registered id, so it may be hardware, which the learner never opens")
        env = make(name, settings.env_kwargs_of(robot))
        atexit.register(env.close)
        return apply_wrappers(env, settings.hyperparameters).get_wrapper_attr("compute_reward")
    except Exception as error:
        raise SettingsError(
            f"HER needs replay_buffer_kwargs.reward_function, since it cannot take compute_reward from {name}: "
            f"{blame(error)}"
        ) from error
