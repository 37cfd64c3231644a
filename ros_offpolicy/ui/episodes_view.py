"""A run's list of episodes, beside the player. Only one page of the list goes to the browser."""

import asyncio
import json
from typing import Any

from nicegui import events, ui
from pydantic import BaseModel

from ros_offpolicy.core.errors import Failure, blame
from ros_offpolicy.data.catalog import FILTERS
from ros_offpolicy.ui.parts import address, button, card, loading, notice, notifying, number, percent, table
from ros_offpolicy.ui.player import Player, verdict
from ros_offpolicy.ui.runs import Runs, StoredRun

_COLUMNS = {
    "id": "Id",
    "robot": "Robot",
    "steps": "Steps",
    "return": "Return",
    "success": "Success",
    "peak": "Classifier",
    "notes": "Notes",
}
_UNSURE, _PAGE = (0.3, 0.9), 12
_DOUBTS: dict[str, Any] = {
    "classifier unsure": lambda entry, threshold: _UNSURE[0] < entry["peak"] < max(_UNSURE[1], threshold),
    "classifier disagrees": lambda entry, threshold: (
        entry["success"] is not None and entry["success"] != (entry["peak"] > threshold)
    ),
}


_open: dict[str, "Review"] = {}


class Key(BaseModel):
    """For that episode, which is chosen first. An empty key only chooses it."""

    page: str
    episode: int
    key: str


async def press(key: Key) -> tuple[bool, str]:
    """Whether it was carried out, and what to tell the person."""
    try:
        if key.page not in _open:
            raise Failure("the page is out of date; reload it")
        return True, await _open[key.page].press(key.episode, key.key)
    except Exception as error:
        return False, blame(error)


async def review(runs: Runs, name: str, episode: str, show: str, robot: str, sort: str) -> None:
    async with loading(f"the episodes of {name}"):
        run = await asyncio.to_thread(runs.open, name)
        await Review(run).open(int(episode) if episode.isdecimal() else 0, show, robot, sort)


