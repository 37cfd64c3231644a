"""What each number of an action is. Limits, ramps, exploration, stops, homing, takeovers and imports read this."""

import math
import re
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.act.stops import Quantity, choose_stop
from ros_offpolicy.task.act.writer import Writer

Kind = Literal["position", "gripper", "velocity", "effort", "goal", "other"]
_GRIPPER_JOINT = re.compile("gripper|finger|jaw", re.IGNORECASE)
_GRIPPER_TOPIC = re.compile("grip|finger|jaw|hand", re.IGNORECASE)
DEFAULT_SECONDS = 2.0
"""With no demonstrations, a policy needs this long to move a position through its range."""
SLOW_SECONDS = 10.0
"""The same for motion that nobody has shown: towards a person's command, or of a joint that rested in every one."""
_OF_RATED = 0.25
_LEAST_SHARE = 0.25
"""Such a joint is also no faster than this share of the fastest, each counted in its own range."""


class Channel(NamedTuple):
    name: str
    kind: Kind
    """A `goal` is a planner's. `other` is a number of which the settings say only how it stops."""
    low: float
    high: float
    stop: str | float
    """`zero`, `hold`, `last`, `cancel` or a value."""
    relative: bool
    """The action is a step from an observation."""
    measured: bool
    """An observation says where it is."""
    max_change: float
    """From `max_action_change`. It binds everybody, and is infinite if that is not set."""
    usual_change: float
    """A tick's motion at the demonstrated or the default speed. It is finite for the channels that are ramped."""
    rated_change: float = math.inf
    """A tick's motion at `max_speed`."""


class Channels(tuple[Channel, ...]):
    """The table of one entry, or of the whole action. Each property is a column."""

    @cached_property
    def positions(self) -> np.ndarray:
        """Grippers too."""
        return np.array([channel.kind in ("position", "gripper") for channel in self])

    @cached_property
    def grippers(self) -> np.ndarray:
        return np.array([channel.kind == "gripper" for channel in self])

    @cached_property
    def absolute(self) -> np.ndarray:
        """Positions that are no steps."""
        return self.positions & [not channel.relative for channel in self]

    @cached_property
    def measured(self) -> np.ndarray:
        return np.array([channel.measured for channel in self])

    @cached_property
    def tracked(self) -> np.ndarray:
        """Positions that should get to where they are sent. A gripper that holds something does not."""
        return self.positions & self.measured & ~self.grippers

    @cached_property
    def ramped(self) -> np.ndarray:
        """Those that a policy moves at a limited speed, and explores smoothly."""
        return np.isfinite(self.usual_change)

    @cached_property
    def range(self) -> np.ndarray:
        return np.array([channel.high - channel.low for channel in self])

    @cached_property
    def max_change(self) -> np.ndarray:
        return np.array([channel.max_change for channel in self])

    @cached_property
    def usual_change(self) -> np.ndarray:
        return np.array([channel.usual_change for channel in self])

    @cached_property
    def rated_change(self) -> np.ndarray:
        return np.array([channel.rated_change for channel in self])

    @cached_property
    def policy_change(self) -> np.ndarray:
        """The most that a policy's action may differ from the one before."""
        given = np.minimum(self.max_change, self.rated_change)
        return np.where(np.isfinite(self.max_change), given, self.usual_change)

    def replace(self, **columns: Any) -> "Channels":
        rows = zip(*(np.broadcast_to(column, len(self)).tolist() for column in columns.values()), strict=True)
        return Channels(
            channel._replace(**dict(zip(columns, row, strict=True))) for channel, row in zip(self, rows, strict=True)
        )

    def at_speed(self, demonstrated: Any, period: float) -> "Channels":
        """`demonstrated` is each number's change in a tick at the demonstrations' full speed, or None."""
        share = 0.0 if demonstrated is None else (demonstrated / self.range)[self.ramped].max(initial=0)
        if share:
            change = np.maximum(demonstrated, self.range * min(period / SLOW_SECONDS, _LEAST_SHARE * share))
        else:
            change = self.range * period / DEFAULT_SECONDS
        change = np.minimum(change, self.rated_change * (1 if share else _OF_RATED))
        return self.replace(usual_change=np.where(self.ramped, change, math.inf))


class Context(NamedTuple):
    """What an entry's own settings do not say."""

    joints: list[str]
    """Its own, or those of the observation that it is relative to."""
    observed: bool
    """Whether all of those are."""
    listed: bool
    period: float


def resolve(
    spec: ActionSpec, writer: Writer, space: Any, labels: list[str], quantity: tuple[Quantity, str], context: Context
) -> Channels:
    """The table of one entry, at the default speed. `quantity` is what `quantity_of` found."""
    stop = choose_stop(spec, writer, *quantity) if spec.topic else "last" if context.listed else "cancel"
    kind: Kind = quantity[0] or ("other" if isinstance(stop, list) else "velocity" if stop == "zero" else "position")
    if spec.server:  # each goal of a planner stands by itself
        kind = "gripper" if context.listed else "goal"
    grippers = _grippers(spec, len(labels), kind, stop, context)
    # A gripper with a controller of its own has its own speed, and a grasp must not wait for a ramp.
    lone_gripper = grippers == [True]
    ramped = kind == "position" and spec.rate_limit and not (spec.relative_to or lone_gripper)
    if np.size(spec.max_speed or 0) not in (1, len(labels)) or (spec.max_speed and not ramped):
        raise SettingsError(
            f"max_speed is one number or {len(labels)}, and is for absolute positions with a rate_limit"
        )
    channels, rated = [], np.broadcast_to(spec.max_speed or math.inf, len(labels)) * context.period
    for i, name in enumerate(labels):
        low, high = float(space.low[i]), float(space.high[i])
        channel = Channel(
            name=name,
            kind="gripper" if grippers[i] else kind,
            low=low,
            high=high,
            stop=stop[i] if isinstance(stop, list) else "last" if grippers[i] else stop,
            relative=bool(spec.relative_to),
            measured=bool(spec.relative_to) or context.observed,
            max_change=math.inf,
            usual_change=1.0 if ramped else math.inf,
            rated_change=float(rated[i]),
        )
        channels.append(channel)
    return Channels(channels).at_speed(None, context.period)


def _grippers(spec: ActionSpec, size: int, kind: Kind, stop: Any, at: Context) -> list[bool]:
    if unknown := [joint for joint in spec.grippers or () if joint not in at.joints]:
        raise SettingsError(f"`grippers` names {unknown[0]}, which is none of its `joints`, {at.joints}")
    if kind != "position":
        if spec.grippers and kind != "gripper":
            raise SettingsError("`grippers` is for positions, which stop with `hold` or `last`")
        return [kind == "gripper"] * size
    if spec.grippers is not None and at.joints:
        return [joint in spec.grippers for joint in at.joints]
    named = [bool(_GRIPPER_JOINT.search(joint)) for joint in at.joints] or [False] * size
    if size > 1 or named[0] or spec.relative_to:
        return named
    if at.observed and at.listed and not spec.stop:
        raise SettingsError(
            "say `stop: last` if it is a gripper, which loses its grip if it holds its measured position; "
            "or `stop: hold` for any other joint"
        )
    return [stop == "last" or (bool(_GRIPPER_TOPIC.search(spec.topic or "")) and not at.observed)]
