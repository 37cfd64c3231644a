"""The whole action: `plan` turns it into commands, and `invert` turns commands back into it."""

import contextlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task.act.channels import SLOW_SECONDS, Channels
from ros_offpolicy.task.act.entry import Command, Entry
from ros_offpolicy.task.act.following import Following
from ros_offpolicy.task.act.limits import Reversals
from ros_offpolicy.task.act.options import ActionSpec, TeleopSpec
from ros_offpolicy.task.observe.observer import Observer

_LEAST_GOAL_CHANGE = 0.05
"""Of a gripper's range. Each goal starts its motor anew, so a smaller change is not worth one."""
_MEASURE_IT = "give `joints`, observe a JointState with those joints, and use `stop: hold`"
_MAY_BE_POSITIONS = (
    "with a list as its `stop`, nothing says whether these are positions, whose first command must "
    "start from the joints. Use `stop: hold` if they are, and otherwise leave `joints` out"
)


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
        self._listed, self.period = isinstance(action, list), period
        specs: list[ActionSpec] = action if self._listed else [action]
        self.entries: list[Entry] = []
        self.approaches: dict[Entry, Any] = {}
        """How far absolute positions move towards a person's in a tick, until they have caught up. None is no limit."""
        for i, spec in enumerate(specs):
            with self._naming(i, spec):
                self.entries.append(entry := Entry(spec, period, observer, self._listed))
                if _may_be_positions(entry) and (change or teleop):
                    raise SettingsError(_MAY_BE_POSITIONS)
                if change and _starts_blind(entry):
                    raise SettingsError(
                        f"max_action_change must know where the joints are before the first command: {_MEASURE_IT}"
                    )
                self.approaches[entry] = _approach(entry, period, teleop)
        low, high = ([getattr(entry.space, side) for entry in self.entries] for side in ("low", "high"))
        self.space = spaces.Box(np.concatenate(low), np.concatenate(high))
        self._cuts = np.cumsum([len(part) for part in low])[:-1]
        if np.size(change or 0) not in (1, *self.space.shape):
            raise SettingsError(f"max_action_change must be one number or {self.space.shape[0]}")
        self.labels = [
            f"{entry.spec.name or entry.name.lstrip('/')}:{label}" if len(specs) > 1 else label
            for entry in self.entries
            for label in entry.labels
        ]
        channels = Channels(channel for entry in self.entries for channel in entry.channels)
        self._use(channels.replace(name=self.labels, max_change=change or math.inf))
        self._reversals = Reversals(self.channels.ramped & np.isinf(self.channels.max_change), period)
        self._caught_up: dict[Entry, np.ndarray] = {}
        """The numbers that have reached a person's since the takeover began."""
        self._following = {entry: Following(entry, period) for entry in self.entries}

    def require_ramps(self) -> None:
        """For a live robot. An import moves nothing, so it need not know where a position starts."""
        for i, entry in enumerate(self.entries):
            with self._naming(i, entry.spec):
                if entry.spec.rate_limit and _may_be_positions(entry):
                    raise SettingsError(_MAY_BE_POSITIONS)
                if entry.spec.rate_limit and _starts_blind(entry):
                    raise SettingsError(
                        f"nothing says where it is, so its first command could throw it: {_MEASURE_IT}; or for a pose, "
                        "use `relative_to`. Give a gripper `stop: last`, and a controller that limits the speed itself "
                        "`rate_limit: false`"
                    )

    def set_speed(self, demonstrated: Any) -> None:
        """That of the policy which acts from now on: see `Channels.at_speed`."""
        self._use(self.channels.at_speed(demonstrated, self.period))

    def split(self, values: Any) -> list[Any]:
        """Each entry's part."""
        return [None] * len(self.entries) if values is None else np.split(np.ravel(values), self._cuts)

    def fresh(self) -> bool:
        return all(entry.fresh() for entry in self.entries)

    def rest(self) -> np.ndarray:
        """The action that is in effect while the robot is stopped; the middle of its bounds where that is unknown."""
        parts = [_middle(entry) if (rest := entry.rest()) is None else rest for entry in self.entries]
        return np.concatenate(parts).astype(np.float32)

    def plan(self, action: Any, previous: Any = None, by_person: bool = False, busy: Collection[Entry] = ()) -> Plan:
        """`previous` is the executed action before, or None after a stop. A person gives NaN to leave a number be.

        The action servers of the entries that are `busy` have not yet ended their goals.
        """
        action = np.reshape(action, self.space.shape)
        if previous is None or not by_person:
            self._caught_up.clear()
        if previous is None or by_person:
            self._reversals.forget()
        else:
            action = self._reversals.hold_back(action, previous)
        commands = []
        for entry, wanted, before in zip(self.entries, self.split(action), self.split(previous), strict=True):
            if _keeps_its_goal(entry, wanted, entry in busy):
                wanted = entry.executed
            if by_person:
                commands.append(self._follow(entry, wanted, before))
            else:
                commands.append(entry.plan(wanted, before, entry.channels.policy_change))
        parts = [c.action if c else _middle(entry) for entry, c in zip(self.entries, commands, strict=True)]
        executed = np.concatenate(parts)
        if previous is not None:
            self._reversals.note(executed, previous)
        return Plan([command for command in commands if command], executed)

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
            command.entry.note_sent(command)
            self._following[command.entry].note(command)

    def note_stop(self) -> None:
        for entry in self.entries:
            entry.note_stop()

    def require_response(self, seconds: float) -> None:
        """Raises Interrupted if a measurement has not changed at all in so many seconds of commands to move."""
        for following in self._following.values():
            following.require_response(seconds)

    def advice(self) -> list[str]:
        return [text for following in self._following.values() for text in following.advice()]

    def _use(self, channels: Channels) -> None:
        self.channels = channels
        for entry, start, end in zip(self.entries, [0, *self._cuts], [*self._cuts, None], strict=True):
            entry.channels = Channels(channels[start:end])

    @contextlib.contextmanager
    def _naming(self, number: int, spec: ActionSpec) -> Iterator[None]:
        try:
            yield
        except SettingsError as error:
            key = f"action.{number}" if self._listed else "action"
            raise SettingsError(f"{key} ({spec.topic or spec.server}): {error}") from error

    def _follow(self, entry: Entry, wanted: np.ndarray, previous: Any) -> Command | None:
        """None for a position that is neither known nor given."""
        given, change, approach = ~np.isnan(wanted), entry.channels.max_change, self.approaches[entry]
        moving = entry.channels.absolute.all() and previous is not None and entry.executed is not None
        kept = previous if moving else entry.rest()
        if kept is None and not given.any():
            return None
        wanted = np.where(given, wanted, _middle(entry) if kept is None else kept)
        if approach is not None and kept is not None:
            near = np.abs(np.clip(wanted, entry.space.low, entry.space.high) - kept) <= approach
            self._caught_up[entry] = caught_up = given & (near | self._caught_up.get(entry, False))
            change = np.minimum(np.where(caught_up, math.inf, approach), change)
        return entry.plan(wanted, previous, change)


