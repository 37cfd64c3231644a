"""What is running now. A value is on the page only while its sender is heard, or if it is a finished run's last."""

import asyncio
import contextlib
import time
from functools import partial
from typing import Any

from nicegui import ui

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, blame
from ros_offpolicy.data.episodes import Episode
from ros_offpolicy.ui import charts
from ros_offpolicy.ui.fleet import Fleet
from ros_offpolicy.ui.parts import address, button, card, notice, number, percent
from ros_offpolicy.ui.player import edit
from ros_offpolicy.ui.runs import Run, Runs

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
_CURVE_SECONDS, _REACTION_SECONDS = 5.0, 1.0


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
        self._run: Run | None = None
        self._heard_at, self._drawn_at = 0.0, 0.0
        self._latest: list[Episode] = []
        self._unreadable = self._searched = ""
        self._finished = False
        self._robots: dict[str, RobotCard] = {}
        self._charts: dict[str, ui.echart] = {}
        with ui.element("div").classes("stack") as self._all:
            with card() as self._learner:
                self._title, self._line = ui.label().classes("title"), ui.label()
                self._progress = ui.linear_progress(0, size="8px", show_value=False).props("rounded")
            self._warnings = notice("", "warning")
            self._cards, self._curves = ui.element("div").classes("tiles robots"), ui.element("div").classes("tiles")
        ui.timer(0.5, self._follow)  # by itself, since a file may be slow to read

    def refresh(self) -> bool:
        """Returns whether there is anything to show."""
        operator, status = self._fleet.operators[self._namespace], self._fleet.learners().get(self._namespace)
        warnings = [warning for heard in operator.statuses() for warning in heard.warnings]
        warnings += filter(None, [self._unreadable])
        robots: dict[str, Any] = dict.fromkeys(operator.robots()) | (status.robots if status else {})
        robots.update(("policy", heard) for heard in operator.statuses() if isinstance(heard, wire.PolicyNodeStatus))
        if status:
            self._heard_at, self._finished = time.time(), status.state == "finished"
            self._describe(status)
        elif self._heard_at and not self._finished:
            since = time.strftime("%H:%M:%S", time.localtime(self._heard_at))
            warnings.insert(
                0,
                f"The learner has not been heard since {since}. It has ended or is lost. Robots may still act.",
            )
        self._learner.visible = self._curves.visible = bool(status) or self._finished
        self._warnings.text, self._warnings.visible = "\n".join(warnings), bool(warnings)
        ended = self._latest if status else []
        for name in self._robots.keys() - robots.keys():
            self._robots.pop(name).card.delete()
        for name, robot in robots.items():
            if name not in self._robots:
                with self._cards:
                    self._robots[name] = RobotCard(name, partial(self._fleet.mark, self._namespace, name))
            self._robots[name].show(
                robot, name in operator.robots(), self._run, next((e for e in reversed(ended) if e.robot == name), None)
            )
        self._all.visible = bool(robots or self._heard_at)
        return self._all.visible

    def _describe(self, status: wire.Status) -> None:
        self._title.text = f"{self._run.name if self._run else status.run_dir}: {status.state}"
        facts = [f"{status.transitions:,} of {status.total_transitions:,} transitions"]
        facts += [f"{status.updates:,} updates ({status.update_rate:.0f} per second)", f"policy {status.policy}"]
        elsewhere = self._searched == status.run and not self._run
        facts += [status.base_policy, f"its curves need its folder to be in {self._runs.folder}" * elsewhere]
        self._line.text = " · ".join(filter(None, facts))
        self._progress.value = status.transitions / max(1, status.total_transitions)

    async def _follow(self) -> None:
        """The run's journal, for its curves and its latest episodes."""
        try:
            status = self._fleet.learners().get(self._namespace)
            self._latest, self._unreadable = await self._read(status) if status else [], ""
        except Exception as error:
            self._latest, self._unreadable, self._run = [], f"The curves are not current: {blame(error)}", None

    async def _read(self, status: wire.Status) -> list[Episode]:
        if self._run and self._run.id != status.run:
            self._run, self._charts, self._latest = None, {}, []
            self._curves.clear()
        changed = self._searched != status.run or status.state == "finished"
        if changed or time.monotonic() - self._drawn_at >= _CURVE_SECONDS:
            self._drawn_at, self._run = time.monotonic(), self._run or await asyncio.to_thread(self._find, status.run)
            self._searched = status.run
            for title, options in (await asyncio.to_thread(charts.curves, [self._run]) if self._run else {}).items():
                if title not in self._charts:
                    with self._curves, card(title):
                        self._charts[title] = ui.echart(options)
                self._charts[title].options["series"] = options["series"]
        return await asyncio.to_thread(self._run.latest) if self._run else []

    def _find(self, run: str) -> Run | None:
        for name in self._runs.paths():
            with contextlib.suppress(Failure):
                if (found := self._runs.open(name)).id == run:
                    return found
        return None


