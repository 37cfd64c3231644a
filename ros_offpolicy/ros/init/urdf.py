"""The limits of joints in a URDF. The libraries for URDF skip its ros2_control tags, and bring meshes along."""

import math
from typing import Any, NamedTuple
from xml.etree import ElementTree


class Limits(NamedTuple):
    """Each is None where the description does not say."""

    low: float | None = None
    high: float | None = None
    speed: float | None = None


def limits_in(urdf: str) -> dict[str, Limits]:
    """Where a position's command interface has narrower bounds than its joint, those hold. Empty if it is no XML."""
    try:
        robot = ElementTree.fromstring(urdf.strip())
    except ElementTree.ParseError:
        return {}
    commanded = {
        joint.get("name"): {
            part.get("name"): _number(part.text) for part in joint.findall("command_interface[@name='position']/param")
        }
        for joint in robot.findall("ros2_control/joint")
    }
    found = {}
    for joint in robot.findall("joint"):
        stated = next((limit.attrib for limit in joint.findall("limit")), {})
        bounded, narrower = joint.get("type") != "continuous", commanded.get(joint.get("name"), {})
        low, high = (
            choose(
                [own for own in (_number(stated.get(side)) if bounded else None, narrower.get(end)) if own is not None],
                default=None,
            )
            for choose, side, end in ((max, "lower", "min"), (min, "upper", "max"))
        )
        ends = (None, None) if low is not None and high is not None and low >= high else (low, high)
        speed = max(0, _number(stated.get("velocity")) or 0) or None
        found[joint.get("name", "")] = Limits(*map(_shortened, (*ends, speed)))
    return found


def _number(text: Any) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except (TypeError, ValueError):
        return None


def _shortened(number: float | None) -> float | None:
    """To six decimals at most, which is far below any encoder's step."""
    return number and round(number, 6)
