"""A base policy that is Python: a function from an observation to an action, or a class whose instance is one."""

from typing import Any

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.robot.base import Description


class PythonCode:
    def __init__(self, name: str, label: str) -> None:
        self.description = Description(label=label, is_code=True)
        self.keyed = False
        """Whether even an observation whose only key is `observation` is a Dict."""
        self._name, self._named = name, resolve(name, "base_policy")
        self._instances: dict[int, Any] = {}

    def open(self, agent: int) -> None:
        if agent not in self._instances:
            self._instances[agent] = self._named() if isinstance(self._named, type) else self._named
        if not callable(self._instances[agent]):
            raise SettingsError(
                f"base_policy: {self._name} is neither a function nor a class with __call__(observation)"
            )

    def __call__(self, agent: int, observation: dict[str, Any], first: bool) -> Any:
        instance = self._instances[agent]
        if first and hasattr(instance, "reset"):
            instance.reset()
        return instance(observation if self.keyed or [*observation] != ["observation"] else observation["observation"])
