"""A run's episodes. This is the only place that interprets a robot's requests to discard and to amend one.

A request is a record of its own, after the steps that it is about. So the journal is only ever appended to. What a
person changes afterwards is in `edits.py`, and reaches a `Ledger` as such records.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.outcomes import Episode, Key
from ros_offpolicy.data.journal import Arrival, Journal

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

    def decided(self) -> list[Episode]:
        """Those whose outcome may be another now."""
        return [*self.ended, *self.discarded, *(amendment.episode for amendment in self.amended)]

    def episodes(self) -> list[Episode]:
        return [*self.stepped.values(), *self.discarded, *(amendment.episode for amendment in self.amended)]


class Ledger:
    """Follows records in the order of storage.

    With a `limit`, it remembers so many past episodes of each robot, and asks `recall` for any other.
    """

    def __init__(self, limit: int | None = None, recall: Callable[[Key], Episode | None] = lambda _: None) -> None:
        self.transitions = self.last_id = 0
        """The steps that count towards the run, which an evaluator's do not; and the episodes."""
        self.discarded: set[Key] = set()
        self._limit, self._recall = limit, recall
        self._running: dict[tuple[Hashable, int], Episode] = {}
        self._past: dict[str, dict[Key, Episode]] = defaultdict(dict)

    def finished(self) -> list[Episode]:
        return finished(episode for past in self._past.values() for episode in past.values())

    def replace(self, episode: Episode) -> None:
        """Take this for what is known of the episode with its key."""
        (self.discarded.add if episode.discarded else self.discarded.discard)(episode.key)
        if (running := self._running.get(episode.key[:2])) and running.key == episode.key:
            self._running[episode.key[:2]] = episode
        elif episode.key in self._past[episode.robot]:
            self._past[episode.robot][episode.key] = episode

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
                if flags & t.DISCARD:
                    episode.discarded = True
                    self.discarded.add(key)
                    changes.discarded.append(episode)
                else:
                    episode.mark(t.success(flags), total)
                    changes.amended.append(Amendment(episode, step, row))
                episode.last_row = rows[row]
                continue
            if not (episode and episode.key == key):
                self._retire(key[:2])
                episode = self._running[key[:2]] = self._recall(key) or self._begin(robot, key, rows[row])
            episode.add_step(step, flags, policy, total)
            self.transitions += not episode.evaluation
            episode.transitions, episode.last_row, changes.stepped[key] = self.transitions, rows[row], episode
            if flags & t.ENDED:
                episode.time = 0.0 if times is None else float(times[row])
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

    A journal of an older format has no such listing, so all its records are read.
    """
    if has_listing(journal):
        return listed(journal, "last_row > ?", after)
    ledger, found, (ids, sessions, times, headers) = Ledger(), dict[Key, Episode](), journal.headers()
    robots = {session.id: session.robot for session in journal.sessions()}
    starts = np.flatnonzero(np.diff(sessions, prepend=-1)).tolist()
    for part in map(slice, starts, [*starts[1:], len(sessions)]):
        session = int(sessions[part.start])
        found |= ledger._follow(robots[session], session, headers[part], ids[part], times[part]).stepped
    return list(found.values())


def has_listing(journal: Journal) -> bool:
    return [row[1] for row in journal.query("PRAGMA table_info(listing)")][3:] == _COLUMNS.split(", ")


def listed_by_key(journal: Journal, key: Key) -> Episode | None:
    return next(iter(listed(journal, "session = ? AND agent = ? AND episode = ?", *key)), None)


def make_listing(journal: Journal) -> list[Episode]:
    """The one migration of older journals: their episodes are listed anew from the records. Returns them all."""
    episodes = recorded(journal)
    if not has_listing(journal):
        with journal.transaction():
            journal.query("SAVEPOINT listing")  # Python's sqlite3 would commit the empty table by itself
            journal.query("DROP TABLE IF EXISTS listing")
            columns = _COLUMNS.replace(" id,", " id INTEGER PRIMARY KEY,")
            journal.query(
                f"CREATE TABLE listing (session, agent, episode, {columns}, UNIQUE (session, agent, episode))"
            )
            save_listing(journal, episodes)
    return episodes


def listed(journal: Journal, where: str, *values: Any) -> list[Episode]:
    robot = "(SELECT robot FROM sessions WHERE sessions.id = session)"
    sql = f"SELECT {robot}, session, agent, episode, {_COLUMNS} FROM listing WHERE {where} ORDER BY id"
    episodes = []
    for name, session, agent, number, *fields in journal.query(sql, *values):
        for i in _TRUTHS:
            fields[i] = None if fields[i] is None else bool(fields[i])
        episodes.append(Episode(name, (session, agent, number), *fields))
    return episodes


def save_listing(journal: Journal, episodes: Iterable[Episode]) -> None:
    """Inside a transaction."""
    rows = [(*e.key, *(getattr(e, column.name) for column in _FIELDS)) for e in episodes if e.id]
    journal.insert("listing", rows, replace=True)
