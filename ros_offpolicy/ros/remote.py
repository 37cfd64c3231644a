"""Reaching the nodes of a running fleet from any host."""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import rclpy
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure
from ros_offpolicy.ros import topics
from ros_offpolicy.ros.distributions import start_ros

_SECONDS = 10.0
_SETTLE_SECONDS = 1.5
"""Discovery never says that it is complete, so it counts as complete once nothing new has appeared for this long."""


class Remote:
    def __init__(self, namespace: str) -> None:
        start_ros()
        self.namespace = namespace
        self.node = rclpy.create_node(f"ros_offpolicy_{uuid.uuid4().hex[:8]}", start_parameter_services=False)

    def close(self) -> None:
        self.node.destroy_node()

    def wait(self, done: Callable[[], object], seconds: float = _SECONDS) -> bool:
        end = time.monotonic() + seconds
        while not done() and time.monotonic() < end:
            rclpy.spin_once(self.node, timeout_sec=0.02)
        return bool(done())

    def listen(self, topic: topics.Topic, kind: type[wire.M]) -> list[wire.M]:
        """A list that fills while this waits."""
        heard: list[wire.M] = []

        def hear(payload: bytes) -> None:
            with contextlib.suppress(wire.WireError):
                heard.append(wire.decode(kind, payload))

        topic.subscribe(self.node, self.namespace, hear)
        return heard

    def status(self, seconds: float = _SECONDS) -> tuple[wire.Status | None, list[wire.PolicyNodeStatus]]:
        """The learner's, if there is one, and each policy node's."""
        learner, nodes = (
            self.listen(topics.STATUS, wire.Status),
            self.listen(topics.POLICY_NODES, wire.PolicyNodeStatus),
        )

        def all_heard() -> bool:
            known = [
                self.node.count_publishers(f"/{self.namespace}/{t.name}") for t in (topics.STATUS, topics.POLICY_NODES)
            ]
            return bool(learner or not known[0]) and len({node.id for node in nodes}) >= known[1]

        if not self.wait(lambda: learner or nodes, seconds):
            raise self.absent("no learner is running")
        self.wait(lambda: learner, _SETTLE_SECONDS)
        self.wait(all_heard, seconds)
        return learner[-1] if learner else None, list({node.id: node for node in nodes}.values())

    def offering(self, service: str, seconds: float = _SECONDS) -> Iterator[str]:
        """The names of the nodes that offer a service, each as soon as it is discovered."""
        found: set[str] = set()

        def new() -> set[str]:
            paths = (name.rsplit("/", 2) for name, _ in self.node.get_service_names_and_types())
            return {path[1] for path in paths if path[::2] == [f"/{self.namespace}", service]} - found

        while self.wait(new, _SETTLE_SECONDS if found else seconds):
            for name in sorted(new()):
                found.add(name)
                yield name
        if not found:
            raise self.absent(f"no node offers '{service}'")

    def trigger(self, service: str, names: Iterator[str] | list[str]) -> dict[str, str]:
        """Each node's reason for not doing it, or an empty string. A dead node holds up no other's call."""
        calls = {name: self.call(f"{name}/{service}", Trigger, Trigger.Request()) for name in names}
        self.wait(lambda: all(future.done() for future in calls.values()))
        answers = {name: future.result() if future.done() else None for name, future in calls.items()}
        return {
            name: "" if a and a.success else a.message if a else f"no answer from {name}/{service}"
            for name, a in answers.items()
        }

    def set(self, name: str, key: str, value: Any) -> str:
        """The node's reason for refusing, or an empty string."""
        request = SetParameters.Request(parameters=[Parameter(key, value=value).to_parameter_msg()])
        future = self.call(f"{name}/set_parameters", SetParameters, request)
        if not self.wait(future.done):
            raise self.absent(f"no {name} node answers")
        result = future.result().results[0]
        return "" if result.successful else result.reason

    def call(self, service: str, kind: Any, request: Any) -> Any:
        """A future for the response. The request goes out as soon as the service can hear it."""
        client, answer = self.node.create_client(kind, f"/{self.namespace}/{service}"), rclpy.Future()

        def send() -> None:
            if client.service_is_ready():
                timer.cancel()
                client.call_async(request).add_done_callback(lambda future: answer.set_result(future.result()))

        timer = self.node.create_timer(0.01, send)
        return answer

    def absent(self, what: str) -> Failure:
        return Failure(f"{what} in the namespace '{self.namespace}'; check namespace:=, ROS_DOMAIN_ID and discovery")
