"""Settings as ROS parameters, under their dotted names."""

import array
from collections.abc import Callable
from typing import Any

import rclpy
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import Settings, flatten

_RCLPYS_OWN = ("start_type_description_service", "qos_overrides.")


def read_overrides(name: str, namespace: str) -> tuple[str, dict[str, Any]]:
    """The name that remapping gives such a node, and the settings that `--ros-args` gives it."""
    probe = rclpy.create_node(
        name, namespace=namespace, automatically_declare_parameters_from_overrides=True, start_parameter_services=False
    )
    values = {key: parameter.value for key, parameter in probe.get_parameters_by_prefix("").items()}
    name, remapped = probe.get_name(), probe.get_namespace().strip("/")
    probe.destroy_node()
    if not values.get("use_sim_time"):
        values.pop("use_sim_time", None)  # every node has it
    if remapped != namespace.strip("/"):
        values.setdefault("namespace", remapped)
    own = {key: value for key, value in values.items() if not key.startswith(_RCLPYS_OWN)}
    return name, {key: list(value) if isinstance(value, array.array) else value for key, value in own.items()}


def declare(node: Node, settings: Settings) -> None:
    """Show the scalar settings, read-only. Those that are `Live` must have been declared before."""
    for name, value in flatten(settings.model_dump()).items():
        if isinstance(value, bool | int | float | str) and not node.has_parameter(name):
            node.declare_parameter(name, value, ParameterDescriptor(read_only=True), ignore_override=True)


class Live:
    """Parameters that are set through `change`, which may raise SettingsError."""

    def __init__(self, node: Node, change: Callable[[str, Any], None]) -> None:
        self._node, self._change = node, change
        self._names: set[str] = set()
        node.add_on_set_parameters_callback(self._on_set)

    def declare(self, values: dict[str, Any]) -> None:
        for name in values.keys() - self._names:
            descriptor = ParameterDescriptor(dynamic_typing=True)
            self._node.declare_parameter(name, values[name], descriptor, ignore_override=True)
            self._names.add(name)  # only now, because declaring calls back too

    def _on_set(self, parameters: list[Any]) -> SetParametersResult:
        try:
            for parameter in parameters:
                if parameter.name in self._names:
                    self._change(parameter.name, parameter.value)
                    log.info(f"{parameter.name} is now {parameter.value}")
        except SettingsError as error:
            log.warning(f"refused a change: {error}")
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)
