"""The options of each plot, for Apache ECharts."""

from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Any

import numpy as np

from ros_offpolicy.core.transition import BASE
from ros_offpolicy.data.episodes import RECENT, Episode, rates
from ros_offpolicy.ui.recording import Recording
from ros_offpolicy.ui.runs import Run, success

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


def curves(runs: list[Run]) -> dict[str, dict[str, Any]]:
    """The learning curves that these runs have, by title. Each point is the mean of the episodes just before it."""
    returns, lengths, successes = [], [], []
    for run, colour in zip(runs, COLOURS * len(runs), strict=False):
        ended, prefix = [e for e in run.ended() if e.is_kept()], f"{run.name}: " * (len(runs) > 1)
        own, of_base = [e for e in ended if not e.trial], [e for e in ended if e.trial == BASE]
        name, dashed = run.name if prefix else "training", {"lineStyle": {"type": "dashed"}, "color": colour}
        returns += [_curve(name, own, lambda some: fmean(e.total_reward for e in some), color=colour)]
        lengths += [_curve(name, own, lambda some: fmean(e.steps for e in some), color=colour)]
        successes += [_curve(name, own, lambda some: _percent(success(some)), color=colour)]
        if evaluations := run.evaluations():
            _, x, y, _ = zip(*evaluations, strict=True)
            returns += [line(f"{prefix}evaluation", x, y, type="scatter", symbol="diamond", color=colour)]
        if of_base:
            whole = 0, ended[-1].transitions
            successes += [line(f"{prefix}base policy", whole, [_percent(success(of_base))] * 2, **dashed)]
            returns += [line(f"{prefix}base policy", whole, [fmean(e.total_reward for e in of_base)] * 2, **dashed)]
        if any(e.overridden and not e.is_demonstrated() for e in own):
            helped = {"lineStyle": {"type": "dotted"}, "color": colour}
            successes += [
                _curve(
                    f"{prefix}steps by a person", own, lambda some: _percent(rates(some)["intervention_rate"]), **helped
                )
            ]
    charts: dict[str, tuple[list[dict[str, Any]], str, Mapping[str, int]]] = {
        "Success": (successes, "% of episodes", {"min": 0, "max": 100}),
        "Return": (returns, "return of an episode", {}),
        "Episode length": (lengths, "steps", {}),
    }
    return {
        title: plot(shown, "transitions", unit, **limits)
        for title, (series, unit, limits) in charts.items()
        if (shown := [one for one in series if one["data"]])
    }


def of_episode(recording: Recording, classifier: Any) -> list[tuple[str, dict[str, Any]]]:
    """Each plot's title and options. `page.js` moves the series `cursor`."""
    steps, plots = np.array(recording.steps), recording.plots()
    plots["Reward", "per step"] = {"reward": recording.rows["reward"]}
    if classifier:
        chances = classifier.probabilities(recording.rows["next_observation"])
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


def _curve(name: str, episodes: list[Episode], measure: Callable[[list[Episode]], Any], **style: Any) -> dict[str, Any]:
    window = max(RECENT, len(episodes) // 50)
    ends = sorted(set(np.linspace(1, len(episodes), _POINTS).astype(int))) if episodes else []
    values = [measure(episodes[max(0, end - window) : end]) for end in ends]
    return line(name, [episodes[end - 1].transitions for end in ends], values, **style)
