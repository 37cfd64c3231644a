"""Which policy a run hands over: the newest, unless an earlier one or the base policy has done better.

A policy is replaced within seconds, so few episodes are its own. The run is therefore cut into stretches within which
the outcomes do not change by more than chance, and a policy is judged by all the episodes of its stretch. Episodes with
and without exploration are never compared with each other.
"""

import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from ros_offpolicy.core.outcomes import RECENT, Outcomes, Player, Score, earned_returns
from ros_offpolicy.core.wire import Recommendation

LEAST_EPISODES = 10
"""Of a stretch, and of a policy that is to beat the base."""
_LEAST_SUCCESSES = 5
"""With fewer, returns decide. A few marks in a task that has no success must not make all else a failure."""
_MOST_BLOCKS = 48
_PENALTY = 7.0
"""A cut must explain so much deviance."""
_LEAST_GAIN = 0.03
"""Of the range of outcomes. A smaller lead is not worth giving up the newest policy."""
# The rest are in standard errors. benchmarks/selection.py measures what they trade against each other.
_CLEAR = 2.0
_SURE = 3.0
"""To tell a person that training is getting worse. They see that verdict many times in a run."""
_OVER_THE_NEWEST = 0.8
_RISING = 0.25
"""While a run rises by so much, an earlier policy needs a clear lead."""
_OVER_THE_BASE = 1.3
_PER_DOUBLING = 0.2
_DECIDED = 3.0
"""Below this lead either way, the base keeps playing."""
_LUCK = 2.0
_JUDGED = np.dtype([("value", float), ("greedy", bool)])


def recommend(
    outcomes: Outcomes, newest: int, kept: Collection[int], restarts: Sequence[int], has_base: bool
) -> Recommendation:
    """`kept` are the versions that are still there. At each of `restarts`, training went on from an older network."""
    rows, base = outcomes.of(Player.POLICY, Player.EVALUATION), outcomes.of(Player.BASE)
    rows = rows[np.argsort(rows["policy"], kind="stable")]
    by_success = bool(rows["success"].sum() + base["success"].sum() >= _LEAST_SUCCESSES)
    own, of_base = np.split(_judged(np.concatenate([rows, base]), by_success), [len(rows)])
    breaks = np.searchsorted(rows["policy"], restarts).tolist()
    lineages = itertools.pairwise([0, *breaks, len(rows)])
    *earlier, last = (part for start, end in lineages for part in _stretches(own, start, end, by_success))
    rise = _rise(own)
    needed = _CLEAR if (rise or 0) > _RISING else _OVER_THE_NEWEST
    if fall := _late_fall(own, last, needed):
        earlier, last = [*earlier, slice(last.start, fall)], slice(fall, last.stop)

    version, stretch = newest, last
    members = ((_member(rows["policy"][part], kept, restarts, part.stop in breaks), part) for part in earlier)
    if candidates := [(member, part) for member, part in members if member]:
        best = max(candidates, key=lambda candidate: _lower_bound(own[candidate[1]], own))
        if len(own[last]) < LEAST_EPISODES or _is_better(own[best[1]], own[last], needed):
            version, stretch = best

    telling = _telling(own[stretch])
    score, base_score = outcomes.score(rows[stretch][telling]), outcomes.score(base)
    over_base = _lead(_alike(own[stretch][telling]), _alike(of_base))[1] if score.episodes >= LEAST_EPISODES else 0.0
    chosen_from = len(rows) / max(1, score.episodes)  # the fewer of the episodes it rests on, the likelier it is luck
    if has_base and over_base < _OVER_THE_BASE + _PER_DOUBLING * math.log2(max(1, chosen_from)):
        reason = f"the base policy, with {base_score}. The learned one has not proved better, with {score}"
        version, kind, score = 0, "base", base_score
    else:
        kind = "newest" if version == newest else "earlier"
        reason = f"policy {version}, {'the newest' if kind == 'newest' else 'an earlier one'}. "
        reason += _evidence(rows["policy"][stretch], score) + ", without exploration" * (not telling.all())
        reason += f". The newest had {outcomes.score(rows[last][_telling(own[last])])}" * (kind == "earlier")
        reason += f". The base policy had {base_score}" * has_base
    return Recommendation(
        policy=version,
        kind=kind,
        reason=reason,
        trend="" if rise is None else "improving" if rise > _CLEAR else "getting worse" if rise < -_SURE else "level",
        close_to_base=has_base and abs(over_base) < _DECIDED,
        **{name: getattr(score, name) for name in ("episodes", "success_rate", "success_interval", "mean_return")},
    )


def _evidence(versions: np.ndarray, score: Score) -> str:
    if not len(versions):
        return "No episode has judged it"
    return f"{'It' if versions[0] == versions[-1] else f'Policies {versions[0]} to {versions[-1]}'} had {score}"


