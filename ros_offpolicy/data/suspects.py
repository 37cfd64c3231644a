"""Demonstrations that are probably bad. With ten of them, one bad one is a tenth of what is imitated."""

from collections.abc import Callable

import numpy as np

from ros_offpolicy.core.outcomes import Episode

_LEAST, _MOST, _MOST_STEPS = 4, 300, 100_000
"""Fewer are no evidence. More are not compared step by step, since that would slow the list."""
_LONGER, _FARTHER, _MOMENTS = 2.0, 2.5, 16


def suspects(episodes: list[Episode], rows_of: Callable[[int], np.ndarray]) -> dict[int, str]:
    """The reason for each, by id."""
    shown = [e for e in episodes if (e.is_demonstrated() or not e.policy) and not e.discarded]
    if len(shown) < _LEAST:
        return {}
    successes = [episode for episode in shown if episode.success]
    peers = successes if len(successes) >= _LEAST else shown
    usual, found = float(np.median([episode.steps for episode in peers])), {}
    if len(peers) <= _MOST and sum(episode.steps for episode in peers) <= _MOST_STEPS:
        for episode, ratio in zip(peers, _remoteness([rows_of(episode.id) for episode in peers]), strict=True):
            if ratio > _FARTHER:
                found[episode.id] = "its actions or observations are unlike the others'"
    for episode in peers:
        if not usual / _LONGER / 1.5 <= episode.steps <= _LONGER * usual:
            found[episode.id] = f"it has {episode.steps} steps, where the others have about {usual:.0f}"
    for episode in shown if len(successes) > len(shown) / 2 else ():
        is_stub = episode.stopped and episode.steps < usual / 10  # the end of a recording leaves one
        if not episode.success and not is_stub:
            found[episode.id] = "it is no success, unlike most; mark it if it was one"
    return found


def _remoteness(episodes: list[np.ndarray]) -> np.ndarray:
    """Each one's distance from its nearest neighbours, over the usual such distance. Timing does not count."""
    ratios = np.ones(len(episodes))
    for parts in ([[rows["action"]] for rows in episodes], [_vectors(rows["observation"]) for rows in episodes]):
        if not parts[0]:
            continue
        paths = [np.hstack([part.reshape(len(part), -1) for part in own]).astype(float) for own in parts]
        spread = np.concatenate(paths).std(0)
        moments = [path[np.linspace(0, len(path) - 1, _MOMENTS).round().astype(int)] for path in paths]
        points = (np.array(moments) / np.maximum(spread, 0.01 * spread.max() + 1e-12)).reshape(len(paths), -1)
        squares = np.square(points).sum(1)
        distances = np.sqrt(np.maximum(0, squares[:, None] + squares - 2 * points @ points.T))
        nearest = np.sort(distances, 1)[:, 1:3].mean(1)
        ratios = np.maximum(ratios, nearest / max(np.median(nearest), 0.1 * np.sqrt(points.shape[1])))
    return ratios


def _vectors(observations: np.ndarray) -> list[np.ndarray]:
    return [observations[key] for key in observations.dtype.names or () if observations[key].dtype == np.float32]
