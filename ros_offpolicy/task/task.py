"""What a topic environment's settings say about its observations and actions. A bag's replay uses it without ROS."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field, model_validator

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.model import validate
from ros_offpolicy.task.act.actuator import Actuator
from ros_offpolicy.task.act.commands import ActionSpec
from ros_offpolicy.task.observe.observer import Observer
from ros_offpolicy.task.observe.reader import ObservationSpec
from ros_offpolicy.task.options import RosOptions
from ros_offpolicy.task.scorer import MessageSpec, SignalSpec


class TaskOptions(RosOptions):
    observations: list[ObservationSpec] = Field(min_length=1, description="What the policy sees, in order.")
    action: Any = Field(description="What it commands: one entry, or a list whose numbers follow each other.")
    reward: SignalSpec | None = Field(None, description="For training. Without it, `success` pays 1.")
    terminated: SignalSpec | None = Field(None, description="When an episode is over for good.")
    success: SignalSpec | Literal["manual"] | None = Field(
        None, description="Whether an episode succeeded. With `manual`, only a person says so."
    )
    signals: list[MessageSpec] = Field(default_factory=list, description="More topics for the functions of a step.")

    @model_validator(mode="after")
    def _entries(self) -> "TaskOptions":
        if isinstance(self.action, list) and self.action:
            self.action = [validate(ActionSpec, entry, f"env_kwargs.action.{i}") for i, entry in enumerate(self.action)]
            if len({entry.topic or entry.server for entry in self.action}) < len(self.action):
                raise ValueError("action: two entries command the same topic; join their fields in one")
        else:
            self.action = validate(ActionSpec, self.action, "env_kwargs.action")
        return self

    def scoring(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("reward", "terminated", "success")}


class Task:
    def __init__(self, spec: TaskOptions) -> None:
        self.spec, self.observer = spec, Observer(spec.observations)
        self.actuators = actuators = _make_actuators(spec, self.observer)
        low, high = (np.concatenate([getattr(own.space, side) for own in actuators]) for side in ("low", "high"))
        self.action_space = spaces.Box(low, high)
        self.observation_space = self.observer.space(self.action_space)
        if np.size(spec.max_action_change or 0) not in (1, len(low)):
            raise SettingsError(f"max_action_change must be one number or {len(low)}")
        actions = [
            f"{own.spec.name or own.name.lstrip('/')}:{label}" if len(actuators) > 1 else label
            for own in actuators
            for label in own.labels
        ]
        self.interface: dict[str, Any] = {"rate": spec.rate, "observations": self.observer.labels(), "actions": actions}

    def resting_action(self) -> np.ndarray:
        rests = [(own.rest(), (own.space.low + own.space.high) / 2) for own in self.actuators]
        return np.concatenate([middle if rest is None else rest for rest, middle in rests]).astype(np.float32)

    def previous_action(self, executed: Any) -> np.ndarray:
        """As it is observed. `executed` is None at an episode's start."""
        action = self.resting_action() if executed is None else executed
        return np.clip(action, self.action_space.low, self.action_space.high)


def _make_actuators(spec: TaskOptions, observer: Observer) -> list[Actuator]:
    listed, actuators = isinstance(spec.action, list), []
    for i, entry in enumerate(spec.action if listed else [spec.action]):
        try:
            own = Actuator(entry, 1 / spec.rate, observer, listed)
            gripper = len(own.labels) == 1 and (listed or own.stop == "last")
            unplaced = entry.topic and own.stop in ("hold", "last") and not (own.placed or gripper)
            if spec.max_action_change and unplaced:
                raise SettingsError(
                    "max_action_change must know where the joints are before the first command: "
                    "give `joints`, observe a JointState with those joints, and use `stop: hold`"
                )
        except SettingsError as error:
            where = f"action{f'.{i}' * listed} ({entry.topic or entry.server})"
            raise SettingsError(f"{where}: {str(error).removeprefix('action: ')}") from error
        actuators.append(own)
    return actuators
