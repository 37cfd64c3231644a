"""One entry of `action`: from its numbers to a command within all limits, back again, and its stop."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.core.errors import Interrupted, SettingsError
from ros_offpolicy.task import fields, stamps
from ros_offpolicy.task.act.cartesian import Cartesian
from ros_offpolicy.task.act.channels import Context, resolve
from ros_offpolicy.task.act.limits import limit, require_near_bounds
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.act.relative import Offsets
from ros_offpolicy.task.act.stops import quantity_of
from ros_offpolicy.task.act.trajectory import Trajectory
from ros_offpolicy.task.act.writer import Writer
from ros_offpolicy.task.observe.observer import Observer
from ros_offpolicy.task.observe.reader import Reader

_FRESH_TICKS = 2
_OUTSIDE_SHARE = 0.05
_PRISED_SHARE = 0.05
"""Of a gripper's range. If it moves so far away from its command during a stop, something else has opened it."""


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
        self.spec, self._observer, self._period = spec, observer, period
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
        # With max_lead, steps count from the last command. A policy for the other kind would move at another speed.
        start = f"+{spec.relative_to}{' with max_lead' * bool(spec.max_lead)}" if self.steps else ""
        self.labels = [label + start for label in labels]

        known = {joint for reader in observer.readers for joint in reader.spec.joints or ()}
        observed = bool(self.joints) and set(self.joints) <= known
        if spec.max_lead and not self.steps and (spec.server or not observed):
            raise SettingsError(
                "max_lead is for steps, or for absolute positions on a topic whose `joints` are observed"
            )
        if np.size(spec.max_lead or 0) not in (1, len(self.labels)):
            raise SettingsError(f"max_lead must be one number or {len(self.labels)}")

        quantity = quantity_of(spec, self.writer, self.steps.base if self.steps else None)
        context = Context(self.joints, observed, listed, period)
        self.channels = resolve(spec, self.writer, self.space, self.labels, quantity, context)
        self._held = [i for i, channel in enumerate(self.channels) if observed and channel.stop == "hold"]
        """The joints that a stop sends to where they are measured."""
        self.executed: Any = None
        """The action that was sent last."""
        self.standing: Any = None
        """The values of the command that was sent last. NaN for those that a stop has replaced since."""
        self._gaps: Any = None
        """How far each measurement was from its command when the stop began. None while it is not stopped."""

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
        if not self.channels.measured.all():
            return self.executed
        at = self.joint_positions(math.inf)
        return at if self.executed is None else np.where(self.channels.tracked | self.prised(), at, self.executed)

    def rest(self) -> Any:
        """The action that is in effect while it is stopped. None if that is not known."""
        values = None if self.steps or self.channels.tracked.any() else self.stop_values()
        if values is not None:
            return values.astype(np.float32)
        return self.position() if self.channels.absolute.all() else self._zeros()

    def plan(self, action: Any, previous: Any = None, change: Any = None, steps: Offsets | None = None) -> Command:
        """The one chain of limits: `change` from the previous action, the bounds, then `max_lead` or `limits`.

        `previous` is None after a stop. `steps` replaces the entry's own, to go home.
        """
        steps, resuming = steps or self.steps, previous is None
        if resuming:
            self.note_stop()
        if change is not None and np.isinf(change).all():
            change = None
        if resuming and change is not None:
            previous = self.rest()
        ramps = change is not None and not steps and bool(self.channels.tracked.any())
        if ramps and resuming:
            self._require_near_bounds(previous)
        values = action = limit(action, self.space, previous, change, from_outside=ramps)
        if self.spec.max_lead and not steps:
            at, lead = self.joint_positions(math.inf), np.array(self.spec.max_lead)
            require_near_bounds(at, self.space, lead, self._joint_names(), "max_lead")
            values = action = limit(action, self.space, at, lead, from_outside=ramps)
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
        start = np.where(self.channels.positions, self.joint_positions(math.inf), math.nan)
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

    def stop_values(self) -> np.ndarray | None:
        """None for a stop that depends on where it is."""
        stops = [0.0 if channel.stop == "zero" else channel.stop for channel in self.channels]
        return None if isinstance(stops[0], str) else np.array(stops)

    def stop_message(self, last: Command | None) -> Any:
        """`last` is the command that stands. The guard puts fresher joints into a `hold`."""
        if (values := self.stop_values()) is not None:
            return self.writer.write(values, zero_constants=self.channels[0].stop == "zero" or self.writer.twist)
        at = self.joint_positions(self.max_age)
        if not (last and self._held and np.isfinite(at[self._held]).all()):
            return last and last.message
        values = np.array(last.values)
        values[self._held] = at[self._held]
        return self.writer.write(values)

    def held_paths(self) -> dict[str, str]:
        """For each joint that a stop sends to where it is measured, the field that it fills."""
        return {self.joints[i]: self.writer.paths[i] for i in self._held}

    def note_sent(self, command: Command) -> None:
        self.executed, self.standing, self._gaps = command.action, command.values, None

    def prised(self) -> Any:
        """Which joints have left their last command since the stop, so that to go on from it would be a jump."""
        if self._gaps is None:
            return np.False_
        return np.abs(self.joint_positions(math.inf) - self.executed) > self._gaps + _PRISED_SHARE * self.channels.range

    def note_stop(self) -> None:
        if self._gaps is None and self.executed is not None and self.channels.measured.all() and not self.steps:
            self._gaps = np.abs(self.joint_positions(math.inf) - self.executed)
        if self.standing is not None:
            grips = self.channels.grippers
            self.standing = np.where(grips, self.standing, math.nan) if grips.any() else None

    def joint_sensors(self) -> list[Any]:
        return [sensor for sensor in self._observer.sensors.values() if not sensor.joints.isdisjoint(self.joints)]

    def joint_positions(self, max_age: float) -> np.ndarray:
        """NaN where they are not known."""
        positions: dict[str, float] = {}
        for sensor in self.joint_sensors():
            if sensor.latest and sensor.age() <= max_age:
                positions.update(zip(sensor.latest.name, sensor.latest.position, strict=False))
        return np.array([positions.get(joint, math.nan) for joint in self.joints or [""]], np.float32)

    def _require_near_bounds(self, at: np.ndarray) -> None:
        """An arm that is folded to rest often lies a little outside its bounds. Far outside, those are wrong."""
        if np.isfinite(self.channels.max_change).all():
            require_near_bounds(at, self.space, self.channels.max_change, self._joint_names(), "max_action_change")
        else:
            margin = _OUTSIDE_SHARE * self.channels.range
            require_near_bounds(at, self.space, margin, self._joint_names(), f"{_OUTSIDE_SHARE:.0%} of its range")

    def _joint_names(self) -> list[str]:
        return [f"the joint '{joint}'" for joint in self.joints]

    def _lead(self, steps: Offsets) -> Any:
        """How far from the measurement the next step starts."""
        if not self.spec.max_lead or self.standing is None:
            return np.float32(0)
        most = np.array(self.spec.max_lead)
        return np.clip(np.nan_to_num(steps.towards(self._latest(steps), self.standing)), -most, most)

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
