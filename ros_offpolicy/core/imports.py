"""Importing: what the user's settings name, and optional parts. Nothing from the network or a policy comes here."""

import contextlib
import gc
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import Failure, SettingsError, blame

_EXTRAS = {
    "ros": "rclpy",
    "learner": "stable_baselines3",
    "sim": "mujoco",
    "images": "cv2",
    "jpeg": "PIL",
    "arms": "scipy",
    "data": "rosbags",
    "encoders": "safetensors",
    "remote": "websockets",
    "ui": "nicegui",
}


def resolve(name: str, setting: str) -> Any:
    """The object called `module:name` or `module.name`."""
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        cause = blame(error)
        if isinstance(error, ModuleNotFoundError):
            cause += f"; it is neither installed nor in the current folder, {os.getcwd()}"
        raise SettingsError(f"{setting}: cannot import '{name}': {cause}") from error


@contextlib.contextmanager
def loading_without_gc() -> Iterator[None]:
    """Around loading what lives until exit. Searching that for garbage costs seconds, and pauses a control loop.

    The garbage that is made meanwhile stays too: about 12 MB in a learner.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def search_current_folder() -> None:
    """So that `env:=my_module:MyEnv` finds a module there, however the process was started."""
    sys.path.insert(0, os.getcwd())


def installed(extra: str) -> bool:
    return importlib.util.find_spec(_EXTRAS[extra]) is not None


def require(extra: str) -> None:
    """Say how to install an optional part, where an ImportError would say only what is missing."""
    if not installed(extra):
        source = "source a ROS 2 installation, or " if extra == "ros" else ""
        keep = ' "numpy<2"' if np.__version__.startswith("1.") else ""  # or pip may break ROS's cv_bridge
        raise Failure(
            f'{_EXTRAS[extra]} is not installed: {source}run pip install ".[{extra}]"{keep} in the ros_offpolicy folder'
        )
