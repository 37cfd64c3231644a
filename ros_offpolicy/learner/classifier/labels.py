"""Which observations of some runs show a success, and which do not."""

from typing import NamedTuple

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.classifier import observed
from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.core.spaces import Arrays, Spaces, is_image
from ros_offpolicy.data.catalog import Episodes

_LEAST_EPISODES, _LEAST_SUCCESSES, _MOST_EPISODES = 10, 5, 500
_DOUBTFUL, _LEAST_DOUBTFUL = 0.2, 3
"""The share of an episode's steps before its success that may show one too, since a person marks it late."""


class Labelled(NamedTuple):
    name: str
    observations: Arrays
    """The one after each step, with a frame's id in place of each image."""
    success: np.ndarray
    certainty: np.ndarray
    """1, and less for a step that is shortly before a success."""
    run: Episodes

    def seen(self, steps: np.ndarray) -> Arrays:
        """Those steps' observations, with their images."""
        inputs, found = self.run.spaces().inputs, {key: part[steps] for key, part in self.observations.items()}
        images = [key for key in found if is_image(inputs[key])]
        return found | {key: np.concatenate(list(self.run.frames(key, found[key]))) for key in images}

    def is_sure_of_a_failure(self) -> bool:
        return bool((~self.success & (self.certainty == 1)).any())


def marked_episodes(runs: list[str], keys: list[str]) -> tuple[Spaces, list[str], list[Labelled]]:
    """Also the spaces, and the keys of the observation that are used. A classifier's own verdicts are no marks."""
    catalogs = [Episodes(run) for run in runs]
    spaces, found = catalogs[0].spaces(), []
    for run, catalog in zip(runs, catalogs, strict=True):
        if reason := observed(spaces).mismatch(observed(catalog.spaces()), runs[0], run):
            raise SettingsError(reason)
    keys = _usable(spaces, keys)
    for run, catalog in zip(runs, catalogs, strict=True):
        marked = [
            e for e in catalog.all() if e.success is not None and not (e.discarded or e.by_classifier or e.stopped)
        ]
        for episode in marked[-_MOST_EPISODES:]:
            rows = catalog.rows(episode.id, images=False).rows
            if len(rows := rows[rows["flags"] & t.INTERRUPTED == 0]):
                found.append(_labelled(f"{run}:{episode.id}", rows, keys, catalog))
    successes = sum(bool(episode.success.any()) for episode in found)
    if len(found) < _LEAST_EPISODES or successes < _LEAST_SUCCESSES:
        more = max(_LEAST_EPISODES - len(found), _LEAST_SUCCESSES - successes)
        raise SettingsError(
            f"a classifier needs {_LEAST_EPISODES} marked episodes, of which {_LEAST_SUCCESSES} succeeded, "
            f"but there are {len(found)} and {successes}; record {more} more, or mark some (docs/episodes.md)"
        )
    if (contrasting := sum(episode.is_sure_of_a_failure() for episode in found)) < _LEAST_SUCCESSES:
        raise SettingsError(
            f"a classifier must also see what is no success, but only {contrasting} episodes show that; record "
            f"{_LEAST_SUCCESSES - contrasting} more that fail, or that take over {_LEAST_DOUBTFUL + 1} steps to succeed"
        )
    return spaces, keys, found


def _usable(spaces: Spaces, keys: list[str]) -> list[str]:
    for key in set(keys) - set(spaces.inputs):
        raise SettingsError(f"--keys: the observation has {', '.join(spaces.inputs)}{suggest(key, spaces.inputs)}")
    return [key for key in spaces.inputs if key in keys or not keys]


def _labelled(name: str, rows: np.ndarray, keys: list[str], run: Episodes) -> Labelled:
    success = rows["flags"] & (t.SUCCESS | t.BY_CLASSIFIER) == t.SUCCESS
    ahead = np.flatnonzero(success)[0] - np.arange(len(rows)) if success.any() else np.zeros(len(rows))
    doubtful = max(_LEAST_DOUBTFUL, _DOUBTFUL * ahead[0])
    certainty = np.where(ahead > 0, np.minimum(1, ahead / (doubtful + 1)), 1)
    return Labelled(name, {key: rows["next_observation"][key].copy() for key in keys}, success, certainty, run)
