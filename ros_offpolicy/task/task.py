"""A robot as its YAML describes it. A live robot, a bag and a dataset all go through this."""

from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task.act.actuator import Actuator
from ros_offpolicy.task.act.cartesian import Cartesian
from ros_offpolicy.task.act.homing import Homing
from ros_offpolicy.task.observe.observer import Observer
from ros_offpolicy.task.options import TaskOptions


class Task:
    """Wrong settings are refused here, before ROS is needed. `checking` lets those pass that `check` can measure."""

    def __init__(self, spec: TaskOptions, checking: bool = False) -> None:
        self.spec, self.observer, period = spec, Observer(spec.observations), 1 / spec.rate
        self.actuator = actuator = Actuator(spec.action, period, self.observer, spec.max_action_change, spec.teleop)
        self.homing = Homing(spec.reset, actuator, self.observer, period) if spec.reset and spec.reset.home else None
        self.action_space, self.observation_space = actuator.space, self.observer.space(actuator.space)
        self.interface: dict[str, Any] = {
            "rate": spec.rate,
            "observations": self.observer.labels(),
            "actions": actuator.labels,
        }
        self.unreferenced = {
            entry.name: entry.steps
            for entry in actuator.entries
            if isinstance(entry.steps, Cartesian) and entry.steps.lacks_reference()
        }
        if self.unreferenced and not checking:
            raise SettingsError(
                f"action ({', '.join(self.unreferenced)}): a rotation needs `limits.reference`, the quaternion from "
                "which its limits count. Put the arm there, and `ros-offpolicy check` prints the line to paste"
            )

    def observe(self, executed: Any) -> tuple[Any, dict[str, Any]]:
        """The observation, and the messages that it was made from. `executed` is None at an episode's start."""
        space = self.action_space
        return self.observer(
            lambda: np.clip(self.actuator.rest() if executed is None else executed, space.low, space.high)
        )
