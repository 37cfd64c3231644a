"""A base policy against what is learned from it: whose episode is next, and which of the two is deployed.

The first episodes are the base's own. After those, the learned policy gets as many as it can take while the run
as a whole stays within `_ALLOWANCE` of the base. Some of them probe, with noise that is held for many steps. That
shows the critics what a steady error costs, which white noise cannot, but it makes most such episodes fail.
"""

import math
import statistics
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ros_offpolicy.core import transition as t
from ros_offpolicy.data.episodes import RECENT, Changes, Episode

_ALLOWANCE, _LEAST_SHARE, _LEAST_PROBING = 0.1, 0.2, 0.1
_OVERDUE = 1.1
"""Times the steps that four in five successes take at most."""
_PROBING, _FAILING = 0.5, 0.4
"""The share of the learned policy's episodes that probe, while it fails in the second share or more."""
_WARM_UP_SHARE, _SUCCESSES, _LEAST_EPISODES = 0.2, 10, 10
_PRIOR = 3
"""So many imagined episodes, a little worse than the base's, steady the first estimates."""


class Shares(NamedTuple):
    base: float = 1.0
    probing: float = 0.0
    overdue: int = 0


def most_warm_up(total_transitions: int) -> int:
    return math.ceil(_WARM_UP_SHARE * total_transitions)


class Trials:
    def __init__(self, earlier: list[Episode], view: Callable[[Episode], Episode] = lambda same: same) -> None:
        """`view` gives an episode with its edits."""
        self._view = view
        self._episodes = {
            kind: deque[Episode](maxlen=size) for kind, size in ((t.BASE, 10 * RECENT), (0, RECENT), (t.PROBE, RECENT))
        }
        self._add([episode for episode in earlier if episode.ended])

    def follow(self, changes: Changes) -> None:
        if changes.ended or changes.amended or changes.discarded:
            self._add(changes.ended)

    def _add(self, episodes: list[Episode]) -> None:
        for episode in episodes:
            if not (episode.evaluation or episode.is_demonstrated()):
                self._episodes[episode.trial].append(episode)
        self.judge()

    def judge(self) -> None:
        """All anew, so that a late mark, a discard or an edit counts."""
        lengths = [e.steps for kind in (t.BASE, 0) for e in self._counted(kind) if _won(e)]
        self._overdue = math.ceil(_OVERDUE * statistics.quantiles(lengths, n=5)[-1]) if len(lengths) >= 5 else 0
        self.knows_the_base, self.shares, self.proven = self._knows_the_base(), self._shares(), self._proven()

    def _knows_the_base(self) -> bool:
        """Whether there are enough of its episodes to learn from, and to compare with."""
        episodes = self._counted(t.BASE)
        if all(episode.success is None for episode in episodes):
            return len(episodes) >= _LEAST_EPISODES
        return len(episodes) >= RECENT and sum(bool(e.success) for e in episodes) >= _SUCCESSES

    def _shares(self) -> Shares:
        base, plain, probes = self._scores()
        if not base:
            return Shares(0.5, 0.0)
        usual = statistics.fmean(base)
        own, probing = (
            (sum(scores) + _PRIOR * (usual - worse)) / (len(scores) + _PRIOR)
            for scores, worse in ((plain, 0.05), (probes, 0.25))
        )
        failing = 1 - statistics.fmean(plain or [0]) if self._by_success() else _FAILING / 2
        wanted = _PROBING * min(1.0, failing / _FAILING)
        room = _ALLOWANCE / 2 + max(own - usual, 0)  # a policy that is better than the base earns room for probes
        probes_share = min(wanted, max(_LEAST_PROBING, room / max(max(usual, own) - probing, 1e-3)))
        plain_share = max(_LEAST_SHARE, _ALLOWANCE / (usual - own)) if own < usual else 1.0
        return Shares(max(0.0, 1 - probes_share - plain_share), probes_share, self._overdue)

    def _proven(self) -> bool:
        """Whether the learned policy's latest episodes beat the base's by a standard error."""
        base, plain, _ = self._scores(self._overdue or math.inf)  # a later success may be the luck of its search
        if len(plain) < _LEAST_EPISODES or len(base) < 2:
            return False
        error = math.sqrt(sum(statistics.variance(scores) / len(scores) for scores in (base, plain)))
        return statistics.fmean(plain) - statistics.fmean(base) >= error

    def describe(self) -> str:
        parts = []
        for name, episodes in (("the base policy", self._counted(t.BASE)), ("the learned one", self._counted(0))):
            if self._by_success():
                parts.append(f"{name} succeeded in {sum(map(_won, episodes))} of {len(episodes)} episodes")
            elif episodes:
                mean = statistics.fmean(episode.total_reward for episode in episodes)
                parts.append(f"{name} had a mean return of {mean:.4g} in {len(episodes)} episodes")
        return ", and ".join(parts) or "no episode has ended"

    def _counted(self, kind: int) -> list[Episode]:
        return [episode for episode in map(self._view, self._episodes[kind]) if episode.is_kept()]

    def _by_success(self) -> bool:
        return any(episode.success for kind in self._episodes for episode in self._counted(kind))

    def _scores(self, most_steps: float = math.inf) -> list[list[float]]:
        """Of the base, the learned policy and its probes. Returns are scaled to vary as much as a coin does."""
        groups = [self._counted(kind) for kind in (t.BASE, 0, t.PROBE)]
        if self._by_success():
            limits = math.inf, most_steps, most_steps
            return [
                [float(_won(e) and e.steps <= most) for e in group] for group, most in zip(groups, limits, strict=True)
            ]
        returns = [[episode.total_reward for episode in group if not episode.overridden] for group in groups]
        base = returns[0] or [0.0]
        scale = max(2 * statistics.pstdev(base), abs(statistics.fmean(base)), 1e-9)
        return [[value / scale for value in group] for group in returns]


def _won(episode: Episode) -> bool:
    """An episode in which a person had to take over counts as a failure."""
    return bool(episode.success and not episode.overridden)
