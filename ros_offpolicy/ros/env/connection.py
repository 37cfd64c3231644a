"""An environment's node. Every wait in it ends when the robot is stopped, and shows the guard that it is no hang."""

import atexit
import contextlib
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, Literal

import rclpy

from ros_offpolicy.core.errors import Failure, Interrupted, SettingsError
from ros_offpolicy.core.log import Throttle
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.ros import services
from ros_offpolicy.ros.distributions import start_ros
from ros_offpolicy.ros.env.sensors import LiveSensor, RosTime
from ros_offpolicy.ros.env.simulator import Simulator
from ros_offpolicy.ros.env.subscriber import DEEP, Subscriber
from ros_offpolicy.ros.env.wiring import Wiring
from ros_offpolicy.ros.guard.channel import DISARM, PAUSE, STOP, Setup
from ros_offpolicy.ros.guard.commander import Commander, Goal
from ros_offpolicy.ros.guard.outlets import Hold
from ros_offpolicy.ros.spinner import Spinner
from ros_offpolicy.task import fields
from ros_offpolicy.task.options import RosOptions

_SLICE_SECONDS = 0.02
_FOLLOW_SECONDS = 0.2
_CANCEL_SECONDS = 2.0
_MATCH_SECONDS = 4.0
"""By default, Fast DDS announces a node every 3 s."""
_SERVER_SECONDS = 30.0
_GUARD_SECONDS = 120.0
_MENDING_SECONDS = 3.0
"""Once a part of a real robot has been missing for so long, someone may be mending it, so its return starts nothing."""
_STARTING_SECONDS = 10.0
"""The same before the first episode, while DDS may still be discovering it."""
_IMPORT = uuid.uuid4().hex
"""Process ids and host names repeat among containers."""


class Silence(Interrupted):
    """A sensor or the clock has fallen silent."""


class NoAnswer(Failure):
    """A service did not appear, or did not answer."""


