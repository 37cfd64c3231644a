"""`relative_to` a pose. Steps are in that pose's frame, and rotations are rotation vectors, which compose."""

import math
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import require
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.act.relative import Offsets
from ros_offpolicy.task.observe.reader import Reader

_AXES = [f"{part}.{axis}" for part in ("position", "orientation") for axis in "xyz"]
_ROUNDS = 8
_SMALL_STEP = 0.01, 0.05
"""Metres and radians in a tick, for axes that are held where no commanded axis of their kind gives a bound."""


class Cartesian(Offsets):
    """A position holds the commanded axes: metres, and the rotation vector from the reference orientation.

    A command is a whole pose, as seven numbers. Its other axes stay where they were commanded before, or move to
    their `constants`, a step at a time. Sent as measured, they would let an arm that sags sink with each step.
    """

    def __init__(self, spec: ActionSpec, base: Reader, stamped: bool) -> None:
        assert spec.limits
        self.base, self._path = base, base.pose_path()
        size = max(np.size(spec.low), np.size(spec.high))
        default = _AXES if size == 6 or (size == 1 and base.space.shape == (7,)) else _AXES[:3]
        names = [name.removeprefix("pose.").replace(".yaw", ".z") for name in spec.fields or default]
        if not set(names) <= set(_AXES) or len(set(names)) < len(names):
            raise SettingsError(f"the `fields` of a step in a pose are some of {', '.join(_AXES)}")
        if isinstance(spec.stop, list):
            raise SettingsError(f"`stop: {spec.stop}` would send it to that position at once; use `hold`")
        self.labels, self._axes = names, np.array([_AXES.index(name) for name in names])
        self._bound(spec, len(names))
        self._turns = self._axes >= 3
        self._reference: Any = None
        if self._turns.any():
            self._refer_to(spec.limits.reference)
        largest = np.maximum(-self.space.low, self.space.high)
        self._most_move, self._most_turn = (
            float(largest[kind].max()) if kind.any() else small
            for kind, small in zip((~self._turns, self._turns), _SMALL_STEP, strict=True)
        )
        others = {path: value for path, value in spec.constants.items() if path.startswith("header")}
        self._constants = self._constant_pose({k: v for k, v in spec.constants.items() if k not in others})
        self._last = np.full(7, math.nan)
        paths = [f"pose.{name}" if stamped else name for name in (*_AXES, "orientation.w")]
        self.for_writer = spec.model_copy(
            update={"fields": paths, "joints": None, "low": -1, "high": 1, "constants": others}
        )

    def lacks_reference(self) -> bool:
        return bool(self._turns.any()) and self._reference is None

    def pose(self, message: Any) -> np.ndarray:
        return _numbers(fields.read(message, self._path))

    def position(self, message: Any) -> np.ndarray:
        return self._position(self.pose(message))

    def step(self, message: Any, action: np.ndarray, resuming: bool = False) -> tuple[np.ndarray, np.ndarray]:
        if not np.isfinite(pose := self.pose(message)).all():
            return pose, action
        at, (start, step) = self._position(pose), self._holding(pose, resuming)
        for _ in range(_ROUNDS):  # a turn moves the rotation vector by nearly, but not quite, itself
            reached = self._position(self._moved(start, step, action))
            if np.abs(excess := reached - self._within(reached, at)).max() < 1e-7:
                break
            action = np.clip(action - excess, *self._ahead)
        else:
            action = np.where(self._turns, 0.0, action)
        self._last = self._moved(start, step, action)
        return self._last, action

    def towards(self, message: Any, command: np.ndarray) -> np.ndarray:
        return self.difference(self.pose(message), command)

    def difference(self, position: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Both are poses: x, y, z and, for a rotation, a quaternion."""
        turn = _turn(position[3:], target[3:]) if self._turns.any() else np.zeros(3)
        return np.concatenate([target[:3] - position[:3], turn])[self._axes]

    def _position(self, pose: np.ndarray) -> np.ndarray:
        turn = _turn(self._reference, pose[3:]) if self._turns.any() else np.zeros(3)
        return np.concatenate([pose[:3], turn])[self._axes]

    def _holding(self, pose: np.ndarray, resuming: bool) -> tuple[np.ndarray, np.ndarray]:
        """The pose from which the step starts, and the turn that holds the axes of rotation that are not commanded."""
        last = self._last
        moved = not (np.abs(last[:3] - pose[:3]) <= self._most_move).all() or _angle(last, pose) > self._most_turn
        if np.isnan(last).any() or (resuming and moved):  # someone may have put the arm elsewhere meanwhile
            last = pose
        kept = np.where(np.isnan(self._constants), last, self._constants)
        start = np.concatenate([np.clip(kept[:3], pose[:3] - self._most_move, pose[:3] + self._most_move), pose[3:]])
        start[self._axes[~self._turns]] = pose[self._axes[~self._turns]]
        step = np.zeros(6)
        if self._turns.any():
            step[3:] = np.clip(_turn(pose[3:], kept[3:]), -self._most_turn, self._most_turn)
        elif (angle := _angle(kept, pose)) <= self._most_turn:
            start[3:] = kept[3:]
        else:  # by hand, so that steps without a rotation need no SciPy
            part, side = self._most_turn / angle, math.copysign(1, kept[3:] @ pose[3:])
            between = math.sin((1 - part) * angle / 2) * pose[3:] + math.sin(part * angle / 2) * side * kept[3:]
            start[3:] = between / np.linalg.norm(between)
        return start, step

    def _moved(self, pose: np.ndarray, step: np.ndarray, action: np.ndarray) -> np.ndarray:
        step[self._axes] = action
        turned = (
            (_rotations().from_rotvec(step[3:]) * _rotations().from_quat(pose[3:])).as_quat()
            if self._turns.any()
            else pose[3:]
        )
        return np.concatenate([pose[:3] + step[:3], turned])

    def _refer_to(self, reference: list[float] | None) -> None:
        require("arms")
        if np.abs([self.limits.low[self._turns], self.limits.high[self._turns]]).max() >= math.pi:
            raise SettingsError("the limits of a rotation count from `limits.reference`, and must be within pi of it")
        if reference:
            self._reference = quaternion = np.array(reference)
            # No usual pose is near the border between the two signs.
            self.base.hemisphere = quaternion * np.copysign(1, quaternion @ [8, 4, 2, 1])

    def _constant_pose(self, constants: dict[str, Any]) -> np.ndarray:
        """NaN where there is none."""
        pose = fields.interface_type("geometry_msgs/Pose")()
        for path in (*_AXES, "orientation.w"):
            fields.write(pose, path, math.nan)
        for path, value in constants.items():
            fields.write(pose, path.removeprefix("pose."), value)
        numbers = _numbers(pose)
        if np.isfinite(numbers[self._axes]).any() or np.isfinite(numbers[3:]).sum() not in (0, 4):
            raise SettingsError(
                "`constants` hold axes that are not commanded, and an orientation needs all four numbers"
            )
        return numbers


def _numbers(pose: Any) -> np.ndarray:
    place, turn = pose.position, pose.orientation
    return np.array([place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w])


def _angle(pose: np.ndarray, other: np.ndarray) -> float:
    """0 where a driver leaves the orientation out."""
    lengths = float(np.linalg.norm(pose[3:]) * np.linalg.norm(other[3:]))
    return 2 * math.acos(min(1.0, abs(pose[3:] @ other[3:]) / lengths)) if lengths > 0 else 0.0


def _turn(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The rotation vector from one quaternion to another. NaN if one of them is none."""
    if not all(0.5 < np.linalg.norm(quaternion) < 2 for quaternion in (start, end)):
        return np.full(3, math.nan)
    return (_rotations().from_quat(end) * _rotations().from_quat(start).inv()).as_rotvec()


def _rotations() -> Any:
    from scipy.spatial.transform import Rotation

    return Rotation
