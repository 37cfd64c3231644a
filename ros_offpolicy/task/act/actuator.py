"""The whole action: `plan` turns it into commands, and `invert` turns commands back into it."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task.act.entry import Command, Entry
from ros_offpolicy.task.act.following import Following
from ros_offpolicy.task.act.options import ActionSpec, TeleopSpec
from ros_offpolicy.task.observe.observer import Observer

_APPROACH_SECONDS = 10.0
"""By default, an absolute position catches up with a person's at a speed that would cross its range in this time."""
_PLACE_IT = "give `joints`, observe a JointState with those joints, and use `stop: hold`"


class Driver(Protocol):
    """Where commands go: to the guard, or in tests into a list."""

    def claim(self, entry: Entry) -> None: ...

    def send(self, command: Command) -> None: ...

    def halt(self) -> None:
        """Send the stop of each entry that has been commanded."""

    def outcome(self, entry: Entry) -> str:
        """How the last goal of an action server has ended. Empty while it runs."""


class Plan(NamedTuple):
    commands: list[Command]
    action: np.ndarray
    """What they execute of the action. This is what is learned from."""


class Actuator:
    """`change` is `max_action_change`."""

    def __init__(self, action: Any, period: float, observer: Observer, change: Any, teleop: TeleopSpec | None) -> None:
        listed, self.entries = isinstance(action, list), list[Entry]()
        specs: list[ActionSpec] = action if listed else [action]
        self._approaches: list[Any] = []
        for i, spec in enumerate(specs):
            try:
                self.entries.append(entry := Entry(spec, period, observer, listed))
                if entry.doubtful and (change or teleop):
                    raise SettingsError(
                        "with a list as its `stop`, nothing says whether these are positions, whose first command must "
                        "start from the joints. Use `stop: hold` if they are, and otherwise leave `joints` out"
                    )
                if change and _unplaced(entry):
                    raise SettingsError(
                        f"max_action_change must know where the joints are before the first command: {_PLACE_IT}"
                    )
                self._approaches.append(_approach(entry, period, change, teleop))
            except SettingsError as error:
                raise SettingsError(
                    f"action{f'.{i}' if listed else ''} ({spec.topic or spec.server}): {error}"
                ) from error
        low, high = ([getattr(entry.space, side) for entry in self.entries] for side in ("low", "high"))
        self.space = spaces.Box(np.concatenate(low), np.concatenate(high))
        self._cuts = np.cumsum([len(part) for part in low])[:-1]
        if np.size(change or 0) not in (1, *self.space.shape):
            raise SettingsError(f"max_action_change must be one number or {self.space.shape[0]}")
        self.changes = self.split(change and np.broadcast_to(change, self.space.shape))
        self.labels = [
            f"{entry.spec.name or entry.name.lstrip('/')}:{label}" if len(specs) > 1 else label
            for entry in self.entries
            for label in entry.labels
        ]
        self._caught_up: dict[Entry, np.ndarray] = {}
        """The numbers that have reached a person's since the takeover began."""
        self._following = {entry: Following(entry) for entry in self.entries}

    def split(self, values: Any) -> list[Any]:
        """Each entry's part."""
        return [None] * len(self.entries) if values is None else np.split(np.ravel(values), self._cuts)

    def fresh(self) -> bool:
        return all(entry.fresh() for entry in self.entries)

    def rest(self) -> np.ndarray:
        """The action that is in effect while the robot is stopped; the middle of its bounds where that is unknown."""
        parts = [_middle(entry) if (rest := entry.rest()) is None else rest for entry in self.entries]
        return np.concatenate(parts).astype(np.float32)

    def plan(self, action: Any, previous: Any = None, by_person: bool = False) -> Plan:
        """`previous` is the executed action before, or None after a stop. A person gives NaN to leave a number be."""
        if previous is None or not by_person:
            self._caught_up.clear()
        wanted = self.split(np.reshape(action, self.space.shape))
        parts = zip(self.entries, wanted, self.split(previous), self.changes, self._approaches, strict=True)
        commands = [
            self._follow(entry, part, before, change, approach) if by_person else entry.plan(part, before, change)
            for entry, part, before, change, approach in parts
        ]
        executed = [c.action if c else _middle(entry) for entry, c in zip(self.entries, commands, strict=True)]
        return Plan([command for command in commands if command], np.concatenate(executed))

    def invert(
        self, commands: Iterable[Command], at: float = math.inf, messages: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        """The action that commands the same for a tick that ends `at` then, and began with those sensors' messages.

        It is NaN where no command says anything. It has passed no limit.
        """
        given = {command.entry: command.entry.invert(command, at, messages) for command in commands}
        return np.concatenate([given.get(entry, np.full(entry.space.shape, math.nan)) for entry in self.entries])

    def send(self, commands: Iterable[Command], driver: Driver) -> None:
        for command in commands:
            driver.send(command)
            command.entry.executed, command.entry.standing = command.action, command.values
            self._following[command.entry].note(command)

    def note_stop(self) -> None:
        for entry in self.entries:
            entry.standing = None

    def advice(self) -> list[str]:
        return [text for following in self._following.values() for text in following.advice()]

    def _follow(self, entry: Entry, wanted: np.ndarray, previous: Any, change: Any, approach: Any) -> Command | None:
        """None for a position that is neither known nor given."""
        given, absolute = ~np.isnan(wanted), entry.positional and not entry.steps
        kept = previous if absolute and previous is not None and entry.executed is not None else entry.rest()
        if kept is None and not given.any():
            return None
        wanted = np.where(given, wanted, _middle(entry) if kept is None else kept)
        if approach is not None and kept is not None:
            near = np.abs(np.clip(wanted, entry.space.low, entry.space.high) - kept) <= approach
            self._caught_up[entry] = caught_up = given & (near | self._caught_up.get(entry, False))
            change = np.minimum(np.where(caught_up, math.inf, approach), math.inf if change is None else change)
        return entry.plan(wanted, previous, change)


def _middle(entry: Entry) -> np.ndarray:
    return (entry.space.low + entry.space.high) / 2


def _unplaced(entry: Entry) -> bool:
    """Whether it is a position that nothing measures."""
    return bool(entry.spec.topic) and entry.positional and not (entry.placed or entry.unslowed)


def _approach(entry: Entry, period: float, change: Any, teleop: TeleopSpec | None) -> Any:
    """How far an absolute position moves towards a person's in a tick, until it has caught up. None for no limit."""
    steers = teleop and (teleop.axes or not teleop.joy) and teleop.approach_speed != "unlimited"
    if not (teleop and steers and entry.positional) or entry.steps or entry.unslowed:
        return None
    if not entry.placed:
        raise SettingsError(
            f"a person's first command could be far from where it is: {_PLACE_IT}. "
            "If its controller limits the speed, set teleop.approach_speed: unlimited"
        )
    if isinstance(teleop.approach_speed, float):
        return teleop.approach_speed * period
    return None if change or entry.spec.max_lead else (entry.space.high - entry.space.low) * period / _APPROACH_SECONDS
