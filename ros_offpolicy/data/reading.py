"""A run's transitions, for use outside the learner."""

import os
from typing import Any

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.core.spaces import BASE_ACTION, FRAMES, Spaces
from ros_offpolicy.data.edits import Edits
from ros_offpolicy.data.episodes import recorded
from ros_offpolicy.data.journal import Journal

COLUMNS = ("agent", "episode", "step", "policy", "reward", "duration", "seconds")
FLAGS = {
    "terminated": t.TERMINATED,
    "truncated": t.TRUNCATED,
    "override": t.OVERRIDE,
    "evaluation": t.EVALUATION,
    "interrupted": t.INTERRUPTED,
    "success": t.SUCCESS,
    "base": t.BASE,
    "probe": t.PROBE,
    "greedy": t.GREEDY,
    "by_classifier": t.BY_CLASSIFIER,
    "by_person": t.BY_PERSON,
    "trivial": t.TRIVIAL,
}
_SIDES = {"observation": "frames", "next_observation": "next_frames"}


def read_transitions(
    run_dir: str | os.PathLike[str], robot: str | None = None, start: int | None = None, stop: int | None = None
) -> dict[str, Any]:
    """The stored transitions of a run, as NumPy arrays of one length, in the order of storage.

    `robot` chooses one robot's, and `start` and `stop` a slice of those. docs/formats.md lists the keys. The run may
    still be going.
    """
    with Journal.of_run(run_dir) as journal:
        spaces, (ids, sessions, times, headers) = journal.spaces(), journal.headers()
        if spaces is None or not len(ids):
            raise SettingsError(f"{run_dir} holds no transitions yet")
        if (stacked := journal.stacked()) and stacked.until == ids[-1]:
            spaces = stacked.spaces
        names = {session.id: session.robot for session in journal.sessions()}
        if robot is not None and robot not in names.values():
            raise SettingsError(f"{run_dir} has no robot called '{robot}'{suggest(robot, names.values())}")
        episodes = _InEpisodes(journal, ids, sessions, headers)
        robots = [key for key, name in names.items() if robot in (None, name)]
        chosen = np.flatnonzero(episodes.kept & np.isin(sessions, robots))[start:stop]
        rows, ticks = _rows(journal, spaces, ids[chosen])
        episodes.apply_marks(chosen, rows, ticks)
    return as_arrays(t.Transitions(rows, ticks), spaces) | {
        "robot": np.array([names.get(key, "") for key in range(max(names) + 1)])[sessions[chosen]],
        "session": sessions[chosen],
        "time": times[chosen],
        "episode_id": episodes.ids[chosen],
        "discarded": episodes.discarded[chosen],
    }


class _InEpisodes:
    """For each of a journal's records: its episode's id, whether that is discarded, and whether it is a step of it."""

    def __init__(self, journal: Journal, ids: np.ndarray, sessions: np.ndarray, headers: np.ndarray) -> None:
        self._journal, self._edits = journal, Edits(journal.path.parent)
        steps = headers["flags"] & t.NO_STEP == 0
        self.ids, self.discarded, self.kept = np.zeros(len(ids), int), np.zeros(len(ids), bool), steps.copy()
        self._marked = {}
        for episode in map(self._edits.view, recorded(journal)):
            part = slice(*np.searchsorted(ids, [episode.first_row, episode.last_row + 1]))
            own = (headers["agent"][part] == episode.key[1]) & (headers["episode"][part] == episode.key[2])
            places = np.flatnonzero(own & (sessions[part] == episode.key[0])) + part.start
            self.ids[places], self.discarded[places] = episode.id, episode.discarded
            if end := self._edits.of(episode.key).end:
                self.kept[places] &= headers["step"][places] <= end.step
            if end or (headers["flags"][places] & t.AMENDMENT).any():
                self._marked[episode.id] = episode, places[steps[places]]

    def apply_marks(self, chosen: np.ndarray, rows: Any, ticks: dict[int, np.ndarray]) -> None:
        """Give the `chosen` records' rows the flags and rewards that late marks and edits left them with."""
        for number in self._marked.keys() & set(self.ids[chosen].tolist()):
            episode, places = self._marked[number]
            stored = self._journal.read_episode(episode.key, episode.first_row, episode.last_row, images=False)
            now = with_amendments(self._edits.apply(stored).transitions)
            for i in np.flatnonzero(np.isin(places[: len(now.rows)], chosen)).tolist():
                place = int(np.searchsorted(chosen, places[i]))
                rows["flags"][place], rows["reward"][place] = now.rows["flags"][i], now.rows["reward"][i]
                ticks |= {place: now.ticks[i]} if i in now.ticks else {}


