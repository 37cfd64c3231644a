"""Python objects that the user's settings name. Nothing from the network or a policy file comes here."""

import importlib.util
import os
import pkgutil
import sys
from typing import Any

from ros_offpolicy.core.errors import Failure, SettingsError

_EXTRAS = {"ros": "rclpy", "learner": "stable_baselines3", "sim": "mujoco"}


def resolve(name: str, setting: str) -> Any:
    """The object called `module:name` or `module.name`."""
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise SettingsError(f"{setting}: cannot import '{name}': {type(error).__name__}: {error}") from error


def search_current_folder() -> None:
    """So that `env:=my_module:MyEnv` finds a module there, however the process was started."""
    sys.path.insert(0, os.getcwd())


def require(extra: str) -> None:
    """Say how to install an optional part, where an ImportError would say only what is missing."""
    if importlib.util.find_spec(_EXTRAS[extra]) is None:
        other = "source a ROS 2 installation, or " if extra == "ros" else ""
        raise Failure(
            f'{_EXTRAS[extra]} is not installed: {other}run pip install ".[{extra}]" in the ros_offpolicy folder'
        )
