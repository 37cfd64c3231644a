"""A dataset's actions as the task's. Where those are steps, the dataset's may be steps or absolute targets."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.data.datasets.columns import Part
from ros_offpolicy.data.datasets.observations import UNITS
from ros_offpolicy.data.importing.bounds import ROUNDING, extent, require_bounded, require_near, span, within
from ros_offpolicy.data.importing.job import Job
from ros_offpolicy.data.importing.target import Target
from ros_offpolicy.task.act.cartesian import Cartesian
from ros_offpolicy.task.act.channels import Channel
from ros_offpolicy.task.act.entry import Entry
from ros_offpolicy.task.observe.reader import Reader

Measured = dict[Reader, np.ndarray]
_POSE = [*(f"position.{axis}" for axis in "xyz"), *(f"orientation.{axis}" for axis in "xyzw")]
_SAME = 1e-6
_SUSPECT, _FOREIGN = 3, 20
"""So many times larger or smaller than the joints' positions, targets get a note, or are refused."""


class Actions:
    """`meaning` is `targets` or `steps`, if the user has said."""

    def __init__(self, target: Target, job: Job, meaning: str | None, trust_units: bool) -> None:
        self._task, self._space, self._job = target.task, target.spaces.action, job
        self._meaning, self._trusted = meaning, trust_units
        self._entries = target.task.actuator.entries if target.task else []
        if meaning and not any(entry.steps for entry in self._entries):
            raise SettingsError("--actions is for settings whose action is `relative_to` an observation")
        self._targets = {entry for entry in self._entries if entry.steps and meaning == "targets"}
        self._copies: dict[Entry, np.ndarray] = {}
        """The numbers that only repeat the position which they begin at."""
        self.parts = [self._part(entry) for entry in self._entries] or [Part(math.prod(self._space.shape))]

    def channels(self) -> dict[int, Channel]:
        """By their places in the dataset's action. A pose of targets is left out, since its steps differ."""
        starts = np.cumsum([0, *(part.size for part in self.parts)]).tolist()
        found = zip(self._entries, self.parts, starts, strict=False)
        return {
            start + i: channel
            for entry, part, start in found
            for i, channel in enumerate(entry.channels if len(entry.channels) == part.size else ())
        }

    def survey(self, episodes: Iterable[tuple[np.ndarray, Measured]]) -> None:
        """Compare the whole dataset's actions with the positions that they began at."""
        extents: dict[Entry, list[np.ndarray]] = {}
        comparable = any(entry.channels.positions.all() or entry.steps for entry in self._entries)
        for actions, measured in episodes if comparable else ():
            for entry, given in self._split(actions):
                if len(given) and (at := self._positions(entry, measured)) is not None:
                    now = [extent(rows) for rows in (given, at, _steps(entry, at, given))]
                    extents[entry] = [
                        extent(np.vstack(pair)) for pair in zip(now, extents.get(entry, now), strict=True)
                    ]
        for entry, (given, at, steps) in extents.items():
            if entry.steps and not self._trusted and not isinstance(entry.steps, Cartesian):
                advice = f"those are the `limits` of {entry.name}. If these are other units, {UNITS}"
                require_near(at, entry.steps.limits, f"'{entry.steps.base.name}' in the dataset", advice)
            if self._meaning != "steps" and self._is_a_copy(entry, at, steps):
                self._targets |= {entry} if entry.steps else set()
            elif entry.steps and not self._meaning:
                self._tell_apart(entry, given, steps)
            elif not (entry.steps or self._trusted):
                self._compare(entry, given, at, steps)
        self._job.notes |= {f"the actions of {entry.name} are targets, and became steps" for entry in self._targets}

    def __call__(self, actions: np.ndarray, measured: Measured, place: str) -> tuple[np.ndarray, Any]:
        """The actions, and the previous action at each row. They are NaN where a position is not known."""
        advice = "widen them, or convert other units with --scale COLUMN=FACTOR"
        if not self._task:
            return require_bounded(actions, self._space, f"{place}: the actions", advice), None
        parts, rests = [], self._task.actuator.split(self._task.actuator.rest())
        for i, (entry, given) in enumerate(self._split(actions)):
            at, what = self._positions(entry, measured), f"{place}: the actions of {entry.name}"
            if entry in self._targets and at is None:
                raise SettingsError(f"--actions targets: '{entry.spec.relative_to}' holds too little of the pose")
            if entry in self._copies:
                given = np.where(self._copies[entry], at[np.arange(1, len(given) + 1).clip(max=len(at) - 1)], given)
            if entry in self._targets and np.isfinite(given).all():
                known, what = np.isfinite(at[: len(given)]).all(axis=1), f"{what}, as steps,"
                given = np.where(known[:, None], _steps(entry, at, given), 0)  # a row that is not known is skipped
            hint = f"{advice}; for absolute poses add --actions targets" if at is None and entry.steps else advice
            parts.append(require_bounded(given, entry.space, what, hint))
            if not np.isfinite(rests[i]).all():  # a position rests where its joints are
                rests[i] = rests[i] if at is None else at[0]
        actions = np.concatenate(parts, axis=1)
        return actions, np.clip([np.concatenate(rests), *actions], self._space.low, self._space.high, dtype=np.float32)

    def merged(self, actions: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """One for those from each start on. Steps add up, a target is the last one, and a velocity is their mean."""
        ends, parts = np.append(starts[1:], len(actions)), []
        for entry, given in self._split(actions):
            last, total = given[ends - 1], np.add.reduceat(given, starts)
            if entry.steps:
                parts.append(last if entry in self._targets else total)
            else:
                is_target = [channel.kind in ("position", "gripper") for channel in entry.channels]
                parts.append(np.where(is_target, last, total / (ends - starts)[:, None]))
        return np.concatenate(parts, axis=1)

    def _part(self, entry: Entry) -> Part:
        names = [label.partition("+")[0] for label in entry.labels]
        if isinstance(entry.steps, Cartesian) and entry in self._targets:
            names = _POSE if any(name.startswith("orientation") for name in names) else _POSE[:3]
        if entry.joints:
            quantities = ("position",) if entry.channels.positions.all() else ("velocity", "effort")
            return Part(len(names), entry.joints, quantities)
        return Part(len(names), [] if names[0].startswith("data") else names)

    def _split(self, actions: np.ndarray) -> Iterable[tuple[Entry, np.ndarray]]:
        cuts = np.cumsum([part.size for part in self.parts])[:-1]
        return zip(self._entries, np.split(actions, cuts, axis=1), strict=True)

    def _positions(self, entry: Entry, measured: Measured) -> Any:
        """The rows that an entry's numbers would be absolute targets for, if the observation has them."""
        if isinstance(entry.steps, Cartesian):
            base, names = entry.steps.base, self.parts[self._entries.index(entry)].names
            posed = base.space.shape == (7,) or (base.space.shape == (3,) and base.field.endswith("position"))
            enough = names in (_POSE, _POSE[:3]) and base.space.shape[0] >= len(names) and not base.spec.function
            return measured[base][:, : len(names)] if posed and enough else None
        if entry.steps:
            return measured[entry.steps.base]
        joints = {
            joint: rows[:, i]
            for reader, rows in measured.items()
            for i, joint in enumerate(reader.spec.joints or ())
            if reader.field == "position" and not reader.spec.function
        }
        observed = entry.channels.positions.all() and entry.joints and set(entry.joints) <= joints.keys()
        return np.stack([joints[joint] for joint in entry.joints], axis=1) if observed else None

    def _is_a_copy(self, entry: Entry, at: np.ndarray, steps: np.ndarray) -> bool:
        """As where an arm was guided by hand. `at` and `steps` are each a row of minima and one of maxima."""
        still, moved = np.abs(steps).max(0) < _SAME, at[1] - at[0] > _SAME
        copies = still & moved if still.shape == moved.shape else np.full(len(moved), still.all() and moved.any())
        if copies.any():
            self._copies[entry] = copies
            self._job.notes.add(
                f"the actions of {entry.name} only copy its state, so the next row's state stands in for them"
            )
        return bool(copies.any())

    def _tell_apart(self, entry: Entry, given: np.ndarray, steps: np.ndarray) -> None:
        as_steps, as_targets = within(given, entry.space, ROUNDING), within(steps, entry.space, ROUNDING)
        if as_targets and not as_steps:
            self._targets.add(entry)
        elif not as_steps or within(steps, entry.space, 1):  # targets that overshoot the bounds would look the same
            advice = "widen `low` and `high`, or convert other units with --scale COLUMN=FACTOR"
            raise SettingsError(
                f"the dataset's actions for {entry.name} run from {span(*given)}. If they are absolute targets, their "
                f"steps from '{entry.spec.relative_to}' run from {span(*steps)}. The settings allow steps of "
                f"{span(entry.space.low, entry.space.high)}; "
                f"{'say which they are with --actions targets or --actions steps' if as_steps else advice}"
            )

    def _compare(self, entry: Entry, given: np.ndarray, at: np.ndarray, steps: np.ndarray) -> None:
        small, large = sorted([np.abs(given).max(), np.abs(at).max()])
        if not (large > _SUSPECT * small and (np.abs(steps) > 0.1 * (entry.space.high - entry.space.low)).any()):
            return
        ranges = f"the actions for {entry.name} run from {span(*given)}, but its joints from {span(*at)}"
        if large > _FOREIGN * small:
            raise SettingsError(f"{ranges}. If the actions are steps, use `relative_to`; if the units differ, {UNITS}")
        self._job.doubts.add(f"assumed absolute targets, although {ranges}")


def _steps(entry: Entry, positions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    difference = entry.steps.difference if entry.steps else lambda position, target: target - position
    steps = np.array([difference(*pair) for pair in zip(positions, targets, strict=False)])
    if entry.steps and entry.spec.max_lead and len(steps) > 1:
        steps[1:] -= [difference(*pair) for pair in zip(positions[1 : len(steps)], targets, strict=False)]
    return steps
