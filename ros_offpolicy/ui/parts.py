"""What the views share. Text from a run goes only into labels, table cells and values, which stay text."""

import contextlib
import math
from collections.abc import AsyncIterator, Iterator
from typing import Any
from urllib.parse import urlencode

from nicegui import ui

from ros_offpolicy.core.errors import blame
from ros_offpolicy.ui.fleet import Fleet


def address(view: str, **query: Any) -> str:
    return f"/{view}?{urlencode(query, doseq=True)}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def number(value: float | None) -> str:
    return "-" if value is None or not math.isfinite(value) else f"{value:.4g}"


def header(fleet: Fleet, title: str) -> None:
    """With the stop. `page.js` sends that by itself, so it needs neither the page's socket nor its Python state."""
    ui.page_title(f"{title} · ros_offpolicy")
    ui.colors(primary="#0b5c8a", positive="#00795a", negative="#b3261e")
    with ui.header().classes("bar"), ui.element("nav"):
        ui.label("ros_offpolicy").classes("brand")
        ui.link("Runs", "/").classes("" if title == "Live" else "here")
        ui.link("Live", "/live").classes("here" if title == "Live" else "")
        if fleet.available:
            with ui.element("button").classes("stop").props('aria-label="Stop all robots"'):
                ui.label("STOP")
                ui.label("all robots · Space").classes("hint")
    with ui.element("div").classes("messages").props("role=alert"):  # over the page, so that no button moves
        for kind in ("stopped", "unsaved", "saved"):
            ui.element("div").classes(kind)
        lost = "The connection to `ros-offpolicy ui` is lost, so nothing here is current. Stop robots by other means."
        ui.label(lost).classes("lost")
    ui.run_javascript("showUnsaved()")
    ui.timer(1, lambda: ui.run_javascript("heard()") and None)


@contextlib.contextmanager
def card(title: str = "") -> Iterator[ui.element]:
    with ui.element("section").classes("card") as section:
        if title:
            ui.label(title).classes("heading")
        yield section


def notice(text: str, kind: str = "empty") -> ui.label:
    return ui.label(text).classes(f"notice {kind}")


@contextlib.asynccontextmanager
async def loading(what: str) -> AsyncIterator[None]:
    """The page is sent at once with a spinner. If the body fails, the page says why."""
    with ui.row().classes("notice empty items-center") as waiting:
        ui.spinner()
        ui.label(f"Reading {what}…")
    await ui.context.client.connected(30)
    try:
        yield
    except Exception as error:
        notice(f"Cannot show {what}: {blame(error)}", "error")
    waiting.delete()


@contextlib.contextmanager
def notifying() -> Iterator[None]:
    """If the body fails, a message says why."""
    try:
        yield
    except Exception as error:
        ui.notify(blame(error), type="negative", multi_line=True)


def table(columns: dict[str, str], rows: list[dict[str, Any]], right: tuple[str, ...] = (), **more: Any) -> ui.table:
    heads = [
        {"name": key, "field": key, "label": label, "align": "right" if key in right else "left"}
        for key, label in columns.items()
    ]
    return ui.table(columns=heads, rows=rows, **more).props("flat dense wrap-cells").classes("full-width")


def button(text: str, action: Any, key: str = "", colour: str = "primary") -> ui.button:
    """`action` is a function, or the source of one that runs in the browser."""
    made = ui.button(text, color=colour).props("outline no-caps")
    made.on("click", js_handler=action) if isinstance(action, str) else made.on_click(action)
    if key:
        with made:
            ui.label(key).classes("key").props("aria-hidden=true")
    return made
