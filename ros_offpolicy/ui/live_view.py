"""What is running now. A value is on the page only while its sender is heard, or if it is a finished run's last."""

import asyncio
import contextlib
import math
import time
from typing import Any

from nicegui import ui

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, blame
from ros_offpolicy.core.outcomes import Episode
from ros_offpolicy.ui import charts
from ros_offpolicy.ui.cameras import ChangedViews
from ros_offpolicy.ui.fleet import Fleet
from ros_offpolicy.ui.parts import address, button, card, notice, number, percent
from ros_offpolicy.ui.runs import Runs, StoredRun

_FACTS = {
    "In control": lambda robot: robot.control or "-",
    "Steps per second": lambda robot: f"{robot.rate:.1f}",
    "Episodes": lambda robot: str(robot.episodes),
    "Return": lambda robot: number(robot.mean_return),
    "Success": lambda robot: percent(robot.success_rate),
    "With help": lambda robot: percent(robot.assisted_success_rate),
    "Steps by a person": lambda robot: percent(robot.intervention_rate),
}
_MARKS = {"success": "positive", "failure": "negative", "discard": "primary"}
_ENDED = ("finished", "stopped")
_FITS = 40
"""What a robot waits for is repeated in full below its buttons, if it has more letters than this."""
_CURVE_SECONDS = 5.0
_AFTERTHOUGHT_SECONDS = 2.0
"""After a mark, the buttons stay with their episode for so long."""


def live(runs: Runs, fleet: Fleet) -> None:
    problem, nothing = notice("", "error"), notice("")
    problem.visible = nothing.visible = False
    area, panels = ui.element("div").classes("fresh stack"), dict[str, Panel]()

    def refresh() -> None:
        for namespace in fleet.operators.keys() - panels.keys():
            with area:
                panels[namespace] = Panel(runs, fleet, namespace)
        try:
            problem.text, heard = fleet.problem, [panel.refresh() for panel in panels.values()]
        except Exception as error:
            problem.text, heard = f"The connection to ROS has failed: {blame(error)}", []
        area.visible, problem.visible, nothing.visible = (
            any(heard),
            bool(problem.text),
            not (any(heard) or problem.text),
        )
        nothing.text = (
            f"No run or robot is heard in the namespace {' or '.join(sorted(panels)) or '…'}. Start one, or give "
            "`ros-offpolicy ui` its namespace:=NAME. This page keeps listening."
        )

    ui.timer(0.5, refresh)


class Panel:
    """One namespace. Its elements stay and their texts change, so that no button goes from under a finger."""

    def __init__(self, runs: Runs, fleet: Fleet, namespace: str) -> None:
        self._runs, self._fleet, self._namespace = runs, fleet, namespace
        self._run: StoredRun | None = None
        self._heard_at, self._drawn_at = 0.0, 0.0
        self._latest: list[Episode] = []
        self._unreadable = self._searched = ""
        self._finished = False
        self._robots: dict[str, RobotCard] = {}
        self._charts: dict[str, ui.echart] = {}
        with ui.element("div").classes("stack") as self._all:
            self._cards = ui.element("div").classes("tiles robots")  # first, so that no text above them moves a button
            self._warnings = notice("", "warning")
            with card() as self._learner:
                self._title, self._line = ui.label().classes("title"), ui.label()
                self._progress = ui.linear_progress(0, size="8px", show_value=False).props("rounded")
                self._recommended = ui.label()
            self._curves = ui.element("div").classes("tiles")
        ui.timer(0.5, self._follow)  # by itself, since a file may be slow to read

    def refresh(self) -> bool:
        """Returns whether there is anything to show."""
        operator, status = self._fleet.operators[self._namespace], self._fleet.learners().get(self._namespace)
        warnings = [warning for heard in operator.statuses() for warning in heard.warnings]
        warnings += filter(None, [self._unreadable])
        robots: dict[str, Any] = dict.fromkeys(operator.robots()) | (status.robots if status else {})
        robots.update(("policy", heard) for heard in operator.statuses() if isinstance(heard, wire.PolicyNodeStatus))
        if status:
            self._heard_at, self._finished = time.time(), status.state in _ENDED
            self._describe(status)
        elif self._heard_at and not self._finished:
            since = time.strftime("%H:%M:%S", time.localtime(self._heard_at))
            warnings.insert(
                0,
                f"The learner has not been heard since {since}. It has ended or is lost. Robots may still act.",
            )
        self._learner.visible = self._curves.visible = bool(status) or self._finished
        self._warnings.text, self._warnings.visible = "\n".join(warnings), bool(warnings)
        for name in self._robots.keys() - robots.keys():
            self._robots.pop(name).card.delete()
        for name, robot in robots.items():
            if name not in self._robots:
                with self._cards:
                    self._robots[name] = RobotCard(name, self._namespace)
            self._robots[name].show(robot)
            held = (
                time.monotonic() - self._fleet.marked_at.get((self._namespace, name), -math.inf) < _AFTERTHOUGHT_SECONDS
            )
            last = next((e for e in self._latest if e.robot == name), None) if status else None
            self._robots[name].aim(status.run if status else "", self._run, robot, last, held)
        self._all.visible = bool(robots or self._heard_at)
        return self._all.visible

    def _describe(self, status: wire.Status) -> None:
        self._title.text = f"{self._run.name if self._run else status.run_dir}: {status.state}"
        progress, total, count = status.progress()
        facts = [progress, status.time_left()]
        self._recommended.text = str(status.recommended or "")
        facts += [f"{status.updates:,} updates ({status.update_rate:.0f} per second)", f"policy {status.policy}"]
        elsewhere = self._searched == status.run and not self._run
        facts += [f"its curves need its folder to be in {self._runs.folder}" * elsewhere]
        self._line.text = " · ".join(filter(None, facts))
        self._progress.value = count / max(1, total)

    async def _follow(self) -> None:
        """The run's journal, for its curves and its latest episodes."""
        try:
            status = self._fleet.learners().get(self._namespace)
            self._latest, self._unreadable = await self._read(status) if status else [], ""
        except Exception as error:
            self._latest, self._unreadable, self._run = [], f"The curves are not current: {blame(error)}", None

    async def _read(self, status: wire.Status) -> list[Episode]:
        if self._run and not self._run.is_of(status):
            self._run, self._charts, self._latest = None, {}, []
            self._curves.clear()
        changed = self._searched != status.run or status.state in _ENDED
        if changed or time.monotonic() - self._drawn_at >= _CURVE_SECONDS:
            self._drawn_at, self._run = time.monotonic(), self._run or await asyncio.to_thread(self._find, status)
            self._searched = status.run
            for title, options in (await asyncio.to_thread(charts.curves, [self._run]) if self._run else {}).items():
                if title not in self._charts:
                    with self._curves, card(title):
                        self._charts[title] = ui.echart(options)
                self._charts[title].options["series"] = options["series"]
        return await asyncio.to_thread(self._run.latest) if self._run else []

    def _find(self, status: wire.Status) -> StoredRun | None:
        for name in self._runs.paths():
            with contextlib.suppress(Failure):
                if (found := self._runs.open(name)).is_of(status):
                    return found
        return None


