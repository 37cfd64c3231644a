"""The executables `learner_node`, `environment_node` and `policy_node`."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

from ros_offpolicy.cli.children import CHANNEL, CRASH, ERROR, MOST_BYTES, NODE, REAL_TIME, STATUS
from ros_offpolicy.cli.plan import deployment_settings, make_plan, robot_name
from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError, blame
from ros_offpolicy.core.exiting import ends_surely
from ros_offpolicy.core.imports import loading_without_gc, require, search_current_folder
from ros_offpolicy.core.loading import parse_arguments, parse_yaml, with_overrides
from ros_offpolicy.core.output import dropping_output
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.signals import STOP_SIGNALS, Signals

_JOIN_SECONDS = 45
"""A node that DDS has not let start by then dies of SIGALRM, and its launcher tries again. It has made no robot yet."""


class Start:
    """What a node starts from: its launcher's plan, or else its arguments and ROS parameters."""

    def __init__(self) -> None:
        channel, launcher = map(int, os.environ.pop(CHANNEL, "0 0").split())
        self.plan: dict[str, Any] = {}
        self.signals = Signals(launcher or None)
        self._channel = socket.socket(fileno=channel) if launcher else None
        search_current_folder()

    def settings(self, node: str, load: Callable[[dict[str, Any]], Settings]) -> Settings:
        from rclpy.utilities import remove_ros_args

        from ros_offpolicy.ros.distributions import start_ros
        from ros_offpolicy.ros.parameters import read_overrides

        self.plan = self._await_plan(self._channel) if self._channel else {}
        words, sys.argv[1:] = sys.argv[1:], []  # an environment may parse them as its own
        ros_words = words[words.index("--ros-args") :] if "--ros-args" in words else []
        own_words = words[: len(words) - len(ros_words)]
        try:
            own_words += remove_ros_args(ros_words)
            start_ros([word for word in ros_words if word not in own_words], self.plan.get("crowd", False))
        except RuntimeError as error:
            raise (SettingsError if ros_words else Failure)(f"cannot start ROS: {error}") from error
        overrides = parse_arguments(own_words)
        if ros_words:
            default = overrides.get("robot") or node if node == "robot" else node
            name, parameters = read_overrides(
                default, overrides.get("namespace") or Settings.model_fields["namespace"].default
            )
            overrides = ({"robot": name} if node == "robot" != name else {}) | parameters | overrides
        if not self.plan:
            return load(overrides)
        return with_overrides(parse_yaml(self.plan["settings"], "the plan"), overrides)

    def _await_plan(self, channel: socket.socket) -> dict[str, Any]:
        while not select.select([channel], [], [], 0.1)[0]:
            if self.signals.stopped.is_set():
                sys.exit()
        return json.loads(channel.recv(MOST_BYTES) or sys.exit())  # if empty, its launcher has ended

    def tell(self, kind: bytes, body: bytes) -> bool:
        """Whether the launcher got it. Never waits for it."""
        with contextlib.suppress(OSError):
            return bool(self._channel and self._channel.send(kind + body, socket.MSG_DONTWAIT))
        return False


def _learner(start: Start) -> None:
    require("learner")
    with loading_without_gc():
        from ros_offpolicy.ros.nodes.learner import LearnerNode

    settings = start.settings("learner", lambda overrides: make_plan("learner", overrides).settings)

    def tell(status: wire.Status) -> None:
        start.tell(STATUS, wire.encode(status))

    show = tell
    if not start.plan:
        from ros_offpolicy.cli.display import Display

        show = Display(table=False).show
    LearnerNode(settings, start.plan.get("run", ""), start.plan.get("robots", []), show).run(start.signals)


def _environment(start: Start) -> None:
    with loading_without_gc():
        from ros_offpolicy.ros.nodes.environment import run_robot

    def on_node() -> None:
        signal.alarm(0)
        start.tell(NODE, b"")

    def announce(real_time: bool) -> None:
        start.tell(REAL_TIME, b"%d" % real_time)

    signal.alarm(_JOIN_SECONDS)
    settings = start.settings("robot", lambda overrides: make_plan("robot", overrides).settings)
    run_robot(settings, robot_name(settings), start.plan.get("run", ""), start.signals, on_node, announce)


def _policy(start: Start) -> None:
    with loading_without_gc():
        from ros_offpolicy.ros.nodes.policy import PolicyNode

    PolicyNode(start.settings("policy", deployment_settings)).run(start.signals)


@ends_surely
def _run(node: Callable[[Start], None]) -> int:
    start = Start()
    try:
        require("ros")
        with dropping_output():
            node(start)
    except Failure as error:
        if not start.tell(ERROR, str(error).encode()):
            print(f"error: {error}", file=sys.stderr)
        return error.status
    except Exception as error:
        start.tell(CRASH, blame(error).encode())
        raise
    finally:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # Python would restore the deadly default while it exits
        if "rclpy" in sys.modules:
            sys.modules["rclpy"].try_shutdown()
    return 0


def learner_node() -> int:
    return _run(_learner)


def environment_node() -> int:
    return _run(_environment)


def policy_node() -> int:
    return _run(_policy)


if __name__ == "__main__":
    sys.exit({main.__name__: main for main in (learner_node, environment_node, policy_node)}[sys.argv.pop(1)]())
