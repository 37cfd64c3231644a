"""A subscription whose quality of service follows the publishers'."""

import contextlib
import os
import socket
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import serialize_message

from ros_offpolicy.ros.distributions import no_qos_events
from ros_offpolicy.ros.qos import LATCHED, NEWEST

DEEP = 100
"""tf2's own queue. Where each message counts, it also outlasts a stall of the acting process."""
_DEPTH_FOR_EACH = 4
_LARGE_BYTES = 60_000
"""About one datagram."""
_BUFFER_BYTES = 4 * 2**20


class Subscriber:
    """Best effort hears any publisher, but loses most large messages. For those, and for `events`, it is reliable while
    all publishers are. Small ones stay best effort: one lost packet would hold up all later ones for a second.

    A `latched` one hears a message from before it started, and also a volatile one that comes only once.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        kind: Any,
        callback: Callable[[Any], object],
        latched: bool = False,
        depth: int = 1,
        events: bool = False,
    ) -> None:
        self.depth = depth
        """It may be raised at any time."""
        self.qos = QoSProfile(depth=self.depth, reliability=ReliabilityPolicy.BEST_EFFORT)
        self._node, self._topic, self._kind, self._callback = node, node.resolve_topic_name(topic), kind, callback
        self._latched = latched
        self._small: bool | None = (
            False if events or "sequence<uint8>" in kind.get_fields_and_field_types().values() else None
        )
        """None until a message has shown it."""
        if self._small is False and not events:
            _make_room(node)
        self._subscriptions: list[Any] = []
        self._heard = 0
        """The newest subscription that has had a message. Those before it stay until then, so that there is no gap."""
        for qos in (NEWEST, QoSProfile(depth=1), LATCHED) if latched else (self.qos,):
            self._subscribe(qos)

    def follow(self) -> None:
        """Call it now and then, on the thread of the callbacks."""
        if self._latched:
            return
        for number in range(self._heard):
            if old := self._subscriptions[number]:
                self._subscriptions[number] = None
                self._node.destroy_subscription(old)
        if publishers := self._node.get_publishers_info_by_topic(self._topic):
            reliable = not self._small and all(
                info.qos_profile.reliability == ReliabilityPolicy.RELIABLE for info in publishers
            )
            # With room for one message, a publisher that always comes just after another would hide that one.
            depth = max(self.depth, _DEPTH_FOR_EACH * len(publishers) * (len(publishers) > 1))
            reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
            if (self.qos.depth, self.qos.reliability) != (depth, reliability):
                self._subscribe(QoSProfile(depth=depth, reliability=reliability))

    def _subscribe(self, qos: QoSProfile) -> None:
        number, self.qos = len(self._subscriptions), qos

        def hear(message: Any) -> None:
            if self._latched or number >= self._heard:
                self._heard = number
                if self._small is None:
                    self._small = len(serialize_message(message)) < _LARGE_BYTES
                    if not self._small:
                        _make_room(self._node)
                self._callback(message)

        self._subscriptions.append(
            self._node.create_subscription(self._kind, self._topic, hear, qos, event_callbacks=no_qos_events())
        )


def _make_room(node: Node) -> None:
    """A 640x480 frame is four times a socket's usual buffer. Under localhost discovery no Fast DDS profile can widen
    that, so this does, on the ports of our domain, as far as the sysctl net.core.rmem_max allows.
    """
    if socket.getdefaulttimeout() is not None:
        return  # wrapping a socket would then make it non-blocking for DDS too
    first = 7400 + 250 * node.context.get_domain_id()
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if not os.readlink(f"/proc/self/fd/{number}").startswith("socket:"):
                continue
            with socket.socket(fileno=os.dup(int(number))) as sock:
                udp = (sock.family, sock.type) == (socket.AF_INET, socket.SOCK_DGRAM)
                ours = udp and 0 <= sock.getsockname()[1] - first < 330
                if ours and sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) < _BUFFER_BYTES:
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
