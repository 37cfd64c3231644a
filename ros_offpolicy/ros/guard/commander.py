"""An environment's commands. They go through its guard, and if that dies, the stop goes out from here."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.serialization import deserialize_message, serialize_message

from ros_offpolicy.core.errors import Failure, Interrupted, SettingsError
from ros_offpolicy.core.log import Throttle
from ros_offpolicy.robot.safety import Safety
from ros_offpolicy.ros.guard.channel import BUTTON, DISARM, FROZEN, PAUSE, STOP, Setup
from ros_offpolicy.ros.guard.client import GuardClient
from ros_offpolicy.ros.guard.goals import Server
from ros_offpolicy.ros.guard.outlets import Hold
from ros_offpolicy.ros.guard.pulse import Pulse
from ros_offpolicy.task import fields, stamps

_STOP_SECONDS = 0.02
"""If a subclass's `stop()` takes longer, the recorded stops do not wait for it."""
_CONFIRM_SECONDS = 5.0


class Expired(Interrupted):
    """The guard stopped the robot because this process was unresponsive. The episode may go on."""


@dataclass
class Goal:
    server: str
    outcome: str = ""
    """Once it has ended: succeeded, aborted, canceled or rejected."""
    result: Any = None


@dataclass
class _Topic:
    spare: Any
    """A publisher that stays matched, and is silent while the guard lives."""
    stop: Callable[[], Any] | None
    hold: Hold | None
    claimed: bool = False
    commanded: bool = False
    stopped: bool = False


