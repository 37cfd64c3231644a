"""A run's episodes. This is the only place that interprets a robot's requests to discard and to amend one.

A request is a record of its own, after the steps that it is about. So the journal is only ever appended to. What a
person changes afterwards is in `edits.py`, and reaches a `Ledger` as such records.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.data.journal import Arrival, Journal

RECENT = 20
"""So many episodes make a rate."""
Key = tuple[Hashable, int, int]
"""An episode's session, agent and number."""


@dataclass(slots=True)
class Episode:
    """The journal's table `listing` has a column for each field after `key`, so their names are part of its format."""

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
    guessed: bool = False
    """A classifier said whether it succeeded, and no person has."""
    trial: int = 0
    """The flag BASE or PROBE, in a run with a base policy."""
    last_step: int = -1
    time: float = 0.0
    transitions: int = 0
    """The run's count at its last step."""
    id: int = 0
    """From 1, in the order of the first steps."""
    first_row: int = 0
    last_row: int = 0
    """Its records, and the requests about it, lie between these two ids."""

    def is_kept(self) -> bool:
        """Whether it counts towards `total_episodes`."""
        return self.ended and not (self.discarded or self.evaluation or self.stopped)

    def is_demonstrated(self) -> bool:
        """Whether a person did all of it. They may have let go before its last step."""
        return self.overridden >= max(1, self.steps - 1)


_FIELDS = dataclasses.fields(Episode)[2:]
_COLUMNS = ", ".join(column.name for column in _FIELDS)
_TRUTHS = [i for i, column in enumerate(_FIELDS) if column.type in (bool, bool | None)]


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

    def episodes(self) -> list[Episode]:
        return [*self.stepped.values(), *self.discarded, *(amendment.episode for amendment in self.amended)]


class Ledger:
    """Follows records in the order of storage.

    With a `limit`, it remembers so many past episodes of each robot, and asks `recall` for any other.
    """

    def __init__(self, limit: int | None = None, recall: Callable[[Key], Episode | None] = lambda _: None) -> None:
        self.transitions = self.last_id = 0
        """The steps that count towards the run, which an evaluator's do not; and the episodes."""
        self.kept: Counter[str] = Counter()
        """Each robot's count of the episodes that are kept."""
        self.discarded: set[Key] = set()
        self._limit, self._recall = limit, recall
        self._running: dict[tuple[Hashable, int], Episode] = {}
        self._past: dict[str, dict[Key, Episode]] = defaultdict(dict)

    def past(self, robot: str | None = None) -> list[Episode]:
        pasts = self._past.values() if robot is None else [self._past[robot]]
        return sorted((episode for past in pasts for episode in past.values()), key=lambda episode: episode.transitions)

    def finished(self, robot: str | None = None) -> list[Episode]:
        return finished(self.past(robot))

    def follow(self, arrival: Arrival) -> Changes:
        return self._follow(arrival.robot, arrival.session, arrival.transitions.rows, arrival.ids, arrival.times)

    def _follow(self, robot: str, session: Hashable, headers: np.ndarray, ids: np.ndarray, times: Any) -> Changes:
        changes, keys, rows = Changes(headers["flags"] & t.NO_STEP == 0), [], ids.tolist()
        columns = headers[["agent", "episode", "step", "flags", "policy", "episode_return"]].tolist()
        for row, (agent, number, step, flags, policy, total) in enumerate(columns):
            keys.append(key := (session, agent, number))
            episode = self._running.get(key[:2])
            if flags & t.NO_STEP:
                if not (episode and episode.key == key):
                    episode = self._past[robot].get(key) or self._recall(key) or Episode(robot, key)
                self.kept[robot] -= episode.is_kept()
                if flags & t.DISCARD:
                    episode.discarded = True
                    self.discarded.add(key)
                    changes.discarded.append(episode)
                else:
                    episode.total_reward, episode.success = total, t.success(flags)
                    episode.cut = episode.stopped = episode.guessed = False
                    changes.amended.append(Amendment(episode, step, row))
                self.kept[robot] += episode.is_kept()
                episode.last_row = rows[row]
                continue
            if not (episode and episode.key == key):
                self._retire(key[:2])
                episode = self._running[key[:2]] = self._recall(key) or self._begin(robot, key, rows[row])
            episode.evaluation = bool(flags & t.EVALUATION)
            episode.trial = t.BASE if flags & t.BASE else flags & t.PROBE
            self.transitions += not episode.evaluation
            episode.disturbed |= step != episode.last_step + 1 or bool(flags & (t.OVERRIDE | t.INTERRUPTED))
            episode.steps += 1
            episode.overridden += bool(flags & t.OVERRIDE)
            episode.last_step, episode.total_reward, episode.policy = step, total, policy
            episode.transitions, episode.last_row, changes.stepped[key] = self.transitions, rows[row], episode
            if flags & t.ENDED:
                episode.ended, episode.success, episode.guessed = True, t.success(flags), bool(flags & t.GUESSED)
                episode.time = 0.0 if times is None else float(times[row])
                episode.cut = not flags & t.TERMINATED
                episode.stopped = episode.cut and bool(flags & t.INTERRUPTED)
                self.kept[robot] += episode.is_kept()
                changes.ended.append(episode)
                self._retire(key[:2])
        if self.discarded:
            changes.counted &= [key not in self.discarded for key in keys]
        return changes

    def _begin(self, robot: str, key: Key, row: int) -> Episode:
        self.last_id += 1
        return Episode(robot, key, discarded=key in self.discarded, id=self.last_id, first_row=row)

    def _retire(self, stream: tuple[Hashable, int]) -> None:
        if episode := self._running.pop(stream, None):
            past = self._past[episode.robot]
            past[episode.key] = episode
            if self._limit and len(past) > self._limit:
                del past[next(iter(past))]


