"""The `action` block: from an array to a message or a goal, and back for teleoperation."""

from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.model import Model
from ros_offpolicy.task import fields, stamps
from ros_offpolicy.task.observe.reader import box


class Limits(Model):
    low: float | list[float] = Field(description="The bounds of commands, one for each number of the action.")
    high: float | list[float] = Field(description="Outside them, only inward moves pass.")
    reference: list[float] | None = Field(
        None,
        min_length=4,
        max_length=4,
        description="The quaternion (x, y, z, w) from which a rotation's limits count. By default, the first measured.",
    )

    @model_validator(mode="after")
    def _a_rotation(self) -> "Limits":
        if self.reference and not 0.9 < np.linalg.norm(self.reference) < 1.1:
            raise ValueError("`reference` must be a quaternion of length 1")
        return self


class ActionSpec(Model):
    topic: str | None = Field(None, description="Where commands are published, once a tick.")
    server: str | None = Field(
        None, description="In place of `topic`: a ROS action server. A step lasts until its result, except in a list."
    )
    type: str = Field(description="The message type, or the action type.")
    fields: list[str] | None = Field(
        None, description="The dotted path that each number fills. An array's `data` needs none."
    )
    joints: list[str] | None = Field(
        None, description="The joint of each number. JointTrajectory and JointState need them."
    )
    low: float | list[float] = Field(description="The bounds of actions.")
    high: float | list[float] = Field(description="Nothing outside them is sent, except the stop command.")
    constants: dict[str, Any] = Field(
        default_factory=dict, description="Other fields, by path, such as `header.frame_id`."
    )
    stop: Literal["zero", "hold", "last"] | list[float] | None = Field(
        None, description="The stop command: `zero`, `hold`, values, or `last` for a gripper that has `joints`."
    )
    relative_to: str | None = Field(
        None, description="An observation's `name`. The command is its newest value plus the action."
    )
    limits: Limits | None = Field(None, description="Of the command; required with `relative_to`. See below.")
    max_lead: PositiveFloat | list[PositiveFloat] | None = Field(
        None,
        description="How far an absolute position may be from the measured joints. It bounds the push on an obstacle.",
    )
    name: str | None = Field(None, description="In a list: what a policy knows it by. By default, its topic or server.")
    without_positions: bool = Field(
        False, description="Allow a JointTrajectory of only velocities or efforts, for a controller that takes those."
    )
    timeout: float = Field(60.0, gt=0, description="Seconds of ROS time after which a goal is cancelled.")

    @model_validator(mode="after")
    def _combinations(self) -> "ActionSpec":
        if (self.topic is None) == (self.server is None):
            raise ValueError("give either `topic` or `server`")
        if bool(self.relative_to) != bool(self.limits):
            raise ValueError(
                f"{self.topic or self.server} needs both `relative_to` and the command's `limits`, or neither"
            )
        if self.server and self.stop not in (None, "hold", "last"):
            raise ValueError("`stop` needs a `topic`; a stop cancels a goal, and leaves that of a list running")
        return self


