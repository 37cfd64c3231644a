"""A run's episodes. This is the only place that interprets the requests to discard and to amend one.

A request is a record of its own, after the steps that it is about. So the journal is only ever appended to.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.data.journal import Arrival, Journal

RECENT = 20
"""So many episodes make a rate."""
Key = tuple[Hashable, int, int]
"""An episode's session, agent and number."""


@dataclass(slots=True)
class Episode:
    robot: str
    key: Key
    steps: int = 0
    overridden: int = 0
    """The steps that a person chose."""
    total_reward: float = 0.0
    success: bool | None = None
    policy: int = 0
    evaluation: bool = False
    disturbed: bool = False
    """It is not the policy's own: a step was interrupted, overridden or lost."""
    ended: bool = False
    cut: bool = False
    """It has ended without terminating, so it might have gone on."""
    stopped: bool = False
    """It was cut by an interruption."""
    discarded: bool = False
    trial: int = 0
    """The flag BASE or PROBE, in a run with a base policy."""
    last_step: int = -1
    time: float = 0.0
    transitions: int = 0
    """The run's count at its last step."""

    def is_kept(self) -> bool:
        """Whether it counts towards `total_episodes`."""
        return self.ended and not (self.discarded or self.evaluation or self.stopped)

    def is_demonstrated(self) -> bool:
        """Whether a person did all of it. They may have let go before its last step."""
        return self.overridden >= max(1, self.steps - 1)


class Amendment(NamedTuple):
    """That step terminates, with the rewards of the record in `row` and the episode's new success."""

    episode: Episode
    step: int
    row: int


@dataclass
class Changes:
    """What some records did."""

    counted: np.ndarray
    """Which of them are steps of episodes that are not discarded."""
    stepped: dict[Key, Episode] = field(default_factory=dict)
    ended: list[Episode] = field(default_factory=list)
    discarded: list[Episode] = field(default_factory=list)
    amended: list[Amendment] = field(default_factory=list)


class Episodes:
    """Follows records in the order of storage. With a `limit`, it remembers so many past episodes of each robot."""

    def __init__(self, limit: int | None = None, transitions: int = 0) -> None:
        self.transitions = transitions
        """The steps that count towards the run: an evaluator's do not."""
        self.kept: Counter[str] = Counter()
        """Each robot's count of the episodes that are kept."""
        self.discarded: set[Key] = set()
        self.amendments: list[Amendment] = []
        """Only after `read`. Their rows count from the journal's first."""
        self._limit = limit
        self._running: dict[tuple[Hashable, int], Episode] = {}
        self._past: dict[str, dict[Key, Episode]] = defaultdict(dict)

    @classmethod
    def read(cls, journal: Journal, until: int | None = None) -> "Episodes":
        episodes, (_, sessions, times, headers) = cls(), journal.headers(until)
        robots = {session.id: session.robot for session in journal.sessions()}
        starts = np.flatnonzero(np.diff(sessions, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(sessions)], strict=False):
            session = int(sessions[start])
            changes = episodes._follow(robots[session], session, headers[start:stop], times[start:stop])
            episodes.amendments += [amendment._replace(row=start + amendment.row) for amendment in changes.amended]
        return episodes

    def finished(self, robot: str | None = None) -> list[Episode]:
        """Those that have ended and were not discarded, in order."""
        pasts = self._past.values() if robot is None else [self._past[robot]]
        found = [episode for past in pasts for episode in past.values() if episode.ended and not episode.discarded]
        return sorted(found, key=lambda episode: episode.transitions)

    def follow(self, arrival: Arrival) -> Changes:
        return self._follow(arrival.robot, arrival.session, arrival.transitions.rows, arrival.times)

    def _follow(self, robot: str, session: Hashable, headers: np.ndarray, times: np.ndarray | None) -> Changes:
        changes, keys = Changes(headers["flags"] & t.NO_STEP == 0), []
        columns = headers[["agent", "episode", "step", "flags", "policy", "episode_return"]].tolist()
        for row, (agent, number, step, flags, policy, total) in enumerate(columns):
            keys.append(key := (session, agent, number))
            episode = self._running.get(key[:2])
            if flags & t.NO_STEP:
                if not (episode and episode.key == key):
                    episode = self._past[robot].get(key) or Episode(robot, key)
                self.kept[robot] -= episode.is_kept()
                if flags & t.DISCARD:
                    episode.discarded = True
                    self.discarded.add(key)
                    changes.discarded.append(episode)
                else:
                    episode.total_reward, episode.success = total, t.success(flags)
                    episode.cut = episode.stopped = False
                    changes.amended.append(Amendment(episode, step, row))
                self.kept[robot] += episode.is_kept()
                continue
            if not (episode and episode.key == key):
                self._retire(key[:2])
                episode = self._running[key[:2]] = Episode(robot, key, discarded=key in self.discarded)
            episode.evaluation = bool(flags & t.EVALUATION)
            episode.trial = t.BASE if flags & t.BASE else flags & t.PROBE
            self.transitions += not episode.evaluation
            episode.disturbed |= step != episode.last_step + 1 or bool(flags & (t.OVERRIDE | t.INTERRUPTED))
            episode.steps += 1
            episode.overridden += bool(flags & t.OVERRIDE)
            episode.last_step, episode.total_reward, episode.policy = step, total, policy
            episode.transitions, changes.stepped[key] = self.transitions, episode
            if flags & t.ENDED:
                episode.ended, episode.success = True, t.success(flags)
                episode.time = 0.0 if times is None else float(times[row])
                episode.cut = not flags & t.TERMINATED
                episode.stopped = episode.cut and bool(flags & t.INTERRUPTED)
                self.kept[robot] += episode.is_kept()
                changes.ended.append(episode)
                self._retire(key[:2])
        if self.discarded:
            changes.counted &= [key not in self.discarded for key in keys]
        return changes

    def _retire(self, stream: tuple[Hashable, int]) -> None:
        if episode := self._running.pop(stream, None):
            past = self._past[episode.robot]
            past[episode.key] = episode
            if self._limit and len(past) > self._limit:
                del past[next(iter(past))]


def rates(episodes: Iterable[Episode]) -> dict[str, float | None]:
    """The shares of all episodes that succeeded without help and with it, and of steps that a person chose.

    Among only the episodes without help, success would look perfect: a person helps as soon as one goes wrong.
    """
    episodes = list(episodes)
    judged = [episode for episode in episodes if episode.success is not None]
    alone = [bool(episode.success) for episode in judged if not episode.overridden]
    helped = [bool(episode.success) for episode in judged if episode.overridden]
    steps = sum(episode.steps for episode in episodes)
    return {
        "success_rate": sum(alone) / len(judged) if judged else None,
        "assisted_success_rate": sum(helped) / len(judged) if helped else None,
        "intervention_rate": sum(episode.overridden for episode in episodes) / steps if steps else None,
    }