class RobotCard:
    def __init__(self, name: str, mark: Any) -> None:
        self._name, self._mark, self._changed_at = name, mark, 0.0
        self._last: tuple[Run, int] | None = None
        with card() as self.card:
            with ui.row().classes("items-center"):
                ui.label(name).classes("title")
                self._state = ui.label().classes("tag")
            with ui.element("div").classes("facts") as self._table:
                self._facts = {}
                for title in _FACTS:
                    with ui.element("div"):
                        ui.label(title).classes("hint")
                        self._facts[title] = ui.label().classes("value")
            with ui.row().classes("marks current") as self._current:
                ui.label("This episode")
                for word, colour in _MARKS.items():
                    button(word.title(), partial(self._mark_current, word), colour=colour)
            with ui.row().classes("marks last") as self._previous:
                self._link = ui.link(new_tab=True)
                for word, colour in _MARKS.items():
                    button(word.title(), partial(self._mark_last, word), colour=colour)

    def show(self, robot: Any, commands: bool, run: Run | None, last: Episode | None) -> None:
        """`robot` is what a learner or a policy node says of it, if either does."""
        known = isinstance(robot, wire.RobotStatus) and robot.connected
        self._state.text = _state(robot)
        self._state.classes(replace="tag success" if self._state.text == "acting" else "tag edited")
        self._table.visible, self._current.visible = known, known and commands
        for title, fact in _FACTS.items() if known else ():
            self._facts[title].text = fact(robot)
        before, self._last = self._last, (run, last.id) if run and last else None
        self._previous.visible = bool(self._last)
        if before and before != self._last:
            self._changed_at = time.monotonic()
        if run and last:
            state = (
                "discarded" if last.discarded else {True: "success", False: "failure", None: "not marked"}[last.success]
            )
            self._link.text = f"Last: {last.id}, {state}"
            self._link.props["href"] = address("episodes", run=run.name, episode=last.id)

    async def _mark_current(self, word: str) -> None:
        outcome = await self._mark(word)
        ui.notify(f"{self._name}: {word}: {outcome}", type="positive" if outcome == "done" else "negative")

    async def _mark_last(self, word: str) -> None:
        if time.monotonic() - self._changed_at < _REACTION_SECONDS:
            ui.notify("Another episode has just ended, so nothing was changed. Check its number.", type="warning")
        elif (last := self._last) and await edit(last[0], {word: [last[1]]}):
            ui.notify(f"{self._name}, episode {last[1]}: {word}: done", type="positive")


def _state(robot: Any) -> str:
    if not robot:
        return "state unknown"
    if not robot.waiting_for and getattr(robot, "dry_run", False):
        return "dry run"
    gone = not (robot.waiting_for or getattr(robot, "connected", True))
    return "has left" if gone else wire.doing(robot.waiting_for, robot.control)
