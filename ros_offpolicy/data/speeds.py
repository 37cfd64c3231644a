"""How fast the demonstrations changed each number of the action. A policy moves absolute positions no faster."""

import contextlib
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.loading import policy_file
from ros_offpolicy.core.outcomes import Key
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.robot.base import is_file

_QUANTILE = 0.75
"""Of the episodes' peaks. A glitch in a few of them sets no limit, and a joint that only some need is not left out."""
_BRISKEST = 1.6
"""Times the median jump. A hand is at its peak for a moment, but a policy that is paid for haste would stay there."""
_LEAST_OF_PEAK = 1 / 3
"""The median jump of someone who mostly waits is only a tremor."""


class Speeds:
    """Of a person's steps, and of imported ones. Those of an earlier run's policy are no teacher's."""

    def __init__(self, positions: tuple[int, ...]) -> None:
        """`positions` are the numbers of the action that count in a jump, which is their largest change. Or all do."""
        self._positions: Any = list(positions) or slice(None)
        self._peaks: dict[Key, np.ndarray] = {}
        self._jumps: dict[Key, list[float]] = {}
        self._latest: dict[tuple[Hashable, int], tuple[int, int, float, np.ndarray]] = {}
        """The episode, step, duration and action of each agent's last step that counts."""

    def add(self, arrival: Arrival) -> None:
        transitions = arrival.transitions
        taught = transitions.flagged(t.OVERRIDE) | (transitions.rows["policy"] == 0)
        counted = taught & ~transitions.flagged(t.NO_STEP | t.INTERRUPTED)
        headers = transitions.rows[["agent", "episode", "step", "duration"]].tolist()
        for i in np.flatnonzero(counted):
            (agent, episode, step, duration), action = headers[i], transitions.rows["action"][i].copy()
            before = self._latest.get((arrival.session, agent))
            if before and before[:2] == (episode, step - 1):
                key, change = (arrival.session, agent, episode), np.abs(action - before[3]) / max(1.0, before[2])
                self._peaks[key] = np.maximum(self._peaks.get(key, 0), change)
                self._jumps.setdefault(key, []).append(float(change[self._positions].max()))
            self._latest[arrival.session, agent] = episode, step, duration, action

    def full_speed(self, without: Collection[Key]) -> np.ndarray | None:
        """As each number's change in a tick. None if nothing was seen to move.

        Discarding all demonstrations must not make a robot faster, so they then count.
        """
        moved = [key for key, peak in self._peaks.items() if peak.any()]
        moved = [key for key in moved if key not in without] or moved
        if not moved:
            return None
        peak = np.quantile([self._peaks[key] for key in moved], _QUANTILE, axis=0, method="lower")
        median = float(np.median([jump for key in moved for jump in self._jumps[key]]))
        return np.clip(_BRISKEST * median, _LEAST_OF_PEAK * peak, peak)


def inherited_speed(settings: Settings) -> Any:
    """That of the policy which a run starts from or improves on, if it is one of ours and has any."""
    base = settings.base_policy.source if settings.base_policy and is_file(settings.base_policy.source) else None
    for source in filter(None, (settings.initial_run(), base)):
        with contextlib.suppress(SettingsError):
            if (change := Policy.load(policy_file(str(source))).demonstrated_change) is not None:
                return change
    return None
