"""An environment's node. Every wait in it ends when the robot is stopped, and no command follows a stop."""

import contextlib
import ctypes
import math
import signal
import subprocess
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import rclpy
from rclpy.action import ActionClient
from rclpy.duration import Duration

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.log import Throttle
from ros_offpolicy.robot.safety import Interrupted, Safety
from ros_offpolicy.ros.distributions import start_ros
from ros_offpolicy.ros.env.sensing import RosTime, Sensor, type_name
from ros_offpolicy.ros.guard.goals import Goal
from ros_offpolicy.ros.spinner import Spinner

_SLICE_SECONDS = 0.02
_CANCEL_SECONDS = 2.0
_SERVER_SECONDS = 30.0
_PR_SET_PDEATHSIG = 1


class Silence(Interrupted):
    """A sensor or the clock has fallen silent."""


class Connection:
    def __init__(
        self, namespace: str, safety: Safety, clock_topic: str | None, sensor_timeout: float, dry_run: bool
    ) -> None:
        start_ros()
        # The process's own remapping of `__ns` and `__node` is meant for its main node, not this one.
        own = ["--ros-args", "-r", f"__ns:={namespace}", "-r", f"__node:=env_{uuid.uuid4().hex[:8]}"]
        self.node = rclpy.create_node("env", cli_args=own, start_parameter_services=False, enable_rosout=False)
        self.safety, self.dry_run = safety, dry_run
        self.time = RosTime(self.node, clock_topic, safety.lock)
        self.sensors: list[Sensor] = []
        self.commanded: dict[str, Any] = {}
        self.needed_services: list[str] = []
        self.watching = False
        """Whether a silent sensor interrupts a wait."""
        self.holds = safety.holds
        """A stop since this was last set interrupts, even if it has been released."""
        self.moving = False
        self._sensor_timeout = sensor_timeout
        self._publishers: list[Any] = []
        self._clients: dict[str, Any] = {}
        self._goals: deque[Goal] = deque(maxlen=16)
        """The latest goal, after any that a server would not cancel."""
        self._halting = False
        self._simulator: subprocess.Popen[bytes] | None = None
        self._throttle = Throttle()
        self._spinner = Spinner(self.node, lambda: safety.stop("an error in a callback"))

    def start_simulator(self, command: list[str]) -> None:
        """In a session of its own, so that Ctrl-C leaves it alive for the stop command; it dies with this process."""
        program = [sys.executable if command[0] == "python" else command[0], *command[1:]]
        prctl = ctypes.CDLL(None).prctl
        try:
            self._simulator = subprocess.Popen(
                [*program, "--ros-args", "-r", f"__ns:={self.node.get_namespace()}"],
                stdout=2,
                start_new_session=True,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        except OSError as error:
            raise SettingsError(f"simulator: cannot run '{command[0]}': {error.strerror}") from error

    def publisher(self, topic: str, kind: Any) -> Callable[[Any], None]:
        self.commanded[self.node.resolve_topic_name(topic)] = kind
        if self.dry_run:
            return lambda message: None
        publisher = self.node.create_publisher(kind, topic, 10)
        self._publishers.append(publisher)

        def publish(message: Any) -> None:
            with self.safety.lock:
                if not self._halting:
                    self.check()
                    self.moving = True
                publisher.publish(message)

        return publish

    @contextlib.contextmanager
    def commanding(self) -> Iterator[None]:
        """Around code that may move the robot by other means than `publisher`, even after a stop has run."""
        with self.safety.lock:
            self.check()
            self.moving = not self.dry_run
        try:
            yield
        finally:
            self.moving = not self.dry_run

    def subscriber_types(self, topic: str) -> set[str]:
        return {info.topic_type for info in self.node.get_subscriptions_info_by_topic(topic)}

    def service_types(self, service: str) -> list[str]:
        """Empty while nobody serves it."""
        return dict(self.node.get_service_names_and_types()).get(service, [])

    def check_listeners(self) -> None:
        """A subscriber of another type never hears a command, and ROS says nothing about it."""
        for topic, kind in self.commanded.items():
            ours, theirs = type_name(kind), self.subscriber_types(topic)
            if theirs and ours not in theirs:
                raise SettingsError(f"{topic} is commanded as {ours}, but its subscriber takes {theirs.pop()}")
            if theirs != {ours}:
                text = (
                    f"also has subscribers of the type {(theirs - {ours}).pop()}" if theirs else "has no subscriber yet"
                )
                self._throttle.warn(topic, f"{topic}, commanded as {ours}, {text}")

    def check(self) -> None:
        """Raise whatever forbids going on."""
        if self._spinner.error:
            raise self._spinner.error
        if self._simulator and self._simulator.poll() is not None:
            raise Failure(f"the simulator ended with status {self._simulator.returncode}")
        if self.safety.obstacle() or self.safety.holds != self.holds:
            raise Interrupted(self.safety.stop_reason or "being held")
        if self.watching:
            if self.time.stalled_for() > max(self._sensor_timeout, 1.0):
                raise Silence(f"a pause of {self.time.topic}")
            for sensor in self.sensors:
                if not sensor.latched and sensor.age() > self._sensor_timeout:
                    raise Silence(f"silence on {sensor.topic}")

    def wait(self, done: Callable[[], object], seconds: float = math.inf) -> bool:
        """Whether `done` came true within so much wall time. Callbacks are served on another thread meanwhile."""
        end = time.monotonic() + seconds
        with self.safety.lock:
            while True:
                self.check()
                if done():
                    return True
                if (left := end - time.monotonic()) <= 0:
                    return False
                self.safety.lock.wait(min(left, _SLICE_SECONDS))

    def wait_until(self, moment: float, done: Callable[[], object] = bool) -> None:
        """Wait for a moment of ROS time, or until `done`."""
        if not self.time.topic:
            self.wait(done, moment - self.time.now())
            return
        self.time.alarm = alarm = moment - 1e-6
        self.wait(lambda: done() or self.time.now() >= alarm or self.time.stalled_for() > _SERVER_SECONDS)
        self.time.alarm = math.inf

    def call(self, service: str, kind: Any, request: Any, timeout: float) -> Any:
        if self.dry_run:
            return kind.Response()
        if service not in self._clients:
            self._clients[service] = self.node.create_client(kind, service)
        client, name, started = self._clients[service], self.node.resolve_service_name(service), time.monotonic()
        if not self.wait(client.service_is_ready, timeout):
            raise Failure(f"the service {name} ({type_name(kind)}) did not appear within {timeout:g} s")
        future = client.call_async(request)
        future.add_done_callback(self._notify)
        if not self.wait(future.done, timeout - (time.monotonic() - started)):
            client.remove_pending_request(future)
            raise Failure(f"the service {name} did not answer within {timeout:g} s")
        return future.result()

    def action_client(self, server: str, kind: Any) -> Any:
        if server not in self._clients:
            self._clients[server] = ActionClient(self.node, kind, server)
            self.needed_services.append(f"{self.node.resolve_topic_name(server)}/_action/send_goal")
        return self._clients[server]

    def send_goal(self, server: str, kind: Any, request: Any, timeout: float) -> tuple[str, Any]:
        if self.dry_run:
            return "succeeded", kind.Result()
        client = self.action_client(server, kind)
        if not self.wait(client.server_is_ready, _SERVER_SECONDS):
            raise Failure(
                f"the action server {self.node.resolve_topic_name(server)} did not appear within {_SERVER_SECONDS:g} s"
            )
        self._let_goal_end()
        with self.safety.lock:
            self.check()
            goal = Goal(client, request, self._spinner.executor, self.safety.lock)
            self._goals = deque([*(old for old in self._goals if not old.outcome), goal], self._goals.maxlen)
        self.wait_until(self.time.now() + timeout, lambda: goal.outcome)
        if goal.outcome:
            return goal.outcome, goal.result
        goal.cancel()
        self._let_goal_end()
        return "timeout", goal.result

    def halt(self, stop: Callable[[], None]) -> None:
        """Cancel the goals, and run `stop` if anything was commanded since the last time. Any thread may call this."""
        with self.safety.lock:
            for goal in self._goals:
                if not goal.outcome:
                    goal.cancel()
            if self.moving:
                self.moving, self._halting = False, True
                try:
                    stop()
                finally:
                    self._halting = False

    def close(self) -> None:
        self._let_goal_end()
        for publisher in self._publishers:
            publisher.wait_for_all_acked(Duration(seconds=0.5))
        self._spinner.close()
        if self._simulator:
            self._simulator.terminate()
            try:
                self._simulator.wait(5)
            except subprocess.TimeoutExpired:
                self._simulator.kill()

    def _let_goal_end(self) -> None:
        """Give a cancelled goal a moment to end, so that the next does not overlap it."""
        goal: Any = self._goals[-1] if self._goals else None
        with self.safety.lock:
            if goal and not self.safety.lock.wait_for(lambda: goal.outcome, _CANCEL_SECONDS):
                self._throttle.warn("cancel", f"a cancelled goal was still not over after {_CANCEL_SECONDS:g} s")

    def _notify(self, _: object) -> None:
        with self.safety.lock:
            self.safety.lock.notify_all()
