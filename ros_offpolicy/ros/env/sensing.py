"""ROS time and sensor topics, as an environment needs them: never running backwards, and with a known age."""

import math
import threading
import time
from collections import deque
from typing import Any

from rclpy.node import Node
from rosgraph_msgs.msg import Clock

from ros_offpolicy.ros import fields, stamps
from ros_offpolicy.ros.qos import LATCHED, NEWEST

_FAR_SECONDS = 0.5
"""ros2_control's diff_drive_controller drops a command whose stamp is older than this."""


class RosTime:
    """Seconds of ROS time that have passed. A jump back, as at a simulator's reset, adds nothing."""

    def __init__(self, node: Node, clock_topic: str | None, changed: threading.Condition) -> None:
        self.topic = clock_topic and node.resolve_topic_name(clock_topic)
        self.alarm = math.inf
        """`changed` is notified from this time on, not at each of a fast clock's messages."""
        self._node, self._changed = node, changed
        self._passed, self._advanced_at = 0.0, -math.inf
        self._latest: Any = None
        if clock_topic:
            node.create_subscription(Clock, clock_topic, self._on_clock, NEWEST)

    def now(self) -> float:
        return self._passed if self.topic else time.monotonic()

    def stamp(self) -> Any:
        """For the header of a command."""
        return self._latest if self._latest is not None else self._node.get_clock().now().to_msg()

    def stalled_for(self) -> float:
        return time.monotonic() - self._advanced_at if self.topic else 0.0

    def seconds(self) -> float | None:
        """What a stamp should say now, if that is known."""
        return (self._latest and stamps.seconds(self._latest)) if self.topic else time.time()

    def _on_clock(self, message: Any) -> None:
        before, self._latest = self._latest, message.clock
        step = 0 if before is None else message.clock.sec - before.sec + (message.clock.nanosec - before.nanosec) / 1e9
        if step > 0:
            self._passed, self._advanced_at = self._passed + step, time.monotonic()
            if self._passed >= self.alarm:
                with self._changed:
                    self._changed.notify_all()


class Sensor:
    """A topic that an environment observes. `latest` is its newest message."""

    def __init__(
        self, node: Node, topic: str, kind: Any, latched: bool, clock: RosTime, changed: threading.Condition
    ) -> None:
        self.topic, self.latched = node.resolve_topic_name(topic), latched
        self.latest: Any = None
        self.count = 0
        self.repeating = False
        self._repeats = stamps.Repeats()
        self._offsets: deque[float] = deque(maxlen=50)
        self.joints: set[str] = set()
        """Of a JointState topic: those that make a whole message. Several publishers may each give some."""
        self._heard_joints: dict[str, list[float]] = {}
        self._node, self._kind, self._clock, self._changed = node, kind, clock, changed
        self._heard_at = (-math.inf, -math.inf)
        # Best effort matches reliable and best-effort publishers alike.
        node.create_subscription(kind, topic, self._on_message, LATCHED if latched else NEWEST)

    def age(self) -> float:
        """The lesser of ROS time and wall time, so that neither a slow simulator nor a fast one looks silent."""
        return min(self._clock.now() - self._heard_at[0], time.monotonic() - self._heard_at[1])

    def offset(self) -> float:
        """Of its stamps from our clock, if all the latest are far off, since one message may just be late. Else 0."""
        nearest = min(tuple(self._offsets), key=abs, default=0.0)
        return nearest if abs(nearest) > _FAR_SECONDS else 0.0

    def describe(self) -> str:
        if self.repeating:
            return f"{self.topic}, which repeats one message"
        if self._heard_joints:
            missing = sorted(self.joints - set(self._heard_joints))
            return f"{self.topic} with the joints {missing}; it has given {sorted(self._heard_joints)}"
        ours = fields.type_name(self._kind)
        others = {info.topic_type for info in self._node.get_publishers_info_by_topic(self.topic)} - {ours}
        return f"{self.topic}, which is published as {others.pop()}, not {ours}" if others else self.topic

    def _gather_joints(self, message: Any) -> Any:
        """A message with all joints, if all have now been heard anew."""
        heard = dict(self._heard_joints)
        if not self.joints <= set(message.name):
            columns = message.position, message.velocity, message.effort
            for i, name in enumerate(message.name):
                heard[name] = [column[i] if i < len(column) else math.nan for column in columns]
            if not self.joints <= set(heard):
                self._heard_joints = heard
                return None
            position, velocity, effort = map(list, zip(*heard.values(), strict=True))
            message = self._kind(
                header=message.header, name=list(heard), position=position, velocity=velocity, effort=effort
            )
        self._heard_joints = {}
        return message

    def _on_message(self, message: Any) -> None:
        if not self.latched:
            self.repeating = self._repeats(message)
            if self.repeating:
                return
            if (stamp := stamps.stamp_of(message)) and (now := self._clock.seconds()):
                self._offsets.append(stamp - now)
        if self.joints and not (message := self._gather_joints(message)):
            return
        with self._changed:
            self.latest, self._heard_at = message, (self._clock.now(), time.monotonic())
            self.count += 1
            self._changed.notify_all()
