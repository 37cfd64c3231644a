"""An episode that was recorded at a higher rate than the task's, as if it had been at the task's."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ros_offpolicy.data.datasets import ROLES, Episode

Values = dict[str, np.ndarray]


def thinned(
    episode: Episode,
    values: Values,
    pictures: Iterator[Any],
    ratio: float,
    merge: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> tuple[Episode, Values, Iterator[Any]]:
    """`ratio` rows become one. `merge` makes one action of those from each start on."""
    count = len(values["action"])
    starts = np.unique(np.arange(0, count, ratio).round().clip(max=count - 1).astype(int))
    if any(len(rows) == count for key, rows in values.items() if key not in ROLES):
        starts = np.union1d(starts, [count - 1])  # the last row is then all that shows how the episode ended
    kept = np.append(starts, count)
    merged = {key: rows[kept[kept < len(rows)]] for key, rows in values.items() if key not in ROLES}
    for role in values.keys() & ROLES[1:]:
        join = np.add if role in ("reward", "duration") else np.maximum
        merged[role] = join.reduceat(values[role][:count], starts) / (ratio if role == "duration" else 1)
    merged["action"] = merge(values["action"], starts)
    seconds = None if episode.seconds is None else episode.seconds[kept[kept < len(episode.seconds)]]
    wanted = np.isin(np.arange(count + 1), kept)
    return episode._replace(seconds=seconds), merged, itertools.compress(pictures, wanted)
