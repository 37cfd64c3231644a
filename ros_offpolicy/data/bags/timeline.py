"""A robot's messages in a bag: which topics are its own, and each message on a time that never runs backwards."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.data.bags.files import Bag
from ros_offpolicy.data.bags.sensors import Wiring
from ros_offpolicy.data.bags.types import Types
from ros_offpolicy.task import fields, stamps
from ros_offpolicy.task.options import RosOptions

TICK, JUMP, DAMAGE = " tick", " jump", " damage"
"""In place of a topic: simulated time has advanced, the clock has jumped, or a message could not be decoded."""
_CLOCK = "rosgraph_msgs/msg/Clock"
_TWISTS = {"geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped"}
_PACE_TOLERANCE, _JITTER_SECONDS = 0.05, 0.2


class Message(NamedTuple):
    time: int
    """Nanoseconds since the bag's start."""
    topic: str
    """As the settings write it."""
    value: Any = None
    stamp: float = 0.0
    """What a stamp would have said then."""


def resolved(topic: str, namespace: str) -> str:
    return topic if topic.startswith("/") else f"{namespace.rstrip('/')}/{topic}"


def namespaces(bag: Bag, wiring: Wiring) -> list[str]:
    """Those in which the bag has the robot's sensors and commands."""
    tried = {"/", *(name.rsplit("/", n)[0] or "/" for name in bag.topics for n in range(1, name.count("/") + 1))}
    needed = wiring.types.keys() - wiring.optional - wiring.events
    return sorted(space for space in tried if all(resolved(topic, space) in bag.topics for topic in needed))


class Timeline:
    def __init__(self, bag: Bag, types: Types, wiring: Wiring, namespace: str, options: RosOptions) -> None:
        self.undecoded: Counter[str] = Counter()
        self._written: dict[str, list[str]] = {}
        for topic, kind in wiring.types.items():
            found = bag.topics.get(name := resolved(topic, namespace))
            if found is None and topic not in wiring.optional:
                hint = suggest(name, bag.topics) or "; record it, or import with settings that do without it"
                raise SettingsError(f"the bag has no topic {name}, only {', '.join(sorted(bag.topics))}{hint}")
            if found not in (None, kind) and not (topic in wiring.commands and {found, kind} == _TWISTS):
                raise SettingsError(f"{name} is a {found} in the bag, but a {kind} in the settings")
            if found:
                self._written.setdefault(name, []).append(topic)
        sensors = [resolved(sensor.topic, namespace) for sensor in wiring.sensors if not sensor.latched]
        self._clock = resolved(options.clock_topic, namespace)
        self.assumed: set[str] = set()
        if bag.topics.get(self._clock) == _CLOCK:
            self._written.setdefault(self._clock, [])
        elif options.use_sim_time:
            stamped = [
                name
                for name in sensors
                if name in self._written and hasattr(fields.interface_type(bag.topics[name])(), "header")
            ]
            if not stamped:
                raise SettingsError(f"use_sim_time needs {self._clock}, or a sensor with stamps; the bag has neither")
            self.assumed.add(f"the bag has no {self._clock}, so time follows the stamps on {stamped[0]}")
            self._clock = stamped[0]
        self._bag, self._decode = bag, {name: types.decoder(bag.topics[name]) for name in self._written}
        self._simulated, self._timeout = options.use_sim_time, options.sensor_timeout
        self._tick, self._now = 1e9 / options.rate, 0
        self._latest: int | None = None
        self._paces = {name: _Pace(self._timeout) for name in (self._clock, *sensors)}
        self._source, self._ahead = self._messages(), deque[Message]()

    def __iter__(self) -> Iterator[Message]:
        while message := self._ahead.popleft() if self._ahead else next(self._source, None):
            yield message

    def whole(self) -> bool:
        return self._bag.whole

    def coming(self, topic: str, until: float) -> Iterator[Message]:
        """The topic's next messages, without taking them."""
        seen = 0
        while True:
            if seen == len(self._ahead):
                if not (message := next(self._source, None)):
                    return
                self._ahead.append(message)
            message, seen = self._ahead[seen], seen + 1
            if message.time > until or message.topic == JUMP:
                return
            if message.topic == topic:
                yield message

    def _messages(self) -> Iterator[Message]:
        for name, received, data in self._bag.messages(self._written):
            try:
                value = self._decode[name](data)
            except Exception:  # the generated decoders raise what struct and NumPy do
                self.undecoded[name] += 1
                yield Message(self._now, DAMAGE)
                continue
            stamp = getattr(value, "clock", None) or getattr(getattr(value, "header", None), "stamp", None)
            if not self._simulated:
                step = (
                    self._paces[name].add(stamps.seconds(stamp), received / 1e9) if stamp and name in self._paces else 0
                )
                if self._jumps(received, -self._tick, math.inf) or (step < 0 and name == self._clock):
                    yield Message(self._now, JUMP)
            for topic in self._written[name]:
                yield Message(self._now, topic, value, (self._latest or 0) / 1e9)
            if self._simulated and stamp and name == self._clock:
                jumped = self._jumps(stamp.sec * 10**9 + stamp.nanosec, 0, 1e9 * self._timeout)
                yield Message(self._now, JUMP if jumped else TICK)
        self._require_real_time()

    def _jumps(self, time: int, least: float, most: float) -> bool:
        """Otherwise time advances. Messages that are written a little out of order do not turn it back."""
        step = 0 if self._latest is None else time - self._latest
        if not least <= step <= most:
            self._latest = time
            return True
        if step >= 0:
            self._now, self._latest = self._now + step, time
        return False

    def _require_real_time(self) -> None:
        """The clock says how fast the robot's time ran; without one, the sensors' stamps do."""
        name, pace = next(((name, pace) for name, pace in self._paces.items() if pace.real), ("", None))
        if pace and abs(pace.stated - pace.real) > _PACE_TOLERANCE * pace.real + _JITTER_SECONDS:
            raise SettingsError(
                f"the time on {name} ran at {pace.stated / pace.real:.2f} seconds a second ({pace.stated:.1f} s in "
                f"{pace.real:.1f} s), but without use_sim_time ticks follow the recorder's, at 1, and would have the "
                f"wrong length; add use_sim_time:=true"
            )


class _Pace:
    """The seconds that a topic's times have advanced, and the real ones that this took. Pauses are left out."""

    def __init__(self, timeout: float) -> None:
        self.stated = self.real = 0.0
        self._timeout, self._last = timeout, (0.0, 0.0)

    def add(self, stamp: float, received: float) -> float:
        """Returns how far the stamp is from the one before."""
        stated, real = stamp - self._last[0], received - self._last[1]
        # A leap is a clock that was set, or a second publisher on another clock.
        if self._last[0] and 0 <= real <= self._timeout and 0 < abs(stated) <= self._timeout:
            self.stated, self.real = self.stated + stated, self.real + real
        if stated:
            self._last = stamp, received
        return stated
