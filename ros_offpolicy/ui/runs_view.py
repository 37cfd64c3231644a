"""The list of runs, and one or several of them in detail."""

import asyncio
import json
import time
from typing import Any

from nicegui import ui

from ros_offpolicy.core.errors import blame
from ros_offpolicy.core.settings import Settings, flatten
from ros_offpolicy.ui import charts
from ros_offpolicy.ui.fleet import Fleet
from ros_offpolicy.ui.parts import address, button, card, loading, notice, number, percent, table
from ros_offpolicy.ui.runs import Runs, StoredRun

_COLUMNS = {
    "name": "Run",
    "outcome": "Outcome",
    "algorithm": "Algorithm",
    "transitions": "Transitions",
    "episodes": "Episodes",
    "success": "Success, last 20",
    "return": "Return, last 20",
    "changed": "Last written",
}
_NUMBERS = ("transitions", "episodes", "success", "return")


def _row(runs: Runs, name: str, fleet: Fleet) -> dict[str, Any]:
    try:
        run = runs.open(name)
        row, settings = (
            run.overview(
                any(
                    run.is_of(status) and status.state not in ("finished", "stopped")
                    for status in fleet.learners().values()
                )
            ),
            run.settings(),
        )
        learns = row["outcome"] not in ("imported", "recorded") and settings.get("role") != "demonstrator"
        row |= {
            "algorithm": str(settings.get("algorithm", "sac")) if learns else "-",
            "success": percent(row["success"]),
            "return": number(row["return"]),
        }
        return row | {"name": name, "changed": time.strftime("%Y-%m-%d %H:%M", time.localtime(row["changed"]))}
    except Exception as error:  # a damaged run must not hide the others
        return {"name": name, "outcome": f"damaged: {blame(error)}", "changed": ""}


async def listing(runs: Runs, fleet: Fleet) -> None:
    async with loading("the runs"):
        rows = await asyncio.to_thread(lambda: [_row(runs, name, fleet) for name in runs.paths()])
        if not rows:
            notice(f"There is no run in {runs.folder} yet. Start one with `ros-offpolicy train`, and reload this page.")
            return
        with card(f"Runs in {runs.folder}"):
            rows.sort(key=lambda row: row["changed"], reverse=True)
            shown = table(
                _COLUMNS,
                [row | {"address": address("run", name=row["name"])} for row in rows],
                _NUMBERS,
                row_key="name",
                selection="multiple",
            )
            for column in shown.columns:
                column["sortable"] = column["name"] not in ("success", "return")
            shown.add_slot("body-cell-name", '<q-td><a :href="props.row.address" v-text="props.value"></a></q-td>')
            with ui.row().classes("items-center"):
                compare = button(
                    "Compare", lambda: ui.navigate.to(address("run", name=[row["name"] for row in shown.selected]))
                )
                compare.bind_enabled_from(shown, "selected", lambda rows: len(rows) > 1)
                ui.label("Tick two or more runs to see them side by side.").classes("hint")


async def details(runs: Runs, fleet: Fleet, names: list[str]) -> None:
    async with loading(", ".join(names) or "a run"):
        rows = await asyncio.to_thread(lambda: [_row(runs, name, fleet) for name in dict.fromkeys(names or [""])])
        for row in (row for row in rows if row["outcome"].startswith("damaged")):
            notice(f"{row['name']} is {row['outcome']}", "error")
        if not (rows := [row for row in rows if row["changed"]]):
            return
        chosen = await asyncio.to_thread(lambda: [runs.open(row["name"]) for row in rows])
        with card():
            with ui.row().classes("items-center justify-between full-width"):
                ui.label(chosen[0].name if len(chosen) == 1 else f"{len(chosen)} runs").classes("title")
                if len(chosen) == 1:
                    link = address("episodes", run=chosen[0].name)
                    button("Review its episodes", lambda: ui.navigate.to(link)).props(remove="outline").props(
                        "unelevated"
                    )
            table(_COLUMNS, rows, _NUMBERS)
        with ui.element("div").classes("tiles"):
            for title, options in (curves := await asyncio.to_thread(charts.curves, chosen)).items():
                with card(title):
                    ui.echart(options)
        if not curves:
            notice("There are no curves, because no episode has ended yet.")
        if len(chosen) == 1:
            _policies(chosen[0])
        _settings(chosen, await asyncio.to_thread(lambda: [run.settings() for run in chosen]))


def _policies(run: StoredRun) -> None:
    with ui.element("div").classes("tiles"):
        with card("Policies"):
            evaluations, recommended, of_base = run.evaluations(), run.recommended(), run.base_versions()
            best = max(((mean, policy) for policy, _, mean, _ in evaluations), default=(0, 0))[1]
            notes = {"best": f"policy {best}, the evaluator's best" * bool(best), str(best): "the evaluator's best"}
            if recommended:
                ui.label(str(recommended))
                notes["policy"] = f"policy {recommended.policy}" if recommended.policy else "the base policy"
            files = [
                {
                    "file": str(path.relative_to(run.path)),
                    "size": f"{path.lstat().st_size / 1e3:,.0f} kB",
                    "is": notes.get(path.stem, ""),
                }
                for path in run.policies()
            ]
            table({"file": "File", "size": "Size", "is": "Is"}, files, ("size",), pagination=5) if files else notice(
                "This run has no policy."
            )
        with card("Evaluations"):
            rows = [
                {
                    "policy": "the base policy" if policy in of_base else policy,
                    "transitions": transitions,
                    "mean": number(mean),
                    "passed": "yes" if passed else "no",
                }
                for policy, transitions, mean, passed in reversed(evaluations)
            ]
            columns = {"policy": "Policy", "transitions": "Transitions", "mean": "Mean return", "passed": "Passed"}
            table(columns, rows, tuple(columns), pagination=5) if rows else notice(
                "There are none. A robot with `role: evaluator` makes them."
            )


def _settings(chosen: list[StoredRun], stored: list[dict[str, Any]]) -> None:
    rows = []
    for key in dict.fromkeys(key for settings in stored for key in settings):
        values = [_text(settings[key]) if key in settings else _default(key) for settings in stored]
        if len(chosen) == 1 or (len(set(values)) > 1 and key != "run_dir"):
            rows.append({"key": key} | {f"run{i}": value for i, value in enumerate(values)})
    with card("Settings" if len(chosen) == 1 else "Settings that differ"):
        columns = {"key": "Key"} | {f"run{i}": run.name if chosen[1:] else "Value" for i, run in enumerate(chosen)}
        table(columns, rows) if rows else notice("These runs have the same settings.")


def _default(key: str) -> str:
    value = flatten(Settings().model_dump()).get(key)
    return "(the default)" if value is None else f"{_text(value)} (the default)"


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