def with_amendments(episode: t.Transitions) -> t.Transitions:
    """One episode's records as its steps, with a person's late marks in their places."""
    rows, ticks = episode.rows.copy(), dict(episode.ticks)
    steps = ~episode.flagged(t.NO_STEP)
    for i in np.flatnonzero(episode.flagged(t.AMENDMENT)).tolist():
        for place in np.flatnonzero(steps & (rows["step"] == rows["step"][i])).tolist():
            kept = int(rows["flags"][place]) & ~(t.TRUNCATED | t.SUCCESS | t.BY_CLASSIFIER | t.TRIVIAL)
            rows["flags"][place] = kept | t.TERMINATED | t.BY_PERSON | rows["flags"][i] & (t.JUDGED | t.SUCCESS)
            rows["episode_return"][place:] += rows["reward"][i] - rows["reward"][place]
            rows["reward"][place] = rows["reward"][i]
            ticks |= {place: ticks[i]} if i in ticks else {}
    return t.Transitions(rows, ticks).select(steps)


def as_arrays(transitions: t.Transitions, spaces: Spaces) -> dict[str, Any]:
    rows, ticks = transitions.rows, np.full(len(transitions.rows["flags"]), None)
    for place, rewards in transitions.ticks.items():
        ticks[place] = rewards
    data: dict[str, Any] = {"action": rows["action"], "tick_rewards": ticks}
    for side, frames in _SIDES.items():
        data[side] = {key: rows[side][key] for key in spaces.inputs} if spaces.keyed else rows[side]["observation"]
        data |= {frames: {key: rows[side][key + FRAMES] for key in spaces.frames}} if spaces.frames else {}
    data |= {BASE_ACTION: rows["observation"][BASE_ACTION]} if spaces.base else {}
    return data | {name: rows[name].copy() for name in COLUMNS} | {n: rows["flags"] & f > 0 for n, f in FLAGS.items()}


def _rows(journal: Journal, spaces: Spaces, ids: np.ndarray) -> tuple[Any, dict[int, np.ndarray]]:
    """Those records, copied into place a few megabytes at a time. Each column is an array of its own."""
    rows: dict[str, Any] = {name: np.empty(len(ids), t.HEADER_TYPE[name]) for name in t.HEADER_TYPE.names or ()}
    rows["action"], ticks = np.empty((len(ids), *spaces.action.shape), spaces.action.dtype), dict[int, np.ndarray]()
    sides = {
        side: {key: np.empty((len(ids), *space.shape), space.dtype) for key, space in spaces.recorded.items()}
        for side in _SIDES
    }
    for arrival in journal.read(int(ids[-1]), int(ids[0]) - 1, spaces != journal.spaces()) if len(ids) else ():
        places = np.searchsorted(ids, arrival.ids)
        wanted = ids[places] == arrival.ids
        transitions, places = arrival.transitions.select(wanted), places[wanted]
        for name, column in rows.items():
            column[places] = transitions.rows[name]
        for side, columns in sides.items():
            for key, column in columns.items():
                column[places] = transitions.rows[side][key]
        ticks |= {int(places[i]): own.copy() for i, own in transitions.ticks.items()}  # a view would keep its record
    return rows | sides, ticks
