"""The blocks of settings that say how a robot moves: `action`, `reset` and `teleop`."""

from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator, model_validator

from ros_offpolicy.core.model import Model

BUTTONS = ("enable", "stop", "arm", "confirm", "success", "failure", "discard")


class Limits(Model):
    low: float | list[float] = Field(description="The bounds of commands, one for each number of the action.")
    high: float | list[float] = Field(description="Outside them, only inward moves pass.")
    reference: list[float] | None = Field(
        None,
        min_length=4,
        max_length=4,
        description="The quaternion (x, y, z, w) from which a rotation's limits count. `check` prints the present one.",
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
        None,
        description="The dotted path that each number fills. One path may name a whole array, by default `data`.",
    )
    joints: list[str] | None = Field(
        None, description="The joint of each number. JointTrajectory, JointState and JointJog need them."
    )
    grippers: list[str] | None = Field(
        None,
        description="The `joints` that keep their last command on a stop. "
        "By default, each whose name says gripper, finger or jaw.",
    )
    low: float | list[float] = Field(description="The bounds of actions.")
    high: float | list[float] = Field(
        description="Nothing outside them is sent, except a stop, and the ramp of a joint that rests just outside."
    )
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
        description="How far a position command may be from the measurement, which bounds the push on an obstacle. "
        "With `relative_to`, steps then count from the last command, so an arm with latency keeps its speed.",
    )
    max_speed: PositiveFloat | list[PositiveFloat] | None = Field(
        None,
        description="Each second, for absolute positions: the most that the joints are made for. "
        "A policy stays below it, and below a quarter of it without demonstrations.",
    )
    rate_limit: bool = Field(
        True,
        description="False turns off the default speed limit, ramps and smooth exploration of absolute positions. "
        "Only for a controller that limits the speed itself.",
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


class ResetSpec(Model):
    home: list[float] | None = Field(
        None, description="First, move straight here: one position for each number of the action."
    )
    speed: PositiveFloat | list[PositiveFloat] | None = Field(
        None, description="Of that move, each second. Required with `home`."
    )
    tolerance: PositiveFloat | list[PositiveFloat] = Field(0.02, description="How near to `home` counts as there.")
    measured_by: list[str] = Field(
        default_factory=list,
        description="For `home` with `relative_to`: the observations that measure where the robot really is.",
    )
    service: str | None = Field(None, description="Then, call this service.")
    type: str | None = Field(None, description="Its type. By default, whichever the service is listed with.")
    request: dict[str, Any] = Field(
        default_factory=dict, description="Fields of its request, by path, such as `world_control.reset.all: true`."
    )
    function: str | None = Field(None, description="Then, call `module:function` with the environment, a `RosEnv`.")
    then: Literal["manual"] | None = Field(
        None, description="Last, wait for a person. So does a `reset` with none of these."
    )
    timeout: float = Field(30.0, gt=0, description="Seconds for the move, and for the service.")

    @field_validator("measured_by", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _for_a_service(self) -> "ResetSpec":
        if self.request and not self.service:
            raise ValueError("`request` needs a `service`")
        if bool(self.home) != bool(self.speed):
            raise ValueError("`home` and `speed` go together")
        return self


def _button(does: str) -> Any:
    return Field(None, ge=0, description=f"For Joy: the button that {does}.")


class TeleopSpec(Model):
    topic: str = Field(description="A gamepad, a leader arm, or commands that replace the policy's while they come.")
    type: str | None = Field(
        None,
        description="By default, the first action's; "
        "or Joy, or a leader arm's JointState. Twist and TwistStamped serve for each other.",
    )
    timeout: float | None = Field(
        0.5,
        gt=0,
        description="Seconds after its last message at which the policy takes over again. "
        "`null` holds that message, for a keyboard node that publishes once for each key.",
    )
    ignore_zero: bool = Field(
        False, description="Zeros start no override and prolong none. For a joystick node that streams them at rest."
    )
    approach_speed: PositiveFloat | Literal["unlimited"] | None = Field(
        None,
        description="How fast absolute positions move to a person's until they have caught up. "
        "By default, a tenth of their range a second.",
    )
    axes: list[NonNegativeInt] = Field(
        default_factory=list, description="For Joy: the axis of each number of the action."
    )
    scale: float | list[float] = Field(
        1.0, description="For Joy: a factor for each axis. A negative one turns it round."
    )
    enable_button: int | None = _button("is held to take over. Without one, any axis off centre does")
    stop_button: int | None = _button("stops the robot")
    arm_button: int | None = _button("releases and arms it")
    confirm_button: int | None = _button("confirms a reset")
    success_button: int | None = _button("marks success")
    failure_button: int | None = _button("marks failure")
    discard_button: int | None = _button("discards the current episode, or else the last")

    @property
    def joy(self) -> bool:
        return (self.type or "").endswith("/Joy") and bool(self.axes or self.buttons())

    def buttons(self) -> dict[str, int]:
        return {name: number for name in BUTTONS if (number := getattr(self, f"{name}_button")) is not None}

    @model_validator(mode="after")
    def _for_joy(self) -> "TeleopSpec":
        if (self.axes or self.buttons()) and not self.joy:
            raise ValueError("`axes` and buttons need `type: sensor_msgs/msg/Joy`")
        if self.joy and self.timeout is None:
            raise ValueError("a Joy needs a `timeout`, or the robot would drive on after the gamepad was lost")
        if len(set(self.buttons().values())) < len(self.buttons()):
            raise ValueError("one button is given two jobs")
        return self
