"""A transform from TF, as a sensor that gives a PoseStamped. Only this module needs tf2_ros."""

import threading
from typing import Any

from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.ros.env.sensors import LiveSensor, RosTime
from ros_offpolicy.ros.env.subscriber import DEEP
from ros_offpolicy.task import stamps
from ros_offpolicy.task.observe.reader import ObservationSpec

try:
    import tf2_ros
    from tf2_msgs.msg import TFMessage
except ImportError as error:
    raise SettingsError(
        f"a `transform` needs tf2_ros, which comes with a sourced ROS 2 but not with the wheels ({error}); "
        "a PoseStamped topic serves as well"
    ) from error


class Transform(LiveSensor):
    """A buffer answers for ever after TF has stopped, so only a new stamp counts. A static one is latched."""

    def __init__(self, node: Node, spec: ObservationSpec, clock: RosTime, changed: threading.Condition) -> None:
        self._buffer, self._frames = tf2_ros.Buffer(), (spec.frame, spec.transform)
        self._jumps, self._why, topic = clock.jumps, "", spec.topic or "/tf"
        super().__init__(node, topic, TFMessage, False, clock, changed, DEEP)
        static = QoSProfile(depth=DEEP, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        node.create_subscription(TFMessage, f"{topic}_static", lambda message: self.hear(message, True), static)

    def describe(self) -> str:
        return f"{self.topic} with the transform from {self._frames[0]} to {self._frames[1]}{self._why}"

    def hear(self, message: Any, static: bool = False) -> bool:
        if self._jumps != self._clock.jumps:  # or it would ignore all that is older than before the jump
            self._jumps = self._clock.jumps
            self._buffer.clear()
        for link in message.transforms:
            (self._buffer.set_transform_static if static else self._buffer.set_transform)(link, "ros_offpolicy")
        try:
            found = self._buffer.lookup_transform(*self._frames, Time())
        except tf2_ros.TransformException as error:
            self._why = f" ({str(error).strip()})"
            return False
        self._why, self.latched = "", not stamps.stamp_of(found)
        if self.latched or self.latest is None or found.header.stamp != self.latest.header.stamp:
            pose = PoseStamped(header=found.header)
            place, moved = pose.pose.position, found.transform.translation
            place.x, place.y, place.z, pose.pose.orientation = moved.x, moved.y, moved.z, found.transform.rotation
            return super().hear(pose)
        return False
