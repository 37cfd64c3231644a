"""Reaching the nodes of a running fleet from any host."""

import contextlib
import time
import uuid
from collections.abc import Callable
from typing import Any

import rclpy
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure
from ros_offpolicy.ros import topics
from ros_offpolicy.ros.control.addresses import Address, discover
from ros_offpolicy.ros.distributions import start_ros

_SECONDS = 10.0
SETTLE_SECONDS = 1.5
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
        self.wait(lambda: learner, SETTLE_SECONDS)
        self.wait(all_heard, seconds)
        return learner[-1] if learner else None, list({node.id: node for node in nodes}.values())

    def settled(self, action: str, names: list[str]) -> list[Address]:
        """All services, once those nodes, or any, offer the action and no more have appeared for a while."""
        found: list[Address] = []
        offering: set[str] = set()

        def grown() -> bool:
            return len(discover(self.node, self.namespace)) > len(found)

        while self.wait(grown, SETTLE_SECONDS if offering and offering >= set(names) else _SECONDS):
            found = discover(self.node, self.namespace)
            offering = {address.name for address in found if address.action == action}
        if not offering:
            raise self.absent(f"no node offers '{action}'")
        return found

    def set(self, name: str, key: str, value: Any) -> str:
        """The node's reason for refusing, or an empty string."""
        request = SetParameters.Request(parameters=[Parameter(key, value=value).to_parameter_msg()])
        future = self.call(f"/{self.namespace}/{name}/set_parameters", SetParameters, request)
        if not self.wait(future.done):
            raise self.absent(f"no {name} node answers")
        result = future.result().results[0]
        return "" if result.successful else result.reason

    def call(self, service: str, kind: Any, request: Any) -> Any:
        """A future for the response. The request goes out as soon as the service can hear it."""
        client, answer = self.node.create_client(kind, service), rclpy.Future()

        def send() -> None:
            if client.service_is_ready():
                timer.cancel()
                client.call_async(request).add_done_callback(lambda future: answer.set_result(future.result()))

        timer = self.node.create_timer(0.01, send)
        return answer

    def absent(self, what: str) -> Failure:
        return Failure(f"{what} in the namespace '{self.namespace}'; check namespace:=, ROS_DOMAIN_ID and discovery")
