"""What the ROS graph says about a robot. It only listens, and asks for parameters and the list of controllers."""

import contextlib
import itertools
import statistics
import time
from dataclasses import dataclass, field
from typing import Any

from rcl_interfaces.srv import GetParameters
from rclpy.qos import qos_profile_sensor_data
from std_msgs.msg import String

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.ros.control.remote import Remote
from ros_offpolicy.ros.distributions import is_served, no_qos_events
from ros_offpolicy.ros.env.wiring import UNNAMED, node_of
from ros_offpolicy.ros.qos import LATCHED
from ros_offpolicy.task import fields
from ros_offpolicy.task.stamps import stamp_of

JOINT_COMMANDS = ("Float64MultiArray", "JointTrajectory")
TWISTS = ("Twist", "TwistStamped")
IMAGES = ("Image", "CompressedImage")
_SENSED = ("JointState", "Joy", "Odometry", "LaserScan", "Clock", "Bool", *IMAGES)
_OF_A_CONTROLLER = ("joints", "interface_name", "command_interfaces")
_OF_A_BASE = tuple(f"{axis}.{end}_velocity" for axis in ("linear.x", "angular.z") for end in ("min", "max"))
_LEAST_SECONDS, _MOST_SECONDS = 3.6, 5.5
_QUIET_SECONDS = 1.0
"""These three are of discovery."""
_LISTEN_SECONDS = 1.0
_ANSWER_SECONDS = 3.0
_MOST_MESSAGES = 20


@dataclass
class Stream:
    """A topic that somebody publishes. `message` is its latest, or None if it was silent."""

    topic: str
    type: str
    nodes: list[str]
    message: Any = None
    times: list[float] = field(default_factory=list)
    _first: set[str] = field(default_factory=set)

    def rate(self) -> float | None:
        gaps = [after - before for before, after in itertools.pairwise(self.times) if after > before]
        return 1 / statistics.median(gaps) if gaps else None

    def hear(self, message: Any) -> None:
        names = set(getattr(message, "name", ()))
        if self.message is not None and hasattr(message, "position") and not names >= set(self.message.name):
            self._merge(message)
            return
        self.message = message
        if len(self.times) < _MOST_MESSAGES:
            self.times.append(stamp_of(message) or time.monotonic())

    def _merge(self, states: Any) -> None:
        """An arm and its gripper may each publish their own joints on one topic. The rate is that of the first."""
        known = dict(zip(self.message.name, self.message.position, strict=False))
        self._first = self._first or set(known)
        if set(states.name) == self._first and len(self.times) < _MOST_MESSAGES:
            self.times.append(stamp_of(states) or time.monotonic())
        known |= zip(states.name, states.position, strict=False)
        states.name, states.position, self.message = list(known), list(known.values()), states


@dataclass
class Controller:
    """A node that takes commands, on a topic or as an action server. `state` is empty if no manager has said."""

    topic: str
    type: str
    node: str
    parameters: dict[str, Any] = field(default_factory=dict)
    state: str = ""


@dataclass
class Survey:
    streams: list[Stream] = field(default_factory=list)
    controllers: list[Controller] = field(default_factory=list)
    descriptions: dict[str, str] = field(default_factory=dict)
    """Each URDF, by the topic or the node that gave it."""
    states: dict[str, str] = field(default_factory=dict)
    """Of each controller that a manager lists, by its node."""
    triggers: list[str] = field(default_factory=list)
    topics: int = 0

    def of(self, *types: str) -> list[Stream]:
        return [stream for stream in self.streams if short(stream.type) in types]


def short(type_name: str) -> str:
    return type_name.rpartition("/")[2]


def survey() -> Survey:
    with contextlib.closing(Remote("")) as remote:
        _settle(remote)
        found, node = Survey(), remote.node
        topics = [(topic, kind) for topic, kinds in node.get_topic_names_and_types() for kind in kinds]
        services = {name: kinds[0] for name, kinds in node.get_service_names_and_types() if is_served(node, name)}
        found.topics = sum(topic not in ("/rosout", "/parameter_events") for topic, _ in topics)
        found.triggers = [name for name, kind in services.items() if kind == "std_srvs/srv/Trigger"]
        for topic, kind in topics:
            _listen(node, found, topic, kind)
        found.controllers += _grippers(services)
        _ask(remote, found, services)
        return found


