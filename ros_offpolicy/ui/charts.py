"""The options of each plot, for Apache ECharts."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ros_offpolicy.core.outcomes import RECENT, Player
from ros_offpolicy.ui.recording import Recording
from ros_offpolicy.ui.runs import StoredRun

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f5539", "#6a4c93")
_POINTS, _SHOWN, _EPISODE_POINTS = 100, 8, 8000
"""Of a curve; the series that show until others are chosen in the legend; and of all an episode's plots, since the
thread that sends them also serves the stop."""


def line(name: str, x: Iterable[Any], y: Iterable[Any], **style: Any) -> dict[str, Any]:
    points = [[float(a), float(f"{b:.5g}")] for a, b in zip(x, y, strict=True) if b is not None and np.isfinite(b)]
    return {"name": name, "type": "line", "data": points, "showSymbol": len(points) < 3, **style}


def plot(series: list[dict[str, Any]], x: str, y: str, **y_axis: Any) -> dict[str, Any]:
    names = [one["name"] for one in series if one["name"]]
    return {
        "animation": False,
        "color": COLOURS,
        "grid": {"left": 62, "right": 22, "top": 34, "bottom": 42},
        "legend": {"type": "scroll", "top": 0, "data": names, "selected": dict.fromkeys(names[_SHOWN:], False)},
        "tooltip": {"trigger": "axis", "renderMode": "richText", "confine": True},
        "xAxis": {
            "name": x,
            "nameLocation": "middle",
            "nameGap": 26,
            "minInterval": 1,
            "splitLine": {"show": False},
            "axisLine": {"onZero": False},
        },
        "yAxis": {"name": y, "nameLocation": "middle", "nameGap": 46, "scale": True, **y_axis},
        "series": series,
    }


def curves(runs: list[StoredRun]) -> dict[str, dict[str, Any]]:
    """The learning curves that these runs have, by title. Each point is the mean of the episodes just before it."""
    returns, lengths, successes = [], [], []
    for run, colour in zip(runs, COLOURS * len(runs), strict=False):
        outcomes, prefix = run.outcomes(), f"{run.name}: " * (len(runs) > 1)
        curve, of_base = (
            outcomes.curve(own := outcomes.own(), _POINTS),
            outcomes.score(base := outcomes.of(Player.BASE)),
        )
        name, dashed = run.name if prefix else "training", {"lineStyle": {"type": "dashed"}, "color": colour}
        returns += [line(name, curve, [score.mean_return for score in curve.values()], color=colour)]
        lengths += [line(name, curve, [score.mean_steps for score in curve.values()], color=colour)]
        successes += [line(name, curve, [_percent(score.success_rate) for score in curve.values()], color=colour)]
        if evaluations := run.evaluations():
            _, x, y, _ = zip(*evaluations, strict=True)
            returns += [line(f"{prefix}evaluation", x, y, type="scatter", symbol="diamond", color=colour)]
        if of_base.episodes:
            whole = 0, max([base["transitions"][-1], *curve])
            successes += [line(f"{prefix}base policy", whole, [_percent(of_base.success_rate)] * 2, **dashed)]
            returns += [line(f"{prefix}base policy", whole, [of_base.mean_return] * 2, **dashed)]
        if own["overridden"][own["player"] != Player.PERSON].any():
            shares = [_percent(score.intervention_rate) for score in curve.values()]
            successes += [line(f"{prefix}steps by a person", curve, shares, lineStyle={"type": "dotted"}, color=colour)]
    charts: dict[str, tuple[list[dict[str, Any]], str, Mapping[str, int]]] = {
        "Success": (successes, "% of episodes", {"min": 0, "max": 100}),
        "Return": (returns, "return of an episode", {}),
        "Episode length": (lengths, "steps", {}),
    }
    return {
        f"{title}, over the last {RECENT} episodes": _with_whole_legend(plot(shown, "transitions", unit, **limits))
        for title, (series, unit, limits) in charts.items()
        if (shown := [one for one in series if one["data"]])
    }


def of_episode(recording: Recording, classifier: Any) -> list[tuple[str, dict[str, Any]]]:
    """Each plot's title and options. `page.js` moves the series `cursor`."""
    steps, plots = np.array(recording.steps), recording.plots()
    plots["Reward", "per step"] = {"reward": recording.rows["reward"]}
    if classifier:
        with recording.run.using() as episodes:
            chances = episodes.probabilities(classifier, recording.rows)
        plots["Classifier", "probability"] = {
            "success": chances,
            "threshold": np.full(len(steps), classifier.threshold),
        }
    edges = np.flatnonzero(np.diff(recording.by_person, prepend=False, append=False)).reshape(-1, 2)
    spans = [(steps[a] - 0.5, steps[b - 1] + 0.5, "#e69f0026") for a, b in edges]
    spans += [(steps[recording.kept - 1] + 0.5, steps[-1], "#55555540")] * (recording.kept < len(steps))
    areas = [[{"xAxis": float(a), "itemStyle": {"color": colour}}, {"xAxis": float(b)}] for a, b, colour in spans]
    cursor = {"id": "cursor", "name": "", "type": "line", "markArea": {"silent": True, "data": areas}}
    most, found = max(20, _EPISODE_POINTS // sum(map(len, plots.values()))), []
    for (title, unit), series in plots.items():
        lines = [line(name, steps[shown := _extremes(values, most)], values[shown]) for name, values in series.items()]
        options = plot([*lines, cursor], "step", unit or "as recorded")
        options["xAxis"] |= {"min": recording.steps[0], "max": recording.steps[-1]}
        found.append((title, options))
    return found


def _extremes(values: np.ndarray, most: int) -> np.ndarray:
    """The places of about so many values: the lowest and the highest of each stretch, so that no spike is lost."""
    places = np.arange(len(values))
    if len(values) <= most:
        return places
    parts = np.array_split(places, most // 2)
    return np.unique([part[pick(values[part])] for part in parts for pick in (np.argmin, np.argmax)])


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def _with_whole_legend(options: dict[str, Any]) -> dict[str, Any]:
    """Runs have long names, so each may need a line of its own."""
    lines = min(
        len(options["legend"]["data"]), math.ceil(sum(len(name) + 8 for name in options["legend"]["data"]) / 36)
    )
    options["legend"] |= {"type": "plain", "itemGap": 4}
    options["grid"]["top"] = 16 + 18 * lines
    return options