class Review:
    def __init__(self, run: StoredRun) -> None:
        self._run, self._classifier, self._busy, self._client = run, None, asyncio.Lock(), ui.context.client
        self._entries: dict[int, dict[str, Any]] = {}
        self._order: list[int] = []
        """The ids that pass the filters, as they are sorted. An edit moves none, so that a person keeps their place."""
        self._view: dict[str, Any] = {"sortBy": "id", "descending": False, "page": 1, "rowsPerPage": _PAGE}

    async def open(self, episode: int, show: str, robot: str, sort: str) -> None:
        """As its address says. A `sort` that begins with a minus is descending."""
        await self._read()
        if not self._entries:
            notice(f"{self._run.name} has no episode yet. Reload this page once a robot has acted.")
            return
        try:
            self._classifier = await asyncio.to_thread(self._run.classifier)
        except Failure as error:
            notice(f"No probabilities are shown: {error}", "error")
        with ui.element("div").classes("review"):
            with card():
                self._build(show, robot, sort)
            self._player = Player(self._run, self._classifier)
        _open[self._client.id] = self
        self._client.on_delete(lambda: _open.pop(self._client.id, None))
        await self._arrange(episode)

    async def press(self, episode: int, key: str) -> str:
        async with self._busy:
            with self._client:
                if episode != self._player.number:
                    await self._show(episode)
                before = self._entries.get(episode, {})
                if not key or (notes := await self._player.press(key, before.get("suspect", ""))) is None:
                    return ""
                entry = await asyncio.to_thread(self._run.entry, episode)
                self._entries[episode] = before | entry | {"suspect": before.get("suspect", "")}
                await self._draw()
                return "; ".join([f"episode {episode}: saved", *notes])

    def _build(self, show: str, robot: str, sort: str) -> None:
        ui.link(self._run.name, address("run", name=self._run.name)).classes("title")
        self._total = ui.label().classes("hint")
        with ui.row().classes("items-center no-wrap full-width"):
            kinds, robots = (
                [*FILTERS, *(_DOUBTS if self._classifier else ())],
                sorted({e["robot"] for e in self._entries.values()}),
            )
            self._kind = ui.select(
                ["all", *kinds], label="Show", value=show if show in kinds else "all", on_change=self._filter
            )
            self._robot = ui.select(
                ["all robots", *robots],
                label="Robot",
                value=robot if robot in robots else "all robots",
                on_change=self._filter,
            )
            for select in (self._kind, self._robot):
                select.props("dense outlined options-dense").classes("col").on(
                    "popup-hide", js_handler="() => leaveField()"
                )
            button("Reload", self._reload)
        columns = {
            key: label
            for key, label in _COLUMNS.items()
            if (key != "peak" or self._classifier) and (key != "robot" or robots[1:])
        }
        if sort.removeprefix("-") in columns.keys() - {"notes"}:
            self._view |= {"sortBy": sort.removeprefix("-"), "descending": sort.startswith("-")}
        self._table = table(columns, [], ("id", "steps", "return", "peak"), pagination=self._view).classes("episodes")
        for column in self._table.columns:
            column["sortable"] = column["name"] != "notes"
        self._table.props(
            'binary-state-sort no-data-label="No episode is of this kind." :table-row-class-fn="row => row.look"'
        )
        self._table.props["rows-per-page-options"] = [_PAGE]
        self._table.on("request", self._request, ["pagination"])
        self._table.on("row-click", js_handler="(_, row) => press('', row.id)")
        ui.label("↑ ↓ choose an episode.").classes("hint")

    async def _read(self) -> None:
        def entries() -> dict[int, dict[str, Any]]:
            with self._run.using() as episodes:
                return {entry["id"]: entry for entry in episodes.list()}

        self._entries = await asyncio.to_thread(entries)

    async def _reload(self) -> None:
        with notifying():
            await self._read()
            await self._arrange(self._player.number)

    async def _filter(self) -> None:
        self._view["page"] = 1
        await self._arrange()

    async def _request(self, event: events.GenericEventArguments) -> None:
        asked = event.args["pagination"]
        resorted = any(asked[key] != self._view[key] for key in ("sortBy", "descending"))
        self._view |= {key: asked[key] for key in ("sortBy", "descending", "page")}
        await (self._arrange(self._player.number) if resorted else self._draw())

    async def _arrange(self, episode: int = 0) -> None:
        """Filter and sort, and then show that episode if it is among them, or else the first."""
        kind, key = self._kind.value, self._view["sortBy"]
        entries = [entry for entry in self._entries.values() if self._robot.value in ("all robots", entry["robot"])]
        if self._classifier and (kind in _DOUBTS or key == "peak"):
            await self._classify(entries)
            entries = [
                entry for entry in entries if kind not in _DOUBTS or _DOUBTS[kind](entry, self._classifier.threshold)
            ]
        entries = list(filter(FILTERS.get(kind), entries))
        entries.sort(key=lambda entry: -1 if entry[key] is None else entry[key], reverse=self._view["descending"])
        self._order = [entry["id"] for entry in entries]
        episode = episode if episode in self._order else next(iter(self._order), 0)
        view = {"show": kind, "robot": self._robot.value, "sort": "-" * self._view["descending"] + key}
        async with self._busy:
            await self._show(episode)
        shown = {"page": self._client.id, "order": self._order, "episode": episode, "view": view}
        self._client.run_javascript(f"showReview({json.dumps(shown)})")

    async def _classify(self, entries: list[dict[str, Any]]) -> None:
        self._table.props("loading")
        await asyncio.to_thread(lambda: [entry.update(peak=self._run.peak(entry)) for entry in entries])
        self._table.props(remove="loading")

    async def _draw(self) -> None:
        start = (self._view["page"] - 1) * _PAGE
        entries = [self._entries[number] for number in self._order[start : start + _PAGE]]
        if self._classifier:
            await self._classify(entries)
        self._table.rows = [_cells(entry, entry["id"] == self._player.number) for entry in entries]
        self._table.pagination = self._view | {"rowsNumber": len(self._order)}
        kept = [entry for entry in self._entries.values() if not entry["discarded"]]
        wins, gone = sum(bool(entry["success"]) for entry in kept), len(self._entries) - len(kept)
        self._total.text = f"{len(kept)} episodes, of which {wins} succeeded; {gone} more are discarded"

    async def _show(self, number: int) -> None:
        await self._player.open(number, self._entries.get(number, {}).get("suspect", ""))
        if number in self._order:
            self._view["page"] = self._order.index(number) // _PAGE + 1
        await self._draw()


def _cells(entry: dict[str, Any], current: bool) -> dict[str, Any]:
    notes = [
        "discarded" * entry["discarded"] or "edited" * entry["edited"],
        "look at it" * bool(entry["suspect"] and not entry["discarded"]),
    ]
    notes += [
        "helped" * bool(FILTERS["helped"](entry)),
        entry["ending"] * (entry["ending"] in ("stopped", "unfinished")),
    ]
    notes += [entry["control"] * (entry["control"] in ("evaluation", "base", "probe"))]
    return {key: entry[key] for key in ("id", "robot", "steps")} | {
        "return": number(entry["return"]),
        "success": verdict(entry),
        "peak": percent(entry.get("peak")),
        "notes": ", ".join(filter(None, notes)),
        "look": f"{'current' * current} {'discarded' * entry['discarded']}",
    }
