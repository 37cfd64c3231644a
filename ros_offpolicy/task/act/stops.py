"""What an entry's numbers are, as far as its settings show, and which stop is therefore safe."""

import re
from typing import Literal

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.act.writer import Writer
from ros_offpolicy.task.observe.reader import Reader

Quantity = Literal["position", "velocity", "effort", ""]
_WORDS: dict[Quantity, set[str]] = {
    "position": {"position", "positions", "pose", "pose2d", "point", "orientation", "translation", "rotation"},
    "velocity": {"velocity", "velocities", "displacements", "speed", "twist"},
    "effort": {"effort", "force", "torque", "wrench"},
}


def quantity_of(spec: ActionSpec, writer: Writer, base: Reader | None) -> tuple[Quantity, str]:
    """The quantity, and what in the settings shows it. A plain array may show nothing."""
    written = [writer.kind.__name__.lower(), *(part for path in writer.paths for part in fields.parts(path))]
    excludes_zero = spec.joints and not base and ((writer.space.low > 0) | (writer.space.high < 0)).any()
    signs = {
        "its fields": ["twist"] if writer.twist else written,
        "what it is relative to": fields.parts(base.field) if base else [],
        "`max_lead`": ["position"] if spec.max_lead else [],
        "the controller's name": re.findall(r"([a-z]+)_controller", spec.topic or "")[-1:],
        "joint bounds that exclude 0": ["position"] if excludes_zero else [],
    }
    for sign, words in signs.items():
        for quantity, known in _WORDS.items():
            if not known.isdisjoint(words):
                return quantity, sign
    return "", ""


def choose_stop(spec: ActionSpec, writer: Writer, quantity: Quantity, sign: str) -> str | list[float]:
    """`zero`, `hold`, `last` or values. Zero would throw an arm to its zero pose, and hold keep a wheel turning."""
    stop = spec.stop
    if isinstance(stop, list) and len(stop) != len(writer.paths):
        raise SettingsError(f"`stop` has {len(stop)} values, but commands have {len(writer.paths)}")
    if quantity == "position" and stop == "zero":
        raise SettingsError(
            f"`stop: zero` would send it to the position 0 at once, since it commands positions (judging by {sign}); "
            "use `hold`, or list the values if that is meant"
        )
    if (quantity == "velocity" and stop in ("hold", "last")) or (quantity == "effort" and stop == "hold"):
        raise SettingsError(
            f"`stop: {stop}` is for positions, but it commands a {quantity} (judging by {sign}); use `zero` or values"
        )
    if stop:
        return stop
    if quantity == "effort":
        raise SettingsError(
            "say how efforts stop: `stop: zero` if the controller compensates gravity, or else the values that hold "
            "the robot. With no effort, an arm falls"
        )
    if quantity == "position" and sign != "joint bounds that exclude 0":
        return "hold"
    if quantity == "velocity" and (writer.twist or writer.array):
        return "zero"
    raise SettingsError(
        f"say how a {writer.kind.__name__} stops: `stop: zero` for velocities, `stop: hold` for positions, "
        "or values. Efforts of zero let an arm fall"
    )
