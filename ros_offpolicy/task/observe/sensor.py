"""A topic that is observed, on a live robot or in a bag: its newest message, and how old that is."""

from collections.abc import Callable
from typing import Any

from ros_offpolicy.task import stamps
from ros_offpolicy.task.observe.freezing import Freezing
from ros_offpolicy.task.observe.joints import NEVER, Joints, Moment


class Sensor:
    """`latest` is the newest message. `now` gives the seconds of ROS time and of wall time."""

    def __init__(self, topic: str, kind: Any, latched: bool, now: Callable[[], Moment]) -> None:
        self.topic, self.kind, self.latched, self._now = topic, kind, latched, now
        self.latest: Any = None
        self.count, self.heard_at, self.longest_gap = 0, NEVER, 0.0
        self._repeats, self._repeating = stamps.Repeats(), False
        self.is_camera = getattr(kind, "__name__", "") in ("Image", "CompressedImage")
        self._freezing, self._frozen = Freezing(), False
        self._joints = Joints()
        self.joints = self._joints.wanted
        """Of a JointState topic: those that make a whole message. Each is watched by itself."""
        self.invalid: list[Callable[[Any], Any]] = []
        """For `check`: each gives a mask over the values of a message that are observed."""

    def hear(self, message: Any) -> bool:
        """Whether the message is news. A driver that is stuck on one message is silent."""
        self._repeating = not self.latched and self._repeats(message)
        self._frozen = self.is_camera and not self.latched and self._freezing(message)
        if self._repeating or self._frozen:
            return False
        heard_at, anew = self._now(), True
        if self.joints:
            message, anew = self._joints.take(message, heard_at)
            heard_at = self._joints.oldest()
        if message is not None:
            self.longest_gap = max(self.longest_gap, self.age() if self.count else 0)
            self.latest, self.heard_at = message, heard_at
            self.count += anew
        return message is not None

    def mark(self) -> int:
        """`count` passes this once all that the topic gives has been heard anew."""
        self._joints.await_all()
        return self.count

    def age(self) -> float:
        """The lesser of ROS time and wall time, so that neither a slow simulator nor a fast one looks silent."""
        ros, wall = self._now()
        return min(ros - self.heard_at[0], wall - self.heard_at[1])

    def describe(self) -> str:
        """The topic, and what keeps its messages from counting."""
        if self._repeating:
            return f"{self.topic}, which repeats one message"
        if self._frozen:
            return f"{self.topic}, whose picture is frozen"
        if self.joints and (lagging := self._joints.lagging()):
            others = sorted(self._joints.heard_at.keys() - lagging)
            return f"{self.topic} with the joints {lagging}; it has given {others}"
        return self.topic
