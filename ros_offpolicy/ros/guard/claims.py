"""One commander for each topic or action server, across runs and namespaces.

On one host a claim is an abstract socket, which only one process can bind and the kernel frees however that ends.
Between hosts claims are announced on a topic, and the younger gives way.
"""

import contextlib
import hashlib
import json
import math
import socket
import time

from rclpy.node import Node
from std_msgs.msg import String

from ros_offpolicy.ros.distributions import stays_on_this_host
from ros_offpolicy.ros.guard.outlets import Polled

_TOPIC = "/_ros_offpolicy/claims"
_PERIOD = 0.2
_DISCOVERY_SECONDS, _LISTENING_SECONDS = 3.5, 0.6
_ANSWER_SECONDS = 5.0
"""A guard that is leaving does not answer, and lets go sooner than this."""
_TIE_SECONDS = 0.1
"""Of two claims this close in age, both give way: neither can tell which was first."""


class Claims:
    def __init__(self, node: Node, owner: str, token: str) -> None:
        self.refusal = ""
        self._owner, self._token, self._domain = owner, token, node.context.get_domain_id()
        self._wanted: dict[str, float] = {}
        self._locks: dict[str, socket.socket] = {}
        self._shared: set[str] = set()
        """Locked by another environment of the same process."""
        self._asker = _bound("")
        self._started, self._spoke_at = time.monotonic(), -math.inf
        remote = not stays_on_this_host()
        self._publisher = node.create_publisher(String, _TOPIC, 1) if remote else None
        self._heard = Polled(node, _TOPIC, "std_msgs/String", 256) if remote else ()

    def want(self, name: str) -> None:
        self.poll()  # what was announced earlier may have lapsed since
        self._wanted.setdefault(name, time.monotonic())
        self._spoke_at = -math.inf

    def holds(self, name: str) -> bool:
        if name not in self._locks and name not in self._shared:
            return False
        quiet_at = max(self._started + _DISCOVERY_SECONDS, self._wanted[name] + _LISTENING_SECONDS)
        return not self._publisher or time.monotonic() >= quiet_at

    def poll(self) -> None:
        for lock in self._locks.values():
            with contextlib.suppress(OSError):
                while True:
                    lock.sendto(self._announcement().encode(), lock.recvfrom(1)[1])
        with contextlib.suppress(BlockingIOError):
            while True:
                self._hear(self._asker.recv(2**16), locked=True)
        for message in self._heard:
            self._hear(message.data, locked=False)
        if time.monotonic() - self._spoke_at >= _PERIOD:
            self._spoke_at = time.monotonic()
            for name in self._wanted.keys() - self._locks.keys():
                self._lock(name)
            if self._publisher and self._locks:
                self._publisher.publish(String(data=self._announcement()))

    def release(self) -> None:
        for lock in self._locks.values():
            lock.close()
        self._wanted, self._locks, self._shared = {}, {}, set()

    def _lock(self, name: str) -> None:
        address = f"\0ros_offpolicy/{self._domain}/commander/{hashlib.sha256(name.encode()).hexdigest()[:32]}"
        try:
            self._locks[name] = _bound(address)
        except OSError:
            with contextlib.suppress(OSError):
                self._asker.sendto(b"?", address)
            if name not in self._shared and time.monotonic() - self._wanted[name] > _ANSWER_SECONDS:
                self._refuse(name, "a process on this host that does not answer")

    def _announcement(self) -> str:
        ages = {name: time.monotonic() - self._wanted[name] for name in self._locks}
        return json.dumps({"format": 1, "owner": self._owner, "token": self._token, "ages": ages})

    def _hear(self, text: str | bytes, locked: bool) -> None:
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            claim = json.loads(text)
            for name in claim["ages"].keys() & self._wanted.keys():
                if claim["token"] == self._token:
                    self._shared.add(name)
                elif locked or claim["ages"][name] + _TIE_SECONDS > time.monotonic() - self._wanted[name]:
                    self._refuse(name, str(claim["owner"])[:200])

    def _refuse(self, name: str, owner: str) -> None:
        self.refusal = self.refusal or f"{name} is already commanded by {owner}; end that first, or use other topics"


def _bound(address: str) -> socket.socket:
    lock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    try:
        lock.bind(address)
    except OSError:
        lock.close()
        raise
    return lock
