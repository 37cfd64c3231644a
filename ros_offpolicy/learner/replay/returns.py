"""The spread of the discounted return, by which rewards are scaled. It is kept by episode, so that one can leave."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.outcomes import Key

_LEAST_STEPS = 10
_MOST_OUTLIERS, _LEAST_OTHERS, _OUTLYING = 2, 3, 5.0
"""Up to two episodes are outliers, if their returns are over five times those of all others, of which there are 3."""
_SUMS = np.dtype([(name, float) for name in ("count", "sum", "squares", "largest", "successes")])


class Spread(NamedTuple):
    steps: float
    mean: float
    var: float
    largest: float


class Returns:
    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._rows: dict[Key, int] = {}
        self._sums = np.zeros(64, _SUMS)
        self._running: dict[tuple[Hashable, int], tuple[float, float]] = {}
        """Each agent's own discounted return and ticks, since arrivals of different robots interleave."""

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, session: Hashable, transitions: t.Transitions) -> None:
        gamma, rows = self._gamma, []
        returns = transitions.discounted_rewards(gamma)
        sizes = np.empty_like(returns)
        columns = transitions.rows[["agent", "episode", "step", "duration", "flags"]].tolist()
        for i, (agent, number, step, duration, flags) in enumerate(columns):
            # An episode whose start was not seen counts as so long that nothing was cut off.
            before, ticks = self._running.get((session, agent), (0.0, np.inf)) if step else (0.0, 0.0)
            returns[i] += gamma**duration * before
            self._running[session, agent] = returns[i], ticks + duration
            # Values look beyond a time limit, where rewards are taken to go on as they did.
            goes_on = flags & t.ENDED == t.TRUNCATED and step >= _LEAST_STEPS and gamma < 1
            sizes[i] = abs(returns[i]) / (1 - gamma ** (ticks + duration) if goes_on else 1)
            rows.append(self._rows.setdefault((session, agent, number), len(self._rows)))
        if len(self._rows) > len(self._sums):
            self._sums = np.append(self._sums, np.zeros(len(self._rows), _SUMS))
        added = {"count": 1, "sum": returns, "squares": returns**2, "successes": transitions.flagged(t.SUCCESS)}
        for name, values in added.items():
            np.add.at(self._sums[name], rows, values)
        np.maximum.at(self._sums["largest"], rows, sizes)

    @contextlib.contextmanager
    def out_of_turn(self) -> Iterator[None]:
        """Around adding a past episode."""
        running = dict(self._running)
        yield
        self._running = running

    def remove(self, episode: Key) -> None:
        if episode in self._rows:
            self._sums[self._rows[episode]] = 0

    def outliers(self) -> list[int]:
        """A glitch must not shrink all other rewards. A large reward counts once it recurs, or comes with success."""
        sums = self._sums[: len(self._rows)]
        if (rewarded := int(np.count_nonzero(sums["largest"]))) < _LEAST_OTHERS + 1:
            return []  # sparse rewards have only each other to go by
        top = np.argpartition(-sums["largest"], range(_MOST_OUTLIERS + 1))[: _MOST_OUTLIERS + 1]
        for count in range(min(_MOST_OUTLIERS, rewarded - _LEAST_OTHERS), 0, -1):
            apart = sums["largest"][top[count - 1]] > _OUTLYING * sums["largest"][top[count]]
            if apart and not sums["successes"][top[:count]].any():
                return top[:count].tolist()
        return []

    def spread(self, earlier: Spread, without: list[int]) -> Spread:
        """Of these episodes and of the `earlier` ones, which another run saw."""
        sums = np.delete(self._sums[: len(self._rows)], without)
        steps = earlier.steps + sums["count"].sum()
        mean = (earlier.steps * earlier.mean + sums["sum"].sum()) / steps
        squares = (earlier.steps * (earlier.var + earlier.mean**2) + sums["squares"].sum()) / steps
        return Spread(steps, mean, max(0.0, squares - mean**2), sums["largest"].max(initial=earlier.largest))
