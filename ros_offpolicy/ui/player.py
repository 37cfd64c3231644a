"""One episode: its cameras and plots at a step, and the edits."""

import asyncio
import time
from typing import Any

import numpy as np
from nicegui import ui

from ros_offpolicy.core.errors import Failure, blame
from ros_offpolicy.ui import charts
from ros_offpolicy.ui.parts import button, card, notice, number
from ros_offpolicy.ui.recording import Recording, camera_name
from ros_offpolicy.ui.runs import StoredRun

_EDITS = {
    "y": ("Success", "positive"),
    "n": ("Failure", "negative"),
    "h": ("Success at this step", "positive"),
    "c": ("Cut after this step", "primary"),
    "d": ("Discard", "negative"),
    "u": ("Undo", "primary"),
}
_FRAME_SECONDS, _UNTIMED, _SLOWEST = 0.05, 0.1, 1.0
"""A step plays for as long as it took, up to a limit. One of a simulator that took no time gets a tenth of a second."""


def verdict(entry: dict[str, Any]) -> str:
    return {True: "yes", False: "no", None: "-"}[entry["success"]] + " (classifier)" * entry["by_classifier"]


class Player:
    def __init__(self, run: StoredRun, classifier: Any) -> None:
        self.number = 0
        self._run, self._classifier = run, classifier
        self._recording: Recording | None = None
        self._place, self._drawn = 0, -1
        self._started: float | None = None
        with ui.element("div").classes("player"):
            ui.element("div").classes("title chosen")  # `marks.js` writes it
            self._area = ui.element("div").classes("stack")
        ui.timer(_FRAME_SECONDS, self._advance)

    async def open(self, episode: int, suspect: str = "", place: int | None = None) -> None:
        """It plays from the start, unless it is given a place to rest at."""
        self.number, self._recording = episode, None
        if not episode:
            self._area.clear()
            return
        try:
            recording = await asyncio.to_thread(Recording, self._run, episode)
            plots = await asyncio.to_thread(charts.of_episode, recording, self._classifier)
        except Exception as error:
            with self._area.clear():
                notice(f"Cannot show episode {episode}: {blame(error)}", "error")
            return
        if episode == self.number:
            seconds = recording.rows["seconds"]
            self._ends = np.cumsum(np.where(seconds.mean() < 0.005, _UNTIMED, np.minimum(seconds, _SLOWEST)))
            self._recording, self._place, self._drawn = recording, place or 0, -1
            with self._area.clear():
                self._build(recording, suspect)
                self._plot(plots)
            self._play(place is None)

    async def press(self, key: str, suspect: str) -> list[str] | None:
        """Returns the notes of an edit, if it made one. Raises if that was refused."""
        if not (recording := self._recording):
            raise Failure(f"episode {self.number} cannot be shown")
        places = {"ArrowLeft": self._place - 1, "ArrowRight": self._place + 1, "Home": 0, "End": len(recording.steps)}
        if key in places:
            self._seek(places[key])
        elif key == "p":
            self._play(self._started is None)
        elif key in _EDITS:
            notes = await asyncio.to_thread(self._run.edit, self._edits(recording, key))
            await self.open(self.number, suspect, self._place)
            return notes
        return None

    def _build(self, recording: Recording, suspect: str) -> None:
        entry = recording.entry
        state = {True: "success", False: "failure", None: "not marked"}[entry["success"]]
        with card():
            with ui.row().classes("items-center"):
                ui.label(state + " (classifier)" * entry["by_classifier"]).classes(f"tag {state.split()[0]}")
                for word in (word for word in ("discarded", "edited") if entry[word]):
                    ui.label(word).classes(f"tag {word}")
                facts = (
                    f"{entry['robot']} · {entry['steps']} steps · return {number(entry['return'])} · {entry['ending']}"
                )
                ui.label(facts).classes("hint")
            if suspect:
                notice(f"Look at this one: {suspect}.", "warning")
            with ui.element("div").classes("cameras"):
                self._pictures = {}
                for key in recording.cameras:
                    with ui.element("figure"):
                        self._pictures[key] = ui.element("img")
                        self._pictures[key].props["alt"] = camera_name(key)
                        ui.label(camera_name(key)).classes("hint")
            if recording.policy:
                ui.label("The dots are where the run's policy looks. It relies more on the larger ones.").classes(
                    "hint"
                )
            with ui.row().classes("items-center no-wrap full-width"):
                self._toggle = button("Play", "() => press('p')", "P").classes("play")
                self._slider = ui.element("q-slider").classes("col").props('aria-label="Step" :min=0')
                self._slider.props["max"] = max(1, len(recording.steps) - 1)
                self._slider.on("update:model-value", lambda event: self._seek(event.args), throttle=0.05)
                self._slider.on("change", js_handler="() => leaveField()")
                button("←", "() => press('ArrowLeft')").props('aria-label="Previous step"')
                button("→", "() => press('ArrowRight')").props('aria-label="Next step"')
            self._readout = ui.label().classes("readout")
            with ui.row().classes("edits"):
                for key, (words, colour) in _EDITS.items():
                    words = "Restore" if key == "d" and entry["discarded"] else words
                    button(words, f"() => press('{key}')", key.upper(), colour)

    def _plot(self, plots: list[tuple[str, dict[str, Any]]]) -> None:
        self._charts = []
        with ui.element("div").classes("tiles"):
            for title, options in plots:
                with card(title):
                    self._charts.append(ui.echart(options).classes("small"))
        ui.label(
            "In the plots, a person was in control where it is orange, and an edit left out what is grey."
        ).classes("hint")

    def _seek(self, place: int) -> None:
        self._play(False)
        self._place = int(np.clip(place, 0, len(self._ends) - 1))

    def _play(self, playing: bool) -> None:
        if playing and self._place == len(self._ends) - 1:
            self._place = 0
        self._started = time.monotonic() - (self._ends[self._place - 1] if self._place else 0) if playing else None
        self._toggle.text = "Pause" if playing else "Play"

    async def _advance(self) -> None:
        if not (recording := self._recording):
            return
        if self._started is not None:
            self._place = min(int(np.searchsorted(self._ends, time.monotonic() - self._started)), len(self._ends) - 1)
            if self._place == len(self._ends) - 1:
                self._play(False)
        if (place := self._place) == self._drawn:
            return
        try:
            pictures = await asyncio.to_thread(recording.pictures, place)
        except Exception as error:
            pictures = dict.fromkeys(recording.cameras, "")
            self._play(False)
            ui.notify(f"Cannot show the cameras: {blame(error)}", type="negative")
        if recording is self._recording:
            self._drawn, self._readout.text, self._slider.props["model-value"] = place, recording.describe(place), place
            for key, picture in pictures.items():
                self._pictures[key].props["src"] = picture
            ui.run_javascript(f"moveCursor({[chart.id for chart in self._charts]}, {recording.steps[place]})")

    def _edits(self, recording: Recording, key: str) -> dict[str, Any]:
        """One that depends on the step first stops the playing, since a person cannot hit a step that moves."""
        if key in "hc" and self._started is not None:
            self._play(False)
            raise Failure("it was playing; choose the step, and press the key again")
        episode, step = recording.number, recording.steps[self._place]
        growing = recording.entry["ending"] == "unfinished"
        end = {episode: recording.steps[recording.kept - 1] if growing else None}
        edits: dict[str, dict[str, Any]] = {
            "y": {"success": end},
            "n": {"failure": end},
            "h": {"success": {episode: step}},
            "c": {"cut": {episode: step}},
            "d": {"keep" if recording.entry["discarded"] else "discard": [episode]},
            "u": {"undo": [episode]},
        }
        return edits[key]
