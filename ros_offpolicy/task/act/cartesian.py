"""`relative_to` a pose. Steps are in that pose's frame, and rotations are rotation vectors, which compose."""

import math
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import require
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.commands import ActionSpec
from ros_offpolicy.task.act.relative import Offsets
from ros_offpolicy.task.observe.reader import Reader

_AXES = [f"{part}.{axis}" for part in ("position", "orientation") for axis in "xyz"]
_ROUNDS = 8


class Cartesian(Offsets):
    """A position holds the commanded axes: metres, and the rotation vector from the reference orientation.

    A command is a whole pose, in which the other axes are as measured.
    """

    def __init__(self, spec: ActionSpec, base: Reader, stamped: bool) -> None:
        assert spec.limits
        self.base, self._path = base, base.pose_path()
        size = max(np.size(spec.low), np.size(spec.high))
        default = _AXES if size == 6 or (size == 1 and base.space.shape == (7,)) else _AXES[:3]
        names = [name.removeprefix("pose.").replace(".yaw", ".z") for name in spec.fields or default]
        if not set(names) <= set(_AXES) or len(set(names)) < len(names):
            raise SettingsError(f"the `fields` of a step in a pose are some of {', '.join(_AXES)}")
        self.labels, self._axes = names, np.array([_AXES.index(name) for name in names])
        self._bound(spec, len(names))
        self._turns = self._axes >= 3
        self._reference: Any = None
        if self._turns.any():
            require("arms")
            if np.abs([self.limits.low[self._turns], self.limits.high[self._turns]]).max() >= math.pi:
                raise SettingsError(
                    "the limits of a rotation count from `limits.reference`, and must be within pi of it"
                )
            if spec.limits.reference:
                self._refer_to(np.array(spec.limits.reference))
        paths = [f"{'pose.' * stamped}{name}" for name in (*_AXES, "orientation.w")]
        self.for_writer = spec.model_copy(update={"fields": paths, "joints": None, "low": -1, "high": 1})

    def position(self, message: Any) -> np.ndarray:
        return self._position(self._pose(message))

    def step(self, message: Any, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pose = self._pose(message)
        at = self._position(pose)
        for _ in range(_ROUNDS):  # a turn moves the rotation vector by nearly, but not quite, itself
            reached = self._position(command := self._moved(pose, action))
            if np.abs(excess := reached - self._within(reached, at)).max() < 1e-7:
                return command, action
            action = np.clip(action - excess, self.space.low, self.space.high)
        action = np.where(self._turns, 0.0, action)
        return self._moved(pose, action), action

    def towards(self, message: Any, command: np.ndarray) -> np.ndarray:
        pose = self._pose(message)
        turn = (_rotation(command[3:]) * _rotation(pose[3:]).inv()).as_rotvec() if self._turns.any() else np.zeros(3)
        return np.concatenate([command[:3] - pose[:3], turn])[self._axes]

    def _pose(self, message: Any) -> np.ndarray:
        pose = fields.read(message, self._path)
        place, turn = pose.position, pose.orientation
        return np.array([place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w])

    def _position(self, pose: np.ndarray) -> np.ndarray:
        if not self._turns.any():
            return pose[self._axes]
        if not 0.5 < np.linalg.norm(pose[3:]) < 2:
            return np.full(len(self._axes), math.nan)
        if self._reference is None:
            self._refer_to(pose[3:])
        return np.concatenate([pose[:3], (_rotation(pose[3:]) * self._reference.inv()).as_rotvec()])[self._axes]

    def _moved(self, pose: np.ndarray, action: np.ndarray) -> np.ndarray:
        step = np.zeros(6)
        step[self._axes] = action
        turned = pose[3:]
        if self._turns.any():
            turned = (type(self._reference).from_rotvec(step[3:]) * _rotation(turned)).as_quat()
        return np.concatenate([pose[:3] + step[:3], turned])

    def _refer_to(self, quaternion: np.ndarray) -> None:
        self._reference = _rotation(quaternion)
        self.base.hemisphere = quaternion * np.copysign(
            1, quaternion @ [8, 4, 2, 1]
        )  # no usual pose is near that border


def _rotation(quaternion: np.ndarray) -> Any:
    from scipy.spatial.transform import Rotation

    return Rotation.from_quat(quaternion)