def finished(episodes: Iterable[Episode]) -> list[Episode]:
    """Those that have ended and were not discarded, in the order of their ends."""
    return sorted((e for e in episodes if e.ended and not e.discarded), key=lambda episode: episode.transitions)


def recorded(journal: Journal, after: int = 0) -> list[Episode]:
    """As the robots reported them, by id. Those with no record after that id may be left out.

    A journal of before format 3 has no listing, so all its records are read.
    """
    if journal.has_table("listing"):
        return listed(journal, "last_row > ?", after)
    ledger, found, (ids, sessions, times, headers) = Ledger(), dict[Key, Episode](), journal.headers()
    robots = {session.id: session.robot for session in journal.sessions()}
    starts = np.flatnonzero(np.diff(sessions, prepend=-1)).tolist()
    for part in map(slice, starts, [*starts[1:], len(sessions)]):
        session = int(sessions[part.start])
        found |= ledger._follow(robots[session], session, headers[part], ids[part], times[part]).stepped
    return list(found.values())


def listed(journal: Journal, where: str, *values: Any) -> list[Episode]:
    robot = "(SELECT robot FROM sessions WHERE sessions.id = session)"
    sql = f"SELECT {robot}, session, agent, episode, {_COLUMNS} FROM listing WHERE {where} ORDER BY id"
    episodes = []
    for name, session, agent, number, *fields in journal.query(sql, *values):
        for i in _TRUTHS:
            fields[i] = None if fields[i] is None else bool(fields[i])
        episodes.append(Episode(name, (session, agent, number), *fields))
    return episodes


def save_listing(journal: Journal, episodes: Iterable[Episode], create: bool = False) -> None:
    """Inside a transaction."""
    if create:
        journal.query("SAVEPOINT listing")  # Python's sqlite3 would commit the empty table by itself
        columns = _COLUMNS.replace(" id,", " id INTEGER PRIMARY KEY,")
        journal.query(f"CREATE TABLE listing (session, agent, episode, {columns}, UNIQUE (session, agent, episode))")
    rows = [(*e.key, *(getattr(e, column.name) for column in _FIELDS)) for e in episodes if e.id]
    journal.insert("listing", rows, replace=True)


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