class Connection:
    """It attaches itself to the safety chain. `stop` and `observe` are the environment's."""

    def __init__(
        self, place: Placement, options: RosOptions, stop: Callable[[], None], observe: Callable[[], Any]
    ) -> None:
        start_ros()
        namespace = place.topic_namespace if options.topic_namespace is None else f"/{options.topic_namespace}"
        # The process's own remapping of `__ns` and `__node` is meant for its main node, not this one.
        arguments = ["--ros-args", "-r", f"__ns:={namespace}", "-r", f"__node:=env_{uuid.uuid4().hex[:8]}"]
        self.node = node = rclpy.create_node(
            "env", cli_args=arguments, start_parameter_services=False, enable_rosout=False
        )
        self.safety = safety = place.safety
        self.options = options
        self.dry_run, self.autostart, self.observe = place.dry_run, options.autostart, observe
        self.time = RosTime(node, options.clock_topic if options.use_sim_time else None, safety.lock)
        self.sensors: list[LiveSensor] = []
        self.subscribers: list[Subscriber] = []
        self.wiring = Wiring(node, self.sensors, self.time.topic)
        self.absent: Callable[[], str] = str
        """What must hear the commands and is not there."""
        self.task: Any = None
        self.teleop: Any = None
        self.controllers: Any = None
        """These three are a topic environment's."""
        self.watching = False
        """Whether a silent sensor interrupts a wait."""
        self.holds = safety.holds
        """A stop since this was last set interrupts, even if it has been released."""
        self.previous_action: Any = None
        """None after a stop."""
        self._stop, self._sensor_timeout = stop, options.sensor_timeout
        self._checking = place.checking
        self._longest_wait = max(_STARTING_SECONDS, options.sensor_timeout) if place.attempts else math.inf
        """Whoever asks for an attempt is owed an answer."""
        self._clients: dict[str, Any] = {}
        self._acting = self._closed = self._was_ready = False
        self._matched_guard: Any = None
        self._simulator: Simulator | None = None
        self._throttle = Throttle()

        name = place.name or namespace.rstrip("/")
        buttons = {node.resolve_topic_name("emergency_stop")}
        buttons |= {f"{place.name.rpartition('/')[0]}/emergency_stop"} if place.name else set()
        for topic in buttons:
            services.watch_emergency_stop(node, topic, safety)
        if not (place.has_node or safety.attached):
            services.offer_safety(node, name, safety, services.of_episodes(safety))
        guard = f"{services.hidden_prefix(name, safety)}/guard_{uuid.uuid4().hex[:8]}"
        owner = f"{place.name or 'a RosEnv'} (process {os.getpid()} on {os.uname().nodename})"
        setup = Setup(
            namespace,
            owner,
            f"{_IMPORT}/{os.getpid()}",
            guard,
            sorted(buttons),
            self.time.topic,
            options.command_timeout,
            [STOP, DISARM] if place.deploying or not place.has_node else [STOP, DISARM, PAUSE],
        )
        self.commander = Commander(node, safety, setup, self._run_stop, self.time.stamp, latching=place.deploying)
        node.create_timer(_FOLLOW_SECONDS, self._follow_publishers)
        self._spinner = Spinner(node, lambda: safety.stop("an error in a callback"))
        safety.attached.append(self)
        atexit.register(self._close_at_exit, os.getpid())
        if not self.dry_run:
            self.commander.start_guard()

    # What the safety chain and the nodes ask of it.

    def halt(self) -> None:
        self.commander.halt()

    def confirm(self) -> None:
        self.commander.confirm()

    def claim(self) -> None:
        """Returns once the guard is ready, and no other process commands the same topics or servers."""
        commander = self.commander
        if self._closed:
            return  # as a vector environment's first one is, which only shows the spaces
        with self.safety.lock:
            self.safety.lock.wait_for(lambda: commander.error or self.safety.closing or self._claimed(), _GUARD_SECONDS)
            if commander.error:
                raise commander.error
            if not (self.safety.closing or self._claimed()):
                raise Failure(f"the guard was not ready within {_GUARD_SECONDS:g} s")

    def warnings(self) -> list[str]:
        return self.wiring.warnings()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        atexit.unregister(self._close_at_exit)
        with contextlib.ExitStack() as each:  # even if another fails
            if self._simulator:
                each.callback(self._simulator.close)
            each.callback(self._spinner.close)
            each.callback(self.commander.close)
            each.callback(self._let_goals_end)
            self.halt()

    # What the environment asks of it.

    def sensor(self, topic: str, kind: Any, latched: bool) -> LiveSensor:
        return self._watch(LiveSensor(self.node, topic, kind, latched, self.time, self.safety.lock))

    def transform(self, spec: Any) -> LiveSensor:
        from ros_offpolicy.ros.env.transforms import Transform

        return self._watch(Transform(self.node, spec, self.time, self.safety.lock))

    def listen(self, topic: str, kind: Any, callback: Callable[[Any], None]) -> None:
        self.subscribers.append(Subscriber(self.node, topic, kind, callback, depth=DEEP, events=True))

    def _watch(self, sensor: LiveSensor) -> LiveSensor:
        self.sensors.append(sensor)
        self.subscribers.append(sensor.subscriber)
        return sensor

    def start_simulator(self, command: list[str]) -> None:
        self._simulator = Simulator(command, self.node.get_namespace())

    def publisher(
        self, topic: str, kind: Any, stop: Callable[[], Any] | Literal[False] | None, hold: Hold | None = None
    ) -> Callable[[Any], None]:
        self.wiring.commanded[name := self.node.resolve_topic_name(topic)] = kind
        zero: Any = kind() if stop is None and kind.__name__ in ("Twist", "TwistStamped") else None
        if stop is None and zero is None:
            raise SettingsError(
                f"{name} would get no stop if this process dies or freezes: give publisher() a `stop` message, "
                "or stop=False if its messages move nothing"
            )
        if self.dry_run:
            return lambda message: None
        self.commander.add_topic(name, kind, (stop or None) if zero is None else lambda: zero, hold)

        def publish(message: Any) -> None:
            if hasattr(zero, "header") and isinstance(message, kind):
                zero.header.frame_id = message.header.frame_id
            self.commander.publish(name, message, self._permit)

        return publish

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        """Around the part of a step or reset that an expiry of `command_timeout` interrupts."""
        self._acting = True
        try:
            yield
        finally:
            self._acting = False

    def unguarded(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.dry_run else self.commander.unguarded(self._permit)

    def wait_for_robot(self) -> None:
        """Until the clock runs, each sensor has published anew, and the commands will be heard."""
        self.wait_naming(lambda: self.time.stalled_for() > 1.0 and f"the clock on {self.time.topic}")
        self.wait_until(self.time.now() + 1 / self.options.rate)  # what was on its way before a reset has arrived
        self.wait_for_sensors()
        if self._matched_guard is not self.commander.pulse.shared:
            wiring = self.wiring
            self.wait(lambda: self.dry_run or all(map(wiring.subscriber_types, wiring.commanded)), _MATCH_SECONDS)
            self._matched_guard = self.commander.pulse.shared
        self._wait_for_part(self._without_receiver)
        self.wait_naming(self._unmatched)
        if self.controllers:
            self._wait_for_part(self.controllers.ask)
        self.safety.wait_for("")
        self._was_ready = True

    def wait_for_sensors(self) -> None:
        counts = self.counts()
        self._wait_for_part(lambda: (unheard := self.unheard(counts)) and f"a message on {unheard[0].describe()}")

    def wait_naming(self, missing: Callable[[], Any], stop_after: float = math.inf) -> None:
        """Wait for as long as it takes, but not in silence. After `stop_after` seconds, a stop is latched."""
        end = time.monotonic() + min(stop_after, self._longest_wait)
        while not self.wait(lambda: not missing(), 1.0):
            self.safety.wait_for(what := missing() or "")
            if what and time.monotonic() >= end:
                self.safety.stop(f"a long wait for {what}")

    def counts(self) -> list[int]:
        return [0 if sensor.latched else sensor.mark() for sensor in self.sensors]

    def unheard(self, counts: list[int]) -> list[LiveSensor]:
        """The sensors that have not published since `counts` was taken."""
        pairs = zip(self.sensors, counts, strict=True)
        return [sensor for sensor, count in pairs if sensor.count <= (0 if sensor.latched else count)]

    def require_robot(self) -> None:
        """One part of a robot must not move while another has gone, and an action that nobody obeys is no data."""
        if absent := self.absent():
            raise Silence(f"the absence of {absent}")
        if not self.dry_run:
            with self.safety.latching():
                self.task.actuator.require_response(self._sensor_timeout)

    def check_listeners(self) -> None:
        self.wiring.check_listeners(awaited=bool(self.task))  # a topic environment waits for them

    def check(self) -> None:
        """Raise whatever forbids going on."""
        self.commander.catch_up()
        if error := self._spinner.error or self.commander.error:
            raise error
        if self._simulator:
            self._simulator.check()
        if (self.safety.obstacle() or self.safety.holds != self.holds) and not self._checking:
            raise Interrupted(self.safety.stop_reason or "being held")
        if self._acting:
            self.commander.check()
        # A process that was frozen or hung has not been listening, so its sensors get their time anew.
        if self.watching and time.monotonic() - self.commander.expired_at > self._sensor_timeout:
            if self.time.stalled_for() > max(self._sensor_timeout, 1.0):
                raise Silence(f"a pause of {self.time.topic}")
            for sensor in self.sensors:
                if not sensor.latched and sensor.age() > self._sensor_timeout:
                    raise Silence(f"silence on {sensor.describe()}")

    def wait(self, done: Callable[[], object], seconds: float = math.inf) -> bool:
        """Whether `done` came true within so much wall time. Callbacks are served on another thread meanwhile."""
        end = time.monotonic() + seconds
        with self.safety.lock:
            while True:
                self.check()
                self.commander.pulse.beat()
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
        return kind.Response() if self.dry_run else self.request(service, kind, request, timeout)

    def request(self, service: str, kind: Any, request: Any, timeout: float) -> Any:
        """Also in a dry run."""
        if service not in self._clients:
            self._clients[service] = self.node.create_client(kind, service)
        client, name, started = self._clients[service], self.node.resolve_service_name(service), time.monotonic()
        if not self.wait(client.service_is_ready, timeout):
            raise NoAnswer(f"the service {name} ({fields.type_name(kind)}) did not appear within {timeout:g} s")
        future = client.call_async(request)
        future.add_done_callback(self._notify)
        if not self.wait(future.done, timeout - (time.monotonic() - started)):
            client.remove_pending_request(future)
            raise NoAnswer(f"the service {name} did not answer within {timeout:g} s")
        return future.result()

    def action_server(self, server: str, kind: Any, kept: bool = False) -> str:
        """Make it known, and return its full name. The goals of one that is `kept` outlast a stop."""
        name = self.node.resolve_topic_name(server)
        if (service := f"{name}/_action/send_goal") not in self.wiring.needed_services:
            self.wiring.needed_services.append(service)
            if not self.dry_run:
                self.commander.add_server(name, kind, kept)
        return name

    def start_goal(self, name: str, request: Any) -> Goal:
        if self.dry_run:
            return Goal(name, "succeeded")
        return self.commander.send_goal(name, request, self._permit)

    def send_goal(self, server: str, kind: Any, request: Any, timeout: float) -> tuple[str, Any]:
        if self.dry_run:
            return "succeeded", kind.Result()
        name = self.action_server(server, kind)
        if not self.wait(self.commander.servers[name].ready, _SERVER_SECONDS):
            raise Failure(f"the action server {name} did not appear within {_SERVER_SECONDS:g} s")
        self._let_goals_end()
        goal = self.start_goal(name, request)
        self.wait_until(self.time.now() + timeout, lambda: goal.outcome)
        if goal.outcome:
            return goal.outcome, goal.result
        self.commander.cancel(name)
        self._let_goals_end()
        return "timeout", goal.result

    def _wait_for_part(self, missing: Callable[[], Any]) -> None:
        simulated = self.options.use_sim_time or self.options.simulator or self.dry_run
        if simulated or (self.autostart and not self._was_ready):  # which asks to start as soon as the robot is there
            self.wait_naming(missing)
        else:
            self.wait_naming(
                missing, max(_MENDING_SECONDS if self._was_ready else _STARTING_SECONDS, self._sensor_timeout)
            )

    def _close_at_exit(self, owner: int) -> None:
        """For a program that never calls `close()`. Its forked workers must leave the robot alone."""
        if os.getpid() == owner and self.node.context.ok():
            self.close()

    def _follow_publishers(self) -> None:
        for subscriber in self.subscribers:
            subscriber.follow()

    def _claimed(self) -> bool:
        return self.dry_run or self.commander.claim()

    def _permit(self) -> None:
        """Under the lock, just before a command."""
        if not self._acting and self.commander.pulse.on_its_thread():
            self.commander.renew()  # given by hand, so it is no leftover of an interrupted step
        self.check()
        if not self._claimed():
            with self.commander.pulse.excused():
                self.claim()
            self.wait_naming(self._unmatched)
            self.safety.wait_for("")

    def _without_receiver(self) -> str:
        self.check_listeners()
        return self.absent()

    def _unmatched(self) -> str:
        """The first commands of a guard that the robot has not yet discovered would be lost."""
        if absent := self._without_receiver():
            return absent
        topics = ", ".join(self.wiring.commanded)
        return "" if self.dry_run or self.commander.matched() else f"its guard to find {topics}"

    def _run_stop(self) -> None:
        self.previous_action = None
        self._stop()

    def _let_goals_end(self) -> None:
        """Give cancelled goals a moment to end, so that the next does not overlap them."""
        with self.safety.lock, self.commander.pulse.excused():
            if not self.safety.lock.wait_for(self.commander.goals_over, _CANCEL_SECONDS):
                self._throttle.warn("cancel", f"a cancelled goal was still not over after {_CANCEL_SECONDS:g} s")

    def _notify(self, _: object) -> None:
        with self.safety.lock:
            self.safety.lock.notify_all()
