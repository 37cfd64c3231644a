"""The `teleop` block: a person's commands, which replace the policy's."""

import math
import os
import time
from typing import Any

import numpy as np
from pydantic import Field
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data

from ros_offpolicy.core.model import Model
from ros_offpolicy.ros import fields
from ros_offpolicy.ros.env.commands import ActionSpec, Writer

_TWISTS = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")
_LOOK_SECONDS = 0.1
_IDLE_SECONDS = 2.0


class TeleopSpec(Model):
    topic: str = Field(description="While this is published, it replaces the policy's action.")
    type: str | None = Field(None, description="By default, the action's. Twist and TwistStamped serve for each other.")
    timeout: float | None = Field(
        0.5,
        gt=0,
        description="Seconds after its last message at which the policy takes over again. "
        "`null` holds that message, for a keyboard node that publishes once for each key.",
    )
    ignore_zero: bool = Field(
        False, description="Zeros start no override and prolong none. For a joystick node that streams them at rest."
    )


class Teleop:
    def __init__(self, node: Node, spec: TeleopSpec, action: ActionSpec, period: float) -> None:
        self._node, self._spec, self.topic = node, spec, node.resolve_topic_name(spec.topic)
        self._type = fields.type_name(fields.interface_type(spec.type or action.type))
        self._writers = {
            name: Writer(action, period, fields.interface_type(name))
            for name in (_TWISTS if self._type in _TWISTS else [self._type])
        }
        self._subscription: Any = None
        self._published: set[str] = set()
        self._latest: tuple[float, Any] = (-math.inf, None)
        self._zeros = (0.0, -math.inf)
        """When the present run of zero messages began, and its latest one came."""
        # A process can take a topic as only one type, so the publisher's is awaited, if the graph will show it.
        if len(self._writers) == 1 or os.environ.get("ROS_DISCOVERY_SERVER"):
            self._subscribe(self._type)
        node.create_timer(_LOOK_SECONDS, self._follow_publishers)

    def action(self) -> Any:
        heard_at, action = self._latest
        return action if time.monotonic() - heard_at < (self._spec.timeout or math.inf) else None

    def forget(self) -> None:
        """A held key must not drive on after a stop or a reset."""
        if self._spec.timeout is None:
            self._latest = (-math.inf, None)

    def warnings(self) -> list[str]:
        (first, last), found = self._zeros, []
        if last - first > _IDLE_SECONDS and time.monotonic() - last < _IDLE_SECONDS and not self._spec.ignore_zero:
            found.append(
                f"{self.topic} streams zeros, which override the policy and count as demonstrations; "
                "if nobody is steering, set teleop.ignore_zero: true"
            )
        return found + [f"{self.topic} is ignored as {name}; it is taken as {self._type}" for name in self._unheard()]

    def _unheard(self) -> list[str]:
        return sorted(self._published - {self._type})

    def _follow_publishers(self) -> None:
        published = {info.topic_type for info in self._node.get_publishers_info_by_topic(self.topic)}
        if usable := sorted(published & self._writers.keys(), key=lambda name: name != self._type):
            self._subscribe(usable[0])
        if self._published and not published:
            self.forget()
        self._published = published

    def _subscribe(self, name: str) -> None:
        if self._subscription and name == self._type:
            return
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        self._type = name
        self._subscription = self._node.create_subscription(
            self._writers[name].kind, self._spec.topic, self._on_message, qos_profile_sensor_data
        )

    def _on_message(self, message: Any) -> None:
        now, action, (first, last) = time.monotonic(), self._writers[self._type].action(message), self._zeros
        if np.any(action):
            self._latest, self._zeros = (now, action), (0.0, -math.inf)
            return
        self._zeros = (first if now - last < 1 else now, now)
        self._latest = (self._latest[0] if self._spec.ignore_zero else now, action)
        if self._spec.ignore_zero:
            self.forget()
