"""The `teleop` block: a person's commands, which replace the policy's."""

import math
import os
import time
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator
from rclpy.qos import qos_profile_sensor_data

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.model import Model
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.actuator import Actuator
from ros_offpolicy.task.act.commands import Writer

_TWISTS = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")
_LOOK_SECONDS = 0.1
_IDLE_SECONDS = 2.0
BUTTONS = ("enable", "stop", "arm", "confirm", "success", "failure", "discard")


def _button(does: str) -> Any:
    return Field(None, ge=0, description=f"For Joy: the button that {does}.")


class TeleopSpec(Model):
    topic: str = Field(description="While this is published, it replaces the policy's action.")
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
        return (self.type or "").endswith("/Joy") and bool(self.axes or self._buttons())

    def _buttons(self) -> list[int]:
        return [number for name in BUTTONS if (number := getattr(self, f"{name}_button")) is not None]

    @model_validator(mode="after")
    def _for_joy(self) -> "TeleopSpec":
        if (self.axes or self._buttons()) and not self.joy:
            raise ValueError("`axes` and buttons need `type: sensor_msgs/msg/Joy`")
        if self.joy and self.timeout is None:
            raise ValueError("a Joy needs a `timeout`, or the robot would drive on after the gamepad was lost")
        if len(set(self._buttons())) < len(self._buttons()):
            raise ValueError("one button is given two jobs")
        return self


class Teleop:
    """A message is a command for the first entry of the action; a JointState, for each that has those joints."""

    def __init__(self, ros: Connection, spec: TeleopSpec, actuators: list[Actuator]) -> None:
        self._node = node = ros.node
        self._spec, self._actuators, self.topic = spec, actuators, node.resolve_topic_name(spec.topic)
        self._type = fields.type_name(fields.interface_type(spec.type or actuators[0].spec.type))
        self._writers = {name: self._reading(name) for name in (_TWISTS if self._type in _TWISTS else [self._type])}
        self._subscription: Any = None
        self._published: set[str] = set()
        self._latest: tuple[float, Any] = (-math.inf, None)
        self._zeros = (0.0, -math.inf)
        """When the present run of zero messages began, and its latest one came."""
        # A process can take a topic as only one type, so the publisher's is awaited, if the graph will show it.
        if len(self._writers) == 1 or os.environ.get("ROS_DISCOVERY_SERVER"):
            self._subscribe(self._type)
        node.create_timer(_LOOK_SECONDS, self._follow_publishers)

    def action(self) -> Any:
        """The other entries rest. One whose position is not known is NaN, and gets no command."""
        heard_at, commands = self._latest
        if time.monotonic() - heard_at >= (self._spec.timeout or math.inf):
            return None
        parts = [own.action_for(commands[own]) if own in commands else own.rest() for own in self._actuators]
        unknown = [np.full(own.space.shape, math.nan) for own in self._actuators]
        return np.concatenate([none if part is None else part for part, none in zip(parts, unknown, strict=True)])

    def forget(self) -> None:
        """A held key must not drive on after a stop or a reset."""
        if self._spec.timeout is None:
            self._latest = (-math.inf, None)

    def warnings(self) -> list[str]:
        (first, last), found = self._zeros, []
        if last - first > _IDLE_SECONDS and time.monotonic() - last < _IDLE_SECONDS and not self._spec.ignore_zero:
            found.append(
                f"{self.topic} streams zeros, which override the policy and count as demonstrations; "
                "if nobody is steering, set teleop.ignore_zero: true"
            )
        return found + [f"{self.topic} is ignored as {name}; it is taken as {self._type}" for name in self._unheard()]

    def _reading(self, name: str) -> dict[Actuator, Writer]:
        kind, first = fields.interface_type(name), self._actuators[0]
        if (
            kind.__name__ == "JointState"
            and first.joints
            and (first.kind is not kind or (first.positional and self._actuators[1:]))
        ):
            position: dict[str, Any] = {"fields": None, "constants": {}}
            return {own: own.writer.of(kind, position) for own in self._actuators if own.joints and own.positional}
        try:
            return {first: first.writer.of(kind)}
        except SettingsError as error:
            raise SettingsError(
                f"teleop: a {kind.__name__} is no command for {first.name}; a Joy needs `axes` ({error})"
            ) from error

    def _unheard(self) -> list[str]:
        return sorted(self._published - {self._type})

    def _follow_publishers(self) -> None:
        published = {info.topic_type for info in self._node.get_publishers_info_by_topic(self.topic)}
        if usable := sorted(published & self._writers.keys(), key=lambda name: name != self._type):
            self._subscribe(usable[0])
        if self._published and not published:
            self.forget()
        self._published = published

    def _subscribe(self, name: str) -> None:
        if self._subscription and name == self._type:
            return
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        self._type = name
        self._subscription = self._node.create_subscription(
            fields.interface_type(name), self._spec.topic, self._on_message, qos_profile_sensor_data
        )

    def _on_message(self, message: Any) -> None:
        now, (first, last) = time.monotonic(), self._zeros
        action = {own: writer.action(message) for own, writer in self._writers[self._type].items()}
        if any(map(np.any, action.values())):
            self._latest, self._zeros = (now, action), (0.0, -math.inf)
            return
        self._zeros = (first if now - last < 1 else now, now)
        self._latest = (self._latest[0] if self._spec.ignore_zero else now, action)
        if self._spec.ignore_zero:
            self.forget()
