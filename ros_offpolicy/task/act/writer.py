"""A command's numbers in a message or a goal of any type, and out of one again."""

import contextlib
import math
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.observe.reader import box

_OF_JOINTS = {
    "JointState": ("position", "velocity", "effort"),
    "JointTrajectory": ("positions", "velocities", "effort"),
    "JointJog": ("velocities", "displacements"),
}
"""The types that name their joints, each with the arrays that it has for them. The first is the default."""


class Writer:
    """For one type. The same `fields` serve Twist and TwistStamped."""

    def __init__(self, spec: ActionSpec, period: float, kind: Any) -> None:
        self.kind, self._spec, self._period = kind, spec, period
        self.trajectory = kind.__name__ == "JointTrajectory"
        self.twist = kind.__name__ in ("Twist", "TwistStamped")
        size = len(spec.joints or ()) or max(np.size(spec.low), np.size(spec.high))
        self.array = self._array_of_joints()
        """The field that holds one number for each joint, in a type that names its joints."""
        if self.array:
            self.paths = [f"{'points.0.' if self.trajectory else ''}{self.array}.{i}" for i in range(size)]
            self.labels = [f"{self.array}:{joint}" for joint in spec.joints or ()]
        else:
            paths = self._given_paths(size)
            self.paths = [self._in_twist(path) for path in paths]
            self.labels = spec.joints or [path.removeprefix("twist.") if self.twist else path for path in paths]
        if len(self.labels) != len(self.paths):
            raise SettingsError(f"{len(self.labels)} joints, but {len(self.paths)} fields")
        self.space = box(spec.low, spec.high, len(self.paths), "bounds")
        self._names = self._names_path()
        try:
            example = self.write(self.space.low)
        except (AssertionError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise SettingsError(f"cannot fill a {kind.__name__} from `fields` and `constants`: {error}") from error
        if kind.__name__ == "JointJog" and not example.joint_names:
            raise SettingsError("a JointJog moves only the joints that it names; list them in `joints`")
        self.unframed = [
            f"{name}.header.frame_id"
            for name, held in kind.get_fields_and_field_types().items()
            if held == "geometry_msgs/PoseStamped" and not getattr(example, name).header.frame_id
        ]

    def of(self, kind: Any) -> "Writer":
        """For the same numbers in another type, such as a leader arm's JointState."""
        other_joints = kind.__name__ in _OF_JOINTS and kind.__name__ != self.kind.__name__
        changes: dict[str, Any] = {"fields": None, "constants": {}} if other_joints else {}
        return Writer(self._spec.model_copy(update=changes), self._period, kind)

    def is_plain_array(self) -> bool:
        """Whether only its place in `data` says which joint a number is for."""
        return all(fields.parts(path)[:-1] == ["data"] for path in self.paths)

    def reorder(self, joints: list[str]) -> None:
        """Fill a plain array in this order, which has the same joints."""
        self.paths = [f"data.{joints.index(joint)}" for joint in self._spec.joints or ()]

    def write(self, values: np.ndarray, zero_constants: bool = False) -> Any:
        """The message, not yet stamped. A stop zeroes the constants that are real numbers, since one may be a speed."""
        message = self.kind()
        for path, value in zip(self.paths, values.tolist(), strict=True):
            fields.write(message, path, value)
        if self._names:
            places = (int(fields.parts(path)[-1]) for path in self.paths)
            names = dict(zip(places, self._spec.joints or (), strict=True))
            fields.write(message, self._names, [names.get(i, "") for i in range(max(names) + 1)])
        if self.trajectory:
            duration = message.points[0].time_from_start
            duration.sec, duration.nanosec = divmod(round(self._period * 1e9), 10**9)
        for key, value in self._spec.constants.items():
            fields.write(message, path := self._in_twist(key), value)
            if zero_constants and isinstance(fields.read(message, path), float | np.floating):
                fields.write(message, path, 0.0)
        return message

    def read(self, message: Any, array: str = "") -> np.ndarray:
        """The numbers in a message; NaN for those that it lacks. `array` replaces the one that holds the joints'."""
        values = np.full(len(self.paths), math.nan)
        names = list(fields.read(message, self._names)) if self._names else []
        for i, path in enumerate(self.paths):
            with contextlib.suppress(IndexError, ValueError):
                if names or self.trajectory:
                    holder = array or ".".join(fields.parts(path)[:-1])
                    path = f"{holder}.{names.index((self._spec.joints or ())[i])}"
                values[i] = fields.read(message, path)
        return values

    def _array_of_joints(self) -> str:
        spec, arrays = self._spec, _OF_JOINTS.get(self.kind.__name__, ("",))
        array, *more = spec.fields or arrays[:1]
        if spec.joints and array in arrays and not more:
            if self.trajectory and array != "positions" and not spec.without_positions:
                raise SettingsError(
                    f"ros2_control's joint_trajectory_controller rejects a point of only {array}, unless it is set up "
                    "for that. Command positions, or a forward_command_controller through a Float64MultiArray. "
                    "If your controller does take such points, set action.without_positions: true"
                )
            return array
        if self.trajectory:
            raise SettingsError("JointTrajectory needs `joints`; `fields` may be [positions], [velocities] or [effort]")
        return ""

    def _given_paths(self, size: int) -> list[str]:
        if not self._spec.fields and not hasattr(self.kind(), "data"):
            raise SettingsError(f"list the `fields` of {self.kind.__name__} that the action fills")
        paths = self._spec.fields or ["data"]
        with contextlib.suppress(IndexError):  # a path into a list that is still empty
            if len(paths) == 1 and hasattr(fields.read(self.kind(), self._in_twist(paths[0])), "__setitem__"):
                return [f"{paths[0]}.{i}" for i in range(size)]
        return paths

    def _names_path(self) -> str:
        """Where the message names the joints of the array that is filled, such as a goal's `command.name`."""
        if not self._spec.joints or not all(fields.parts(path)[-1].isdigit() for path in self.paths):
            return ""
        outer = fields.parts(self.paths[0])[:-2]
        for path in ("joint_names", ".".join([*outer, "name"])):
            with contextlib.suppress(SettingsError, IndexError):
                if isinstance(fields.read(self.kind(), path), list):
                    return path
        return ""

    def _in_twist(self, path: str) -> str:
        bare = path.removeprefix("twist.")
        if not (self.twist and bare.startswith(("linear", "angular"))):
            return path
        return f"twist.{bare}" if self.kind.__name__ == "TwistStamped" else bare
