"""The figures of a sensor's topic over a few seconds."""

import statistics
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.qos import QoSProfile

from ros_offpolicy.core.errors import Failure
from ros_offpolicy.ros.distributions import count_lost
from ros_offpolicy.ros.env.sensors import LiveSensor, RosTime
from ros_offpolicy.task import fields, stamps

_SAMPLES = 5


class Listening:
    """It has a deep queue of its own: the sensor's keeps only the newest message, and what that skips is not lost."""

    def __init__(self, node: Node, sensor: LiveSensor, clock: RosTime) -> None:
        self.count = self._lost = 0
        self._sensor, self._clock, self._stopped = sensor, clock, False
        self._shared = bool(sensor.joints) or not isinstance(sensor.latest, sensor.kind)
        """Not each message on the topic is one of the sensor's."""
        self._first = (0.0, 0)
        self._hertz = self._gap = sensor.longest_gap = 0.0
        self._stamps: list[float] = []
        self._offsets: list[float] = []
        self._samples: list[Any] = []
        qos = QoSProfile(depth=100, reliability=sensor.subscriber.qos.reliability)
        count_lost(node, sensor.kind, sensor.topic, self._hear, qos, self._lose)

    def stop(self) -> None:
        self.gap()
        self._stopped = True

    def gap(self) -> float:
        """The longest silence, as the watchdog counts it."""
        if not self._stopped:
            self._gap = max(self._gap, self._sensor.longest_gap, self._sensor.age())
        return self._gap

    def rate(self) -> float:
        return self._hertz

    def lost(self) -> float:
        """As DDS reports it, or as gaps in the stamps show, whichever is more."""
        steps = np.diff(self._stamps)
        steps = steps[steps > 0]
        regular = len(steps) > 3 and not self._shared
        skipped = int(np.maximum(steps / np.median(steps) - 0.75, 0).astype(int).sum()) if regular else 0
        lost = max(self._lost, skipped)
        return lost / max(1, lost + self.count)

    def offset(self) -> float | None:
        return statistics.median(self._offsets) if self._offsets else None

    def invalid(self) -> float:
        tests = self._sensor.invalid or [lambda message: ~np.isfinite(fields.numbers(message))]
        try:
            found = [test(message).ravel() for message in self._samples or [self._sensor.latest] for test in tests]
        except Failure:  # observing will say why
            return 0.0
        return float(np.concatenate(found).sum() / max(1, sum(map(len, found))))

    def _hear(self, message: Any) -> None:
        if self._stopped:
            return
        sensor, now = self._sensor, self._clock.now()
        self.count += 1
        if self.count == 1:
            self._first = now, sensor.count
        elif now > self._first[0]:
            self._hertz = (sensor.count - self._first[1] if self._shared else self.count - 1) / (now - self._first[0])
        if len(self._samples) < _SAMPLES:
            self._samples.append(sensor.latest)
        if stamp := stamps.stamp_of(message):
            self._stamps.append(stamp)
            if seconds := self._clock.seconds():
                self._offsets.append(stamp - seconds)

    def _lose(self, count: int) -> None:
        self._lost += count * bool(self.count and not self._stopped)
