"""A robot's messages in a bag: which topics are its own, and each message on a time that never runs backwards."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.data.bags.files import Bag
from ros_offpolicy.data.bags.sensors import Wiring
from ros_offpolicy.data.bags.types import Types
from ros_offpolicy.task import stamps
from ros_offpolicy.task.options import RosOptions

JUMP = " jump"
_TWISTS = {"geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped"}


class Message(NamedTuple):
    time: int
    topic: str
    """As the settings write it."""
    value: Any


def resolved(topic: str, namespace: str) -> str:
    return topic if topic.startswith("/") else f"{namespace.rstrip('/')}/{topic}"


def namespaces(bag: Bag, wiring: Wiring) -> list[str]:
    """Those in which the bag has all the topics that are needed."""
    tried = {"/", *(name.rsplit("/", n)[0] or "/" for name in bag.topics for n in range(1, name.count("/") + 1))}
    return sorted(own for own in tried if all(resolved(topic, own) in bag.topics for topic in wiring.needed))


class Timeline:
    def __init__(self, bag: Bag, types: Types, wiring: Wiring, namespace: str, options: RosOptions) -> None:
        self.undecoded: Counter[str] = Counter()
        self._written: dict[str, list[str]] = {}
        for topic, kind in wiring.types.items():
            found = bag.topics.get(name := resolved(topic, namespace))
            if found is None and topic in wiring.needed:
                raise SettingsError(
                    f"the bag has no topic {name}, only {', '.join(sorted(bag.topics))}{suggest(name, bag.topics)}"
                )
            if found not in (None, kind) and not (topic in wiring.commands and {found, kind} == _TWISTS):
                raise SettingsError(f"{name} is a {found} in the bag, but a {kind} in the settings")
            if found:
                self._written.setdefault(name, []).append(topic)
        self._bag, self._decode = bag, {name: types.decoder(bag.topics[name]) for name in self._written}
        self._clock = options.clock_topic if options.use_sim_time else None
        self._repeats = {sensor.topic: stamps.Repeats() for sensor in wiring.sensors if not sensor.latched}
        self._tick, self._timeout = 1e9 / options.rate, 1e9 * options.sensor_timeout
        self._source, self._ahead = self._messages(), deque[Message]()

    def __iter__(self) -> Iterator[Message]:
        while message := self._ahead.popleft() if self._ahead else next(self._source, None):
            yield message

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
        now, latest = 0, None
        for name, received, data in self._bag.messages(self._written):
            try:
                value = self._decode[name](data)
            except Exception:  # each decoder has its own
                self.undecoded[name] += 1
                continue
            ticking = self._clock in self._written[name]
            if ticking or not self._clock:
                time = value.clock.sec * 10**9 + value.clock.nanosec if ticking else received
                step = 0 if latest is None else time - latest
                if (step < 0 or step > self._timeout) if ticking else step < -self._tick:
                    yield Message(now, JUMP, None)
                    latest = time
                elif step >= 0:  # messages that are written a little out of order do not turn it back
                    now, latest = now + step, time
            for topic in self._written[name]:
                if not (topic in self._repeats and self._repeats[topic](value)):
                    yield Message(now, topic, value)
