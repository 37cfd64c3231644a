"""A person's messages as actions. They give NaN for a number that the person leaves be."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task.act.actuator import Actuator
from ros_offpolicy.task.act.entry import Command, Entry
from ros_offpolicy.task.act.options import TeleopSpec

IDLE_SECONDS = 2.0
"""After so long with no sign of a person, the steps of a takeover are no demonstration."""
_STUCK_SECONDS = 5.0
_MOVED = 0.1
"""How far an axis must go to count as moved. A trigger at rest may jitter."""


class Person(Protocol):
    def action(self, now: float, period: float) -> Any:
        """For the tick that begins now. None while nobody steers."""

    def idle(self) -> bool:
        """Whether the robot obeys, since a person may mean it, but nothing shows that a person chose this."""

    def forget(self) -> None:
        """An episode begins, or the publisher has gone."""

    def advice(self) -> list[str]: ...


def steered_entries(actuator: Actuator, kind: Any) -> list[Entry]:
    """A JointState commands each entry that has joint positions, and any other message the first entry."""
    first = actuator.entries[0]
    if kind.__name__ == "JointState" and first.joints and (first.kind is not kind or first.channels.positions.all()):
        return [entry for entry in actuator.entries if entry.joints and entry.channels.positions.all()]
    return [first]


class CommandStream:
    """Messages that are commands. `clock` gives wall time, on which time-outs count."""

    def __init__(self, spec: TeleopSpec, actuator: Actuator, kind: Any, clock: Callable[[], float]) -> None:
        self._spec, self._actuator, self._clock = spec, actuator, clock
        first, self._entries = actuator.entries[0], steered_entries(actuator, kind)
        try:
            if not [entry.reader(kind) for entry in self._entries]:
                raise SettingsError("it commands no positions")
        except SettingsError as error:
            raise SettingsError(
                f"teleop: a {kind.__name__} is no command for {first.name}; a Joy needs `axes` ({error})"
            ) from error
        self._commands: dict[Entry, Command] = {}
        self._heard_at = -math.inf
        self._zeros = (0.0, -math.inf)
        """When the present run of zero messages began, and its latest one came."""

    def hear(self, message: Any, now: float, stamp_now: float | None = None) -> None:
        """`now` is in seconds of ROS time, which trajectories follow."""
        heard = [entry.command(message, now, stamp_now) for entry in self._entries]
        if not (commands := {command.entry: command for command in heard if np.isfinite(command.values).any()}):
            raise SettingsError(f"a message on {self._spec.topic} has none of {self._actuator.labels}")
        wall, (first, last) = self._clock(), self._zeros
        self._commands = commands
        if any(entry.channels.positions.all() or command.values.any() for entry, command in commands.items()):
            self._heard_at, self._zeros = wall, (0.0, -math.inf)
            return
        self._zeros = (first if wall - last < 1 else wall, wall)
        if not self._spec.ignore_zero:
            self._heard_at = wall
        elif self._spec.timeout is None:
            self._heard_at = -math.inf

    def action(self, now: float, period: float) -> Any:
        commands = list(self._commands.values())
        under_way = any(command.trajectory and command.trajectory.ends_at > now for command in commands)
        if not under_way and self._clock() - self._heard_at >= (self._spec.timeout or math.inf):
            return None
        return self._actuator.invert(commands, now + period)

    def forget(self) -> None:
        """A held key, or the rest of a trajectory, must not drive on after a stop or a reset."""
        if self._spec.timeout is None or any(command.trajectory for command in self._commands.values()):
            self._heard_at, self._commands = -math.inf, {}

    def idle(self) -> bool:
        """A joystick's node may stream zeros at rest."""
        first, last = self._zeros
        return last - first > IDLE_SECONDS > self._clock() - last and not self._spec.ignore_zero

    def advice(self) -> list[str]:
        text = "streams zeros, which hold the robot still; if nobody is steering, set teleop.ignore_zero: true"
        return [f"{self._spec.topic} {text}"] if self.idle() else []


