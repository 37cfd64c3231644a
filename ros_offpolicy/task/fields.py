"""Message types by name, and their numbers by dotted path, such as `twist.twist.linear.x` or `data.2`."""

import contextlib
import importlib
import math
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError, suggest

other_types: ContextVar[Callable[[str], Any] | None] = ContextVar("other_types", default=None)
"""While a bag is read: from a message type's name to a class like rclpy's, or to None for an installed one."""


@contextlib.contextmanager
def taking_types(types: Callable[[str], Any]) -> Iterator[None]:
    token = other_types.set(types)
    try:
        yield
    finally:
        other_types.reset(token)


def interface_type(name: str, kind: str = "msg") -> Any:
    """The class of `package/msg/Name`, or of `package/Name`."""
    parts, other = name.split("/"), other_types.get()
    if other and kind == "msg" and (found := other(f"{parts[0]}/msg/{parts[-1]}")):
        return found
    try:
        if len(parts) < 2 or parts[1:-1] not in ([], [kind]):
            raise ValueError(f"expected package/{kind}/Name")
        return getattr(importlib.import_module(f"{parts[0]}.{kind}"), parts[-1])
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(
            f"cannot find the ROS type '{name}': {error}; is its package installed and sourced?"
        ) from error


def type_name(kind: Any) -> str:
    return "/".join([*kind.__module__.split(".")[:2], kind.__name__])


def _is_message(value: Any) -> bool:
    return hasattr(value, "get_fields_and_field_types")


def parts(path: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", path)


def _inside(value: Any, part: str, path: str, grow: str | None = None) -> Any:
    """With `grow`, the element type of a list, a list that is too short is made longer."""
    if not _is_message(value):
        if not part.isdigit() or not hasattr(value, "__len__"):
            raise SettingsError(f"the field '{path}' has nothing called '{part}'")
        while grow and len(value) <= int(part):
            value.append(interface_type(grow)() if "/" in grow else 0.0 if grow in ("float", "double") else 0)
        return value[int(part)]
    if part == "yaw" and type(value).__name__ == "Quaternion":
        return yaw(value)
    if part not in (names := value.get_fields_and_field_types()):
        raise SettingsError(
            f"{type(value).__name__} has no field '{part}', only {', '.join(names)}{suggest(part, names)}"
        )
    return getattr(value, part)


def read(message: Any, path: str) -> Any:
    """Raises IndexError if the path leads past the end of a list."""
    for part in parts(path):
        message = _inside(message, part, path)
    return message


def write(message: Any, path: str, value: Any) -> None:
    element, declared = None, ""
    for part in parts(path):
        holder, message = message, _inside(message, part, path, element)
        declared = holder.get_fields_and_field_types().get(part, "") if _is_message(holder) else ""
        element = match[1] if (match := re.match(r"sequence<([\w/]+)", declared)) else None
    if isinstance(message, bool | int | np.integer) and not isinstance(value, bool):
        value = float(value) > 0.5 if isinstance(message, bool) else round(float(value))
    elif isinstance(message, float | np.floating):
        value = float(value)
    elif isinstance(value, list) and re.match(r"(sequence<)?(float|double)", declared):
        value = [float(item) for item in value]  # Humble takes no int for a float
    elif isinstance(message, str):
        value = str(value)
    elif not isinstance(message, bool) and not isinstance(value, list):
        raise SettingsError(f"the field '{path}' is no single number")
    if not _is_message(holder):
        holder[int(part)] = value
    elif part == "yaw" and type(holder).__name__ == "Quaternion":
        holder.x, holder.y, holder.z, holder.w = 0.0, 0.0, math.sin(value / 2), math.cos(value / 2)
    else:
        setattr(holder, part, value)


def numbers(value: Any) -> np.ndarray:
    """All the numbers in a field, in the order of their declaration. Headers and text are left out."""
    if _is_message(value):
        value = [getattr(value, name) for name in value.get_fields_and_field_types() if name != "header"]
    if isinstance(value, list):
        return np.concatenate(
            [np.zeros(0, np.float32), *(numbers(item) for item in value if not isinstance(item, str))]
        )
    if isinstance(value, str):
        raise SettingsError("a field that holds text cannot be observed")
    return np.array(bytearray(value) if isinstance(value, bytes) else value, np.float32).ravel()


def yaw(q: Any) -> float:
    return math.atan2(2 * (q.w * q.z + q.x * q.y), 1 - 2 * (q.y**2 + q.z**2))
