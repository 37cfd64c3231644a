"""Which of an entry's recorded commands make a tick's action. Times are nanoseconds."""

import math
import statistics
from collections import deque
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.data.bags.order import Order
from ros_offpolicy.data.bags.timeline import Message
from ros_offpolicy.task import stamps
from ros_offpolicy.task.act.entry import Command, Entry
from ros_offpolicy.task.task import Task

_STREAMED_POSITIONS, _STREAMED_OTHERS = 0.9, 0.6
"""Commands are a stream if their period is less than this share of the tick."""
_HELD_STEP, _HELD_POSITION = 0.05, 0.002
"""Of an action's range: how near to the measured position a stop's `hold` is."""


class Heard(NamedTuple):
    time: int
    command: Command

    def until(self) -> float:
        """When it has said all that it has to say."""
        return 1e9 * self.command.trajectory.ends_at if self.command.trajectory else self.time


class Commands:
    def __init__(self, entry: Entry, period: int) -> None:
        self.entry, self._period = entry, period
        self.of_positions = bool(entry.channels.positions.all())
        self.of_gripper = bool(entry.channels.grippers.all()) and not entry.steps
        self.order = Order(entry)
        self.heard: list[Heard] = []
        """The one that stood at the tick's start, and those since."""
        self.stopped = True
        """Whether the newest is the entry's stop."""
        self._times: deque[int] = deque(maxlen=6)
        self._values: Any = math.inf
        self._rest: Any = None
        self._leaps: deque[tuple[int, float]] = deque()
        self._ended: list[tuple[int, Heard, float]] = []
        """For steps with `max_lead`: the start of the last two ticks, and the command and time that each ended with."""

    def usual_period(self) -> float:
        return statistics.median([b - a for a, b in pairwise(self._times)] or [self._period])

    def command(self, message: Message) -> Command:
        """A trajectory's stamp is on its controller's clock, which also stamps the joints."""
        entry = self.entry
        joints = [sensor for sensor in entry.joint_sensors() if stamps.stamp_of(sensor.latest)]
        stamp = stamps.stamp_of(joints[0].latest) + joints[0].age() if joints else message.stamp
        return entry.command(entry.framed(message.value, entry.steps), message.time / 1e9, stamp)

    def add(self, command: Command, now: int) -> None:
        entry, self.stopped = self.entry, self.is_stop(command)
        self.order.note(command)
        if self.of_positions:
            self._leaps.append((now, float(np.abs(command.values - self._values).max())))
        if not self.heard and self.of_gripper:
            self._rest = entry.rest()
        if not entry.steps and np.isfinite(command.values).all():
            entry.executed = command.values  # so a gripper keeps it from one episode to the next
        self.heard.append(Heard(now, command))
        self._times.append(now)
        self._values = command.values

    def drop_before(self, time: int) -> None:
        """Keeps the one that stands then."""
        del self.heard[: max(0, sum(heard.time <= time for heard in self.heard) - 1)]

    def forget(self) -> None:
        self.heard, self.stopped, self._ended = [], True, []

    def leap_since(self, time: float) -> float:
        """The largest change from one position command to the next."""
        while self._leaps and self._leaps[0][0] < time:
            self._leaps.popleft()
        return max((leap for _, leap in self._leaps), default=0.0)

    def is_stop(self, command: Command) -> bool:
        entry = self.entry
        if (stop := entry.stop_values()) is not None:
            return bool(np.allclose(command.values, stop, atol=0))
        if self._streamed(self._period) or not self._times:
            return False  # a stream that rests looks the same
        if np.array_equal(command.values, self._values):
            return True
        near = (_HELD_STEP if entry.steps else _HELD_POSITION) * (entry.space.high - entry.space.low)
        held = np.array([channel.measured and channel.stop == "hold" for channel in entry.channels])
        if not (held.any() and entry.fresh()):
            return False
        at_rest = np.abs(entry.invert(command, math.inf) - entry.rest()) <= near
        return bool(at_rest[held].all())

    def rest(self) -> Any:
        """The action until the first of `heard`. None if that is not known."""
        return self._rest if self.heard and self.of_gripper else self.entry.rest()

    def standing(self, time: float) -> Heard | None:
        return next((heard for heard in reversed(self.heard) if heard.time <= time), None)

    def action(self, start: int, end: int, messages: Mapping[str, Any]) -> np.ndarray | None:
        """For the tick that began with those sensors' messages. None if it had not been commanded."""
        entry, length = self.entry, max(end - start, self._period)

        def invert(heard: Heard | None, at: float = end) -> np.ndarray:
            return entry.invert((heard or self.heard[0]).command, at / 1e9, messages)

        if not (middle := self.standing(start + length // 2)):
            return None
        # It may have come a little after our tick began, and the sender's tick then ends as much later.
        last = (
            (self.standing(end - 1) or middle, end) if self._streamed(length) else (middle, middle.time + self._period)
        )
        if entry.steps and entry.spec.max_lead:
            before = [tick for tick in self._ended if tick[0] < start][-1:]
            self._ended = [*before, (start, last[0], max(end, last[1]))]
            return invert(*self._ended[-1][1:]) - (invert(*before[0][1:]) if before else 0)
        if not self._streamed(length):
            return invert(last[0], max(end, last[1]))
        if self.of_positions and (not entry.steps or middle.command.trajectory):
            return invert(*last)
        actions = np.array([invert(heard) for heard in self.heard])
        lasted = np.diff(np.clip([*(heard.time for heard in self.heard), end], start, end))
        mean = np.average(actions[lasted > 0], 0, lasted[lasted > 0]) if lasted.any() else actions[-1]
        if not self.of_positions:
            return mean
        moved = actions[-1] - entry.invert(self.heard[-1].command, end / 1e9)
        # It stays among what was commanded, so an arm that sags or presses on something keeps its lead.
        return np.clip(_step_that_moves(moved, mean), np.minimum(mean, actions[-1]), np.maximum(mean, actions[-1]))

    def _streamed(self, length: int) -> bool:
        return self.usual_period() < length * (_STREAMED_POSITIONS if self.of_positions else _STREAMED_OTHERS)


def _step_that_moves(moved: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The step that, sent at once each tick, takes a critically damped servo as far as a stream with that mean did.

    For a quick servo this is the distance moved. For a slow one it approaches the mean.
    """
    with np.errstate(all="ignore"):
        lag = mean / moved - 0.5  # in ticks: on a ramp, the mean is ahead of the start by this and half a tick
        rate = 2 / np.maximum(lag, 1e-9)
        left = np.exp(-rate)
        # Each earlier step has (1 + k rate) exp(-k rate) of its way left after k ticks. This is their sum.
        return np.nan_to_num(moved * (1 / (1 - left) + rate * left / (1 - left) ** 2))


def unplaced_rest(gripper: Entry, task: Task) -> tuple[np.ndarray, str]:
    """Where a gripper that names no observed joint is before its first command, and what that rests on."""
    named = {joint for entry in task.actuator.entries for joint in entry.joints}
    spare = {joint: sensor.latest for sensor in task.observer.sensors.values() for joint in sensor.joints - named}
    if len(spare) == 1:
        joint, state = spare.popitem()
        if gripper.space.contains(at := np.array(state.position[state.name.index(joint) :][:1], np.float32).round(3)):
            return at, f"at the joint '{joint}'"
    return (gripper.space.low + gripper.space.high) / 2, "in the middle of its bounds, as a live run would record it"
