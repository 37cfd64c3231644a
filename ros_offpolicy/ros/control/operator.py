"""An operator's line to a running fleet. Its clients are matched beforehand, so that a stop goes out at once."""

import contextlib
import time
import uuid
from typing import Any

import rclpy
from std_srvs.srv import Trigger

from ros_offpolicy.core import wire
from ros_offpolicy.core.hosts import host_id
from ros_offpolicy.ros import topics
from ros_offpolicy.ros.control.addresses import Address, discover, reachable
from ros_offpolicy.ros.distributions import start_ros
from ros_offpolicy.ros.services import WORDS, correction
from ros_offpolicy.ros.spinner import Spinner

_ACTIONS = ("release", "arm", "confirm_reset", "correct", "toggle_takeover")


class Operator:
    def __init__(self, namespace: str) -> None:
        start_ros()
        self._node = node = rclpy.create_node(f"console_{uuid.uuid4().hex[:8]}", start_parameter_services=False)
        self._namespace = namespace
        self._clients: dict[Address, Any] = {}
        self._heard: dict[str, tuple[float, Any]] = {}
        topics.STATUS.subscribe(node, namespace, lambda payload: self._hear(wire.Status, payload))
        topics.POLICY_NODES.subscribe(node, namespace, lambda payload: self._hear(wire.PolicyNodeStatus, payload))
        node.create_timer(0.25, self._discover)
        self._spinner = Spinner(node, lambda: None)

    def close(self) -> None:
        self._spinner.close()

    def statuses(self) -> list[Any]:
        """The learner's and each policy node's, unless they have fallen silent."""
        if self._spinner.error:
            raise self._spinner.error
        return [status for at, status in list(self._heard.values()) if time.monotonic() - at < wire.SILENCE]

    def robots(self) -> list[str]:
        """Those that a stop can reach now."""
        return sorted({address.name for address in self._ready() if address.action == "stop"})

    def elsewhere(self) -> set[str]:
        """Those that are only on other hosts."""
        return set(self.robots()) - {address.name for address in self._ready() if address.host == host_id()}

    def stop_all(self) -> dict[Address, Any]:
        """Every commander, and its guard. Returns a future for each call."""
        return {a: self._clients[a].call_async(Trigger.Request()) for a in self._ready() if a.action == "stop"}

    def ask(self, name: str, action: str, named: bool, episode: int = 0) -> list[Any] | str:
        """A future for each process of that name, or why none was asked. `named` says that a person chose it."""
        learner = next((status for status in self.statuses() if isinstance(status, wire.Status)), None)
        request, action = (correction(action, episode), "correct") if action in WORDS else (Trigger.Request(), action)
        reached = reachable(self._ready(), action, [name] if named else [], learner).get(name, "it does not offer that")
        return (
            reached if isinstance(reached, str) else [self._clients[address].call_async(request) for address in reached]
        )

    def _ready(self) -> list[Address]:
        return [
            address
            for address, client in list(self._clients.items())
            if client.service_is_ready() and not address.has_ended()
        ]

    def _discover(self) -> None:
        for address in discover(self._node, self._namespace):
            wanted = address.action == "stop" or (address.process and not address.guard and address.action in _ACTIONS)
            if wanted and address not in self._clients:
                self._clients[address] = self._node.create_client(address.kind, address.path)

    def _hear(self, kind: Any, payload: bytes) -> None:
        with contextlib.suppress(wire.WireError):
            status = wire.decode(kind, payload)
            self._heard[getattr(status, "id", "")] = time.monotonic(), status
