"""What an evaluation's episodes say: each policy's figures, and whether two differ by more than chance."""

import itertools
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from ros_offpolicy.core.outcomes import Outcomes
from ros_offpolicy.robot.evaluation import Result

_LEVEL = 0.05
_FLIPS = 20_000
_FIGURES = ("episodes", "mean_return", "mean_steps", "success_rate", "success_interval")


def summary(results: Sequence[Result]) -> dict[str, Any]:
    outcomes = Outcomes(results)
    score = outcomes.score(outcomes.own())
    return {name: getattr(score, name) for name in _FIGURES} | {
        "std_return": statistics.pstdev(result.total_reward for result in results),
        "mean_ticks": statistics.fmean(result.ticks for result in results),
        "results": [
            {"return": r.total_reward, "steps": r.steps, "success": r.outcome() if outcomes.judged else None}
            for r in results
        ],
    }


def p_value(differences: Sequence[float]) -> float:
    """A paired permutation test: how often a sum as far from 0 comes of giving each difference a random sign."""
    values = np.array([value for value in differences if value], float)
    if len(values) <= 14:
        signs = np.array(list(itertools.product((-1, 1), repeat=len(values))))
        return float(np.mean(np.abs(signs @ values) >= abs(values.sum()) * (1 - 1e-9)))
    random = np.random.default_rng(0)
    sums = np.concatenate([random.choice((-1.0, 1.0), (_FLIPS // 20, len(values))) @ values for _ in range(20)])
    return float((np.count_nonzero(np.abs(sums) >= abs(values.sum()) * (1 - 1e-9)) + 1) / (_FLIPS + 1))


def compare(names: Sequence[str], results: Sequence[Sequence[Result]]) -> list[dict[str, Any]]:
    """Each pair, by success if any episode had one, else by return. Holm's method allows for the number of pairs."""
    by_success = any(result.outcome() for own in results for result in own)
    scores = [[float(bool(r.outcome())) if by_success else r.total_reward for r in own] for own in results]
    pairs: list[dict[str, Any]] = []
    for (first, ours), (second, theirs) in itertools.combinations(zip(names, scores, strict=True), 2):
        differences = [a - b for a, b in zip(ours, theirs, strict=False)]
        pairs.append({"policies": [first, second], "by": "success" if by_success else "return"})
        pairs[-1] |= {"difference": statistics.fmean(differences), "p_value": p_value(differences)}
    least = 0.0
    for rank, pair in enumerate(sorted(pairs, key=lambda pair: pair["p_value"])):
        pair["p_value"] = least = max(least, min(1.0, pair["p_value"] * (len(pairs) - rank)))
        pair["significant"] = least <= _LEVEL
    return pairs


def in_words(pair: dict[str, Any]) -> str:
    if not pair["difference"]:
        return f"{' and '.join(pair['policies'])} are level in {pair['by']}, so any difference is within chance"
    ahead, behind = pair["policies"][:: 1 if pair["difference"] >= 0 else -1]
    gap = (
        f"{100 * abs(pair['difference']):.0f} points of success"
        if pair["by"] == "success"
        else f"a return of {abs(pair['difference']):.4g}"
    )
    verdict = "more than chance" if pair["significant"] else "within chance; more episodes might tell"
    return f"{ahead} is ahead of {behind} by {gap}, which is {verdict} (p = {pair['p_value']:.2g})"
