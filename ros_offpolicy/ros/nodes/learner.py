"""The learner node. The main thread trains; the intake thread serves ROS and writes the journal."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.imports import loading_without_gc
from ros_offpolicy.core.log import Throttle, log
from ros_offpolicy.core.settings import MAX_ROBOTS, Settings
from ros_offpolicy.core.signals import Signals
from ros_offpolicy.data.folder import RunFolder
from ros_offpolicy.learner.observers import Observers
from ros_offpolicy.learner.run.run import Run
from ros_offpolicy.learner.run.status import Watch
from ros_offpolicy.ros import parameters, rosout, services, topics
from ros_offpolicy.ros.distributions import stays_on_this_host

_BUSY_SECONDS, _IDLE_SECONDS = 0.02, 0.1
_SECONDS_PER_ROBOT = 0.0025
"""Each poll holds up training, so a large fleet's messages are gathered for longer."""
_STATUS_SECONDS = 0.5
_LEAST_LINGER, _MOST_LINGER = 0.5, 11.0


class Transport:
    def __init__(self, node: Node, namespace: str) -> None:
        self._node, self._namespace = node, namespace
        self._replies: dict[str, topics.Sender] = {}
        self._policies = {name: topics.Sender(node, namespace, topics.policies(name)) for name in wire.CHANNELS}

    def reply(self, robot: str, payload: bytes) -> None:
        if robot not in self._replies:
            if len(self._replies) >= 2 * MAX_ROBOTS:
                return  # refused names must not use up the learner's memory
            self._replies[robot] = topics.Sender(self._node, self._namespace, topics.replies(robot))
        self._replies[robot](payload)

    def publish_policy(self, channel: wire.Channel, payload: bytes) -> None:
        self._policies[channel](payload)


