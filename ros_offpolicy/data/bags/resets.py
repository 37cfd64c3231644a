"""A reset that nothing announces: a sensor's stamps go back, or a position jumps."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from ros_offpolicy.data.bags.timeline import Message
from ros_offpolicy.data.bags.transforms import Transform
from ros_offpolicy.task import stamps
from ros_offpolicy.task.observe.sensor import Sensor

_LEAST_JUMP, _TIMES_USUAL = 0.1, 5
"""A jump is at least so many metres or radians, and so many times any move shortly before or after it."""


class _Place(NamedTuple):
    time: int
    stamp: float
    position: tuple[float, ...]


class Resets:
    """`window` is the nanoseconds on each side of a message with which it is compared."""

    def __init__(self, sensor: Sensor, window: float) -> None:
        self.sensor, self._window = sensor, window
        self._past: dict[str, deque[_Place]] = defaultdict(deque)

    def forget(self) -> None:
        self._past.clear()
        if isinstance(self.sensor, Transform):
            self.sensor.forget()

    def shown_by(self, message: Message, coming: Iterable[Message], commanded: Callable[[], float]) -> bool:
        """`commanded` is how far a position command has lately leapt, which a stiff servo follows at once."""
        for name, place in self._places(message).items() if message.topic == self.sensor.topic else ():
            past = self._past[name]
            if past and place.stamp < past[-1].stamp - self._window / 1e9:
                return True
            if past and (moved := _distance(past[-1], place)) > _LEAST_JUMP and moved > _TIMES_USUAL * commanded():
                coming = list(coming)
                after = [place, *filter(None, (self._places(later).get(name) for later in coming))]
                moves = [*_moves(list(past)), *_moves(after)]
                # Where messages were lost, the usual speed covers more ground.
                speed = sum(distance for distance, _ in moves) / max(1, sum(time for _, time in moves))
                if moves and moved > _TIMES_USUAL * max(max(moves)[0], speed * (place.time - past[-1].time)):
                    return True
            past.append(place)
            while past[0].time < place.time - self._window:
                past.popleft()
        return False

    def _places(self, message: Message) -> dict[str, _Place]:
        """By joint or frame."""
        sensor, value = self.sensor, message.value
        if isinstance(sensor, Transform):
            links = {link.child_frame_id.lstrip("/"): link for link in value.transforms}
            found = {frame: (link, _position(link)) for frame, link in links.items() if frame in sensor.chain}
        elif type(value).__name__ == "JointState":
            joints = zip(value.name, value.position, strict=False)
            found = {name: (value, (at,)) for name, at in joints if name in (sensor.joints or value.name)}
        else:
            found = {getattr(getattr(value, "header", None), "frame_id", ""): (value, _position(value))}
        return {name: _Place(message.time, stamps.stamp_of(part), at) for name, (part, at) in found.items()}


def _position(message: Any) -> tuple[float, ...]:
    """Empty for a message that holds none."""
    for name in ("pose", "position", "point", "transform", "translation"):
        inner: Any = getattr(message, name, None)
        if hasattr(inner, "get_fields_and_field_types"):
            return (inner.x, inner.y, inner.z) if name == "translation" else _position(inner)
    if type(message).__name__.startswith(("Point", "Pose")):
        return tuple(getattr(message, axis) for axis in "xyz" if hasattr(message, axis))
    return ()


def _distance(a: _Place, b: _Place) -> float:
    """A joint that wraps round has not moved."""
    distance = math.dist(a.position, b.position)
    return min(distance, abs(distance - math.tau)) if len(a.position) == 1 else distance


def _moves(places: list[_Place]) -> Iterator[tuple[float, int]]:
    return ((_distance(a, b), b.time - a.time) for a, b in pairwise(places))
