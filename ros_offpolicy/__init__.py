"""Asynchronous off-policy reinforcement learning for robots on ROS 2."""

import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

from ros_offpolicy.core.errors import Failure, SettingsError

# ONNX Runtime's Linux builds send telemetry unless this is set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_program = "".join(sys.argv[:1])
_as_module = _program == "-m" and __name__ in sys.orig_argv

# colcon installs this package, but not what it needs. `ros2 launch` and `ros2 run` take the `python3` of the PATH.
if _as_module or f"/lib/{__name__}/" in _program:
    for _name in ("gymnasium", "msgpack", "numpy", "onnxruntime", "pydantic", "rich", "yaml"):
        if importlib.util.find_spec(_name) is None:
            sys.exit(
                f"error: {sys.executable} has no {_name}. In this terminal, activate the virtual environment that "
                "pip installed ros_offpolicy into (`. ~/offpolicy/bin/activate` in the README), and try again"
            )

# These two commands start their learner first, and load Gymnasium while that loads torch: see `cli/main.py`.
if not ((_as_module or _program.endswith("/ros-offpolicy")) and sys.argv[1:2] in (["train"], ["learner"])):
    importlib.import_module(f"{__name__}.core.registration")

if TYPE_CHECKING:
    from ros_offpolicy.cli.train import train
    from ros_offpolicy.core.policy import Policy
    from ros_offpolicy.data.catalog import Episodes
    from ros_offpolicy.data.importing.arrays import write_transitions
    from ros_offpolicy.data.reading import read_transitions
    from ros_offpolicy.envs.horizon import VariableHorizon
    from ros_offpolicy.ros.env.base import RosEnv

__version__ = "0.3.0"
__all__ = [
    "Episodes",
    "Failure",
    "Policy",
    "RosEnv",
    "SettingsError",
    "VariableHorizon",
    "read_transitions",
    "train",
    "write_transitions",
]

_MODULES = {
    "Episodes": "data.catalog",
    "Policy": "core.policy",
    "RosEnv": "ros.env.base",
    "VariableHorizon": "envs.horizon",
    "read_transitions": "data.reading",
    "train": "cli.train",
    "write_transitions": "data.importing.arrays",
}


def __getattr__(name: str) -> Any:
    # On first use, so that acting from a file needs no ROS and reading a run needs no torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
