"""`ros-offpolicy report`: runs as one picture."""

import argparse
import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.loading import load_settings, to_yaml
from ros_offpolicy.core.outcomes import RECENT, Outcomes, Player
from ros_offpolicy.core.transition import EVALUATION, HEADER, HEADER_TYPE
from ros_offpolicy.core.wire import Recommendation
from ros_offpolicy.data import latency
from ros_offpolicy.data.edits import edited_episodes
from ros_offpolicy.data.journal import Journal

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f5539", "#6a4c93")
_SAMPLES, _LANES, _ACTIONS_SHOWN = 20_000, 16, 12
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 11,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "legend.edgecolor": "none",
    "legend.fontsize": 9,
    "text.parse_math": False,  # names of runs stay text
}


@dataclass
class Actions:
    robots: np.ndarray
    ends: np.ndarray
    headers: np.ndarray


class ReportedRun:
    def __init__(self, folder: str) -> None:
        self.name, self.experiment = folder, _experiment(Path(folder).expanduser()) or folder
        with Journal.of_run(folder) as journal:
            if not (last := journal.last_id()):
                raise SettingsError(f"{folder} holds no transitions yet")
            self.robots = sorted({session.robot for session in journal.sessions()}, key=_in_order)
            self.outcomes = outcomes = Outcomes(edited_episodes(journal))
            self.own, self.of_base = outcomes.own(), outcomes.score(outcomes.of(Player.BASE))
            self.notes = latency.describe(journal)
            self.notes += [f"its latest episodes had {outcomes.recent()}"] * bool(len(self.own))
            if (recommended := journal.get("recommended")) and outcomes.of(Player.POLICY, Player.BASE).size:
                self.notes.append(str(Recommendation(**recommended)))
            self.episodes = _points(self.own)
            self.rated = outcomes.judged or bool(self.own["overridden"].any())
            self.evaluations = _columns(journal, "evaluations", "transitions", "time", "mean_return", "policy")
            self.policies = _columns(journal, "policies", "version", "time", "transitions", "updates")
            self.sampled = _actions(journal, "t.id % ? = 0", last // _SAMPLES + 1)
            self.middle = _actions(
                journal, "t.id BETWEEN ? AND ?", last // 2 - _SAMPLES // 4, last // 2 + _SAMPLES // 4
            )


def _points(rows: np.ndarray) -> np.ndarray:
    return np.stack([rows["transitions"], rows["time"], rows["return"]], 1)


def _experiment(folder: Path) -> str | None:
    """Equal for runs that differ only in their seeds."""
    with contextlib.suppress(SettingsError):
        unlike = {"seed": 0, "run_dir": None, "namespace": "any", "outbox_dir": None}
        return to_yaml(load_settings({"config": str(folder / "config.yaml"), **unlike}))
    return None


def _experiments(runs: list[ReportedRun]) -> list[list[ReportedRun]]:
    return [[run for run in runs if run.experiment == key] for key in dict.fromkeys(run.experiment for run in runs)]


def _colour(run: ReportedRun, runs: list[ReportedRun]) -> str:
    return _COLOURS[[group[0].experiment for group in _experiments(runs)].index(run.experiment) % len(_COLOURS)]


def _columns(journal: Journal, table: str, *names: str) -> np.ndarray:
    return np.array(journal.query(f"SELECT {', '.join(names)} FROM {table}")).reshape(-1, len(names))


def _in_order(name: str) -> tuple[str, int, str]:
    """robot_2 before robot_10."""
    return name.rstrip("0123456789"), len(name), name


def _actions(journal: Journal, where: str, *values: int) -> Actions:
    source = "FROM transitions t JOIN sessions s ON s.id = session"
    rows = journal.query(f"SELECT robot, time, substr(record, 1, {HEADER.size}) {source} WHERE {where}", *values)
    robots, ends, headers = zip(*rows, strict=True)
    return Actions(np.array(robots), np.array(ends), np.frombuffer(b"".join(headers), HEADER_TYPE))


def _smooth(x: np.ndarray, y: np.ndarray, points: int = 25) -> tuple[list[float], list[float]]:
    """Means of consecutive parts."""
    parts = np.array_split(np.argsort(x, kind="stable"), min(points, len(x))) if len(x) else []
    return [x[part].mean() for part in parts], [y[part].mean() for part in parts]


def _series(runs: list[ReportedRun]) -> list[tuple[ReportedRun, str | None, str, str | None]]:
    """What to draw: each robot of a single run, or else each run. With its colour and its label."""
    if len(runs) > 1:
        return [(run, None, _colour(run, runs), run.name) for run in runs]
    few = len(runs[0].robots) <= len(_COLOURS)
    return [
        (runs[0], robot, _COLOURS[i] if few else "#9db4c8", robot if few else None)
        for i, robot in enumerate(runs[0].robots)
    ]


def _band(axes: Any, seeds: list[ReportedRun], column: int, colour: str) -> None:
    """The mean of the seeds' curves, and their range, as far as all of them go. Longer ones go on alone."""
    curves = [_smooth(run.episodes[:, column], run.episodes[:, 2]) for run in seeds]
    x = np.linspace(min(xs[0] for xs, _ in curves), min(xs[-1] for xs, _ in curves), 100)
    y = np.array([np.interp(x, *curve) for curve in curves])
    axes.fill_between(x, y.min(0), y.max(0), color=colour, alpha=0.2, lw=0)
    axes.plot(x, y.mean(0), color=colour, lw=1.8, label=f"{seeds[0].name}: {len(seeds)} seeds")
    for curve in curves:
        rest = np.linspace(x[-1], curve[0][-1], 50)
        axes.plot(rest, np.interp(rest, *curve), color=colour, lw=0.6)


def _returns(axes: Any, runs: list[ReportedRun], column: int) -> None:
    bands = [seeds for seeds in _experiments([run for run in runs if len(run.episodes)]) if len(seeds) > 1]
    for seeds in bands:
        _band(axes, seeds, column, _colour(seeds[0], runs))
    for run, robot, colour, label in _series(runs):
        episodes = _points(run.outcomes.of(*set(run.own["player"]), robot=robot))
        if len(episodes) and not any(run in seeds for seeds in bands):
            # The few worst episodes would set the scale.
            dots = episodes[episodes[:, 2] >= np.percentile(run.episodes[:, 2], 2, method="lower")]
            axes.plot(dots[:, column], dots[:, 2], ".", color=colour, alpha=min(0.3, 60 / len(episodes)), ms=4, mew=0)
            axes.plot(
                *_smooth(episodes[:, column], episodes[:, 2], 15 if robot else 25), color=colour, lw=1.4, label=label
            )
        if not robot and len(run.evaluations):
            axes.plot(run.evaluations[:, column], run.evaluations[:, 2], "D", color=colour, ms=4)
    if len(runs) > 1 and any(len(run.evaluations) for run in runs):
        axes.plot([], [], "D", color="#888888", ms=4, label="evaluation")
    if len(runs) == 1:
        episodes, evaluations = runs[0].episodes, runs[0].evaluations
        axes.plot(*_smooth(episodes[:, column], episodes[:, 2]), color="#222222", lw=2.4, label="all robots")
        if len(evaluations):
            axes.plot(
                evaluations[:, column], evaluations[:, 2], "D", color="#222222", mfc="white", ms=5, label="evaluation"
            )
            best = max(evaluations, key=lambda row: tuple(row[2:]))
            axes.plot(
                best[column], best[2], "*", color="#222222", mfc="gold", ms=13, label=f"best: policy {best[3]:.0f}"
            )
    for run in (run for run in runs if run.of_base.episodes):
        _base_line(axes, run, runs, run.of_base.mean_return or 0)
    axes.set(title=f"Return against {('transitions', 'time')[column]}", xlabel=("transitions", "seconds")[column])


def _base_line(axes: Any, run: ReportedRun, runs: list[ReportedRun], value: float) -> None:
    label = f"{f'{run.name}: ' * (len(runs) > 1)}base policy alone ({run.of_base.episodes} episodes)"
    axes.axhline(value, color=_colour(run, runs) if len(runs) > 1 else "#777777", ls="-.", lw=1.2, label=label)


def _rates(axes: Any, runs: list[ReportedRun]) -> None:
    styles = {
        "success_rate": ("success without help", "-", 2),
        "assisted_success_rate": ("success with help", ":", 4),
        "intervention_rate": ("intervention rate", "--", 1),
    }
    for run in runs:
        if (of_base := run.of_base.success_rate) is not None:
            _base_line(axes, run, runs, 100 * of_base)
        few, points = len(run.own) < 2 * RECENT, run.outcomes.curve(run.own)
        for name, (words, line, colour) in styles.items():
            values = np.array([getattr(point, name) for point in points.values()], float)
            if np.nansum(values) or (name == "success_rate" and np.isfinite(values).any()):
                label = f"{run.name}: {words}" if len(runs) > 1 else words
                axes.plot(
                    list(points),
                    100 * values,
                    line,
                    color=_colour(run, runs) if len(runs) > 1 else _COLOURS[colour],
                    label=label,
                    marker="." if few else "",
                )
    title = f"Success, and the share of steps that a person chose, in % of the last {RECENT} episodes"
    axes.set(title=title, xlabel="transitions", ylim=(-3, 103))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(ncols=3)


def _timeline(axes: Any, run: ReportedRun) -> None:
    from matplotlib.colors import to_rgba

    actions, robots = run.middle, run.robots[:_LANES]
    seconds = actions.headers["seconds"]
    periods = [np.diff(np.unique(actions.ends[actions.robots == robot])) for robot in robots]
    span = _ACTIONS_SHOWN * max((gaps.mean() for gaps in periods if len(gaps)), default=1.0)
    span = max(span, min(1.0, np.ptp(actions.ends)))
    start = np.median(actions.ends) - span / 2
    for lane, robot in enumerate(robots):
        shown = (actions.robots == robot) & (actions.ends > start) & (actions.ends - seconds < start + span)
        widths = np.maximum(seconds[shown], span / 1500)
        colour = _COLOURS[lane % len(_COLOURS)]
        bars = list(zip(actions.ends[shown] - widths, widths, strict=True))
        axes.broken_barh(bars, (lane - 0.36, 0.72), facecolors=[to_rgba(colour), to_rgba(colour, 0.5)], lw=0)
    axes.set_yticks(range(len(robots)), robots)
    axes.set(xlim=(start, start + span), ylim=(len(robots) - 0.5, -0.5), xlabel="seconds")
    axes.set_title(f"Each robot's actions, in alternating shades, halfway through {run.name}")
    axes.grid(False)


def _ratio(axes: Any, runs: list[ReportedRun]) -> None:
    for run in runs:
        _, _, transitions, updates = run.policies[run.policies[:, 2] > 0].T
        axes.plot(transitions, updates / transitions, color=_colour(run, runs) if len(runs) > 1 else "#222222")
    axes.set(title="Updates per transition, so far", xlabel="transitions")
    axes.set_ylim(bottom=0)


def _policy_age(axes: Any, runs: list[ReportedRun]) -> None:
    for run, robot, colour, _ in _series(runs):
        actions = run.sampled
        shown = (actions.headers["flags"] & EVALUATION == 0) & np.isin(actions.headers["policy"], run.policies[:, 0])
        shown &= actions.robots == robot if robot else True
        began = actions.ends[shown] - actions.headers["seconds"][shown]
        published = run.policies[np.searchsorted(run.policies[:, 0], actions.headers["policy"][shown]), 1]
        axes.plot(*_smooth(began, np.maximum(0, began - published), 40), color=colour, lw=1.2)
    axes.set(title="Age of the acting policy, in seconds", xlabel="seconds")
    axes.set_ylim(bottom=0)


def main(arguments: argparse.Namespace) -> None:
    if not arguments.words:
        raise SettingsError("say what to draw: the folders of one or more runs")
    require("learner")
    import matplotlib
    from matplotlib.figure import Figure

    runs, output = [ReportedRun(folder) for folder in arguments.words], Path(arguments.output).expanduser()
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        rated = any(run.rated for run in runs)
        figure = Figure((12, 9 + 2.5 * rated), dpi=110, layout="constrained")
        figure.get_layout_engine().set(h_pad=0.1, w_pad=0.1)  # type: ignore[union-attr, call-arg]
        heights = [3, *[2] * rated, 0.6 + 0.25 * min(len(runs[0].robots), _LANES), 1.7]
        axes = figure.subplot_mosaic("AB;" + "SS;" * rated + "TT;RP", height_ratios=heights)
        if rated:
            _rates(axes["S"], runs)
        _returns(axes["A"], runs, 0)
        _returns(axes["B"], runs, 1)
        if axes["A"].get_legend_handles_labels()[0]:
            axes["A"].legend(ncols=2 if len(runs) == 1 else 1)  # runs have long names
        _timeline(axes["T"], runs[0])
        _ratio(axes["R"], runs)
        _policy_age(axes["P"], runs)
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(output)
        except (OSError, ValueError) as error:
            raise SettingsError(f"cannot write {output}: {error}") from error
    for run in runs:
        print(*(f"{run.name}: {note}\n" for note in run.notes), sep="", end="")
    print(f"wrote {output}")
