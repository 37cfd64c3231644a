"""An entry of `action` that is a ROS action server."""

from typing import Any

import numpy as np

from ros_offpolicy.core.log import Throttle
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.ros.guard.commander import Goal
from ros_offpolicy.task.act.commands import ActionSpec

_REFUSED_GOALS = 10


class Planning:
    """The only entry. A step lasts until its result, and a stop cancels it."""

    def __init__(self, ros: Connection, spec: ActionSpec, kind: Any) -> None:
        self.ending: tuple[str | None, Any] = (None, None)
        self._ros, self._spec, self._kind, self._refused = ros, spec, kind, 0
        self._name = ros.action_server(spec.server or "", kind)
        ros.advisers.append(self._advice)

    def absent(self) -> str:
        return ""  # nothing else moves while `send` waits for it

    def send(self, goal: Any, values: np.ndarray) -> None:
        self.ending = self._ros.send_goal(self._name, self._kind, goal, self._spec.timeout)
        self._refused = self._refused + 1 if self.ending[0] in ("rejected", "aborted") else 0

    def _advice(self) -> list[str]:
        """Nav2 rejects every goal while it is inactive, and aborts those that it cannot place on its map."""
        outcome, result = self.ending
        text = f"{self._name} has ended its last {self._refused} goals as {outcome} {getattr(result, 'error_msg', '')}"
        return [f"{text.rstrip()}; see whether it is active and localised"] * (self._refused >= _REFUSED_GOALS)


class Gripping:
    """One of a list. It is sent when its value changes, no step waits for it, and a stop leaves it running."""

    ending = (None, None)

    def __init__(self, ros: Connection, spec: ActionSpec, kind: Any) -> None:
        self._ros, self._name = ros, ros.action_server(spec.server or "", kind, kept=True)
        self._goal: Goal | None = None
        self._values: Any = None
        self._throttle = Throttle()

    def absent(self) -> str:
        there = self._ros.dry_run or self._ros.commander.servers[self._name].ready()
        return "" if there else f"the action server {self._name}"

    def send(self, goal: Any, values: np.ndarray) -> None:
        """An aborted one is not sent again: that is how a gripper says that it has closed on something."""
        lost = self._goal is not None and self._goal.outcome in ("rejected", "canceled")
        if lost and self._goal:
            self._throttle.warn("lost", f"a goal for {self._name} was {self._goal.outcome}; sending the newest value")
        if lost or not np.array_equal(values, self._values):
            self._goal, self._values = self._ros.start_goal(self._name, goal), values
