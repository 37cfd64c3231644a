"""A topic environment's commands on their way to the guard: messages on topics, and goals for action servers."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ros_offpolicy.core.log import Throttle
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.ros.guard.commander import Goal
from ros_offpolicy.ros.guard.outlets import Hold
from ros_offpolicy.task import stamps
from ros_offpolicy.task.act.entry import Command, Entry

_REFUSED_GOALS = 10
_SERVO_RATE = 20
"""MoveIt Servo halts 0.1 s after a command by default, so at 10 Hz it would stutter."""
_GRIP_SECONDS = 5.0
"""A gripper's goal that has not ended after so long is pressing on something, and may never end."""


class GuardDriver:
    def __init__(self, ros: Connection) -> None:
        self.ending: tuple[str | None, Any] = (None, None)
        """The outcome and the result of a planner's last goal."""
        self._ros, self._throttle, self._refused = ros, Throttle(), 0
        self._publishers: dict[Entry, Callable[[Any], None]] = {}
        self._servers: dict[Entry, str] = {}
        self._standing: dict[Entry, Command] = {}
        self._goals: dict[Entry, Goal] = {}
        self._sent_at: dict[Entry, float] = {}
        self._fixed_stops: dict[Entry, Any] = {}
        ros.wiring.advisers.append(self._advice)

    def claim(self, entry: Entry) -> None:
        if entry.spec.server:
            self._servers[entry] = self._ros.action_server(entry.name, entry.kind, kept=_is_gripper(entry))
        elif entry.stop_values() is None:
            self._publishers[entry] = self._ros.publisher(
                entry.name, entry.kind, lambda: entry.stop_message(self._standing.get(entry)), _hold(entry)
            )
        else:
            self._fixed_stops[entry] = stop = cache(lambda: entry.stop_message(None))
            self._publishers[entry] = self._ros.publisher(entry.name, entry.kind, stop)

    def reorder(self, entry: Entry, joints: list[str]) -> None:
        """From now on, its array has the joints in this order."""
        entry.writer.reorder(joints)
        self._standing.pop(entry, None)
        if entry in self._fixed_stops:
            self._fixed_stops[entry].cache_clear()
        elif not self._ros.dry_run:
            self._ros.commander.change_hold(self._ros.node.resolve_topic_name(entry.name), _hold(entry))

    def busy(self) -> list[Entry]:
        """The grippers that are still carrying out a goal."""
        now = self._ros.time.now()
        return [e for e, goal in self._goals.items() if not goal.outcome and now - self._sent_at[e] < _GRIP_SECONDS]

    def absent(self) -> str:
        """What is not there to hear its command. Nothing moves without it; a planner's step waits by itself."""
        ros = self._ros
        if ros.dry_run:
            return ""
        for entry, name in self._servers.items():
            if _is_gripper(entry) and not ros.commander.servers[name].ready():
                return f"the action server {name}"
        return next((f"a subscriber to {topic}" for topic in ros.commander.unheard()), "")

    def send(self, command: Command) -> None:
        entry, ros = command.entry, self._ros
        message = stamps.restamp(command.message, ros.time.stamp())
        if entry in self._publishers:
            with ros.safety.lock:  # so that `hold` never holds a command that was not sent
                self._publishers[entry](message)
                self._standing[entry] = command
        elif _is_gripper(entry):
            self._grip(command)
        else:  # a planner: the step lasts until its result, and a stop cancels it
            self.ending = ros.send_goal(self._servers[entry], entry.kind, message, entry.spec.timeout)
            self._refused = self._refused + 1 if self.ending[0] in ("rejected", "aborted") else 0

    def halt(self) -> None:
        self._ros.halt()  # each command has taken its stop along
        for entry in self._servers:  # a reset or a person may move a gripper now, so its next goal is news
            self._standing.pop(entry, None)

    def outcome(self, entry: Entry) -> str:
        return self._goals[entry].outcome if entry in self._goals else ""

    def _grip(self, command: Command) -> None:
        """A goal is sent when its value changes, and anew after a stop, but only once the one before has ended.

        No step waits for it, and no stop cancels it. An aborted one is not sent again: that is how a gripper says that
        it has closed on something.
        """
        entry, name = command.entry, self._servers[command.entry]
        if command.insist:
            self._ros.wait(lambda: entry not in self.busy())
        elif entry in self.busy():
            return
        if lost := (outcome := self.outcome(entry)) in ("rejected", "canceled"):
            self._throttle.warn("lost", f"a goal for {name} was {outcome}; sending the newest value")
        before = self._standing.get(entry)
        if lost or command.insist or before is None or not np.array_equal(command.values, before.values):
            self._goals[entry], self._standing[entry] = self._ros.start_goal(name, command.message), command
            self._sent_at[entry] = self._ros.time.now()

    def _advice(self) -> list[str]:
        advice = [
            f"the goal's {path} is empty; set it in action.constants"
            for entry in self._servers
            for path in entry.writer.unframed
        ]
        if self._refused >= _REFUSED_GOALS:
            # Nav2 rejects every goal while it is inactive, and aborts those that it cannot place on its map.
            (outcome, result), (name,) = self.ending, self._servers.values()
            text = f"{name} has ended its last {self._refused} goals as {outcome} {getattr(result, 'error_msg', '')}"
            advice.append(f"{text.rstrip()}; see whether it is active and localised")
        return advice + [
            f"MoveIt Servo halts between the commands on {entry.name} unless its incoming_command_timeout is above "
            f"a tick; set rate to {_SERVO_RATE}, or that parameter to {2 / self._ros.options.rate:g}"
            for entry in self._publishers
            if self._ros.options.rate < _SERVO_RATE and (entry.kind.__name__ == "JointJog" or "/delta_" in entry.name)
        ]


def _is_gripper(entry: Entry) -> bool:
    return bool(entry.channels.grippers.all())


def _hold(entry: Entry) -> Hold:
    paths = entry.held_paths()
    return Hold([sensor.topic for sensor in entry.joint_sensors()] if paths else [], paths, entry.max_age)
