"""A command topic with its stop, and what a stop needs at the moment of sending: the time, and the joints."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message

from ros_offpolicy.task import fields, stamps

_REPEATS, _REPEAT_SECONDS = 4, 0.05
"""Nothing repairs a stop that is lost on its way to a best-effort subscriber, so there it is sent again."""
_DISCOVERY_SECONDS = 1.2
"""A subscriber may know its publisher this much later than the reverse: Fast DDS repairs discovery once a second."""


class Hold(NamedTuple):
    """A stop that sends the measured joints: where they are published, and the field that each one fills.

    Other fields, such as a gripper's, keep their last command.
    """

    topics: list[str]
    paths: dict[str, str]
    max_age: float


class Polled:
    """A subscription that is read on demand. An executor would take a tenth of a core to follow a fast topic."""

    def __init__(self, node: Node, topic: str, kind: str, depth: int) -> None:
        group, qos = (
            MutuallyExclusiveCallbackGroup(),
            QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT),
        )
        self._subscription = node.create_subscription(
            fields.interface_type(kind), topic, lambda _: None, qos, callback_group=group
        )
        group.beginning_execution(self._subscription)  # and never ends, so the executor leaves it alone

    def __iter__(self) -> Iterator[Any]:
        with self._subscription.handle as _:
            while taken := self._subscription.handle.take_message(self._subscription.msg_type, False):
                yield taken[0]


class Clock:
    def __init__(self, node: Node, topic: str | None) -> None:
        self._node, self._latest = node, None
        self._messages = Polled(node, topic, "rosgraph_msgs/Clock", 1) if topic else ()

    def heard(self) -> bool:
        return self._latest is not None or not self._messages or self.stamp() is self._latest

    def stamp(self) -> Any:
        for message in self._messages:
            self._latest = message.clock
        return self._latest if self._latest is not None else self._node.get_clock().now().to_msg()


class Outlet:
    def __init__(self, node: Node, topic: str, kind: Any, clock: Clock, hold: Hold | None) -> None:
        self.publisher = node.create_publisher(kind, topic, 1)  # a driver that has missed some gets only the newest
        self._listeners, self._heard_from = 0, -math.inf
        self.standing = False
        """A command has been sent, and no stop since."""
        self.hold = hold
        self._node, self._topic, self._kind, self._clock = node, topic, kind, clock
        self._stop: bytes | None = None
        self._sent_stop: tuple[bytes, float, int] = (b"", 0.0, 0)
        self._states = [Polled(node, name, "sensor_msgs/JointState", 16) for name in (hold.topics if hold else ())]
        self._repeats = stamps.Repeats()
        self._joints: dict[str, tuple[float, float, float]] = {}
        """Each one's position, with the wall time and the ROS time at which it was read."""

    def command(self, message: bytes, stop: bytes | None) -> None:
        self.publisher.publish(message)
        self.standing, self._stop, self._sent_stop = True, message if self.hold else stop, (b"", 0.0, 0)

    def stop(self, message: bytes | None = None) -> None:
        """Send the given stop, or else the one that came with the standing command."""
        stop: Any = message
        if stop is None and self.standing and self._stop is not None:
            stop = stamps.restamp(deserialize_message(self._stop, self._kind), self._clock.stamp())
            for path, position in self._measured().items():
                fields.write(stop, path, position)
        self.standing = False
        if stop is not None:
            self.publisher.publish(stop)
            qualities = [
                info.qos_profile.reliability for info in self._node.get_subscriptions_info_by_topic(self._topic)
            ]
            self._sent_stop = stop, time.monotonic(), _REPEATS * (ReliabilityPolicy.BEST_EFFORT in qualities)

    def listeners(self) -> int:
        count = self.publisher.get_subscription_count()
        if count > self._listeners:
            self._heard_from = time.monotonic() + _DISCOVERY_SECONDS
        self._listeners = count
        return count

    def informed(self) -> bool:
        knows_joints = not self.hold or self.hold.paths.keys() <= self._joints.keys()
        return knows_joints and self._clock.heard() and time.monotonic() >= self._heard_from

    def repeating(self) -> bool:
        return self._sent_stop[2] > 0

    def poll(self) -> None:
        now, (stop, sent_at, left) = time.monotonic(), self._sent_stop
        if left and now - sent_at >= _REPEAT_SECONDS:
            self.publisher.publish(stop)
            self._sent_stop = stop, now, left - 1
        for state in (state for states in self._states for state in states if not self._repeats(state)):
            read_at = now, stamps.seconds(self._clock.stamp())
            self._joints |= {name: (value, *read_at) for name, value in zip(state.name, state.position, strict=False)}

    def _measured(self) -> dict[str, float]:
        """Nothing unless all joints are fresh: going back to where they once were would be a motion."""
        if not self.hold:
            return {}
        self.poll()
        now, ros_now, positions = time.monotonic(), stamps.seconds(self._clock.stamp()), {}
        for joint, path in self.hold.paths.items():
            position, at, ros_at = self._joints.get(joint, (math.nan, 0.0, 0.0))
            if not math.isfinite(position) or min(now - at, abs(ros_now - ros_at)) > self.hold.max_age:
                return {}
            positions[path] = position
        return positions
