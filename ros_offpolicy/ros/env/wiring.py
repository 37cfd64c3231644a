"""What an environment expects of the ROS graph, and the mistakes in it that ROS itself does not report."""

import re
from collections.abc import Callable
from typing import Any

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.log import Throttle
from ros_offpolicy.ros.env.sensors import LiveSensor
from ros_offpolicy.task import fields, stamps

UNNAMED = "_NODE_NAME_UNKNOWN_"
"""How ROS lists an endpoint whose node it has not heard of yet."""
_OURS = re.compile(rf"(env|_guard)_[0-9a-f]{{8}}|{UNNAMED}")


def node_of(endpoint: Any) -> str:
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"


def nodes_of(endpoints: list[Any]) -> str:
    return ", ".join(sorted(set(map(node_of, endpoints))))


class Wiring:
    def __init__(self, node: Any, sensors: list[LiveSensor], clock_topic: str | None) -> None:
        self.commanded: dict[str, Any] = {}
        """Each topic's message type."""
        self.needed_services: list[str] = []
        self.advisers: list[Callable[[], list[str]]] = []
        self._node, self._sensors, self._clock_topic = node, sensors, clock_topic
        self._throttle = Throttle()

    def subscriber_types(self, topic: str) -> set[str]:
        return {info.topic_type for info in self._node.get_subscriptions_info_by_topic(topic)}

    def rivals(self, topic: str) -> list[Any]:
        """Its publishers, but for environments and guards, among which claims decide."""
        publishers = self._node.get_publishers_info_by_topic(topic)
        return [info for info in publishers if not _OURS.fullmatch(info.node_name)]

    def service_types(self, service: str) -> list[str]:
        """Empty while nobody serves it."""
        return dict(self._node.get_service_names_and_types()).get(service, [])

    def unpublished(self, topics: list[str], consequence: str) -> list[str]:
        return [
            f"nobody publishes {topic}, {consequence}" for topic in topics if not self._node.count_publishers(topic)
        ]

    def stamps_commands(self) -> bool:
        return any(stamps.stamped_parts(kind()) for kind in self.commanded.values())

    def warnings(self) -> list[str]:
        return [*self.offsets(), *self.advice()]

    def advice(self) -> list[str]:
        return [warning for adviser in self.advisers for warning in adviser()]

    def offsets(self) -> list[str]:
        """The first sensor whose stamps are far from this clock, in words."""
        clock = self._clock_topic or "this computer's clock"
        remedy = (
            "check clock_topic" if self._clock_topic else "set use_sim_time for a simulator, or synchronise the clocks"
        )
        return [
            f"the stamps on {sensor.topic} have an offset of {offset:+.1f} s from {clock}, "
            f"so the robot may drop stamped commands; {remedy}"
            for sensor in self._sensors
            if (offset := sensor.offset())
        ][:1]

    def check_listeners(self, awaited: bool) -> None:
        """A subscriber of another type never hears a command. One that is `awaited` is not warned of while absent."""
        for topic, kind in self.commanded.items():
            ours, theirs = fields.type_name(kind), self.subscriber_types(topic)
            if theirs and ours not in theirs:
                raise SettingsError(f"{topic} is commanded as {ours}, but its subscriber takes {theirs.pop()}")
            if others := theirs - {ours}:
                self._throttle.warn(topic, f"{topic}, commanded as {ours}, also has subscribers of {others.pop()}")
            elif not (theirs or awaited):
                self._throttle.warn(topic, f"{topic}, commanded as {ours}, has no subscriber yet")
            if rivals := self.rivals(topic):
                text = f"{topic} is also published by {nodes_of(rivals)}, which no limit or stop here holds"
                self._throttle.warn(f"rivals on {topic}", text)
        for warning in self.warnings():
            self._throttle.warn(warning[:40], warning)
