"""What the launch files do: run the `ros-offpolicy` command of the same name, and end with its exit status."""

import os
import sys
from typing import Any

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction

from ros_offpolicy.cli.plan import OUTER_LAUNCHER
from ros_offpolicy.core.settings import Settings

_CONFIG = "A settings file, or the name of a shipped one. Every setting in it can also be given as key:=value."


def describe(command: str, shown: list[str]) -> Any:
    """`shown` are the settings that `--show-args` lists. All others are accepted too."""
    about = {"config": _CONFIG} | {
        name: Settings.model_fields[name].description for name in (*shown, "namespace", "log_level")
    }
    arguments = [DeclareLaunchArgument(name, default_value="", description=text) for name, text in about.items()]
    return LaunchDescription([*arguments, OpaqueFunction(function=_start, args=[command])])


def _start(context: Any, command: str) -> list[Any]:
    # An including launch file's arguments are visible here too: docs/concepts.md shows how to hide them.
    given = {key: value for key, value in context.launch_configurations.items() if isinstance(value, str) and value}
    words = [
        f"{key}:={value}"
        for key, value in given.items()
        if key not in ("ros_namespace", "launch-prefix", "launch-prefix-filter")
    ]
    process = ExecuteProcess(
        cmd=[sys.executable, "-m", "ros_offpolicy", command, *words],
        name=command,
        additional_env={OUTER_LAUNCHER: str(os.getpid())},
        output="screen",
        output_format="{line}",
        sigterm_timeout="60",  # time for the last checkpoint
        on_exit=lambda event, _: [OpaqueFunction(function=_exit, args=[event.returncode])],
    )
    return [process]


def _exit(context: Any, status: int) -> None:
    """`ros2 launch` ends with 0 whatever its children did, unless one of its own actions raises."""
    if status:
        raise SystemExit(status if status > 0 else 1)