class Commander:
    """Any thread may call it. All its state is under the safety chain's lock."""

    def __init__(
        self,
        node: Node,
        safety: Safety,
        setup: Setup,
        stop: Callable[[], None],
        stamp: Callable[[], Any],
        latching: bool,
    ) -> None:
        self.pulse = Pulse()
        self.error: Exception | None = None
        self.expired_at = -float("inf")
        self.servers: dict[str, Server] = {}
        self.goals: dict[bytes, Goal] = {}
        """Those that have not ended."""
        self._node, self._safety, self._setup, self._latching = node, safety, setup, latching
        self._stop, self._stamp = stop, stamp
        self._topics: dict[str, _Topic] = {}
        self._stop_buttons: list[tuple[str, int]] = []
        self._moving = self._resetting = self._ready = False
        self._halting: int | None = None
        self._throttle = Throttle()
        self._guard: GuardClient | None = None
        self._asked: set[str] = set()
        self._claimed: set[str] = set()
        self._epoch = self._renewed = 0
        """The guard's interventions that were heard of, and those before the present step began."""
        self._expiry, self._was_frozen = "", False

    # Before anything moves.

    def add_topic(self, name: str, kind: Any, stop: Callable[[], Any] | None, hold: Hold | None) -> None:
        with self._safety.lock:
            if name not in self._topics:
                self._topics[name] = _Topic(self._node.create_publisher(kind, name, 1), stop, hold)
                self._send("topic", name, fields.type_name(kind), hold)
            self._topics[name].stop = stop or self._topics[name].stop

    def change_hold(self, name: str, hold: Hold) -> None:
        """While the robot stands."""
        with self._safety.lock:
            self._topics[name].hold = hold
            self._send("hold", name, hold)

    def add_server(self, name: str, kind: Any, kept: bool) -> None:
        with self._safety.lock:
            if name not in self.servers:
                self.servers[name] = Server(self._node, name, kind, kept)
                self._send("server", name, fields.type_name(kind), kept)

    def add_stop_button(self, topic: str, number: int) -> None:
        with self._safety.lock:
            self._stop_buttons.append((topic, number))
            self._send("stop_button", topic, number)

    def start_guard(self) -> None:
        """Unless one is running. It takes about a second to be ready."""
        with self._safety.lock:
            if self._guard is None and not self.error:
                self._guard = GuardClient(self._setup, self._node.context.get_domain_id(), self._hear)
                self.pulse.shared, self._epoch, self._renewed = self._guard.shared, 0, 0
                for button in self._stop_buttons:
                    self._send("stop_button", *button)
                for name, topic in self._topics.items():
                    self._send("topic", name, fields.type_name(topic.spare.msg_type), topic.hold)
                for name, server in self.servers.items():
                    self._send("server", name, fields.type_name(server.kind), server.kept)

    def claim(self) -> bool:
        """Ask to be the only commander of all the topics and servers. Returns whether that has been granted."""
        with self._safety.lock:
            self.start_guard()
            names = self._topics.keys() | self.servers.keys()
            for name in names - self._asked:
                self._asked.add(name)
                self._send("claim", name)
            return names <= self._claimed and self._ready

    def matched(self) -> bool:
        """Whether the guard has found the same subscribers as this process, and heard what its stops need."""
        shared, ours = self.pulse.shared, sum(topic.spare.get_subscription_count() for topic in self._topics.values())
        return shared.listeners >= ours and (shared.informed or not self._topics)

    def unheard(self) -> list[str]:
        """The topics to which nobody subscribes."""
        return [name for name, topic in self._topics.items() if not topic.spare.get_subscription_count()]

    # Acting.

    def catch_up(self) -> None:
        """Wait until what the guard did by itself has been taken in here."""
        if self._epoch != self.pulse.shared.epoch and not self.halting():
            with self._safety.lock:
                self._safety.lock.wait_for(lambda: self._epoch == self.pulse.shared.epoch or self._guard is None)

    def check(self) -> None:
        if self._renewed != self._epoch and self.pulse.on_its_thread() and not self.halting():
            raise Expired(self._expiry)

    def renew(self) -> str:
        """Let commands through again. If the process was frozen since the last time, this says so."""
        self.catch_up()
        with self._safety.lock:
            frozen, self._was_frozen, self._renewed = self._was_frozen, False, self._epoch
            return self._expiry * frozen

    @contextlib.contextmanager
    def unguarded(self, permit: Callable[[], None]) -> Iterator[None]:
        """Around a subclass's code, which may take long, and may move the robot past the guard even after a stop."""
        with self._safety.lock:
            permit()
            self._move("vendor")
        try:
            with self.pulse.excused():
                yield
        finally:
            with self._safety.lock:
                self._moving = True

    @contextlib.contextmanager
    def resetting(self) -> Iterator[None]:
        """Around a subclass's reset. `stop` runs if it is interrupted or fails, but not for a reset that went well."""
        holds, self._resetting, fine = self._safety.holds, True, False
        try:
            with self.pulse.excused():
                yield
            fine = True
        finally:
            with self._safety.lock:
                self._resetting = False
                self._moving |= not fine or holds != self._safety.holds

    def halting(self) -> bool:
        return self._halting == threading.get_ident()

    def publish(self, name: str, message: Any, permit: Callable[[], None]) -> None:
        topic = self._topics[name]
        data = _serialized(message, topic.spare.msg_type)
        if self.halting():
            if self._guard:
                self._send("stop", name, data)
            elif topic.claimed:
                topic.spare.publish(data)
            topic.stopped = True
            return
        stop = _serialized(topic.stop(), topic.spare.msg_type) if topic.stop and not topic.hold else None
        with self._safety.lock:
            permit()
            topic.commanded = True
            self._move("command", name, data, stop)

    def send_goal(self, server: str, request: Any, permit: Callable[[], None]) -> Goal:
        key, data = uuid.uuid4().bytes, _serialized(request, self.servers[server].kind.Goal)
        with self._safety.lock:
            permit()
            self.goals[key] = goal = Goal(server)
            self._move("goal", server, key, data)
        return goal

    def cancel(self, server: str) -> None:
        with self._safety.lock:
            self._send("cancel", server)

    def goals_over(self) -> bool:
        running = any(not self.servers[goal.server].kept for goal in self.goals.values())
        return not (running or any(server.goals for server in self.servers.values()))

    # Stopping.

    def halt(self) -> None:
        """If anything was commanded since the last time: cancel the goals, run `stop`, and stop what that left out."""
        with self._safety.lock:
            if self._halting or not (self._moving or self._resetting):
                return
            self._moving, self._halting = False, threading.get_ident()
            self._send("halt", _STOP_SECONDS)
            with contextlib.ExitStack() as each:  # even if another fails
                each.callback(setattr, self, "_halting", None)
                each.callback(self._send, "halt", 0)
                for topic in self._topics.values():
                    topic.stopped = False
                    each.callback(self._stop_without_guard, topic)
                self._stop()

    def confirm(self) -> None:
        """Returns once the stops that were asked for have been sent."""
        end = time.monotonic() + _CONFIRM_SECONDS
        while (guard := self._guard) and self._ready and not guard.caught_up():
            if time.monotonic() > end:
                raise ValueError("its guard has not sent the stop")
            time.sleep(0.001)

    def close(self) -> None:
        self.error = self.error or Failure("the environment is closed")
        if guard := self._guard:
            guard.close()
        for topic in self._topics.values():
            topic.spare.wait_for_all_acked(Duration(seconds=0.5))

    def _move(self, *message: Any) -> None:
        self._moving = True
        self._send(message[0], self._renewed, time.monotonic(), *message[1:])

    def _send(self, *message: Any) -> None:
        if self._guard:
            self._guard.send(*message)

    def _stop_without_guard(self, topic: _Topic) -> None:
        if not self._guard and topic.claimed and topic.commanded and topic.stop and not topic.stopped:
            topic.spare.publish(stamps.restamp(topic.stop(), self._stamp()))

    # What the guard says, on the thread that listens to it.

    def _hear(self, method: str, *arguments: Any) -> None:
        try:
            getattr(self, f"_on_{method}")(*arguments)
        except Exception as error:  # from a subclass's `stop()`
            self.error = self.error or error
        with self._safety.lock:
            self._safety.lock.notify_all()

    def _on_ready(self) -> None:
        self._ready = True

    def _on_claimed(self, name: str) -> None:
        self._claimed.add(name)
        if name in self._topics:
            self._topics[name].claimed = True

    def _on_refused(self, reason: str) -> None:
        self.error = SettingsError(reason)
        for topic in self._topics.values():
            topic.claimed = False

    def _on_ended(self, key: bytes, outcome: str, result: bytes | None) -> None:
        with self._safety.lock:
            goal = self.goals.pop(key)
            goal.result = result and deserialize_message(result, self.servers[goal.server].kind.Result)
            goal.outcome = outcome

    def _on_intervened(self, epoch: int, cause: str, stood: bool) -> None:
        safety, timeout = self._safety, self._setup.command_timeout
        asked = {STOP: safety.stop, BUTTON: lambda: safety.command("stop"), DISARM: safety.disarm, PAUSE: safety.pause}
        doing = (
            "the process was frozen" if cause == FROZEN else f"the code was busy in {self.pulse.running_code(timeout)}"
        )
        expiry = f"command_timeout ({timeout} s), while {doing}"
        with safety.lock:
            self._epoch = epoch
            self._send("acknowledge", cause)
            if cause in asked:
                asked[cause]()
                return
            self._expiry, self.expired_at = expiry, time.monotonic()
            self._was_frozen |= cause == FROZEN
            if stood and self._latching:
                self._safety.stop(expiry)
                return
            self.halt()
        if stood:
            self._throttle.warn("expiry", f"the robot was stopped by {expiry}; make that faster, or raise the setting")

    def _on_died(self, why: str) -> None:
        reason = f"the end of its guard{f' ({why})' if why else ''}"
        with self._safety.lock:
            assert self._guard
            crashed_early = why and self._asked - self._claimed
            if (crashed_early or not self._ready) and not self._safety.closing:
                self.error = self.error or Failure(f"the guard did not start: {why or 'it was killed'}")
            self._moving |= self._ready and not self._guard.caught_up()
            self._guard, self._ready, self._asked, self._claimed = None, False, set(), set()
            goals, self.goals = self.goals, {}
            for key, goal in goals.items():
                goal.outcome = "canceled"
                if not (server := self.servers[goal.server]).kept:
                    server.add(key)
                    server.cancel()
            busy = [server for server in self.servers.values() if server.goals]
            self._cancel_without_guard(busy)
            if not self.error:
                self._safety.stop(reason)
            self.halt()
        while self._cancel_without_guard(busy) and self._node.context.ok():
            time.sleep(0.01)

    def _cancel_without_guard(self, servers: list[Server]) -> bool:
        with self._safety.lock:
            for server in servers:
                if server.poll():
                    self._safety.lock.notify_all()
            return any(server.goals for server in servers)


def _serialized(message: Any, kind: Any) -> bytes:
    if not isinstance(message, kind | bytes):
        raise TypeError(f"expected a {fields.type_name(kind)}, not {type(message).__name__}")
    return message if isinstance(message, bytes) else serialize_message(message)
