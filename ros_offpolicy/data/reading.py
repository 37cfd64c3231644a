"""A run's transitions, for use outside the learner."""

import os
from typing import Any

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.core.spaces import BASE_ACTION, FRAMES, Spaces
from ros_offpolicy.data.episodes import Episodes, Key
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
}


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
        wanted = np.isin(sessions, [key for key, name in names.items() if robot in (None, name)])
        chosen = np.flatnonzero(wanted & (headers["flags"] & t.NO_STEP == 0))[start:stop]
        data, episodes = _arrays(journal, spaces, ids[chosen]), Episodes.read(journal, int(ids[-1]))
        ticks = [_arrays(journal, spaces, ids[[row]])["tick_rewards"][0] for *_, row in episodes.amendments]
    rows = headers[chosen]
    data |= {
        "robot": np.array([names.get(key, "") for key in range(max(names) + 1)])[sessions[chosen]],
        "session": sessions[chosen],
        "time": times[chosen],
        **{name: rows[name].copy() for name in COLUMNS},
        **{name: rows["flags"] & flag > 0 for name, flag in FLAGS.items()},
        "discarded": np.zeros(len(rows), bool),
    }

    def steps_of(key: Key) -> np.ndarray:
        return (data["session"] == key[0]) & (data["agent"] == key[1]) & (data["episode"] == key[2])

    for key in episodes.discarded:
        data["discarded"] |= steps_of(key)
    for (episode, step, row), rewards in zip(episodes.amendments, ticks, strict=True):
        for i in np.flatnonzero(steps_of(episode.key) & (data["step"] == step)):
            data["reward"][i], data["tick_rewards"][i] = headers["reward"][row], rewards
            data["terminated"][i], data["truncated"][i], data["success"][i] = True, False, episode.success
    return data


def _arrays(journal: Journal, spaces: Spaces, ids: np.ndarray) -> dict[str, Any]:
    """The large parts of those rows, copied into place a few megabytes at a time."""
    sides = {
        side: {key: np.empty((len(ids), *space.shape), space.dtype) for key, space in spaces.recorded.items()}
        for side in ("observation", "next_observation")
    }
    actions, ticks = np.empty((len(ids), *spaces.action.shape), spaces.action.dtype), np.full(len(ids), None)
    for arrival in journal.read(int(ids[-1]), int(ids[0]) - 1, spaces != journal.spaces()) if len(ids) else ():
        places = np.searchsorted(ids, arrival.ids)
        wanted = ids[places] == arrival.ids
        transitions, places = arrival.transitions.select(wanted), places[wanted]
        actions[places] = transitions.rows["action"]
        for side, columns in sides.items():
            for key, column in columns.items():
                column[places] = transitions.rows[side][key]
        for row, rewards in transitions.ticks.items():
            ticks[places[row]] = rewards.copy()  # a view would keep its whole record
    frames: dict[str, Any] = {
        name: {key: sides[side].pop(key + FRAMES) for key in spaces.frames}
        for name, side in (("frames", "observation"), ("next_frames", "next_observation"))
        if spaces.frames
    }
    if spaces.base:
        frames[BASE_ACTION], _ = (columns.pop(BASE_ACTION) for columns in sides.values())
    observations = {side: columns if spaces.keyed else columns["observation"] for side, columns in sides.items()}
    return {**observations, **frames, "action": actions, "tick_rewards": ticks}