def _settle(remote: Remote) -> None:
    """Discovery never says that it is complete. A node whose first answer was lost announces itself again in 3 s."""
    node, began, known, changed_at = remote.node, time.monotonic(), -1, 0.0
    while (passed := time.monotonic() - began) < min(_MOST_SECONDS, max(_LEAST_SECONDS, changed_at + _QUIET_SECONDS)):
        remote.wait(bool, 0.1)
        size = len(node.get_node_names() + node.get_topic_names_and_types() + node.get_service_names_and_types())
        known, changed_at = size, changed_at if size == known else passed


def _listen(node: Any, found: Survey, topic: str, kind: str) -> None:
    publishers = [node_of(info) for info in node.get_publishers_info_by_topic(topic) if info.topic_type == kind]
    if short(kind) in (*JOINT_COMMANDS, *TWISTS):
        takers = node.get_subscriptions_info_by_topic(topic)
        takers = {node_of(info) for info in takers if info.topic_type == kind and info.node_name != UNNAMED}
        found.controllers += [Controller(topic, kind, name) for name in sorted(takers)]
    elif topic.endswith("/robot_description") and kind == "std_msgs/msg/String":
        node.create_subscription(String, topic, lambda own: found.descriptions.update({topic: own.data}), LATCHED)
    elif publishers and short(kind) in _SENSED and (short(kind) != "Bool" or topic.endswith("/success")):
        with contextlib.suppress(SettingsError):  # a type of that name from a package that is not here
            message_type, stream = fields.interface_type(kind), Stream(topic, kind, publishers)
            node.create_subscription(
                message_type, topic, stream.hear, qos_profile_sensor_data, event_callbacks=no_qos_events()
            )
            found.streams.append(stream)


def _grippers(services: dict[str, str]) -> list[Controller]:
    servers = {
        name.removesuffix("/_action/send_goal"): kind.removesuffix("_SendGoal")
        for name, kind in services.items()
        if kind.endswith("GripperCommand_SendGoal")
    }
    return [Controller(server, kind, server.rpartition("/")[0]) for server, kind in sorted(servers.items())]


def _ask(remote: Remote, found: Survey, services: dict[str, str]) -> None:
    """All at once. Each parameter is asked for alone, since a node that lacks one gives none."""
    wanted: list[tuple[dict[str, Any], str, str, str]] = []
    for own in found.controllers:
        names = _OF_A_BASE if short(own.type) in TWISTS else ("joint", "max_effort") if "/action/" in own.type else None
        wanted += [(own.parameters, name, own.node, name) for name in names or _OF_A_CONTROLLER]
    for service in (name for name in services if name.endswith("/robot_state_publisher/get_parameters")):
        wanted.append((found.descriptions, node := service.rpartition("/")[0], node, "robot_description"))
    asked = [
        (into, key, remote.call(f"{node}/get_parameters", GetParameters, GetParameters.Request(names=[name])))
        for into, key, node, name in wanted
        if f"{node}/get_parameters" in services
    ]
    lists, listed = {}, dict[str, Any]()
    for service in (name for name in services if name.endswith("/list_controllers")):
        with contextlib.suppress(SettingsError):  # controller_manager_msgs is not installed
            kind = fields.interface_type(services[service], "srv")
            lists[service.rsplit("/", 2)[0]] = remote.call(service, kind, kind.Request())

    def complete() -> bool:
        heard = all(len(stream.times) >= 3 for stream in found.streams if short(stream.type) != "Joy")
        return heard and all(call.done() for call in (*lists.values(), *(call for *_, call in asked)))

    remote.wait(bool, _LISTEN_SECONDS)
    remote.wait(complete, _ANSWER_SECONDS - _LISTEN_SECONDS)
    for into, key, call in asked:
        if call.done() and (value := next(map(_value, call.result().values), None)) is not None:
            into[key] = value
    for namespace, call in lists.items():
        listed |= {f"{namespace}/{own.name}": own for own in call.result().controller} if call.done() else {}
    found.states = {node: own.state for node, own in listed.items()}
    for own in (own for own in found.controllers if own.node in listed):
        own.state = listed[own.node].state
        required = {name.rpartition("/")[2] for name in listed[own.node].required_command_interfaces}
        own.parameters.setdefault("command_interfaces", sorted(required))


def _value(value: Any) -> Any:
    by_type = {2: value.integer_value, 3: value.double_value, 4: value.string_value, 9: list(value.string_array_value)}
    return by_type.get(value.type)
