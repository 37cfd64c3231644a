"""`relative_to`: an action as a step from what is measured now, within the command's `limits`."""

import re
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.observe.reader import Reader, box

_MEASURED = {"current", "measured", "actual", "feedback", "state", "states", "odom", "tool", "tcp", "ee", "eef"}
_COMMANDED = {"command", "commands", "cmd", "target", "goal", "desired", "reference", "setpoint", "leader", "planned"}


class Offsets:
    """For joints, and for another controller's command. A position is one number for each of the action's."""

    def __init__(self, spec: ActionSpec, base: Reader) -> None:
        self.base, size = base, base.space.shape[0]
        if base.image or (spec.joints and base.spec.joints and spec.joints != base.spec.joints):
            raise SettingsError(f"its joints are {spec.joints}, but those of '{base.name}' are {base.spec.joints}")
        if (given := len(spec.joints or ()) or max(np.size(spec.low), np.size(spec.high))) not in (1, size):
            raise SettingsError(f"it has {given} numbers, but the observation '{base.name}' has {size}")
        self._bound(spec, size)
        bounds = {"low": self.space.low.tolist(), "high": self.space.high.tolist()}
        self.for_writer = spec.model_copy(update={"joints": spec.joints or base.spec.joints, **bounds})

    def position(self, message: Any) -> np.ndarray:
        return self.base.values(message).astype(float)

    def step(self, message: Any, action: np.ndarray, resuming: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The command, and the part of the action that is in it. `resuming` is for the first after a stop."""
        at = self.position(message)
        command = self._within(at + action, at)
        return command, np.where(command == at + action, action, command - at)

    def towards(self, message: Any, command: np.ndarray) -> np.ndarray:
        """The action that would give a command."""
        return self.difference(self.position(message), command)

    def difference(self, position: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The step from what the base observation holds to a command."""
        return target - position

    def _within(self, wanted: np.ndarray, at: np.ndarray) -> np.ndarray:
        """Outside the limits, only inward moves pass."""
        return np.clip(wanted, np.minimum(self.limits.low, at), np.maximum(self.limits.high, at))

    def _bound(self, spec: ActionSpec, size: int) -> None:
        assert spec.limits
        lead = np.max(spec.max_lead or 0)
        self.space = box(spec.low, spec.high, size, "bounds")
        self._ahead = np.minimum(self.space.low, -lead), np.maximum(self.space.high, lead)
        """How far a command may be from the measurement."""
        self.limits = box(spec.limits.low, spec.limits.high, size, "limits")
        if (self.space.low > 0).any() or (self.space.high < 0).any():
            raise SettingsError(
                "`low` and `high` bound the step, so 0 must lie between them; `limits` bound the command"
            )


def is_a_measurement(reader: Reader) -> bool:
    """A measured pose and a commanded one have the same type, so only the topic's name can spare the question."""
    words = set(re.findall(r"[a-z]+", reader.spec.topic.lower()))
    may_be = reader.kind.__name__ not in ("JointTrajectory", "Float64MultiArray") and words.isdisjoint(_COMMANDED)
    return bool(reader.spec.transform) or (may_be and not words.isdisjoint(_MEASURED))
