"""The time stamps in messages."""

from typing import Any

import numpy as np

from ros_offpolicy.task import fields


def seconds(stamp: Any) -> float:
    return stamp.sec + stamp.nanosec / 1e9


def stamp_of(message: Any) -> float:
    """0 for a message that has none."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    return 0.0 if stamp is None else seconds(stamp)


def stamped_parts(message: Any) -> list[Any]:
    """Those that a command's time goes into. A trajectory's stamp stays zero, which means "start now"."""
    parts = (message, *(getattr(message, name) for name in message.get_fields_and_field_types()))
    return [part for part in parts if hasattr(getattr(part, "header", None), "stamp") and not _starts_now(part)]


def restamp(message: Any, stamp: Any) -> Any:
    for part in stamped_parts(message):
        part.header.stamp = stamp
    return message


def _starts_now(part: Any) -> bool:
    return type(part).__name__.endswith("JointTrajectory") and not stamp_of(part)


class Repeats:
    """Tells a driver that is stuck on one message from one that never stamps, or whose clock is coarse."""

    def __init__(self) -> None:
        self._sources: dict[Any, tuple[Any, float, bool]] = {}
        """Each one's last message and stamp, and whether its stamps have ever advanced."""

    def __call__(self, message: Any) -> bool:
        if not (stamp := stamp_of(message)):
            return False
        source = tuple(message.name) if type(message).__name__ == "JointState" else None
        last, last_stamp, advanced = self._sources.get(source, (None, stamp, False))
        self._sources[source] = message, stamp, advanced or stamp != last_stamp
        if not (advanced and stamp == last_stamp):
            return False
        return np.array_equal(fields.numbers(message), fields.numbers(last), equal_nan=True)
