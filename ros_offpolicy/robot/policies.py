"""What `evaluate` and `deploy` are given: a policy file, or all that `base_policy` takes."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.loading import policy_file
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import BASE_ACTION, Arrays
from ros_offpolicy.core.view import View
from ros_offpolicy.robot.agents import Agents
from ros_offpolicy.robot.base import change_of_base, is_file, label_for
from ros_offpolicy.robot.base.onnx_file import is_ours, open_any
from ros_offpolicy.robot.make_env import load_base
from ros_offpolicy.robot.safety import Safety


class BaseAlone(Policy):
    def __init__(self, base: Any, view: View) -> None:
        self.base, self.view, self.spaces, self.version = base, view, view.spaces, 0
        self.inputs, self.outputs = [BASE_ACTION], ["action"]

    def run(self, outputs: list[str], inputs: Arrays) -> list[np.ndarray]:
        return [inputs[BASE_ACTION]]


class Policies:
    """For one robot. Code is imported only if the settings or the command name it, never because a file does."""

    def __init__(self, settings: Settings, agents: Agents, safety: Safety | None = None) -> None:
        self._settings, self._agents, self._robot, self._safety = settings, agents, agents.spaces, safety or Safety()
        self._base: Any = None

    def load(self, source: str, may_import: bool = True) -> Policy:
        if not (is_file(source) or may_import):
            raise SettingsError(f"a running node imports nothing, and calls no server; start one with policy:={source}")
        if is_file(source) and (policy := _ours(source := policy_file(source))):
            return self.attach(policy)
        spec = self._settings.base_policy
        if not (spec and _same(spec.source, source)):  # its units and names say nothing about another
            spec = BasePolicy(source=source, **spec.model_dump(include={"timeout"}) if spec else {})
        view = View.of(self._settings, self._robot)
        return BaseAlone(load_base(spec, view, self._agents, self._safety), view)

    def attach(self, policy: Policy) -> Policy:
        settings, label = self._settings, policy.spaces.base
        policy.attach(self._robot, settings.hyperparameters.frame_stack or 1)
        if not (label and BASE_ACTION in policy.inputs):
            return policy
        if not settings.base_policy:
            name = label.partition("@")[0]
            raise SettingsError(f"this policy corrects {name}, which it does not contain; give that as base_policy")
        self._require_same(label, label_for(settings.base_policy))  # before any code is imported
        policy.base = self._base = self._base or load_base(
            settings.base_policy, policy.view, self._agents, self._safety
        )
        self._require_same(label, self._base.label)
        return policy

    def _require_same(self, then: str, now: str) -> None:
        if change := change_of_base(then, now, self._settings.same_task_despite):
            raise SettingsError(f"the policy was trained on another base policy: {change}")


def _same(source: str, other: str) -> bool:
    with contextlib.suppress(SettingsError, OSError):
        return source == other or Path(policy_file(source)).samefile(Path(other).expanduser())
    return False


def _ours(file: str) -> Policy | None:
    """None for an ONNX file without our metadata."""
    try:
        return Policy.load(file)
    except SettingsError:
        if not Path(file).expanduser().is_file() or is_ours(open_any(Path(file).expanduser())):
            raise
    return None
