"""The runs in a folder, as the page reads them. A request names one of these, and never a path."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ros_offpolicy.core.classifier import Classifier
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.loading import parse_yaml
from ros_offpolicy.core.settings import flatten
from ros_offpolicy.data.catalog import Episodes
from ros_offpolicy.data.episodes import RECENT, Episode, finished, rates
from ros_offpolicy.data.journal import Journal

_DEPTH = 3
_READ = ("journal.db", "edits.jsonl", "config.yaml", "summary.json", "classifier.onnx", "policies")


class Run:
    """Several pages may read and edit it at once, each from a thread."""

    def __init__(self, name: str, path: Path, classifier: Path | None) -> None:
        self.name, self.path, self._lock = name, path, threading.RLock()
        with Journal.of_run(path) as journal:
            self.id = journal.get("run")
        self._episodes = Episodes(path)
        self._given, self._classifier = classifier, (0.0, None)
        self._peaks: dict[tuple[int, int], float] = {}

    def settings(self) -> dict[str, Any]:
        """As they were stored, by dotted name. Nothing that they name is imported."""
        return flatten(parse_yaml((self.path / "config.yaml").read_bytes(), f"{self.name}/config.yaml"))

    @contextlib.contextmanager
    def using(self) -> Iterator[Episodes]:
        """Episode ids mean something else once the folder holds another run."""
        with self._lock:
            with Journal.of_run(self.path) as journal:
                if journal.get("run") != self.id:
                    raise Failure(f"{self.name} now holds another run; reload this page")
            yield self._episodes

    def latest(self) -> list[Episode]:
        """Each robot's last episode that has ended, discarded or not."""
        with self.using() as episodes:
            return list({episode.robot: episode for episode in episodes.all() if episode.ended}.values())

    def ended(self) -> list[Episode]:
        with self.using() as episodes:
            return finished(episodes.all())

    def overview(self, running: bool) -> dict[str, Any]:
        summary, ended = self.path / "summary.json", self.ended()
        with Journal.of_run(self.path) as journal:
            transitions = journal.get("transitions", 0)
        stored = json.loads(summary.read_bytes()) if summary.exists() else {}
        outcome = stored["outcome"] if stored.get("transitions") == transitions else "not finished"
        return {
            "outcome": "running" if running else "reached " * ("_" in outcome) + outcome,
            "transitions": transitions,
            "episodes": len(ended),
            "success": success([e for e in ended if not (e.trial or e.evaluation)][-RECENT:]),
            "changed": time.time() if running else (self.path / "journal.db").stat().st_mtime,
        }

    def evaluations(self) -> list[Any]:
        with Journal.of_run(self.path) as journal:
            return journal.query("SELECT policy, transitions, mean_return, passed FROM evaluations")

    def policies(self) -> list[Path]:
        kept = sorted(self.path.glob("policies/*.onnx"), key=lambda path: (len(path.name), path.name), reverse=True)
        return [path for path in (self.path / "policy.onnx", self.path / "best.onnx") if path.exists()] + kept

    def classifier(self) -> Any:
        """The one that `ui` was given, else the run's own, else None."""
        file = self._given or self.path / "classifier.onnx"
        with self.using() as episodes:
            if file.exists() and (changed := file.stat().st_mtime) != self._classifier[0]:
                self._classifier, self._peaks = (changed, Classifier(file, episodes.spaces())), {}  # type: ignore[assignment]
            return self._classifier[1]

    def peak(self, entry: dict[str, Any]) -> float:
        """The classifier's highest probability in an episode."""
        if (key := (entry["id"], entry["steps"])) not in self._peaks:
            with self.using() as episodes:
                seen = episodes.rows(entry["id"], images=False).rows["next_observation"]
            self._peaks[key] = float(self.classifier().probabilities(seen).max())
        return self._peaks[key]


def success(episodes: list[Episode]) -> float | None:
    """The share that succeeded without help; or of a person's demonstrations, the share that succeeded."""
    found, shown = rates(episodes), all(episode.is_demonstrated() for episode in episodes)
    alone = found["success_rate"]
    return None if alone is None else alone + (found["assisted_success_rate"] or 0) * shown


class Runs:
    def __init__(self, folder: Path, classifier: Path | None = None) -> None:
        self.folder, self._classifier = folder.resolve(), classifier
        self._known: dict[str, Run] = {}
        self._paths: dict[str, Path] = {}

    def paths(self) -> dict[str, Path]:
        """The folder itself if it is a run, and those below it. Links to other folders are not followed."""
        found = {}
        for place, folders, files in os.walk(self.folder):
            parts = Path(place).relative_to(self.folder).parts
            if "journal.db" in files:
                found[os.fsencode("/".join(parts) or self.folder.name).decode(errors="replace")] = Path(place)
            if "journal.db" in files or len(parts) >= _DEPTH:
                folders.clear()
        self._paths = dict(sorted(found.items()))
        return self._paths

    def open(self, name: str) -> Run:
        path = self._paths.get(name)
        if not (path and (path / "journal.db").exists()) and not (path := self.paths().get(name)):
            raise SettingsError(f"{self.folder} holds no run called '{name}'")
        if outside := [file for file in _READ if not (path / file).resolve().is_relative_to(self.folder)]:
            raise Failure(f"{name}/{outside[0]} is a link to a place outside {self.folder}")
        with Journal.of_run(path) as journal:
            if name not in self._known or self._known[name].id != journal.get("run"):  # the folder may be reused
                self._known[name] = Run(name, path, self._classifier)
        return self._known[name]
