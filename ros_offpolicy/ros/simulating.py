"""The program around each simulated robot: its arguments, its clock and its pace."""

import argparse
import array
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.utilities import remove_ros_args
from sensor_msgs.msg import Image

from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.exiting import ends_surely
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.signals import Signals
from ros_offpolicy.ros.distributions import start_ros


class Latency:
    """Holds each command back for some steps of the simulation."""

    def __init__(self, steps: int) -> None:
        self._waiting: deque[list[Callable[[], None]]] = deque([] for _ in range(steps + 1))

    def __call__(self, obey: Callable[[Any], None]) -> Callable[[Any], None]:
        return lambda message: self._waiting[-1].append(partial(obey, message))

    def advance(self) -> None:
        self._waiting.append([])
        for command in self._waiting.popleft():
            command()


class Cameras:
    """Each is published on `NAME_camera/image_raw`. `world` has a `picture` of each."""

    def __init__(self, node: Any, world: Any, names: tuple[str, ...], pixels: int) -> None:
        self._world, self._pixels = world, pixels
        self._publishers = {name: node.create_publisher(Image, f"{name}_camera/image_raw", 1) for name in names}

    def publish(self, header: Any) -> None:
        size = self._pixels
        for name, publisher in self._publishers.items():
            if publisher.get_subscription_count():  # a picture takes longer than all else
                image = Image(header=header, height=size, width=size, encoding="rgb8", step=3 * size)
                image.data = array.array("B", self._world.picture(name, size).tobytes())
                publisher.publish(image)


@ends_surely
def simulate(make: Callable[[int | None, Latency], Any], period: float, about: str | None) -> int:
    """`make` is given a seed and a latency. What it returns has a `node`, and an `advance` by `period` seconds."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--speed", type=float, default=1.0, help="simulated seconds in a real one, at most")
    parser.add_argument("--seed", type=int, help="of the episodes; by default they are new each time")
    parser.add_argument(
        "--latency", type=float, default=0.0, help=f"seconds until a command acts, in steps of {period:.3g}"
    )
    arguments = parser.parse_args(remove_ros_args()[1:])
    if not 0 <= arguments.latency <= 60:
        parser.error("--latency takes 0 to 60 seconds")
    try:
        require("sim")
    except Failure as error:
        sys.exit(f"error: {error}")
    signals = Signals()
    start_ros(sys.argv)
    latency = Latency(round(arguments.latency / period))
    simulator, executor = make(arguments.seed, latency), SingleThreadedExecutor()
    executor.add_node(simulator.node)
    while not signals.stopped.is_set():
        due = time.monotonic() + period / arguments.speed  # time lost on a busy machine is not made up in a burst
        latency.advance()
        simulator.advance()
        executor.spin_once(timeout_sec=0)
        while (left := due - time.monotonic()) > 0:
            executor.spin_once(timeout_sec=left)
    simulator.node.destroy_node()
    rclpy.shutdown()
    return 0
