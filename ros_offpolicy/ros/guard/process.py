"""The guard. One thread decides and sends everything, so no command can follow a stop."""

import contextlib
import math
import os
import select
import socket
import threading
import time
import uuid
from collections import deque
from functools import partial
from typing import Any

import msgpack
import rclpy
from rclpy.duration import Duration
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message, serialize_message
from rclpy.signals import SignalHandlerOptions

from ros_offpolicy.core.exiting import ends_surely
from ros_offpolicy.core.signals import Signals
from ros_offpolicy.ros import services
from ros_offpolicy.ros.distributions import no_qos_events
from ros_offpolicy.ros.guard.channel import BUTTON, DYING, FROZEN, HUNG, STOP, Process, Setup, Shared
from ros_offpolicy.ros.guard.claims import Claims
from ros_offpolicy.ros.guard.goals import Server
from ros_offpolicy.ros.guard.outlets import Clock, Hold, Outlet
from ros_offpolicy.ros.spinner import Spinner
from ros_offpolicy.task import fields

_MOVING_SECONDS, _RESTING_SECONDS = 0.02, 0.05
_NICENESS = -15
_CLAIM_SECONDS = 2.0
"""A guard that stays to cancel a goal keeps its claims for so long."""


class Guard:
    def __init__(self, setup: Setup, parent: int, channel: socket.socket, shared: Shared) -> None:
        self._parent, self._channel, self._shared = Process(parent), channel, shared
        self._timeout = setup.command_timeout or math.inf
        self._unpacker, self._unsent = msgpack.Unpacker(), bytearray()
        self._alarm, self._bell = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._node = node = rclpy.create_node(
            f"_guard_{uuid.uuid4().hex[:8]}",
            namespace=setup.namespace,
            start_parameter_services=False,
            enable_rosout=False,
        )
        self._clock, self._claims = Clock(node, setup.clock_topic), Claims(node, setup.owner, setup.token)
        self._outlets: dict[str, Outlet] = {}
        self._servers: dict[str, Server] = {}
        self._unconfirmed: set[str] = set()
        self._emergencies: deque[tuple[str, threading.Event]] = deque()
        self._unacknowledged: set[str] = set()
        self._vendor = self._leaving = False
        """`_vendor`: the robot may have been commanded past the guard, which only the acting process can undo."""
        self._ran_at = self._moved_at = time.monotonic()
        self._halt_at = math.inf
        for topic in setup.emergency_topics:
            services.hear_button(node, topic, lambda pressed, _: pressed and self._emergency(STOP))
        services.offer(node, setup.prefix, {name: partial(self._confirmed_stop, name) for name in setup.services})
        self._spinner = Spinner(node, self.leave)

    def run(self) -> None:
        try:
            self._tell("ready")
            due = 0.0
            while not self._leaving:
                self._serve(_MOVING_SECONDS if self._standing() or self._busy() else _RESTING_SECONDS)
                self._watch(now := time.monotonic())
                if now >= due:
                    self._follow_claims()
                    due = now + _RESTING_SECONDS
        finally:
            self._halt()
            self._wind_up()
        if self._spinner.error:
            raise self._spinner.error

    def leave(self) -> None:
        self._leaving = True
        self._wake()

    # What the acting process may ask.

    def on_topic(self, name: str, kind: str, hold: list[Any] | None) -> None:
        self._outlets[name] = Outlet(
            self._node, name, fields.interface_type(kind), self._clock, Hold(*hold) if hold else None
        )

    def on_hold(self, name: str, hold: list[Any]) -> None:
        self._outlets[name].hold = Hold(*hold)

    def on_server(self, name: str, kind: str, kept: bool) -> None:
        self._servers[name] = Server(self._node, name, fields.interface_type(kind, "action"), kept, self._wake)

    def on_stop_button(self, topic: str, number: int) -> None:
        """A tap may be over before a stalled acting process looks. A reliable subscription alone could be held up."""

        def hear(joy: Any) -> None:
            if any(joy.buttons[number : number + 1]):
                self._emergency(BUTTON)

        for reliability in (ReliabilityPolicy.BEST_EFFORT, ReliabilityPolicy.RELIABLE):
            kind, qos = fields.interface_type("sensor_msgs/Joy"), QoSProfile(depth=100, reliability=reliability)
            self._node.create_subscription(kind, topic, hear, qos, event_callbacks=no_qos_events())

    def on_claim(self, name: str) -> None:
        self._claims.want(name)
        self._unconfirmed.add(name)
        self._follow_claims()

    def on_vendor(self, epoch: int, sent_at: float) -> None:
        if self._admit(epoch, sent_at):
            self._vendor = True

    def on_command(self, epoch: int, sent_at: float, topic: str, message: bytes, stop: bytes | None) -> None:
        if self._claims.holds(topic) and self._admit(epoch, sent_at):
            self._outlets[topic].command(message, stop)

    def on_goal(self, epoch: int, sent_at: float, name: str, key: bytes, request: bytes) -> None:
        server = self._servers[name]
        if self._claims.holds(name) and self._admit(epoch, sent_at):
            server.add(key, deserialize_message(request, server.kind.Goal))
        else:
            self._tell("ended", key, "canceled", None)

    def on_cancel(self, name: str) -> None:
        self._servers[name].cancel()

    def on_stop(self, topic: str, message: bytes) -> None:
        if self._claims.holds(topic):
            self._outlets[topic].stop(message)

    def on_halt(self, within: float) -> None:
        """Goals are cancelled now. Topics that have had no stop after `within` seconds get their recorded one."""
        for server in self._servers.values():
            server.cancel()
        self._halt_at = time.monotonic() + within
        if not within:
            self._halt()

    def on_acknowledge(self, cause: str) -> None:
        self._unacknowledged.discard(cause)

    # The loop's parts.

    def _serve(self, seconds: float) -> None:
        ready = select.select([self._channel, self._alarm], [self._channel] * bool(self._unsent), [], max(0, seconds))[
            0
        ]
        if self._alarm in ready:
            self._alarm.recv(4096)
        while self._emergencies:
            self._intervene(self._emergencies[0][0])
            self._emergencies.popleft()[1].set()
        try:
            if self._channel in ready:
                data = self._channel.recv(2**16)
                self._leaving |= not data
                self._unpacker.feed(data)
            if self._unsent:
                del self._unsent[: self._channel.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._leaving = True
        for method, *arguments in self._unpacker:
            getattr(self, f"on_{method}")(*arguments)
            self._follow_goals()
            self._shared.handled += 1
        self._follow_goals()

    def _watch(self, now: float) -> None:
        state = self._parent.state()  # not only its socket, which forked workers keep open
        if state == DYING:
            self._leaving = True
            return
        frozen = state == FROZEN
        self._ran_at = self._ran_at if frozen else now
        alive_at = max(self._shared.pulse, self._moved_at) if self._standing() else math.inf
        if now - min(alive_at, self._ran_at) > self._timeout:
            self._intervene(FROZEN if frozen else HUNG)
        if now >= self._halt_at:
            self._halt()
        for outlet in self._outlets.values():
            outlet.poll()

    def _follow_claims(self) -> None:
        self._claims.poll()
        if self._claims.refusal:
            self._halt()
            self._tell("refused", self._claims.refusal)
            self._leaving = True
        for name in [name for name in self._unconfirmed if self._claims.holds(name) and not self._leaving]:
            self._unconfirmed.remove(name)
            self._tell("claimed", name)
        listeners = sum(outlet.listeners() for outlet in self._outlets.values())
        grippers = all(server.ready() for server in self._servers.values() if server.kept)
        self._shared.informed = grippers and all(outlet.informed() for outlet in self._outlets.values())
        self._shared.listeners = listeners
        self._shared.turns += 1

    def _busy(self) -> bool:
        """With a stop that is not yet through."""
        return any(s.goals and not s.kept for s in self._servers.values()) or any(
            o.repeating() for o in self._outlets.values()
        )

    def _standing(self) -> bool:
        outlets, servers = self._outlets.values(), self._servers.values()
        return self._vendor or any(o.standing for o in outlets) or any(server.standing() for server in servers)

    def _admit(self, epoch: int, sent_at: float) -> bool:
        """Not a command that was decided before the guard last stopped the robot, nor one that comes late."""
        now = time.monotonic()
        if epoch == self._shared.epoch and now - sent_at > self._timeout:
            self._intervene(FROZEN)
        elif epoch == self._shared.epoch and not (self._emergencies or self._leaving):
            self._moved_at = self._moved_at if self._standing() else now
            return True
        return False

    def _intervene(self, cause: str) -> None:
        stood = self._standing()
        self._halt()
        if stood or cause not in self._unacknowledged:
            self._unacknowledged.add(cause)
            self._shared.epoch += 1
            self._tell("intervened", self._shared.epoch, cause, stood)

    def _halt(self) -> None:
        self._vendor, self._halt_at = False, math.inf
        for server in self._servers.values():
            server.cancel()
        with contextlib.ExitStack() as each:  # even if another fails
            each.callback(self._follow_goals)
            for outlet in self._outlets.values():
                each.callback(outlet.stop)

    def _follow_goals(self) -> None:
        for server in self._servers.values():
            for key, outcome, result in server.poll():
                self._tell("ended", key, outcome, None if result is None else serialize_message(result))

    def _wind_up(self) -> None:
        """Stay until the stops have arrived and the goals have ended."""
        started = time.monotonic()
        with contextlib.suppress(OSError):
            self._channel.send(self._unsent)
        self._channel.close()
        for outlet in self._outlets.values():
            outlet.publisher.wait_for_all_acked(Duration(seconds=0.5))
        while self._busy():
            time.sleep(_MOVING_SECONDS)
            self._follow_goals()
            for outlet in self._outlets.values():
                outlet.poll()
            if time.monotonic() - started > _CLAIM_SECONDS:
                self._claims.release()
        self._claims.release()
        self._spinner.stop()
        for service in list(self._node.services):  # or a stop would wait for this guard's answer for another 20 s
            self._node.destroy_service(service)

    def _tell(self, *message: Any) -> None:
        self._unsent += msgpack.packb(message)

    # On the executor's thread.

    def _emergency(self, cause: str) -> threading.Event:
        self._emergencies.append((cause, done := threading.Event()))
        self._wake()
        return done

    def _confirmed_stop(self, cause: str) -> None:
        if not (self._leaving or self._emergency(cause).wait(2)):
            raise ValueError("its guard has not sent the stop")

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._bell.send(b"!")


@ends_surely
def main(given: dict[str, Any]) -> int:
    signals = Signals()
    # The acting process's variables have already chosen the discovery and the profile.
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    channel = socket.socket(fileno=given["channel"])
    channel.setblocking(False)
    guard = Guard(Setup(*given["setup"]), given["parent"], channel, Shared.of(given["shared"]))
    signals.on_stop(guard.leave)
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # unless `ulimit -e` allows it
            os.setpriority(os.PRIO_PROCESS, int(thread), _NICENESS)
    guard.run()
    return 0
