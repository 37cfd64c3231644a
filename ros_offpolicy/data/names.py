"""A name for each number of an observation and of an action, from the labels in a run's interface."""

import math
import re

from ros_offpolicy.core.spaces import Spaces

_SUFFIXES = {"position": "pos", "velocity": "vel", "effort": "effort"}
_AXES = {
    **dict.fromkeys(("position", "linear", "angular", "translation", "force", "torque"), "xyz"),
    **dict.fromkeys(("orientation", "rotation"), "xyzw"),
    "pose": ["x", "y", "z", "qx", "qy", "qz", "qw"],
}


def action_names(spaces: Spaces) -> list[str]:
    """A joint's absolute position is `JOINT.pos`, by which name LeRobot commands it."""
    size, labels = math.prod(spaces.action.shape), spaces.interface.get("actions", ())
    if len(labels) != size:
        return [f"action.{i}" for i in range(size)]
    measured = {str(label).rpartition(":position:")[2] for label in spaces.interface.get("observations", ())}
    names = []
    for i, label in enumerate(labels):
        *path, joint = label.split(":")
        commands_position = i in spaces.positions or path[-1:] in (["positions"], ["position"]) or "grip" in joint
        names.append(f"{joint}.pos" if commands_position and joint in measured else label.partition("+")[0])
    return names


def observation_names(spaces: Spaces, key: str) -> list[str]:
    """Labels do not say how long an entry is, so all but one must show it by their field. Else they are numbered."""
    size, entries = math.prod(spaces.inputs[key].shape), []
    for label in spaces.interface.get("observations", ()):
        own_key, name, field = re.fullmatch(r"(?:([^:=]*)=)?([^:]*):?(.*)", str(label), re.DOTALL).groups()  # type: ignore[union-attr]
        if not field.startswith("image") and (own_key or ("state" if spaces.keyed else key)) == key:
            entries.append((name, _parts(spaces, name, field)))
    left = size - sum(len(parts) for _, parts in entries)
    unknown = [name for name, parts in entries if not parts]
    if entries and (left == len(unknown) or (len(unknown) == 1 and left > 0)):
        rest = [[f"{name}.{i}" for i in range(left)] if left > len(unknown) else [name] for name in unknown]
        names = [name for _, parts in entries for name in parts or rest.pop(0)]
        if len(set(names)) == size:
            return names
    return [f"{key}.{i}" for i in range(size)]


def _parts(spaces: Spaces, name: str, field: str) -> list[str]:
    quantity, _, joint = field.partition(":")
    if (name, field) == ("previous", "action"):
        return [f"previous.{action}" for action in action_names(spaces)]
    if joint and quantity in _SUFFIXES:
        return [f"{joint}.{_SUFFIXES[quantity]}"]
    path = field.rpartition(":")[2].split(".")
    if path[-1] in ("x", "y", "z", "w", "yaw"):
        return [".".join([name, *path[-2:]])]
    kind = [] if path[-1] in ("position", "pose") else path[-1:]
    return [".".join([name, *kind, axis]) for axis in _AXES.get(path[-1], ())]
