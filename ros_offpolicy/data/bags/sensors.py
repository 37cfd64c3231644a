"""A bag's topics as the `Source` of an `Observer` and a `Scorer`."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from ros_offpolicy.data.bags.transforms import Transform
from ros_offpolicy.task import fields
from ros_offpolicy.task.observe.joints import Moment
from ros_offpolicy.task.observe.reader import ObservationSpec
from ros_offpolicy.task.observe.sensor import Sensor

_TF = "tf2_msgs/msg/TFMessage"


class Wiring:
    """It notes who takes each topic, by its name as written."""

    def __init__(self, now: Callable[[], Moment]) -> None:
        self.sensors: list[Sensor] = []
        self.takers: dict[str, list[Callable[[Any], Any]]] = defaultdict(list)
        self.types: dict[str, str] = {}
        self.optional, self.events, self.commands = set[str](), set[str](), set[str]()
        self._now = now

    def take(self, topic: str, kind: str, taker: Callable[[Any], Any]) -> None:
        self.takers[topic].append(taker)
        self.types[topic] = kind

    def sensor(self, topic: str, kind: Any, latched: bool) -> Sensor:
        self.sensors.append(sensor := Sensor(topic, kind, latched, self._now))
        self.take(topic, fields.type_name(kind), sensor.hear)
        return sensor

    def transform(self, spec: ObservationSpec) -> Sensor:
        self.sensors.append(sensor := Transform(spec, self._now))
        for topic, static in ((sensor.topic, False), (f"{sensor.topic}_static", True)):
            self.take(topic, _TF, partial(sensor.hear_links, static=static))
            self.optional.add(topic)
        return sensor

    def listen(self, topic: str, kind: Any, callback: Callable[[Any], None]) -> None:
        self.take(topic, fields.type_name(kind), callback)
        self.events.add(topic)