def _rise(judged: np.ndarray) -> float | None:
    """Of the run's last third over the one before, in standard errors."""
    third = max(RECENT, len(judged) // 3)
    return _lead(judged[-third:], judged[-2 * third : -third])[1] if len(judged) >= 2 * third else None


def _late_fall(judged: np.ndarray, last: slice, needed: float) -> int:
    """Where the last stretch gets worse, or 0. This needs less evidence than a cut, as a false alarm costs little."""
    places = [last.stop - (last.stop - last.start) // share for share in (2, 3, 4, 6)]
    falls = {at: (judged[last.start : at], judged[at : last.stop]) for at in places if last.stop - at >= RECENT}
    return max((at for at in falls if _is_better(*falls[at], needed)), key=lambda at: _lead(*falls[at])[1], default=0)


def _is_better(earlier: np.ndarray, newest: np.ndarray, needed: float) -> bool:
    gain, errors = _lead(earlier, newest)
    return gain >= _LEAST_GAIN and errors >= needed


def _alike(judged: np.ndarray) -> np.ndarray:
    """To be compared with others whether they explored or not."""
    judged = judged.copy()
    judged["greedy"] = False
    return judged


def _judged(rows: np.ndarray, by_success: bool) -> np.ndarray:
    """With values from 0 to 1."""
    judged = np.zeros(len(rows), _JUDGED)
    judged["greedy"], judged["value"] = rows["greedy"], rows["success"]
    if len(rows) and not by_success:
        low, high = np.quantile(returns := earned_returns(rows), [0.02, 0.98])
        judged["value"] = np.clip((returns - low) / ((high - low) or 1), 0, 1)
    return judged


def _kinds(judged: np.ndarray) -> list[np.ndarray]:
    return [judged["value"][judged["greedy"] == greedy] for greedy in (False, True)]


def _lead(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """By how much ours are better, and that in standard errors, as in the Cochran-Mantel-Haenszel test."""
    lead = weights = variance = 0.0
    for a, b in zip(_kinds(ours), _kinds(theirs), strict=True):
        if len(a) and len(b) and (spread := float(np.concatenate([a, b]).var(ddof=1))):
            weight = len(a) * len(b) / (len(a) + len(b))
            lead += weight * float(a.mean() - b.mean())
            weights += weight
            variance += weight * spread
    return (lead / weights, lead / math.sqrt(variance)) if weights else (0.0, 0.0)


def _lower_bound(stretch: np.ndarray, everything: np.ndarray) -> float:
    """Of many short stretches one is lucky, so each loses some standard errors."""
    return _lead(stretch, everything)[0] - _LUCK * float(everything["value"].std()) / math.sqrt(len(stretch))


def _telling(judged: np.ndarray) -> np.ndarray:
    """All episodes, unless those without exploration clearly went otherwise."""
    alike, greedy = _alike(judged), judged["greedy"]
    differ = greedy.sum() >= LEAST_EPISODES / 2 and abs(_lead(alike[greedy], alike[~greedy])[1]) > _CLEAR
    return greedy if differ else np.ones(len(judged), bool)


def _member(versions: np.ndarray, kept: Collection[int], restarts: Sequence[int], was_last: bool) -> int:
    """The kept policy that stands for a stretch, or 0. Its middle is farthest from the worse stretches beside it."""
    if len(versions) < LEAST_EPISODES:
        return 0
    last = min(v for v in restarts if v > versions[-1]) - 1 if was_last else versions[-1]
    wanted = last if was_last else versions[len(versions) // 2]
    return min((v for v in kept if versions[0] <= v <= last), key=lambda v: abs(v - wanted), default=0)


def _stretches(judged: np.ndarray, start: int, end: int, by_success: bool) -> list[slice]:
    """The cuts that explain the outcomes best, by optimal partitioning (Jackson et al., 2005)."""
    part, blocks = judged[start:end], max(1, min(_MOST_BLOCKS, (end - start) // LEAST_EPISODES))
    edges = np.linspace(0, len(part), blocks + 1).astype(int)
    deviance = np.zeros((blocks + 1, blocks + 1))
    for greedy, values in enumerate(_kinds(part)):
        if len(values) > 1 and np.ptp(values):
            counts = np.append(0, np.cumsum(part["greedy"] == greedy))[edges]
            sums = np.append(0, np.cumsum(values))[counts]
            count = np.maximum(counts - counts[:, None], 0)
            mean = np.clip((sums - sums[:, None]) / np.maximum(count, 1), 1e-9, 1 - 1e-9)
            dispersion = 1 if by_success else np.mean(np.diff(values) ** 2) / 2 / (values.mean() * (1 - values.mean()))
            deviance -= 2 * count * (mean * np.log(mean) + (1 - mean) * np.log(1 - mean)) / dispersion
    costs, cuts = [0.0], [[0]]
    for j in range(1, blocks + 1):
        i = int(np.argmin(costs + deviance[:j, j]))
        costs.append(costs[i] + deviance[i, j] + _PENALTY)
        cuts.append([*cuts[i], j])
    return [slice(start + edges[i], start + edges[j]) for i, j in itertools.pairwise(cuts[-1])]
