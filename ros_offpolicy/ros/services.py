"""The services and topics through which people control nodes, and the health that nodes report."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterValue
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, qos_profile_sensor_data
from rclpy.task import Future
from std_msgs.msg import Bool
from std_srvs.srv import Trigger

from ros_offpolicy.core.log import log
from ros_offpolicy.ros.distributions import no_qos_events, with_sender
from ros_offpolicy.ros.qos import LATCHED

if TYPE_CHECKING:
    from ros_offpolicy.robot.safety import Safety

Actions = dict[str, Callable[[], str | None]]
WORDS = ("success", "failure", "discard")
OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR


def offer(node: Node, prefix: str, actions: Actions) -> None:
    """A std_srvs/Trigger service for each action. An action may return words, and refuses by raising ValueError."""

    def serve(name: str, request: Any, response: Any) -> Any:
        try:
            response.message = actions[name]() or ""
        except ValueError as error:
            response.message = str(error)
        else:
            response.success = True
            log.info(f"{name}: {outcome(response)}")
        return response

    for name in actions:
        node.create_service(Trigger, f"{prefix}/{name}", partial(serve, name))


def offer_slow(node: Node, name: str, start: Callable[[Callable[[Any], None]], None]) -> None:
    """A Trigger whose answer takes long. `start` is given a function that answers with a success and words, on any
    thread, and refuses by raising ValueError. Other calls are served meanwhile.
    """

    async def serve(request: Any, response: Any) -> Any:
        answered = Future(executor=(executor := node.executor))

        def answer(verdict: Any) -> None:
            answered.set_result(verdict)
            executor.wake()

        try:
            start(answer)
        except ValueError as error:
            response.message = f"refused: {error}"
        else:
            response.success, response.message = await answered
        return response

    node.create_service(Trigger, name, serve, callback_group=ReentrantCallbackGroup())


def offer_corrections(node: Node, prefix: str, safety: "Safety") -> None:
    """A mark or a discard that names its episode. A Trigger takes no arguments, and we can define no type."""

    def serve(request: Any, response: Any) -> Any:
        given = {parameter.name: parameter.value for parameter in request.parameters}
        word, episode, age = (given.get(name, ParameterValue()) for name in ("word", "episode", "age"))
        try:
            if word.string_value not in WORDS:
                raise ValueError(f"`word` must be one of {', '.join(WORDS)}")
            response.result.reason = safety.correct(word.string_value, episode.integer_value, age.double_value)
            response.result.successful = True
            log.info(f"{word.string_value}: {outcome(response)}")
        except ValueError as error:
            response.result.reason = str(error)
        return response

    node.create_service(SetParametersAtomically, f"{prefix}/correct", serve)


def correction(word: str, episode: int, age: float = 0.0) -> Any:
    """A request for that service."""
    values = {"word": word, "episode": episode, "age": age}
    return SetParametersAtomically.Request(
        parameters=[Parameter(k, value=v).to_parameter_msg() for k, v in values.items()]
    )


def outcome(answer: Any) -> str:
    """Of either kind of service: words that begin with `done`, or why it was not. None is no answer."""
    if answer is None:
        return "no answer"
    fine, words = (
        (answer.result.successful, answer.result.reason)
        if hasattr(answer, "result")
        else (answer.success, answer.message)
    )
    return ", ".join(filter(None, ["done" * fine, words]))


def hidden_prefix(prefix: str, safety: "Safety") -> str:
    """Two nodes may have one name, and a call may then reach only one. This name is one process's, with its host."""
    return f"{prefix}/_commander_{safety.id}"


def offer_safety(node: Node, prefix: str, safety: "Safety", more: Actions) -> None:
    """The switches, the takeover, and `more`. `stop` and `disarm` answer only when the robot's stop has been sent."""

    def confirmed(switch: Callable[[], object]) -> None:
        switch()
        safety.confirm()

    own = ("stop", "disarm", "arm", "release", "take_over", "hand_back", "toggle_takeover", "accept_view")
    actions = {name: getattr(safety, name) for name in own} | more
    actions |= {name: partial(confirmed, actions[name]) for name in ("stop", "disarm")}
    offer(node, hidden_prefix(prefix, safety), actions)
    offer(node, prefix, actions)
    for place in (hidden_prefix(prefix, safety), prefix) if "success" in more else ():
        offer_corrections(node, place, safety)


def of_episodes(safety: "Safety") -> Actions:
    marks = {word: lambda word=word: safety.correct(word, 0, 0.0) for word in ("success", "failure")}
    return {"confirm_reset": safety.confirm_reset, **marks}


def hear_button(node: Node, topic: str, heard: Callable[[bool, bytes | None], object]) -> None:
    """Three subscriptions: for a best-effort button, a reliable one, and one latched before we started."""
    for qos in (qos_profile_sensor_data, QoSProfile(depth=10), LATCHED):
        callback = with_sender(lambda message, sender: heard(message.data, sender))
        node.create_subscription(Bool, topic, callback, qos, event_callbacks=no_qos_events())


def watch_emergency_stop(node: Node, topic: str, safety: "Safety") -> None:
    def there(sender: bytes | None) -> bool:
        return any(sender in (None, bytes(info.endpoint_gid)) for info in node.get_publishers_info_by_topic(topic))

    hear_button(node, topic, lambda pressed, sender: safety.button(topic, pressed, sender, partial(there, sender)))


class Diagnostics:
    """REP 107 health on /diagnostics."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 1)
        self._published_at = -1.0

    def due(self) -> bool:
        """About once a second, and only if somebody listens: a large fleet's report takes milliseconds to make."""
        return time.monotonic() - self._published_at >= 0.9 and self._publisher.get_subscription_count() > 0

    def publish(self, parts: dict[str, tuple[bytes, str, dict[str, Any]]]) -> None:
        """Each part's level, message and values."""
        namespace, self._published_at = self._node.get_namespace(), time.monotonic()
        report = DiagnosticArray()
        report.header.stamp = self._node.get_clock().now().to_msg()
        report.status = [
            DiagnosticStatus(
                level=level,
                name=f"{namespace}/{name}",
                message=message,
                hardware_id=name,
                values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
            )
            for name, (level, message, values) in parts.items()
        ]
        self._publisher.publish(report)
