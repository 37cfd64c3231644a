"""The subscriptions through which a person takes over."""

import os
import time
from typing import Any

from rclpy.qos import qos_profile_sensor_data

from ros_offpolicy.core.log import log
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.actuator import Actuator
from ros_offpolicy.task.act.leader import Leader, make_person
from ros_offpolicy.task.act.options import TeleopSpec
from ros_offpolicy.task.act.teleop import CommandStream, Gamepad

_TWISTS = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")
_LOOK_SECONDS = 0.1


class Teleop:
    def __init__(self, ros: Connection, spec: TeleopSpec, actuator: Actuator, place: Placement) -> None:
        self._ros, self.spec, self.topic = ros, spec, ros.node.resolve_topic_name(spec.topic)
        kind = fields.interface_type(spec.type or actuator.entries[0].spec.type)
        self.person = make_person(spec, actuator, kind, time.monotonic, place.demonstrating)
        self.leader = self.person if isinstance(self.person, Leader) else None
        self._type = fields.type_name(kind)
        self.types = _TWISTS if self._type in _TWISTS else (self._type,)
        self._subscription: Any = None
        self._published: set[str] = set()
        if spec.joy and not place.checking:  # `check` names a gamepad's faults itself
            ros.listen(self.topic, kind, self._on_joy)
        elif not place.checking and (len(self.types) == 1 or os.environ.get("ROS_DISCOVERY_SERVER")):
            self._subscribe(self._type)
        if spec.stop_button is not None:
            ros.commander.add_stop_button(self.topic, spec.stop_button)
        ros.node.create_timer(_LOOK_SECONDS, self._follow_publishers)
        ros.wiring.advisers.append(self._advice)

    def action(self) -> Any:
        return self.person.action(self._ros.time.now(), 1 / self._ros.options.rate)

    def _advice(self) -> list[str]:
        ignored = sorted(self._published - {self._type})
        advice = [f"{self.topic} is ignored as {name}; it is taken as {self._type}" for name in ignored]
        return self.person.advice() + advice

    def _follow_publishers(self) -> None:
        """A process can take a topic as only one type, so of the two twists the publisher's is awaited."""
        published = {info.topic_type for info in self._ros.node.get_publishers_info_by_topic(self.topic)}
        usable = sorted(published.intersection(self.types), key=lambda name: name != self._type)
        if usable and len(self.types) > 1 and not (self._subscription and usable[0] == self._type):
            self._subscribe(usable[0])
        if self._published and not published:
            self.person.forget()
        self._published = published

    def _subscribe(self, name: str) -> None:
        node = self._ros.node
        if self._subscription:
            node.destroy_subscription(self._subscription)
        self._type, kind = name, fields.interface_type(name)
        self._subscription = node.create_subscription(kind, self.topic, self._on_command, qos_profile_sensor_data)

    def _on_command(self, message: Any) -> None:
        assert isinstance(self.person, CommandStream)
        self.person.hear(message, self._ros.time.now(), self._ros.time.seconds())

    def _on_joy(self, joy: Any) -> None:
        assert isinstance(self.person, Gamepad)
        for name in self.person.hear(joy):
            try:
                self._ros.safety.command(name)
            except ValueError as error:
                log.warning(f"the {name} button was refused: {error}")
