"""One entry of `action`: from its numbers to a command within all limits, back again, and its stop."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.core.errors import Interrupted, SettingsError
from ros_offpolicy.task import fields, stamps
from ros_offpolicy.task.act.cartesian import Cartesian
from ros_offpolicy.task.act.limits import limit
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.act.relative import Offsets
from ros_offpolicy.task.act.stops import choose_stop, quantity_of
from ros_offpolicy.task.act.trajectory import Trajectory
from ros_offpolicy.task.act.writer import Writer
from ros_offpolicy.task.observe.observer import Observer
from ros_offpolicy.task.observe.reader import Reader

_FRESH_TICKS = 2


class Command(NamedTuple):
    """A message for one entry, which was planned here or heard from elsewhere."""

    entry: "Entry"
    message: Any
    values: np.ndarray
    """The message's numbers; NaN for those that it lacks."""
    trajectory: Trajectory | None = None
    """Of one that was heard, since it may have several points."""
    action: Any = None
    """Of one that was planned: the part of the action that is in it."""
    insist: bool = False
    """Send this goal even if the last one had the same values."""


class Entry:
    def __init__(self, spec: ActionSpec, period: float, observer: Observer, listed: bool) -> None:
        self.spec, self.listed, self._observer, self._period = spec, listed, observer, period
        self.name, self.max_age = spec.topic or spec.server or "", _FRESH_TICKS * period
        self.kind = fields.interface_type(spec.type, "action" if spec.server else "msg")
        self.steps = self.steps_from(observer.named(spec.relative_to)) if spec.relative_to else None
        written = self.steps.for_writer if self.steps else spec
        self.writer = Writer(written, period, self.kind.Goal if spec.server else self.kind)
        self._readers = {self.writer.kind: self.writer}
        self.space, self.joints = (self.steps or self.writer).space, written.joints or []
        labels = self.steps.labels if isinstance(self.steps, Cartesian) else self.writer.labels
        if self.space.shape != (len(labels),):
            raise SettingsError(f"it fills {len(labels)} fields, but '{spec.relative_to}' has {self.space.shape[0]}")
        self.leads = bool(self.steps and spec.max_lead)
        """Whether its steps count from the last command. A policy for the other kind would move at another speed."""
        start = f"+{spec.relative_to}{' with max_lead' * self.leads}" if self.steps else ""
        self.labels = [label + start for label in labels]

        observed = {joint for reader in observer.readers for joint in reader.spec.joints or ()}
        self.observed = bool(self.joints) and set(self.joints) <= observed
        if spec.max_lead and not self.steps and (spec.server or not self.observed):
            raise SettingsError(
                "max_lead is for steps, or for absolute positions on a topic whose `joints` are observed"
            )
        if np.size(spec.max_lead or 0) not in (1, len(self.labels)):
            raise SettingsError(f"max_lead must be one number or {len(self.labels)}")

        quantity, sign = quantity_of(spec, self.writer, self.steps.base if self.steps else None)
        self.stop = "last" if spec.server else choose_stop(spec, self.writer, quantity, sign)
        if listed and self.observed and len(self.joints) == 1 and self.stop == "hold" and not (spec.stop or self.steps):
            raise SettingsError(
                "say `stop: last` if it is a gripper, which loses its grip if it holds its measured position; "
                "or `stop: hold` for any other joint"
            )
        self.positional = quantity == "position" or (not quantity and self.stop in ("hold", "last"))
        if spec.server:
            self.positional = listed  # each goal of a planner stands by itself
        self.placed = bool(self.steps or (self.observed and self.stop != "last"))
        """Whether a measurement says where it is. A gripper that holds something is not where it was sent."""
        self.gripper = not self.placed and (self.stop == "last" or (listed and len(labels) == 1))
        self.unslowed = self.gripper and len(labels) == 1 and (self.stop == "last" or quantity != "position")
        """Whether it is surely no more than a gripper, which may be sent anywhere from a place that is not known."""
        self.doubtful = not quantity and self.observed and isinstance(self.stop, list)
        """Whether it may be either the joints' positions or their efforts."""
        self.executed: Any = None
        """The action that was sent last."""
        self.standing: Any = None
        """The values of the command that was sent last, unless it has been stopped since."""

    def steps_from(self, base: Reader) -> Offsets:
        if self.spec.server or base.spec.latched:
            raise SettingsError("relative_to needs a command `topic`, and an observation that is not latched")
        if self.kind.__name__ in ("Pose", "PoseStamped"):
            return Cartesian(self.spec, base, self.kind.__name__ == "PoseStamped")
        return Offsets(self.spec, base)

    def fresh(self, steps: Offsets | None = None) -> bool:
        """Whether what the next command starts from is at most two ticks old."""
        if steps := steps or self.steps:
            sensor = self._observer.sensors[steps.base.source]
            return sensor.latched or sensor.age() <= self.max_age
        return not self.spec.max_lead or all(sensor.age() <= self.max_age for sensor in self.joint_sensors())

    def position(self, steps: Offsets | None = None) -> Any:
        """In the units of `limits`, or else of the command. None if that is not known."""
        if steps := steps or self.steps:
            return steps.position(self._latest(steps))
        if self.placed or (self.observed and self.executed is None):
            return self._joint_positions(math.inf)
        return self.executed

    def rest(self) -> Any:
        """The action that is in effect while it is stopped. None if that is not known."""
        if isinstance(self.stop, list) and not (self.steps or (self.positional and self.placed)):
            return np.array(self.stop, np.float32)
        return self.position() if self.positional and not self.steps else self._zeros()

    def plan(self, action: Any, previous: Any = None, change: Any = None, steps: Offsets | None = None) -> Command:
        """The one chain of limits: `change` from the previous action, the bounds, then `max_lead` or `limits`.

        `previous` is None after a stop. `steps` replaces the entry's own, to go home.
        """
        steps, resuming = steps or self.steps, previous is None
        self.standing = None if resuming else self.standing
        names = [f"the joint '{joint}'" for joint in self.joints] if self.placed and self.positional else None
        if resuming and change is not None:
            previous = self.rest()
        values = action = limit(action, self.space, previous, change, names if resuming and not steps else None)
        if self.spec.max_lead and not steps:
            at, lead = self._joint_positions(math.inf), np.array(self.spec.max_lead)
            values = action = limit(action, self.space, at, lead, names, "max_lead")
        if steps:
            if not np.isfinite(at := self.position(steps)).all():
                raise Interrupted(f"a position of '{steps.base.name}' that is not known, {at}")
            lead, most = self._lead(steps), np.array(self.spec.max_lead or math.inf)
            values, ahead = steps.step(self._latest(steps), np.clip(lead + action, -most, most), resuming)
            action = np.clip(ahead - lead, self.space.low, self.space.high)
            if not np.isfinite(values).all():
                raise Interrupted(f"a pose of '{steps.base.name}' that is not finite, {values}")
        return Command(self, self.framed(self.writer.write(values), steps), values, action=action.astype(np.float32))

    def command(self, message: Any, now: float, stamp_now: float | None = None) -> Command:
        """Of a message that was heard at `now`, in seconds. `stamp_now` is what a stamp would have said then."""
        writer = self.reader(type(message))
        if not (writer.trajectory and message.points):
            return Command(self, message, writer.read(message))
        stamp = stamps.stamp_of(message)
        delay = stamp - stamp_now if stamp and stamp_now else 0.0
        start = self._joint_positions(math.inf) if self.positional else np.full(len(self.joints), math.nan)
        trajectory = Trajectory(message, writer, start, now, delay)
        return Command(self, message, trajectory.at(math.inf, 0), trajectory)

    def reader(self, kind: Any) -> Writer:
        if kind not in self._readers:
            self._readers[kind] = self.writer.of(kind)
        return self._readers[kind]

    def invert(self, command: Command, at: float, messages: Mapping[str, Any] | None = None) -> np.ndarray:
        """The action that commands the same for a tick that ends `at` then, and began with those sensors' messages."""
        values = command.trajectory.at(at, self._period / 4) if command.trajectory else command.values
        if not self.steps:
            return values
        measured = messages[self.steps.base.source] if messages else self._latest(self.steps)
        return self.steps.towards(measured, values) - self._lead(self.steps)

    def stop_message(self, last: Command | None) -> Any:
        """`last` is the command that stands. The guard puts fresher joints into a `hold`."""
        if self.stop not in ("hold", "last"):
            values = self._zeros() if self.stop == "zero" else np.array(self.stop)
            return self.writer.write(values, zero_constants=self.stop == "zero" or self.writer.twist)
        at = self._joint_positions(self.max_age)
        return self.writer.write(at) if self.stop == "hold" and np.isfinite(at).all() else last and last.message

    def joint_sensors(self) -> list[Any]:
        return [sensor for sensor in self._observer.sensors.values() if not sensor.joints.isdisjoint(self.joints)]

    def _joint_positions(self, max_age: float) -> np.ndarray:
        """NaN where they are not known."""
        positions: dict[str, float] = {}
        for sensor in self.joint_sensors():
            if sensor.latest and sensor.age() <= max_age:
                positions.update(zip(sensor.latest.name, sensor.latest.position, strict=False))
        return np.array([positions.get(joint, math.nan) for joint in self.joints or [""]], np.float32)

    def _lead(self, steps: Offsets) -> Any:
        """How far from the measurement the next step starts."""
        if not self.leads or self.standing is None:
            return np.float32(0)
        most = np.array(self.spec.max_lead)
        return np.clip(steps.towards(self._latest(steps), self.standing), -most, most)

    def _latest(self, steps: Offsets) -> Any:
        return self._observer.sensors[steps.base.source].latest

    def _zeros(self) -> np.ndarray:
        return np.zeros(self.space.shape, np.float32)

    def framed(self, message: Any, steps: Offsets | None) -> Any:
        """A pose is commanded in the frame in which it was measured."""
        if isinstance(steps, Cartesian) and hasattr(message, "header") and hasattr(self._latest(steps), "header"):
            given, measured = message.header.frame_id, self._latest(steps).header.frame_id
            if given and measured and given != measured:
                raise SettingsError(
                    f"{self.name} is commanded in the frame '{given}', but '{steps.base.name}' is measured in "
                    f"'{measured}'; observe it in that frame, or remove the constant"
                )
            message.header.frame_id = given or measured
        return message
