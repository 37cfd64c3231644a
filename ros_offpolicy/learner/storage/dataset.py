"""A run's transitions, for use outside the learner."""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.learner.storage.journal import Journal

_COLUMNS = ("agent", "episode", "step", "policy", "action", "reward", "duration", "seconds")
_FLAGS = {
    "terminated": t.TERMINATED,
    "truncated": t.TRUNCATED,
    "override": t.OVERRIDE,
    "evaluation": t.EVALUATION,
    "interrupted": t.INTERRUPTED,
    "success": t.SUCCESS,
}


def read_transitions(run_dir: str | os.PathLike[str]) -> dict[str, Any]:
    """Every stored transition of a run, as NumPy arrays of one length, in the order of storage.

    docs/formats.md lists the keys. The run may still be going.
    """
    with contextlib.closing(Journal(Path(run_dir).expanduser() / "journal.db")) as journal:
        spaces, arrivals = journal.spaces(), list(journal.read())
    if spaces is None or not arrivals:
        raise SettingsError(f"{run_dir} holds no transitions yet")
    sizes = [len(arrival.ids) for arrival in arrivals]
    rows = np.concatenate([arrival.transitions.rows for arrival in arrivals])
    ticks = (arrival.transitions.ticks.get(i) for arrival in arrivals for i in range(len(arrival.ids)))
    data: dict[str, Any] = {
        "robot": np.repeat([arrival.robot for arrival in arrivals], sizes),
        "session": np.repeat([arrival.session for arrival in arrivals], sizes),
        "time": np.concatenate([arrival.times for arrival in arrivals]),
        "tick_rewards": np.fromiter(ticks, object, len(rows)),
        **{name: rows[name] for name in _COLUMNS},
        **{name: rows["flags"] & flag > 0 for name, flag in _FLAGS.items()},
        "discarded": np.zeros(len(rows), bool),
    }
    requests = rows["flags"] & t.DISCARD > 0
    for i in np.flatnonzero(requests):
        data["discarded"] |= np.all([data[key] == data[key][i] for key in ("session", "agent", "episode")], axis=0)
    data = {name: values[~requests] for name, values in data.items()}
    for side in ("observation", "next_observation"):
        inputs = {key: rows[side][key][~requests] for key in spaces.inputs}
        data[side] = inputs if spaces.keyed else inputs["observation"]
    return data
