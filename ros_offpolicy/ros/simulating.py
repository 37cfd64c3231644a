"""The program around each simulated robot: its arguments, its clock and its pace."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.utilities import remove_ros_args

from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.exiting import ends_surely
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.signals import Signals
from ros_offpolicy.ros.distributions import start_ros


@ends_surely
def simulate(make: Callable[[int | None], Any], period: float, about: str | None) -> int:
    """`make` is given a seed. What it returns has a `node`, and an `advance` by `period` seconds."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--speed", type=float, default=1.0, help="simulated seconds in a real one, at most")
    parser.add_argument("--seed", type=int, help="of the episodes; by default they are new each time")
    arguments = parser.parse_args(remove_ros_args()[1:])
    try:
        require("sim")
    except Failure as error:
        sys.exit(f"error: {error}")
    signals = Signals()
    start_ros(sys.argv)
    simulator, executor = make(arguments.seed), SingleThreadedExecutor()
    executor.add_node(simulator.node)
    while not signals.stopped.is_set():
        due = time.monotonic() + period / arguments.speed  # time lost on a busy machine is not made up in a burst
        simulator.advance()
        executor.spin_once(timeout_sec=0)
        while (left := due - time.monotonic()) > 0:
            executor.spin_once(timeout_sec=left)
    simulator.node.destroy_node()
    rclpy.shutdown()
    return 0
