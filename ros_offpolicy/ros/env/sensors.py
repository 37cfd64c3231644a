"""ROS time and sensor topics, as an environment needs them: never running backwards, and with a known age."""

import math
import statistics
import threading
import time
from collections import deque
from typing import Any

from rclpy.node import Node
from rosgraph_msgs.msg import Clock

from ros_offpolicy.ros.env.subscriber import DEEP, Subscriber
from ros_offpolicy.ros.qos import NEWEST
from ros_offpolicy.task import fields, stamps
from ros_offpolicy.task.observe.sensor import Sensor

_FAR_SECONDS = 0.5
"""ros2_control's diff_drive_controller drops a command whose stamp is older than this."""
_AWAITED_TICKS = 0.8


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


def next_tick_end(last: float, now: float, period: float) -> float:
    """Ticks keep to a grid, so the rate holds whatever a decision costs. A late one is at most a quarter shorter.

    After a delay of a whole tick, the grid starts anew.
    """
    return (max(last, now - period / 4) if now - last < period else now) + period


class LiveSensor(Sensor):
    """`depth` is the queue's, for a topic whose messages each hold only a part."""

    def __init__(
        self,
        node: Node,
        topic: str,
        kind: Any,
        latched: bool,
        clock: RosTime,
        changed: threading.Condition,
        depth: int = 1,
    ) -> None:
        super().__init__(node.resolve_topic_name(topic), kind, latched, lambda: (clock.now(), time.monotonic()))
        self._node, self._clock, self._changed = node, clock, changed
        self._offsets: deque[float] = deque(maxlen=50)
        self.subscriber = Subscriber(node, topic, kind, self.hear, latched, depth)

    def hear(self, message: Any) -> bool:
        if self.joints and not self.joints.issubset(message.name):
            self.subscriber.depth = DEEP
        with self._changed:
            if news := super().hear(message):
                self._changed.notify_all()
        if news and not self.latched and (stamp := stamps.stamp_of(message)) and (now := self._clock.seconds()):
            self._offsets.append(stamp - now)
        return news

    def mark(self) -> int:
        with self._changed:
            return super().mark()

    def offset(self) -> float:
        """Of its stamps from our clock, if all the latest are far off, since one message may just be late. Else 0."""
        nearest = min(tuple(self._offsets), key=abs, default=0.0)
        return nearest if abs(nearest) > _FAR_SECONDS else 0.0

    def delay(self) -> float:
        """The usual seconds from a frame's capture to its arrival. It is 0 for other sensors, and for other clocks."""
        known = self.is_camera and self._offsets and not self.offset()
        return max(0.0, -statistics.median(tuple(self._offsets))) if known else 0.0

    def describe(self) -> str:
        ours = fields.type_name(self.kind)
        others = {info.topic_type for info in self._node.get_publishers_info_by_topic(self.topic)} - {ours}
        return f"{self.topic}, which is published as {others.pop()}, not {ours}" if others else super().describe()


def awaited_cameras(sensors: list[LiveSensor], rate: float) -> list[LiveSensor]:
    """Those from which a step can wait for a frame that was captured after its command, and still keep the rate."""
    return [sensor for sensor in sensors if 0 < sensor.delay() * rate <= _AWAITED_TICKS]


def late_cameras(sensors: list[LiveSensor], rate: float, history: int) -> list[str]:
    """A warning for each of the others, unless the policy sees the actions that its frames do not show yet."""
    return [
        f"the frames of {sensor.topic} are {1000 * delay:.0f} ms old, so they do not show the last action's result; "
        f"set history: {math.ceil(delay * rate)}, so that the policy knows the actions since"
        for sensor in sensors
        if (delay := sensor.delay()) * rate > max(_AWAITED_TICKS, history)
    ]