class Gamepad:
    """A `sensor_msgs/Joy`: an axis for each of the action's numbers, and buttons for the operator's commands."""

    def __init__(self, spec: TeleopSpec, actuator: Actuator, clock: Callable[[], float]) -> None:
        size = actuator.space.shape[0]
        if len(spec.axes) not in (0, size) or np.size(spec.scale) not in (1, size):
            raise SettingsError(
                f"teleop: `axes` needs {size} numbers, one for each of the action's; `scale` too, or one"
            )
        self._spec, self._space, self._clock = spec, actuator.space, clock
        self.absolute = actuator.channels.absolute
        self._held: set[str] | None = None
        self._action: Any = None
        self._heard_at = self._changed_at = -math.inf
        self._first = self._last = self._before = np.zeros(0)
        """The axes in the first message, the latest, and the one before the takeover."""
        self._moved = np.zeros(size, bool)

    def hear(self, joy: Any) -> list[str]:
        """Returns the buttons that were pressed."""
        buttons = self._spec.buttons()
        held = {name for name, number in buttons.items() if number < len(joy.buttons) and joy.buttons[number]}
        if "stop" not in held and (lacking := self.lacking(len(joy.axes), len(joy.buttons))):
            raise SettingsError(f"teleop: {self._spec.topic} has only {lacking}")
        # A button that is down in the first message may be stuck. A stop counts for as long as it is down.
        pressed, self._held = set() if self._held is None else held - self._held, held
        if "stop" in held:
            self._action = None
            return ["stop"]
        if self._spec.axes:
            self._steer(np.array(joy.axes, np.float32)[self._spec.axes], "enable" in held)
        return sorted(pressed - {"enable"})

    def lacking(self, axes: int, buttons: int) -> str:
        """What the settings ask of a gamepad that has too few, in words."""
        asked = [f"{name}_button is {number}" for name, number in self._spec.buttons().items() if number >= buttons]
        asked += [f"`axes` has {number}" for number in self._spec.axes if number >= axes]
        return f"{axes} axes and {buttons} buttons, counted from 0, but {' and '.join(asked)}" if asked else ""

    def action(self, now: float, period: float) -> Any:
        return self._action if self._clock() - self._heard_at <= (self._spec.timeout or 0) else None

    def forget(self) -> None:
        """A gamepad repeats its state, so nothing is held."""

    def idle(self) -> bool:
        return False  # centred sticks are a takeover only while a person holds the enable button

    def advice(self) -> list[str]:
        stuck = self._action is not None and self._heard_at - self._changed_at > _STUCK_SECONDS
        text = "overrides the policy, but no axis moves; set teleop.enable_button"
        return [f"{self._spec.topic} {text}"] if stuck and self._spec.enable_button is None else []

    def _steer(self, axes: np.ndarray, enabled: bool) -> None:
        if not len(self._first):
            self._first = self._last = axes
        if self.action(0, 0) is None:
            self._before, self._moved = self._last, np.zeros_like(self._moved)
        self._heard_at = self._clock()
        if not np.array_equal(axes, self._last) or self._action is None:
            self._changed_at = self._heard_at
        self._last, self._moved = axes, self._moved | (np.abs(axes - self._before) > _MOVED)
        if self._spec.enable_button is None:  # a trigger is off centre at rest
            enabled = bool(((axes != 0) & (~self.absolute | (np.abs(axes - self._first) > _MOVED))).any())
        self._action = self._scaled(np.clip(axes * self._spec.scale, -1, 1)) if enabled else None

    def _scaled(self, axes: np.ndarray) -> np.ndarray:
        """A centred stick is a step or a speed of 0. A position stays as it is until its axis has moved."""
        low, high = self._space.low, self._space.high
        speeds = np.where(axes < 0, -axes * np.minimum(low, 0), axes * np.maximum(high, 0))
        positions = np.where(self._moved & (axes != 0), low + (axes + 1) / 2 * (high - low), math.nan)
        return np.where(self.absolute, positions, speeds).astype(np.float32)
