"""The `env_kwargs` of every ROS environment, and those of a topic environment."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from ros_offpolicy.core.model import Model, validate
from ros_offpolicy.core.settings import Namespace
from ros_offpolicy.task.act.options import ActionSpec, ResetSpec, TeleopSpec
from ros_offpolicy.task.observe.reader import ObservationSpec
from ros_offpolicy.task.scorer import MessageSpec, SignalSpec


class RosOptions(Model):
    rate: float = Field(
        10.0,
        ge=1e-4,
        le=10_000,
        description="Ticks a second, on ROS time. Keep it at or below the slowest sensor's rate.",
    )
    sensor_timeout: float = Field(
        0.5, gt=0, description="Seconds of silence on a sensor that stop the robot. Keep it above two of its periods."
    )
    command_timeout: PositiveFloat | None = Field(
        0.5,
        description="Seconds for which the acting code may be unresponsive while a command stands. "
        "Raise it for a slow reward function; `null` turns it off.",
    )
    max_action_change: PositiveFloat | list[PositiveFloat] | None = Field(
        None,
        description="The most that an action may differ from the one before, also a person's. "
        "It replaces the default speed limit of absolute positions.",
    )
    max_episode_steps: PositiveInt | None = Field(None, description="Truncates each episode, except in deployment.")
    autostart: bool = Field(False, description="Move without being armed.")
    topic_namespace: Namespace | None = Field(
        None, description="The namespace of relative topic names; `/` for a robot that has none."
    )
    use_sim_time: bool = Field(False, description="Follow `clock_topic`, not the wall clock.")
    clock_topic: str = Field("/clock", description="Relative, if each simulator has its own.")
    simulator: list[str] = Field(
        default_factory=list, description="A command to run beside the robot, in `topic_namespace`."
    )


class TaskOptions(RosOptions):
    observations: list[ObservationSpec] = Field(min_length=1, description="What the policy sees, in order.")
    action: Any = Field(description="What it commands: one entry, or a list whose numbers follow each other.")
    reward: SignalSpec | None = Field(
        None, description="For training. Without it, `success` pays 1 and ends the episode."
    )
    terminated: SignalSpec | None = Field(None, description="When an episode is over for good.")
    success: SignalSpec | Literal["manual"] | None = Field(
        None, description="Whether an episode succeeded. With `manual`, only a person says so."
    )
    signals: list[MessageSpec] = Field(default_factory=list, description="More topics for the functions of a step.")
    reset: ResetSpec | None = Field(None, description="`manual`, or the keys below. Left out, episodes just follow on.")
    teleop: TeleopSpec | None = Field(None, description="Human override.")

    @field_validator("reset", mode="before")
    @classmethod
    def _manual(cls, value: Any) -> Any:
        return {} if value == "manual" else value

    @model_validator(mode="after")
    def _entries(self) -> "TaskOptions":
        if any(signal and signal.classifier for signal in (self.reward, self.terminated)):
            raise ValueError("a `classifier` is for `success`")
        if isinstance(self.action, list) and self.action:
            self.action = [validate(ActionSpec, entry, f"env_kwargs.action.{i}") for i, entry in enumerate(self.action)]
            if len({entry.topic or entry.server for entry in self.action}) < len(self.action):
                raise ValueError("action: two entries command the same topic; join their fields in one")
        else:
            self.action = validate(ActionSpec, self.action, "env_kwargs.action")
        if getattr(self.action, "server", None) and self.teleop and (self.teleop.axes or not self.teleop.joy):
            raise ValueError("teleop needs an action that is a `topic`, since a step waits for its goal")
        return self
