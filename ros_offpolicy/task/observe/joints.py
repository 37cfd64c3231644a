"""A JointState topic on which several publishers may each give some of the joints."""

import math
from typing import Any

Moment = tuple[float, float]
"""ROS time and wall time."""
NEVER = (-math.inf, -math.inf)


class Joints:
    def __init__(self) -> None:
        self.wanted: set[str] = set()
        self.heard_at: dict[str, Moment] = {}
        self._values: dict[str, list[float]] = {}
        self._awaited: set[str] = set()

    def await_all(self) -> None:
        self._awaited = set(self.wanted)

    def take(self, message: Any, now: Moment) -> tuple[Any, bool]:
        """A message with the newest values of all wanted joints, if there are any; and whether each was heard anew."""
        columns = message.position, message.velocity, message.effort
        for i, name in enumerate(message.name):
            self._values[name] = [column[i] if i < len(column) else math.nan for column in columns]
            self.heard_at[name] = now
        self._awaited.difference_update(message.name)
        if self.wanted.isdisjoint(message.name) or not self.wanted <= self._values.keys():
            return None, False
        if anew := not self._awaited:
            self.await_all()
        if not self.wanted <= set(message.name):
            position, velocity, effort = map(list, zip(*self._values.values(), strict=True))
            message = type(message)(
                header=message.header, name=list(self._values), position=position, velocity=velocity, effort=effort
            )
        return message, anew

    def oldest(self) -> Moment:
        return min(self.heard_at.get(name, NEVER) for name in self.wanted)

    def lagging(self) -> list[str]:
        """The joints that have been silent longest, unless no other has been heard since."""
        oldest, heard_at = self.oldest(), dict(self.heard_at)
        names = sorted(name for name in self.wanted if heard_at.get(name, NEVER) == oldest)
        return names if any(moment > oldest for moment in heard_at.values()) else []
