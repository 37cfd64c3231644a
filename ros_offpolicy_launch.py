"""What the launch files do: run the `ros-offpolicy` command of the same name, and end with its exit status.

`ros2` runs on the system's Python, which does not see a virtual environment. So this module stands outside the package
and imports nothing of it, and the command gets the `python3` of the PATH, as the nodes do under `ros2 run`.
"""

import os
from typing import Any

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction

_CONFIG = "A settings file, or the name of a shipped one. Every setting in it can also be given as key:=value."
_ABOUT = {
    "algorithm": "One of sac, td3, ddpg, dqn, droq, tqc, crossq, xqc, apprentice, d4pg, or your own as `module:Name`. "
    "With demonstrations or a base policy, the default is apprentice.",
    "autostart": "Let a ROS environment move without being armed.",
    "device": "The learner's torch device.",
    "dry_run": "For `deploy`: compute actions but command nothing.",
    "env": "A Gymnasium id, or `module:name`: a callable there, or an id it registers.",
    "log_level": "Of the nodes' ROS loggers.",
    "namespace": "The ROS namespace of this run's nodes and topics.",
    "policy": "For `deploy`: a policy file, a run's folder, or `learner` to follow a live one. Live.",
    "real_time": "Never pause this robot. By default, true for ROS environments.",
    "resume": "Go on with the run in `run_dir`.",
    "robot": "The robot to run, deploy on, evaluate or check.",
    "robots": "A number, or names with their options.",
    "run_dir": "The run's folder. By default, a new one under `runs/`.",
    "seed": "Seeds the learner and, with its name, each robot.",
    "stop_when_done": "For `deploy`: stop at a success or a termination, until `control release`.",
    "topic_namespace": "Of relative topics: `/<namespace>/<robot>`; `/` in `deploy`.",
    "total_transitions": "The run's length, over all robots.",
    "use_sim_time": "ROS environments follow the clock topic.",
}


def describe(command: str, shown: list[str]) -> Any:
    """`shown` are the settings that `--show-args` lists. All others are accepted too."""
    about = {"config": _CONFIG} | {name: _ABOUT[name] for name in (*shown, "namespace", "log_level")}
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
        cmd=["python3", "-m", "ros_offpolicy", command, *words],
        name=command,
        additional_env={"ROS_OFFPOLICY_LAUNCHER": str(os.getpid())},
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