class LearnerNode:
    def __init__(self, settings: Settings, run: str, starting: list[str], show: Callable[[wire.Status], None]) -> None:
        self._settings, self._show = settings, show
        self._folder = RunFolder(settings)
        self._observers = Observers(settings.observers)
        self._claim = _claim_namespace(settings)
        self._journal = self._folder.open(run)
        self._node = node = rclpy.create_node("learner", namespace=settings.namespace)
        rosout.log_through(node, settings)
        transport = Transport(node, settings.namespace)
        self._run = Run(settings, self._folder, self._journal, self._observers, transport, time.monotonic, starting)
        self._steering = steering = self._run.steering
        self._watch = Watch(self._run)
        self._send_status = topics.Sender(node, settings.namespace, topics.STATUS)
        self._diagnostics = services.Diagnostics(node)
        self._throttle = Throttle()
        self._error: BaseException | None = None
        self._serving, self._received, self._first_policy_by = True, False, 0.0
        self._reports = topics.WhileIdle()  # otherwise they wait for the next poll, since each waking holds up training
        self._take_reports = topics.TRANSITIONS.subscribe(node, settings.namespace, self._receive, self._reports)
        topics.STATUS.subscribe(node, settings.namespace, self._hear_learner)
        actions: services.Actions = {
            "pause": steering.pause,
            "resume": steering.resume,
            "checkpoint": steering.checkpoint,
        }
        services.offer(node, f"/{settings.namespace}/learner", actions)
        self._live = parameters.Live(node, steering.change)
        self._declare_live()
        parameters.declare(node, settings)

    def run(self, signals: Signals) -> None:
        signals.on_stop(self._steering.stop)
        log.info(f"the run's folder is {self._folder.path}")
        if not stays_on_this_host():
            log.info("discovery is not limited to this host, so others may reach this run; see docs/many-machines.md")
        thread = threading.Thread(target=self._serve, name="intake")
        thread.start()
        try:
            self._learn()
            self._wait_for_robots()
        except BaseException as error:
            self._error = self._error or error
        self._serving = False
        thread.join()
        try:
            self._conclude()
        except Failure as error:
            self._error = self._error or error
        self._journal.close()
        self._folder.release()
        self._node.destroy_node()
        if self._error:
            raise self._error

    def _learn(self) -> None:
        with loading_without_gc():  # torch takes seconds; robots join meanwhile
            from ros_offpolicy.learner.checkpoints import load_checkpoint
            from ros_offpolicy.learner.loop import LearningLoop
            from ros_offpolicy.learner.policies.initial import start_training
            from ros_offpolicy.learner.policies.publishing import Publisher
            from ros_offpolicy.learner.threads import configure_torch

        run, folder = self._run, self._folder.path
        self._observers.start()
        while not (spaces := run.roster.spaces) and not (self._steering.stopping or run.ending.reason):
            time.sleep(_BUSY_SECONDS)
        if spaces and not self._steering.stopping:
            self._first_policy_by = time.monotonic() + 1  # unless it has to pretrain, or to rebuild replay
            with loading_without_gc():
                configure_torch(self._settings)
                training = start_training(self._settings, spaces, load_checkpoint(folder))
                publisher = Publisher(training, run.versions)
            LearningLoop(
                folder, training, publisher, run.inbox, run.pacing, run.ending, run.steering, self._observers
            ).run()
        elif run.ending.reason:
            log.warning("no robot ever joined; check that each has the same namespace, ROS_DOMAIN_ID and discovery")

    def _wait_for_robots(self) -> None:
        """For the last evaluation, or for robots that were stopped with the learner to deliver what they hold."""
        run, ending = self._run, self._run.ending
        ending.trained = not self._steering.stopping
        while not (ending.finished or self._steering.stopping):
            time.sleep(_BUSY_SECONDS)
        started = time.monotonic()
        while not (ending.finished or self._error) and (waited := time.monotonic() - started) < _MOST_LINGER:
            robots = list(run.roster.members.values())
            leaving = any(robot.report.phase == "stopping" and robot.connected(run.now()) for robot in robots)
            if waited > _LEAST_LINGER and not leaving:
                break
            time.sleep(_BUSY_SECONDS)

    def _conclude(self) -> None:
        run, ending = self._run, self._run.ending
        outcome = "failed" if self._error else ending.reason if ending.finished else "stopped"
        if not self._error:
            run.poll()
            run.selector.poll(run.now(), final=True)
            self._publish_status("finished" if ending.finished else "stopped")
        summary = self._folder.write_summary(self._journal, run.pacing.updates, run.now(), outcome)
        self._observers.tell("on_end", summary | {"run_dir": str(self._folder.path)})
        self._observers.deliver()
        if not self._error:
            log.info(
                f"{summary['transitions']} transitions and {summary['updates']} updates are in {self._folder.path}"
            )
            if run.selector.recommended and (run.pacing.ratio or run.pacing.updates):
                log.info(str(run.selector.recommended))

    def _declare_live(self) -> None:
        self._live.declare(self._steering.live(robot for robot, _ in self._run.store.sessions))

    def _serve(self) -> None:
        executor, run = SingleThreadedExecutor(), self._run
        executor.add_node(self._node)
        polled = shown = -_STATUS_SECONDS
        stored = False
        try:
            while self._serving:
                learning = run.pacing.owed() and not self._steering.paused
                awaited = time.monotonic() < self._first_policy_by and not run.versions.newest
                busy = self._received or run.versions.offers or learning or awaited
                gathering = min(_IDLE_SECONDS / 2, max(_BUSY_SECONDS, _SECONDS_PER_ROBOT * len(run.roster.members)))
                gathering = _IDLE_SECONDS / 2 if run.pacing.behind() else gathering
                wait = polled + (gathering if busy else _IDLE_SECONDS) - time.monotonic()
                if wait > 0:
                    self._reports.idle = not busy
                    executor.spin_once(timeout_sec=wait)
                    continue
                self._take_reports()
                # Before the poll: after one that a slow disk held up, every robot would look silent.
                if time.monotonic() - shown >= _STATUS_SECONDS:
                    shown = time.monotonic()
                    self._declare_live()
                    self._publish_status("stopping" if self._steering.stopping else self._steering.state)
                self._received = False
                run.poll()
                if not stored and self._steering.state != "starting":
                    stored = True
                    self._steering.store_settings()
                polled = time.monotonic()
        except BaseException as error:
            self._error = error
            self._steering.stop()
        executor.shutdown()

    def _receive(self, payload: bytes) -> None:
        self._received = True
        self._run.receive(payload)

    def _hear_learner(self, payload: bytes) -> None:
        """Of two learners in one namespace, on different hosts, the younger gives way."""
        with contextlib.suppress(wire.WireError):
            other = wire.decode(wire.Status, payload)
            if other.learner != self._watch.learner and other.uptime > self._watch.uptime():
                raise _in_use(self._settings.namespace)

    def _publish_status(self, state: str) -> None:
        status = self._watch.status(state)
        self._send_status(wire.encode(status))
        self._show(status)
        for warning in status.warnings:
            self._throttle.warn(warning[:14], warning)
        if self._diagnostics.due():
            self._publish_health(status)

    def _publish_health(self, status: wire.Status) -> None:
        level, message = (services.WARN, status.warnings[0]) if status.warnings else (services.OK, status.state)
        parts = {"learner": (level, message, status.model_dump(exclude={"robots", "warnings"}))}
        for name, robot in status.robots.items():
            level = services.WARN if robot.dropped or robot.rejected else services.OK
            message = wire.doing(robot.waiting_for, robot.control)
            parts[name] = (level if robot.connected else services.ERROR, message, robot.model_dump())
        self._diagnostics.publish(parts)


def _in_use(namespace: str) -> SettingsError:
    return SettingsError(
        f"another run is using the namespace '{namespace}'; give this one its own with namespace:=NAME"
    )


def _claim_namespace(settings: Settings) -> socket.socket:
    """An abstract socket is a lock that the kernel frees however its holder dies."""
    claim = socket.socket(socket.AF_UNIX)
    name = f"\0ros_offpolicy/{os.environ.get('ROS_DOMAIN_ID') or 0}/{settings.namespace[-80:]}"
    # The learner that is being resumed may still be writing its last checkpoint.
    for _ in range(40 if settings.resume else 1):
        with contextlib.suppress(OSError):
            claim.bind(name)
            return claim
        time.sleep(0.1)
    raise _in_use(settings.namespace)
