"""An operator's line to a running fleet. Its clients are matched beforehand, so that a stop goes out at once."""

import contextlib
import re
import time
import uuid
from typing import Any

import rclpy
from std_srvs.srv import Trigger

from ros_offpolicy.core import wire
from ros_offpolicy.ros import topics
from ros_offpolicy.ros.distributions import start_ros
from ros_offpolicy.ros.spinner import Spinner

_ACTIONS = "stop|release|arm|confirm_reset|success|failure|discard|discard_last"


class Operator:
    def __init__(self, namespace: str) -> None:
        start_ros()
        self._node = node = rclpy.create_node(f"console_{uuid.uuid4().hex[:8]}", start_parameter_services=False)
        self._pattern = re.compile(rf"/{namespace}(?:/([a-zA-Z]\w*))?(/_commander_\w+)?(/guard_\w+)?/({_ACTIONS})")
        self._clients: dict[tuple[str, ...], Any] = {}
        """By robot, process, guard and action."""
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
        return sorted({key[0] for key in self._ready("stop")})

    def stop(self) -> dict[str, Any]:
        """Every commander, and its guard. Returns a future for each process."""
        calls = {key: client.call_async(Trigger.Request()) for key, client in self._ready("stop").items()}
        hidden = {name for name, process, _, _ in calls if process}
        return {
            f"{name}{process}": future
            for (name, process, guard, _), future in calls.items()
            if not guard and (process or name not in hidden)
        }

    def ask(self, name: str, action: str) -> Any:
        """A future, or None if that robot does not offer it."""
        client = self._ready(action).get((name, "", "", action))
        return client and client.call_async(Trigger.Request())

    def _ready(self, action: str) -> dict[tuple[str, ...], Any]:
        return {
            key: client for key, client in list(self._clients.items()) if key[3] == action and client.service_is_ready()
        }

    def _discover(self) -> None:
        for path, _ in self._node.get_service_names_and_types():
            match = self._pattern.fullmatch(path)
            if match and (key := match.groups("")) not in self._clients and (key[3] == "stop" or not key[1]):
                self._clients[key] = self._node.create_client(Trigger, path)

    def _hear(self, kind: Any, payload: bytes) -> None:
        with contextlib.suppress(wire.WireError):
            status = wire.decode(kind, payload)
            self._heard[getattr(status, "id", "")] = time.monotonic(), status