class RobotCard:
    """`marks.js` sends a click with the episode that its row showed in the browser."""

    def __init__(self, name: str, namespace: str) -> None:
        self._rows: dict[str, tuple[ui.row, ui.link]] = {}
        with card() as self.card:
            with ui.row().classes("items-center no-wrap full-width"):
                ui.label(name).classes("title")
                self._state = ui.label()
            for which in ("current", "last"):
                with ui.row().classes(f"marks full-width {which}") as row:
                    row.props.update({"data-robot": name, "data-namespace": namespace})
                    self._rows[which] = row, ui.link(new_tab=True)
                    for word, colour in _MARKS.items():
                        button(word.title(), f"event => markShown(event, '{word}')", colour=colour)
            with ui.element("div").classes("facts") as self._table:
                self._facts = {}
                for title in _FACTS:
                    with ui.element("div"):
                        ui.label(title).classes("hint")
                        self._facts[title] = ui.label().classes("value")
            self._more, self._views = ui.label(), ChangedViews()

    def show(self, robot: Any) -> None:
        """`robot` is what a learner or a policy node says of it, if either does."""
        self._state.text = self._state.props["title"] = _state(robot)
        self._state.classes(replace=f"tag state {'success' if self._state.text == 'acting' else 'edited'}")
        self._views.show(getattr(robot, "views", []))
        self._table.visible = isinstance(robot, wire.RobotStatus) and robot.connected
        for title, fact in _FACTS.items() if self._table.visible else ():
            self._facts[title].text = fact(robot)
        self._more.text = "Waiting for " + awaited if len(awaited := getattr(robot, "waiting_for", "")) > _FITS else ""
        if isinstance(robot, wire.PolicyNodeStatus):
            facts = [f"{robot.policy}, version {robot.version}", f"on {robot.host}", f"{robot.steps:,} steps"]
            self._more.text = " · ".join(filter(None, [*facts, f"in control: {robot.control or '-'}", self._more.text]))

    def aim(self, run_id: str, run: StoredRun | None, robot: Any, last: Episode | None, held: bool) -> None:
        """While it is `held`, no row goes on to another episode."""
        current = getattr(robot, "episode", 0) * self._table.visible
        state = last and (
            "discarded" if last.discarded else {True: "success", False: "failure", None: "not marked"}[last.success]
        )
        texts = {
            "current": (current, f"This episode: {current}"),
            "last": (last and last.id, f"Last: {last and last.id}, {state}"),
        }
        for which, (episode, text) in texts.items():
            row, link = self._rows[which]
            if not (held and row.props.get("data-episode") not in (None, "0", str(episode))):
                row.props.update(
                    {"data-episode": str(episode or 0), "data-run": run_id, "data-folder": run.name if run else ""}
                )
                link.text, row.visible = text, bool(episode)
                link.props["href"] = address("episodes", run=run.name, episode=episode) if run else "#"
                row.update()


def _state(robot: Any) -> str:
    if not robot:
        return "state unknown"
    if not robot.waiting_for and getattr(robot, "dry_run", False):
        return "dry run"
    gone = not (robot.waiting_for or getattr(robot, "connected", True))
    return "has left" if gone else wire.doing(robot.waiting_for, robot.control)
