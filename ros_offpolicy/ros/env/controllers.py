"""Asking the nodes that take a topic environment's commands what they will make of them, before anything moves."""

import math
import time
from typing import Any

from rcl_interfaces.srv import GetParameters
from rclpy.qos import qos_profile_sensor_data

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.ros.distributions import is_served
from ros_offpolicy.ros.env.connection import Connection, NoAnswer
from ros_offpolicy.ros.env.driver import GuardDriver
from ros_offpolicy.ros.env.wiring import UNNAMED, node_of, nodes_of
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.entry import Entry
from ros_offpolicy.task.task import Task

_ANSWER_SECONDS, _AGAIN_SECONDS, _LISTEN_SECONDS = 5.0, 0.5, 1.5
_STREAM = 6
"""So many messages are a stream. Our own stop may be sent five times."""
_PARAMETERS = ["joints", "interface_name", "moveit_servo.command_in_type"]
_SERVO_COMMAND_TYPES = {"JointJog": 0, "TwistStamped": 1, "PoseStamped": 2}
"""As in moveit_msgs/srv/ServoCommandType."""


class Controllers:
    def __init__(self, ros: Connection, task: Task, driver: GuardDriver) -> None:
        self._ros, self._task, self._driver = ros, task, driver
        self._known: set[bytes] = set()
        """The subscriptions and the other publishers that have been looked into. One that starts anew is another."""
        self._found_at: dict[bytes, float] = {}
        self._obstacle, self._asked_at = "", -math.inf
        self._advice: set[str] = set()
        ros.wiring.advisers.append(lambda: sorted(self._advice))

    def ask(self) -> str:
        """What the robot must wait for, or nothing. Raises SettingsError if its commands would mean something else."""
        if not self._obstacle or time.monotonic() - self._asked_at > _AGAIN_SECONDS:
            self._obstacle = next(filter(None, map(self._ask_about, self._task.actuator.entries)), "")
            self._asked_at = time.monotonic()
        return self._obstacle

    def _ask_about(self, entry: Entry) -> str:
        topic = self._ros.node.resolve_topic_name(entry.name)
        if entry.spec.server:
            return self._inactive(topic.rpartition("/")[0])
        self._refuse_rivals(entry, topic)
        for info in self._ros.node.get_subscriptions_info_by_topic(topic):
            node, subscription = node_of(info), bytes(info.endpoint_gid)
            if subscription not in self._known:
                waited = time.monotonic() - self._found_at.setdefault(subscription, time.monotonic())
                if info.node_name == UNNAMED and waited < _ANSWER_SECONDS:
                    return f"the name of the node that takes {topic}"
                # Any node may subscribe, so only the one that the topic is named after has to answer.
                owner = topic.startswith(f"{node}/")
                if not self._agree_with(node, entry, owner) and owner:
                    if is_served(self._ros.node, f"{node}/get_parameters"):
                        return f"an answer from {node}"
                    self._advice.add(f"{node} offers no parameters, so see for yourself that {topic} is as it expects")
                self._known.add(subscription)
            if inactive := self._inactive(node):
                return inactive
        return ""

    def _agree_with(self, node: str, entry: Entry, owner: bool) -> bool:
        """Returns false if it did not answer. The owner's service may be listed late, or never."""
        is_array = bool(entry.joints) and entry.writer.is_plain_array()
        may_be_servo = entry.kind.__name__ in _SERVO_COMMAND_TYPES
        if not ((is_array or may_be_servo) and (owner or is_served(self._ros.node, f"{node}/get_parameters"))):
            return True
        values = []
        for name in _PARAMETERS:  # one by one, since a node gives no values at all if it lacks one
            answer = self._call(f"{node}/get_parameters", GetParameters, GetParameters.Request(names=[name]))
            if answer is None:
                return False
            values.append(answer.values[0] if answer.values else None)
        joints, interface, servo_units = values
        if is_array and joints and joints.string_array_value:
            self._take_order(node, entry, list(joints.string_array_value))
        if is_array and interface:
            _require_kind(node, entry, interface.string_value)
        if may_be_servo and servo_units and servo_units.string_value:
            return self._prepare_servo(node, entry, servo_units.string_value)
        return True

    def _take_order(self, node: str, entry: Entry, joints: list[str]) -> None:
        if sorted(joints) != sorted(entry.joints):
            raise SettingsError(
                f"{node} takes the joints {joints}, but the action on {entry.name} has {entry.joints}; "
                "list the same joints, in any order"
            )
        if joints != entry.joints:
            log.info(f"{entry.name} gets its joints in the order of {node}: {', '.join(joints)}")
        self._driver.reorder(entry, joints)

    def _prepare_servo(self, node: str, entry: Entry, units: str) -> bool:
        """MoveIt Servo ignores commands until it is started, on Humble, or told their type."""
        if units == "unitless" and entry.kind.__name__ != "PoseStamped":
            self._advice.add(
                f"{node} takes the numbers on {entry.name} as shares of its `scale`, not as speeds; "
                "for m/s and rad/s, set its command_in_type to speed_units"
            )
        for service in (f"{node}/start_servo", f"{node}/switch_command_type"):
            if self._ros.dry_run or not (kind := self._type_of(service)):
                continue
            if hasattr(request := kind.Request(), "command_type"):
                request.command_type = _SERVO_COMMAND_TYPES[entry.kind.__name__]
            return self._call(service, kind, request) is not None
        return True

    def _inactive(self, node: str) -> str:
        """A ros2_control controller that is not active still subscribes, and only its manager knows."""
        namespace, _, name = node.rpartition("/")
        service = f"{namespace}/controller_manager/list_controllers"
        kind = self._type_of(service)
        answer = kind and self._call(service, kind, kind.Request())
        for controller in answer.controller if answer else ():
            if controller.name == name and controller.state != "active":
                return f"the controller {node} to be activated; it is {controller.state}"
        return ""

    def _refuse_rivals(self, entry: Entry, topic: str) -> None:
        """A stream of other positions would shake the arm, and no limit or stop would hold against it."""
        ros, teleop = self._ros, self._task.spec.teleop
        rivals = ros.wiring.rivals(topic)
        remedy = "remap the controller to a topic of its own, and give a person's commands as `teleop.topic`"
        if teleop and ros.node.resolve_topic_name(teleop.topic) == topic:
            who = nodes_of(rivals) or "whatever publishes there"
            raise SettingsError(f"{topic} is also teleop.topic, so {who} bypasses the limits and the stop; {remedy}")
        publishers = {bytes(info.endpoint_gid) for info in rivals}
        if publishers <= self._known or not entry.channels.positions.all():
            return
        heard: list[Any] = []
        listener = ros.node.create_subscription(entry.kind, topic, heard.append, qos_profile_sensor_data, raw=True)
        try:
            streams = ros.wait(lambda: len(heard) >= _STREAM, _LISTEN_SECONDS)
        finally:
            ros.node.destroy_subscription(listener)
        if streams:
            raise SettingsError(f"{nodes_of(rivals)} also commands {topic}, past the limits and the stop; {remedy}")
        self._known |= publishers

    def _type_of(self, service: str) -> Any:
        """None if nobody serves it, or its package is not installed here."""
        if not is_served(self._ros.node, service):
            return None
        try:
            return fields.interface_type(self._ros.wiring.service_types(service)[0], "srv")
        except (SettingsError, IndexError):
            return None

    def _call(self, service: str, kind: Any, request: Any) -> Any:
        """None if it does not answer. A dry run asks too."""
        try:
            return self._ros.request(service, kind, request, _ANSWER_SECONDS)
        except NoAnswer:
            return None


def _require_kind(node: str, entry: Entry, interface: str) -> None:
    """A stop that suits one kind throws a robot of the other."""
    kinds = {channel.kind.replace("gripper", "position") for channel in entry.channels}
    if interface in ("position", "velocity") and kinds <= {"position", "velocity"} and kinds != {interface}:
        stop = "hold" if interface == "position" else "zero"
        raise SettingsError(
            f"{node} takes each joint's {interface}, but the action on {entry.name} is set up as a {kinds.pop()}; "
            f"use `stop: {stop}`"
        )
