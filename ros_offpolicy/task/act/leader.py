"""A leader arm. It publishes all the time, and wherever it lies, so only its motion says what a person wants."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ros_offpolicy.task.act.actuator import Actuator
from ros_offpolicy.task.act.channels import SLOW_SECONDS, Channels
from ros_offpolicy.task.act.entry import Entry
from ros_offpolicy.task.act.options import TeleopSpec
from ros_offpolicy.task.act.teleop import IDLE_SECONDS, CommandStream, Gamepad, Person, steered_entries

# These three are shares of a joint's range.
_TAKEOVER = 0.02
"""It has been moved on purpose once it has gone so far within IDLE_SECONDS. A slow sag is no takeover."""
_JITTER = 0.005
_LEAP = 1 / 3
"""No hand goes so far in a tick. An encoder that wraps round does, and a driver that starts anew."""
_STREAM_SECONDS = 0.5
_REST_SECONDS = 0.5
"""After a hand-back it must rest so long, or putting it down would take over again."""


class Leader(CommandStream):
    """For commands that are joint positions. They are a leader's if they are a JointState, or if they were already
    streaming when the episode began. The leader of a `demonstrator` is always in control.

    Its state changes in `action`, on the acting thread. Other threads only leave word.
    """

    def __init__(
        self, spec: TeleopSpec, actuator: Actuator, kind: Any, clock: Callable[[], float], demonstrator: bool
    ) -> None:
        super().__init__(spec, actuator, kind, clock)
        self._joint_states = kind.__name__ == "JointState"
        self._demonstrator = demonstrator
        bounds = [entry.steps.limits if entry.steps else entry.space for entry in self._entries]
        self._low = np.concatenate([box.low for box in bounds])
        self._high = np.concatenate([box.high for box in bounds])
        self._range = self._high - self._low
        self._grippers = Channels(channel for entry in self._entries for channel in entry.channels).grippers
        self._approach = np.concatenate([_approach(entry, actuator) for entry in self._entries])
        self._at = self._owed = np.zeros(len(self._range))
        """Where it is, and how much of its motion before the takeover the arm has yet to make."""
        self._offset: np.ndarray | None = None
        """From the leader to the arm's target."""
        self._timeout = spec.timeout or (math.inf if self._joint_states else _STREAM_SECONDS)
        self._streamed_at = -math.inf
        self._asked_to_take_over = self._must_rest = False
        self.forget()

    def hear(self, message: Any, now: float, stamp_now: float | None = None) -> None:
        before = self._heard_at
        super().hear(message, now, stamp_now)
        if self._joint_states or self._heard_at - before < self._timeout:
            self._streamed_at = self._heard_at

    def forget(self) -> None:
        super().forget()
        self._is_leader: bool | None = None
        self._let_go()

    def note_stop(self) -> None:
        self._offset = None

    def take_over(self) -> None:
        if not self._streams():
            raise ValueError(f"no leader is heard on {self._spec.topic}")
        self._asked_to_take_over = True

    def hand_back(self) -> None:
        if self._demonstrator:
            raise ValueError("a demonstrator has no policy to hand back to")
        self._must_rest = True
        self._asked_to_take_over = self._in_control = False

    def in_control(self) -> bool:
        return self._in_control or self._asked_to_take_over

    def idle(self) -> bool:
        return self._in_control and self._idle

    def advice(self) -> list[str]:
        return []

    def action(self, now: float, period: float) -> Any:
        streams = self._streams()
        if self._is_leader is None or not streams or self._asked_to_take_over:
            self._is_leader = self._joint_states or streams
        if not streams:
            self._asked_to_take_over = False
            self._let_go()
        if not self._is_leader:
            return super().action(now, period)
        commands = self._commands
        if not (streams and commands):
            return None
        parts = [commands[e].values if e in commands else np.full(e.space.shape, math.nan) for e in self._entries]
        self._follow_motion(np.concatenate(parts), now, period)
        if not self._in_control:
            return None
        targets = np.split(self._targets(), np.cumsum([len(part) for part in parts])[:-1])
        return self._actuator.invert(
            commands[entry]._replace(values=values, trajectory=None)
            for entry, values in zip(self._entries, targets, strict=True)
            if entry in commands
        )

    def _streams(self) -> bool:
        return self._clock() - self._streamed_at < self._timeout

    def _let_go(self) -> None:
        self._in_control = False
        self._idle = True
        self._path: list[tuple[float, np.ndarray]] = []
        """Where it was at each tick of the last IDLE_SECONDS."""
        self._offset = None

    def _follow_motion(self, at: np.ndarray, now: float, period: float) -> None:
        path = [(time, then) for time, then in self._path if now - time <= IDLE_SECONDS] or self._path[-1:]
        leap = self._range * max(_LEAP, 2 * period)
        if path and ((np.abs(at - path[-1][1]) > leap) & ~self._grippers).any():
            path, self._offset = [], None
        self._path = path = [*path, (now, at)]
        self._at = at
        if self._must_rest and not self._moved(_JITTER, now - _REST_SECONDS):
            self._must_rest, self._path = False, [(now, at)]
        asked = self._asked_to_take_over or self._demonstrator
        if not self._in_control and (asked or (self._moved(_TAKEOVER) and not self._must_rest)):
            self._in_control, self._offset = True, None
            self._owed = np.zeros_like(at) if asked else np.nan_to_num(at - path[0][1])
            self._path = [(now, at)] if asked else path
        self._asked_to_take_over = False
        self._idle = not self._moved(_JITTER)

    def _moved(self, share: float, since: float = -math.inf) -> bool:
        recent = [then for time, then in self._path[:-1] if time >= since] or [then for _, then in self._path[-2:]]
        return bool((np.abs(self._at - recent) > share * self._range).any())

    def _targets(self) -> np.ndarray:
        """The arm goes on from where it is. The motion that was noticed as a takeover is made up for in a ramp."""
        offset = self._offset
        if offset is None:
            offset = np.concatenate([_start(entry) for entry in self._entries]) - self._at
        else:
            step = np.clip(self._owed, -self._approach, self._approach)
            offset, self._owed = offset + step, self._owed - step
        offset = np.nan_to_num(offset)
        # At a bound the offset gives way, as a clutch does. Otherwise a gripper could be out of a person's reach.
        excess = np.nan_to_num(self._at + offset - np.clip(self._at + offset, self._low, self._high))
        self._offset = offset = offset - np.clip(excess, np.minimum(offset, 0), np.maximum(offset, 0))
        return self._at + offset


def make_person(spec: TeleopSpec, actuator: Actuator, kind: Any, clock: Callable[[], float], always: bool) -> Person:
    """For messages of that kind. A demonstrator's leader is `always` in control."""
    if spec.joy:
        return Gamepad(spec, actuator, clock)
    if all(entry.joints and entry.channels.positions.all() for entry in steered_entries(actuator, kind)):
        return Leader(spec, actuator, kind, clock, always)
    return CommandStream(spec, actuator, kind, clock)


def _approach(entry: Entry, actuator: Actuator) -> np.ndarray:
    """How much of the motion that began a takeover is made up for in a tick."""
    if entry.steps:
        return (entry.steps.limits.high - entry.steps.limits.low) * actuator.period / SLOW_SECONDS
    most = actuator.approaches[entry]
    return np.full(entry.space.shape, math.inf if most is None else most)


def _start(entry: Entry) -> np.ndarray:
    """The command that stands, so that a takeover makes no jump and loses no grip; else the measurement, or NaN."""
    unknown = np.full(entry.space.shape, math.nan)
    standing, at = (unknown if values is None else values for values in (entry.standing, entry.position()))
    return np.where(np.isnan(standing) | entry.prised(), at, standing)
