"""The `action` block: from an array to a message or a goal, and back for teleoperation."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.model import Model
from ros_offpolicy.ros import fields, stamps
from ros_offpolicy.ros.env.observations import box


class ActionSpec(Model):
    topic: str | None = Field(None, description="Where commands are published, once a tick.")
    server: str | None = Field(
        None, description="In place of `topic`: a ROS action server. A step lasts until its result."
    )
    type: str = Field(description="The message type, or the action type.")
    fields: list[str] | None = Field(
        None, description="The dotted path that each number fills. An array's `data` needs none."
    )
    joints: list[str] | None = Field(None, description="The joint of each number. JointTrajectory needs them.")
    low: float | list[float] = Field(description="The bounds of actions.")
    high: float | list[float] = Field(description="Nothing outside them is sent, except the stop command.")
    constants: dict[str, Any] = Field(
        default_factory=dict, description="Other fields, by path, such as `header.frame_id`."
    )
    stop: Literal["zero", "hold"] | list[float] | None = Field(
        None, description="The stop command: `zero`, `hold` or values."
    )
    timeout: float = Field(60.0, gt=0, description="Seconds of ROS time after which a goal is cancelled.")


class Writer:
    """Builds messages of one type from actions. The same block serves Twist and TwistStamped."""

    def __init__(self, spec: ActionSpec, period: float, kind: Any) -> None:
        self.kind, self._spec, self._period = kind, spec, period
        self._trajectory = kind.__name__ == "JointTrajectory"
        self._twist = kind.__name__ in ("Twist", "TwistStamped")
        size = len(spec.joints or ()) or max(np.size(spec.low), np.size(spec.high))
        if self._trajectory:
            if not spec.joints or spec.fields not in (None, ["positions"], ["velocities"], ["effort"]):
                raise SettingsError(
                    "action: JointTrajectory needs `joints`; `fields` may be [positions], [velocities] or [effort]"
                )
            self._quantity = (spec.fields or ["positions"])[0]
            self._paths = [f"points.0.{self._quantity}.{i}" for i in range(size)]
            self.labels = [f"{self._quantity}:{joint}" for joint in spec.joints]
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
            self.message(self.space.low, None)
        except (AssertionError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise SettingsError(
                f"action: cannot fill a {kind.__name__} from `fields` and `constants`: {error}"
            ) from error

    def joint_paths(self) -> dict[str, str]:
        """The field that each joint fills, if joints are named."""
        return dict(zip(self._spec.joints or (), self._paths, strict=False))

    def stop_command(self) -> str | list[float]:
        stop = self._spec.stop
        if isinstance(stop, list) and len(stop) != len(self._paths):
            raise SettingsError(f"action.stop has {len(stop)} values, but actions have {len(self._paths)}")
        if self._twist or (self._trajectory and self._quantity != "positions"):
            if stop == "hold":
                raise SettingsError("action.stop: `hold` is for positions; velocities and efforts stop with `zero`")
            return stop or "zero"
        if stop or self._trajectory:
            return stop or "hold"
        # Zero would send an arm to its zero pose, and hold would keep a wheel turning.
        raise SettingsError(
            f"action: say how a {self.kind.__name__} stops: `stop: zero` for velocities, `stop: hold` for positions"
        )

    def message(self, action: np.ndarray, stamp: Any, stopping: bool = False) -> Any:
        message = self.kind()
        for path, value in zip(self._paths, action.tolist(), strict=True):
            fields.write(message, path, value)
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
                values = getattr(message.points[0], self._quantity)
                return np.array([values[message.joint_names.index(j)] for j in self._spec.joints or ()], np.float32)
            return np.array([fields.read(message, path) for path in self._paths], np.float32)
        except (IndexError, ValueError) as error:
            raise SettingsError(f"a teleoperation message lacks some of {self.labels}") from error

    def _in_twist(self, path: str) -> str:
        bare = path.removeprefix("twist.")
        if not (self._twist and bare.startswith(("linear", "angular"))):
            return path
        return f"twist.{bare}" if self.kind.__name__ == "TwistStamped" else bare
