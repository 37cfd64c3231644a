"""A base policy against what is learned from it: whose episode is next.

The first episodes are the base's own. After those, the learned policy gets as many as it can take while the run
as a whole stays within `_ALLOWANCE` of the base. Some of them probe, with noise that is held for many steps. That
shows the critics what a steady error costs, which white noise cannot, but it makes most such episodes fail.
"""

import math
import statistics
from typing import NamedTuple

import numpy as np

from ros_offpolicy.core.outcomes import RECENT, Outcomes, Player, earned_returns
from ros_offpolicy.data.selection import LEAST_EPISODES

CLOSE_SHARE = 0.2
"""The base's least share of the episodes while it is not clear which of the two is better."""
_ALLOWANCE = 0.1
_LEAST_SHARE = 0.2
_LEAST_PROBING = 0.1
_MOST_PROBING = 0.5
_FAILURES_FOR_MOST_PROBING = 0.4
_OVERDUE = 1.1
"""Times the steps that four in five successes take at most."""
_WARM_UP_SHARE = 0.2
_PRIOR = 3
"""So many imagined episodes, a little worse than the base's, steady the first estimates."""


class Shares(NamedTuple):
    base: float = 1.0
    probing: float = 0.0
    overdue: int = 0


def most_warm_up(total_transitions: int) -> int:
    return math.ceil(_WARM_UP_SHARE * total_transitions)


def knows_the_base(outcomes: Outcomes) -> bool:
    """Whether there are enough of its successes to learn from, or of its episodes if the task has no success."""
    base = outcomes.of(Player.BASE)
    return bool(
        len(base) >= RECENT and base["success"].sum() >= LEAST_EPISODES
        if outcomes.judged
        else len(base) >= LEAST_EPISODES
    )


def shares(outcomes: Outcomes, close: bool) -> Shares:
    sizes = {Player.BASE: 10 * RECENT, Player.POLICY: RECENT, Player.PROBE: RECENT}
    groups = [outcomes.of(player)[-size:] for player, size in sizes.items()]
    if not len(groups[0]):
        return Shares(0.5, 0.0)
    if by_success := any(group["success"].any() for group in groups):
        base, plain, probes = (group["success"] for group in groups)
    else:  # returns are scaled to vary as much as a coin does
        returns = np.split(earned_returns(np.concatenate(groups)), np.cumsum([len(group) for group in groups[:2]]))
        base, plain, probes = (part / max(2 * returns[0].std(), abs(returns[0].mean()), 1e-9) for part in returns)
    usual = float(base.mean())
    own, probing = (
        (float(scores.sum()) + _PRIOR * (usual - worse)) / (len(scores) + _PRIOR)
        for scores, worse in ((plain, 0.05), (probes, 0.25))
    )
    failing = (1 - float(plain.sum()) / max(1, len(plain))) / _FAILURES_FOR_MOST_PROBING if by_success else 0.5
    room = _ALLOWANCE / 2 + max(own - usual, 0)  # a policy that is better than the base earns room for probes
    affordable = max(_LEAST_PROBING, room / max(max(usual, own) - probing, 1e-3))
    probes_share = min(_MOST_PROBING * min(1.0, failing), affordable)
    plain_share = max(_LEAST_SHARE, _ALLOWANCE / (usual - own)) if own < usual else 1.0
    lengths = [steps for group in groups[:2] for steps in group["steps"][group["success"]].tolist()]
    overdue = math.ceil(_OVERDUE * statistics.quantiles(lengths, n=5)[-1]) if len(lengths) >= 5 else 0
    return Shares(max(CLOSE_SHARE * close, 1 - probes_share - plain_share), probes_share, overdue)
