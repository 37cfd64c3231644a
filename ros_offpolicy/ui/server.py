"""The page's addresses, and the server."""

import contextlib
import socket
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Query
from nicegui import ui

from ros_offpolicy.ui import episodes_view, live_view, runs_view
from ros_offpolicy.ui.access import Gate
from ros_offpolicy.ui.fleet import Fleet
from ros_offpolicy.ui.parts import header
from ros_offpolicy.ui.runs import Runs

_HERE = Path(__file__).parent


def serve(runs: Runs, namespace: str, listener: socket.socket, host: str) -> None:
    """Until SIGINT or SIGTERM."""
    port, app = listener.getsockname()[1], FastAPI(openapi_url=None)
    with contextlib.closing(Fleet(runs, namespace)) as fleet:
        _pages(runs, fleet)
        app.post("/stop", response_model=None)(fleet.stop)
        app.post("/mark", response_model=None)(fleet.mark)
        app.post("/review", response_model=None)(episodes_view.press)
        ui.run_with(app, tailwind=False, favicon="🦾", reconnect_timeout=10, show_welcome_message=False)
        gate = Gate(app, port)
        print(f"Open http://{host}:{port}/?token={gate.token}", flush=True)
        uvicorn.Server(uvicorn.Config(gate, log_level="warning", timeout_graceful_shutdown=2)).run([listener])


def _pages(runs: Runs, fleet: Fleet) -> None:
    ui.add_head_html(f"<style>{(_HERE / 'page.css').read_text()}</style>", shared=True)
    for script in ("page.js", "marks.js"):
        ui.add_head_html(f"<script>{(_HERE / script).read_text()}</script>", shared=True)

    @ui.page("/")
    async def listing() -> None:
        header(fleet, "Runs")
        await runs_view.listing(runs, fleet)

    @ui.page("/run")
    async def details(name: Annotated[list[str] | None, Query()] = None) -> None:
        header(fleet, "Run")
        await runs_view.details(runs, fleet, name or [])

    @ui.page("/episodes")
    async def episodes(run: str = "", episode: str = "", show: str = "", robot: str = "", sort: str = "") -> None:
        header(fleet, "Episodes")
        await episodes_view.review(runs, run, episode, show, robot, sort)

    @ui.page("/live")
    def live() -> None:
        header(fleet, "Live")
        live_view.live(runs, fleet)
