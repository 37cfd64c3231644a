"""One entry of `action`: from its numbers to a command within all limits, and its stop."""

import math
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ros_offpolicy.core.errors import Interrupted, SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.cartesian import Cartesian
from ros_offpolicy.task.act.commands import ActionSpec, Writer
from ros_offpolicy.task.act.limits import limit
from ros_offpolicy.task.act.relative import Offsets
from ros_offpolicy.task.observe.observer import Observer

if TYPE_CHECKING:
    from ros_offpolicy.ros.env.connection import Connection
    from ros_offpolicy.ros.env.goals import Gripping, Planning

_FRESH_TICKS = 2


class Actuator:
    """`prepare` or `approach` chooses the next command, and `send` sends it."""

    def __init__(self, spec: ActionSpec, period: float, observer: Observer, listed: bool) -> None:
        self.spec, self._observer, self._listed, self._max_age = spec, observer, listed, _FRESH_TICKS * period
        self.name = spec.topic or spec.server or ""
        self.kind = fields.interface_type(spec.type, "action" if spec.server else "msg")
        self.steps = self._relative() if spec.relative_to else None
        written = self.steps.for_writer if self.steps else spec
        self.writer = Writer(written, period, self.kind.Goal if spec.server else self.kind)
        self.space, self.joints = (self.steps or self.writer).space, written.joints or []
        if self.steps and not isinstance(self.steps, Cartesian) and self.space.shape != self.writer.space.shape:
            raise SettingsError(
                f"it fills {len(self.writer.labels)} fields, but '{spec.relative_to}' has {self.space.shape[0]}"
            )
        labels = self.steps.labels if isinstance(self.steps, Cartesian) else self.writer.labels
        self.labels = [f"{label}+{spec.relative_to}" for label in labels] if self.steps else labels
        observed = {joint for reader in observer.readers for joint in reader.spec.joints or ()}
        self.measured = bool(self.joints) and set(self.joints) <= observed
        if spec.max_lead and (self.steps or spec.server or not self.measured):
            raise SettingsError("max_lead is for absolute positions on a topic, whose `joints` are observed")
        if np.size(spec.max_lead or 0) not in (1, len(self.labels)):
            raise SettingsError(f"max_lead must be one number or {len(self.labels)}")
        self.stop = "last" if spec.server else self._stop()
        self.positional = self.stop in ("hold", "last") or self._measures_a_position()
        self.placed = bool(self.steps or (self.measured and self.stop != "last"))
        """Whether a measurement says where it is."""
        self.goals: Planning | Gripping | None = None
        self.executed: Any = None
        """The action that was sent last."""
        self._next: tuple[Any, Any] = (None, None)
        self._commanded: Any = None

    def connect(self, ros: "Connection") -> None:
        from ros_offpolicy.ros.env.goals import Gripping, Planning  # here, since a bag is read without ROS
        from ros_offpolicy.ros.guard.outlets import Hold

        self._ros = ros
        if self.spec.server:
            self.goals = (Gripping if self._listed else Planning)(ros, self.spec, self.kind)
            ros.advisers.append(
                lambda: [f"the goal's {path} is empty; set it in action.constants" for path in self.writer.unframed]
            )
            return
        states = [sensor.topic for sensor in self._observer.sensors.values() if sensor.joints]
        paths = self.writer.joint_paths() if self.measured and self.stop == "hold" else {}
        hold = Hold(states if paths else [], paths, self._max_age) if self.stop in ("hold", "last") else None
        self._publish = ros.publisher(
            self.name, self.kind, self._stop_message if hold else cache(self._stop_message), hold
        )

    def fresh(self) -> bool:
        """Whether what the next command starts from is at most two ticks old."""
        if self.steps:
            sensor = self._observer.sensors[self.steps.base.source]
            return sensor.latched or sensor.age() <= self._max_age
        return not self.spec.max_lead or all(sensor.age() <= self._max_age for sensor in self._joint_sensors())

    def position(self) -> Any:
        """In the units of `limits`, or else of the command. None if nothing measures it."""
        if self.steps:
            return self.steps.position(self._base())
        return self._joint_positions(math.inf) if self.placed else None

    def rest(self) -> Any:
        """The action that is in effect while it is stopped. None if that is not known."""
        if (
            self.steps
            or not (self.positional or isinstance(self.stop, list))
            or (self.spec.server and not self._listed)
        ):
            return np.zeros(self.space.shape, np.float32)
        if isinstance(self.stop, list):
            return np.array(self.stop, np.float32)
        return self.executed if (at := self.position()) is None else at

    def prepare(self, action: Any, previous: Any, change: Any) -> np.ndarray:
        """What will be executed of the action. `previous` is None after a stop."""
        if self._ros.safety.control == "person" and self.rest() is None and np.isnan(action).all():
            self._next = None, (self.space.low + self.space.high) / 2
            return self._next[1]
        names = [f"the joint '{joint}'" for joint in self.joints] if self.measured and not self.steps else None
        if resting := previous is None and change is not None:
            previous = self.rest()
        action = limit(action, self.space, previous, change, names if resting and self.stop == "hold" else None)
        if self.spec.max_lead:
            action = limit(
                action, self.space, self._joint_positions(math.inf), np.array(self.spec.max_lead), names, "max_lead"
            )
        command = action
        if self.steps:
            if not np.isfinite(at := self.steps.position(message := self._base())).all():
                raise Interrupted(f"a position of '{self.spec.relative_to}' that is not known, {at}")
            command, action = self.steps.step(message, action)
            if not np.isfinite(command).all():
                raise Interrupted(f"a pose of '{self.spec.relative_to}' that is not finite, {command}")
        self._next = command, action.astype(np.float32)
        return self._next[1]

    def approach(self, position: np.ndarray) -> None:
        """For going home: as near to a position as the limits on one command allow."""
        if self.steps:
            self.prepare(position - self.position(), None, None)
            return
        if self.spec.max_lead:
            at, lead = self._joint_positions(math.inf), np.array(self.spec.max_lead)
            position = np.clip(position, at - lead, at + lead)
        self._next = position, position.astype(np.float32)

    def send(self) -> None:
        command, action = self._next
        if command is None:
            return
        message = self._message(command, self._ros.time.stamp())
        if self.goals:
            self.goals.send(message, command)
            self.executed = action
            return
        with self._ros.safety.lock:  # so that `hold` never holds a command that was not sent
            self._publish(message)
            self._commanded, self.executed = command, action

    def action_for(self, command: np.ndarray) -> np.ndarray:
        """For a person's command."""
        return self.steps.towards(self._base(), command) if self.steps else command

    def _base(self) -> Any:
        assert self.steps
        return self._observer.sensors[self.steps.base.source].latest

    def _message(self, command: Any, stamp: Any, stopping: bool = False) -> Any:
        message = self.writer.message(command, stamp, stopping)
        if isinstance(self.steps, Cartesian) and hasattr(message, "header") and hasattr(self._base(), "header"):
            given, measured = message.header.frame_id, self._base().header.frame_id
            if given and measured and given != measured and not stopping:
                raise SettingsError(
                    f"{self.name} is commanded in the frame '{given}', but '{self.spec.relative_to}' is measured in "
                    f"'{measured}'; observe it in that frame, or remove the constant"
                )
            message.header.frame_id = given or measured
        return message

    def _relative(self) -> Offsets:
        base = self._observer.named(self.spec.relative_to or "")
        if self.spec.server or base.spec.latched:
            raise SettingsError("relative_to needs a command `topic`, and an observation that is not latched")
        if self.kind.__name__ in ("Pose", "PoseStamped"):
            return Cartesian(self.spec, base, self.kind.__name__ == "PoseStamped")
        return Offsets(self.spec, base)

    def _measures_a_position(self) -> bool:
        base = self.steps and self.steps.base
        return isinstance(self.steps, Cartesian) or bool(self.spec.max_lead or (base and base.measures_a_position()))

    def _stop(self) -> str | list[float]:
        stop, position = self.spec.stop, self._measures_a_position()
        if stop == "zero" and self.writer.quantity == "positions" and not position:  # the first release allowed it
            log.warning(f"{self.name} has `stop: zero`, so each stop sends it to its zero pose at once; use `hold`")
        if ((position or self.writer.quantity == "position") and stop == "zero") or (
            isinstance(self.steps, Cartesian) and isinstance(stop, list)
        ):
            raise SettingsError(f"`stop: {stop}` would send it to that position at once; use `hold`")
        return "hold" if position and stop is None else self.writer.stop_command()

    def _joint_sensors(self) -> list[Any]:
        return [s for s in self._observer.sensors.values() if s.latest and not s.joints.isdisjoint(self.joints)]

    def _joint_positions(self, max_age: float) -> np.ndarray:
        """NaN where they are not known."""
        positions: dict[str, float] = {}
        for sensor in self._joint_sensors():
            if sensor.age() <= max_age:
                positions.update(zip(sensor.latest.name, sensor.latest.position, strict=False))
        return np.array([positions.get(joint, math.nan) for joint in self.joints or [""]], np.float32)

    def _stop_message(self) -> Any:
        if self.stop not in ("hold", "last"):
            return self._message(np.zeros(self.space.shape) if self.stop == "zero" else np.array(self.stop), None, True)
        at = self._joint_positions(self._max_age)
        return self._message(at if self.stop == "hold" and np.isfinite(at).all() else self._commanded, None, True)
