"""ROS time and sensor topics, as an environment needs them: never running backwards, and with a known age."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rosgraph_msgs.msg import Clock

from ros_offpolicy.ros.env.subscriber import Subscriber
from ros_offpolicy.ros.qos import NEWEST
from ros_offpolicy.task import fields, stamps
from ros_offpolicy.task.observe.joints import NEVER, Joints

_FAR_SECONDS = 0.5
"""ros2_control's diff_drive_controller drops a command whose stamp is older than this."""


class RosTime:
    """Seconds of ROS time that have passed. A jump back, as at a simulator's reset, adds nothing."""

    def __init__(self, node: Node, clock_topic: str | None, changed: threading.Condition) -> None:
        self.topic = clock_topic and node.resolve_topic_name(clock_topic)
        self.alarm = math.inf
        """`changed` is notified from this time on, not at each of a fast clock's messages."""
        self.jumps = 0
        """How often it has gone back."""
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
        self.jumps += step < 0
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
        self._joints = Joints()
        self.joints = self._joints.wanted
        """Of a JointState topic: those that make a whole message. Each is watched by itself."""
        self.invalid: list[Callable[[Any], Any]] = []
        """For `check`: each gives a mask over the values of a message that are observed."""
        self.longest_gap = 0.0
        self.kind, self._node, self._clock, self._changed = kind, node, clock, changed
        self._heard_at = NEVER
        self.subscriber = Subscriber(node, topic, kind, self._on_message, latched)

    def mark(self) -> int:
        """`count` passes this once all that the topic gives has been heard anew."""
        with self._changed:
            self._joints.await_all()
            return self.count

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
        if self.joints and (lagging := self._joints.lagging()):
            others_heard = sorted(self._joints.heard_at.keys() - lagging)
            return f"{self.topic} with the joints {lagging}; it has given {others_heard}"
        ours = fields.type_name(self.kind)
        others = {info.topic_type for info in self._node.get_publishers_info_by_topic(self.topic)} - {ours}
        return f"{self.topic}, which is published as {others.pop()}, not {ours}" if others else self.topic

    def _on_message(self, message: Any) -> None:
        if not self.latched:
            self.repeating = self._repeats(message)
            if self.repeating:
                return
            if (stamp := stamps.stamp_of(message)) and (now := self._clock.seconds()):
                self._offsets.append(stamp - now)
        with self._changed:
            heard_at, anew = (self._clock.now(), time.monotonic()), True
            if self.joints:
                message, anew = self._joints.take(message, heard_at)
                heard_at = self._joints.oldest()
            if message is not None:
                self.longest_gap = max(self.longest_gap, self.age() if self.count else 0)
                self.latest, self._heard_at = message, heard_at
                self.count += anew
                self._changed.notify_all()
