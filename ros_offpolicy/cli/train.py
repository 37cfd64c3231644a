"""`ros_offpolicy.train`: the command of that name, for a Python program."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np

from ros_offpolicy.cli.display import Display
from ros_offpolicy.cli.launcher import Launcher
from ros_offpolicy.cli.plan import DEMO, make_plan, pick_namespace
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import require, search_current_folder
from ros_offpolicy.core.literals import parse_literal
from ros_offpolicy.core.loading import config_values, parse_yaml, to_yaml, with_overrides
from ros_offpolicy.core.settings import TOPICS, Settings, merge
from ros_offpolicy.robot.make_env import make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.safety import Safety

_NO_ROS = "no ROS was imported"


def train(config: str | os.PathLike[str] | None = None, **settings: Any) -> dict[str, Any]:
    """Run the learner and all local robots to the end. Returns the contents of `summary.json`, and `run_dir`.

    Keyword settings merge over those in `config`. Classes and functions may be given as they are, if they can be
    imported. Raises SettingsError or Failure. On Ctrl-C the run stops cleanly, and KeyboardInterrupt is raised.
    """
    require("ros")
    overrides = {key: _plain(value, key) for key, value in {"config": config, **settings}.items()}
    overrides = {key: value for key, value in overrides.items() if value is not None or key != "config"}
    plan = make_plan("train", merge(_to_merge_over(overrides), overrides))
    # The nodes import what this program can, wherever it was started.
    variables = {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}
    if "namespace" not in plan.settings.model_fields_set and _only_simulates(plan.settings, variables):
        plan.settings.namespace = pick_namespace()
        print(f"this run's namespace is {plan.settings.namespace}", file=sys.stderr)
    stopped = threading.Event()
    with Display(table=False, relay=True) as display:
        launcher = Launcher(dataclasses.replace(plan, variables=variables), display, stopped)
        try:
            launcher.run()
        except (KeyboardInterrupt, SystemExit):
            stopped.set()
            launcher.run()
            raise
    summary = Path(plan.settings.run_dir or "").expanduser() / "summary.json"
    return json.loads(summary.read_text()) | {"run_dir": str(summary.parent)}


def _to_merge_over(overrides: dict[str, Any]) -> dict[str, Any]:
    """The file's blocks that keywords reach into."""
    blocks = {key: value for key, value in config_values(overrides, DEMO).items() if key in overrides}
    if isinstance(given := blocks.get("hyperparameters"), dict):
        if "total_transitions" in overrides:
            given.pop("n_timesteps", None)
        for key, value in given.items():
            if isinstance(value, str) and value.startswith(("dict(", "{")):
                with contextlib.suppress(ValueError):  # validation will name it
                    given[key] = parse_literal(value)
    return blocks


def _plain(value: Any, name: str) -> Any:
    """As it would stand in a YAML file."""
    if isinstance(value, dict):
        return {key: _plain(item, f"{name}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, name) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    module, attribute = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    if module == "__main__" or getattr(sys.modules.get(module), attribute, None) is not value:
        raise SettingsError(
            f"{name}: the run's processes cannot import {value!r}; give a plain value, or a class or function that is "
            "defined at the top of a module other than the running script or notebook"
        )
    return f"{module}:{attribute}"


def _only_simulates(settings: Settings, variables: dict[str, str]) -> bool:
    """Whether a factory's environment uses ROS shows only by making it, which another process does as `check` would."""
    robots = [settings.options(name) for name in settings.groups()]
    if any(robot.real_time or robot.remote or robot.env == TOPICS for robot in robots):
        return False
    command = [sys.executable, "-m", __name__]
    made = subprocess.run(command, input=to_yaml(settings), env=os.environ | variables, capture_output=True, text=True)
    return _NO_ROS in made.stdout  # not if making one failed


if __name__ == "__main__":
    search_current_folder()
    given = with_overrides(parse_yaml(sys.stdin.read(), "the settings"), {})
    for robot in {group: name for name, group in given.groups().items()}.values():
        make_agents(given, robot, Placement(Safety(), f"/{robot}", dry_run=True)).env.close()
    print(_NO_ROS * ("rclpy" not in sys.modules), flush=True)
    os._exit(0)  # DDS can hang on the way out