class Writer:
    """Builds messages of one type from actions. The same block serves Twist and TwistStamped."""

    def __init__(self, spec: ActionSpec, period: float, kind: Any) -> None:
        self.kind, self._spec, self._period = kind, spec, period
        self._trajectory = kind.__name__ == "JointTrajectory"
        self._twist = kind.__name__ in ("Twist", "TwistStamped")
        size = len(spec.joints or ()) or max(np.size(spec.low), np.size(spec.high))
        self._state, self.quantity = kind.__name__ == "JointState", ""
        if self._state and spec.joints and spec.fields in (None, ["position"], ["velocity"], ["effort"]):
            self.quantity = (spec.fields or ["position"])[0]
            self._paths = [f"{self.quantity}.{i}" for i in range(size)]
            self.labels = [f"{self.quantity}:{joint}" for joint in spec.joints]
        elif self._trajectory:
            if not spec.joints or spec.fields not in (None, ["positions"], ["velocities"], ["effort"]):
                raise SettingsError(
                    "action: JointTrajectory needs `joints`; `fields` may be [positions], [velocities] or [effort]"
                )
            self.quantity = (spec.fields or ["positions"])[0]
            if self.quantity != "positions" and not spec.without_positions:
                raise SettingsError(
                    f"action: ros2_control's joint_trajectory_controller rejects a point of only {self.quantity}, "
                    "unless it is set up for that. Command positions, or a forward_command_controller through a "
                    "Float64MultiArray. If your controller does take such points, set action.without_positions: true"
                )
            self._paths = [f"points.0.{self.quantity}.{i}" for i in range(size)]
            self.labels = [f"{self.quantity}:{joint}" for joint in spec.joints]
        else:
            if not spec.fields and not hasattr(kind(), "data"):
                raise SettingsError(f"action: list the `fields` of {kind.__name__} that the action fills")
            paths = spec.fields or ["data"]
            if paths == ["data"] and not isinstance(getattr(kind(), "data", 0), int | float):
                paths = [f"data.{i}" for i in range(size)]
            self._paths = [self._in_twist(path) for path in paths]
            self.labels = spec.joints or [path.removeprefix("twist.") if self._twist else path for path in paths]
        if len(self.labels) != len(self._paths):
            raise SettingsError(f"action: {len(self.labels)} joints, but {len(self._paths)} fields")
        self.space = box(spec.low, spec.high, len(self._paths), "action")
        try:
            example = self.message(self.space.low, None)
        except (AssertionError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise SettingsError(
                f"action: cannot fill a {kind.__name__} from `fields` and `constants`: {error}"
            ) from error
        self.unframed = [
            f"{name}.header.frame_id"
            for name, held in kind.get_fields_and_field_types().items()
            if held == "geometry_msgs/PoseStamped" and not getattr(example, name).header.frame_id
        ]

    def of(self, kind: Any, changes: dict[str, Any] | None = None) -> "Writer":
        """For the same numbers in another type."""
        return Writer(self._spec.model_copy(update=changes), self._period, kind)

    def joint_paths(self) -> dict[str, str]:
        """The field that each joint fills, if joints are named."""
        return dict(zip(self._spec.joints or (), self._paths, strict=False))

    def stop_command(self) -> str | list[float]:
        stop = self._spec.stop
        if isinstance(stop, list) and len(stop) != len(self._paths):
            raise SettingsError(f"action.stop has {len(stop)} values, but actions have {len(self._paths)}")
        if self._twist or (self.quantity and not self.quantity.startswith("position")):
            if stop in ("hold", "last"):
                raise SettingsError("action.stop: `hold` is for positions; velocities and efforts stop with `zero`")
            return stop or "zero"
        if stop or self.quantity:
            return stop or "hold"
        # Zero would send an arm to its zero pose, and hold would keep a wheel turning.
        raise SettingsError(
            f"action: say how a {self.kind.__name__} stops: `stop: zero` for velocities, `stop: hold` for positions"
        )

    def message(self, action: np.ndarray, stamp: Any, stopping: bool = False) -> Any:
        message = self.kind()
        for path, value in zip(self._paths, action.tolist(), strict=True):
            fields.write(message, path, value)
        if self._state and self._spec.joints:
            names = {
                int(fields.parts(path)[-1]): joint for path, joint in zip(self._paths, self._spec.joints, strict=True)
            }
            message.name = [names.get(i, "") for i in range(max(names) + 1)]
        if self._trajectory:  # its stamp stays zero, which means "start now"
            message.joint_names = self._spec.joints
            duration = message.points[0].time_from_start
            duration.sec, duration.nanosec = divmod(round(self._period * 1e9), 10**9)
        elif stamp is not None:
            stamps.restamp(message, stamp)
        zeroed = stopping and (self._twist or self.stop_command() == "zero")
        for key, value in self._spec.constants.items():
            fields.write(message, path := self._in_twist(key), value)
            if zeroed and isinstance(fields.read(message, path), float | np.floating):
                fields.write(message, path, 0.0)  # it may be a speed
        return message

    def action(self, message: Any) -> np.ndarray:
        """The action that a message stands for."""
        try:
            if self._trajectory:
                values = getattr(message.points[0], self.quantity)
                return np.array([values[message.joint_names.index(j)] for j in self._spec.joints or ()], np.float32)
            paths = self._paths
            if self._state and self._spec.joints and message.name:
                pairs = zip(paths, self._spec.joints, strict=True)
                paths = [f"{fields.parts(path)[0]}.{message.name.index(joint)}" for path, joint in pairs]
            return np.array([fields.read(message, path) for path in paths], np.float32)
        except (IndexError, ValueError) as error:
            raise SettingsError(f"a teleoperation message lacks some of {self.labels}") from error

    def _in_twist(self, path: str) -> str:
        bare = path.removeprefix("twist.")
        if not (self._twist and bare.startswith(("linear", "angular"))):
            return path
        return f"twist.{bare}" if self.kind.__name__ == "TwistStamped" else bare
