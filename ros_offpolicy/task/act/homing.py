"""`reset.home`: a straight move to the start, with no check for collisions."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from ros_offpolicy.core.errors import Interrupted, SettingsError
from ros_offpolicy.task.act.actuator import Actuator, Driver
from ros_offpolicy.task.act.entry import Command, Entry
from ros_offpolicy.task.act.options import ResetSpec
from ros_offpolicy.task.act.relative import Offsets, is_a_measurement
from ros_offpolicy.task.observe.observer import Observer
from ros_offpolicy.task.observe.reader import Reader


class Homing:
    def __init__(self, spec: ResetSpec, actuator: Actuator, observer: Observer, period: float) -> None:
        assert spec.home and spec.speed
        self._spec, self._actuator, self._period, self._home = spec, actuator, period, np.array(spec.home)
        size, entries = actuator.space.shape[0], actuator.entries
        if len(spec.home) != size or not {np.size(spec.speed), np.size(spec.tolerance)} <= {1, size}:
            raise SettingsError(
                f"reset: `home` needs {size} numbers, one for each of the action's; "
                "`speed` and `tolerance` need as many, or one"
            )
        self._homes = dict(zip(entries, actuator.split(self._home), strict=True))
        for entry, home in self._homes.items():
            limits = entry.steps.limits if entry.steps else entry.space
            channels = entry.channels
            known = channels.measured.all() or len(channels) == 1
            if not (channels.positions.all() and known) or entry.stop_values() is not None:
                raise SettingsError(f"reset.home: {entry.name} must be a position that is observed, with `stop: hold`")
            if not limits.contains(home.astype(np.float32)):
                raise SettingsError(
                    f"reset.home: {home.tolist()} is outside the limits of {entry.name}, {limits.low} to {limits.high}"
                )
        named = [observer.named(name) for name in spec.measured_by]
        self._steps = {entry: _measured_steps(entry, named, observer) for entry in entries if entry.steps}
        channels = actuator.channels
        self._speed = np.minimum(spec.speed, np.where(channels.absolute, channels.max_change / period, np.inf))
        self._labels = [f"{label} of {entry.name}" for entry in entries for label in entry.labels]

    def fresh(self) -> bool:
        return all(entry.fresh(self._steps.get(entry)) for entry in self._homes)

    def arrived(self) -> bool:
        return bool((np.abs(self._positions() - self._home) <= self._spec.tolerance).all())

    def moves(self, driver: Driver, now: Callable[[], float]) -> Iterator[list[Command]]:
        """The commands of each tick, until it is home. Raises Interrupted if it cannot get there.

        All numbers arrive together, at the pace of the slowest. An action server gets one goal, at the start.
        """
        start, started, moved = self._positions(), now(), 0.0
        if not np.isfinite(start).all():
            raise Interrupted(f"a position that is not known, {start}")
        seconds = max(self._period, float((np.abs(self._home - start) / self._speed).max()))
        goals = [entry.plan(home)._replace(insist=True) for entry, home in self._homes.items() if entry.spec.server]
        while goals or (missing := self._missing(driver)) or moved < seconds:
            if not goals and missing and now() - started > self._spec.timeout:
                raise Interrupted(f"not being home after {self._spec.timeout:g} s: {missing}")
            moved += self._period  # not the time that has passed, which after a stall would be a leap
            targets = self._actuator.split(start + min(1.0, moved / seconds) * (self._home - start))
            pairs = zip(self._homes, targets, strict=True)
            yield [*(self._towards(entry, target) for entry, target in pairs if entry.spec.topic), *goals]
            goals = []

    def _towards(self, entry: Entry, target: np.ndarray) -> Command:
        if steps := self._steps.get(entry):
            return entry.plan(target - entry.position(steps), steps=steps)
        if entry.spec.max_lead:
            target = np.clip(target, entry.position() - entry.spec.max_lead, entry.position() + entry.spec.max_lead)
        # Not within the bounds: a joint that rests outside them would be pulled inside at once.
        return Command(entry, entry.writer.write(target), target, action=target.astype(np.float32))

    def _missing(self, driver: Driver) -> str:
        """What is not yet home, in words."""
        for entry in (entry for entry in self._homes if entry.spec.server):
            if not (outcome := driver.outcome(entry)):
                return f"the goal of {entry.name} has not ended"
            if outcome != "succeeded":
                raise Interrupted(f"not getting home: the goal of {entry.name} was {outcome}")
        at = self._positions()
        beyond = np.abs(at - self._home) - self._spec.tolerance
        worst = int(beyond.argmax())
        return "" if beyond[worst] <= 0 else f"{self._labels[worst]} is at {at[worst]:.4g}, not {self._home[worst]:.4g}"

    def _positions(self) -> np.ndarray:
        """What is not measured counts as where it was sent."""
        known = [None if entry.spec.server else entry.position(self._steps.get(entry)) for entry in self._homes]
        return np.concatenate(
            [home if at is None else at for at, home in zip(known, self._homes.values(), strict=True)]
        )


def _measured_steps(entry: Entry, named: list[Reader], observer: Observer) -> Offsets:
    """Steps from where the robot really is. Steps from another controller's command would follow that controller."""
    assert entry.steps
    base = entry.steps.base
    if base in named or (not named and is_a_measurement(base)):
        return entry.steps
    same_joints = [r for r in observer.readers if r.spec.joints == entry.joints and r.field == "position"]
    for reader in (*named, *filter(is_a_measurement, [base, *same_joints])):
        with contextlib.suppress(SettingsError):
            return entry.steps_from(reader)
    raise SettingsError(
        f"reset.home: {entry.name} is relative to '{base.name}', which may be another controller's command. "
        f"Name the observation that measures where the robot is: `reset.measured_by: {base.name}` if that one does"
    )
