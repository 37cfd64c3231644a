"""A node's process, and its channel to the launcher.

This imports only the standard library, so that a learner can be loading while its command still reads the settings.
"""

import contextlib
import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ros_offpolicy.core.output import for_children
from ros_offpolicy.core.signals import STOP_SIGNALS

CHANNEL = "ROS_OFFPOLICY_CHANNEL"
"""The environment variable with a node's end of the channel, and its launcher's process id."""
OUTER_LAUNCHER = "ROS_OFFPOLICY_LAUNCHER"
"""Holds the process id of `ros2 launch`, which on SIGTERM exits without stopping its children."""
MOST_BYTES = 2**20
# The launcher sends one message, the plan. A node's messages are one of these bytes, then a body.
STATUS, ERROR, CRASH, NODE, REAL_TIME = b"s", b"e", b"c", b"n", b"r"
_LOADING_SECONDS = 2.0


class Process(NamedTuple):
    node: str
    robot: str | None = None


LEARNER = Process("learner_node")


class Child:
    """It loads its modules, and then waits for its plan. If `piped`, its output is for the launcher to relay."""

    def __init__(self, process: Process, piped: bool, variables: Mapping[str, str]) -> None:
        self.name = process.robot or process.node
        self.simulator = False
        """Known only once the node has made its environment."""
        self.loading_until, self.starting_until = time.monotonic() + _LOADING_SECONDS, math.inf
        self.error, self.unfinished_line, self.has_plan = "", b"", False
        defaults = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": "[{severity}] [{name}]: {message}", "OPENBLAS_NUM_THREADS": "1"}
        if process != LEARNER:
            defaults["OMP_NUM_THREADS"] = "1"  # many robots, each with a thread for every core, would starve it
        words = [process.node, *([f"robot:={process.robot}"] if process.robot else [])]
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        fixed = {CHANNEL: f"{theirs.fileno()} {os.getpid()}", OUTER_LAUNCHER: "0", "PYTHONUNBUFFERED": "1"}
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        with theirs:
            self.popen = subprocess.Popen(
                [sys.executable, "-m", "ros_offpolicy.cli.nodes", *words],
                env={**defaults, **os.environ, **variables, **fixed},
                pass_fds=[theirs.fileno()],
                stdout=subprocess.PIPE if piped else for_children(1),
                stderr=subprocess.STDOUT if piped else for_children(2),
            )
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def send(self, plan: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # it has ended already, which its launcher will see
            self.channel.send(plan)
        self.has_plan = True


@contextlib.contextmanager
def early_learner() -> Iterator[Child]:
    """Importing torch is most of a run's start, so that begins first.

    The learner touches nothing before it has its plan, so it is simply killed if the settings are refused.
    """
    learner = Child(LEARNER, sys.stdout.isatty(), {})
    try:
        yield learner
    finally:
        if not learner.has_plan:
            learner.popen.kill()
            learner.popen.wait()