def _middle(entry: Entry) -> np.ndarray:
    return (entry.space.low + entry.space.high) / 2


def _may_be_positions(entry: Entry) -> bool:
    return entry.channels[0].kind == "other" and entry.channels[0].measured and not entry.steps


def _is_a_gripper_alone(entry: Entry) -> bool:
    """Such a one may be sent anywhere from a place that is not known."""
    return entry.channels.grippers.tolist() == [True]


def _starts_blind(entry: Entry) -> bool:
    """Whether it is a position that nothing measures."""
    channels = entry.channels
    blind = channels.absolute.all() and not channels.measured.all()
    return bool(entry.spec.topic and blind) and not _is_a_gripper_alone(entry)


def _keeps_its_goal(entry: Entry, wanted: np.ndarray, busy: bool) -> bool:
    """Whether a gripper's action server gets no new value. Some never drop a goal for the next, so those pile up."""
    if not (entry.spec.server and entry.channels.grippers.all()) or entry.executed is None:
        return False
    change = np.abs(np.clip(wanted, entry.space.low, entry.space.high) - entry.executed)
    return bool(np.isfinite(wanted).all()) and (busy or (change < _LEAST_GOAL_CHANGE * entry.channels.range).all())


def _approach(entry: Entry, period: float, teleop: TeleopSpec | None) -> Any:
    steers = teleop and (teleop.axes or not teleop.joy) and teleop.approach_speed != "unlimited"
    if not (teleop and steers and entry.channels.absolute.all()) or _is_a_gripper_alone(entry):
        return None
    if not entry.channels.measured.all():
        raise SettingsError(
            f"a person's first command could be far from where it is: {_MEASURE_IT}. "
            "If its controller limits the speed, set teleop.approach_speed: unlimited"
        )
    if isinstance(teleop.approach_speed, float):
        return teleop.approach_speed * period
    return entry.channels.range * period / SLOW_SECONDS
