"""The runs in a folder, as the page reads them. A request names one of these, and never a path."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ros_offpolicy.core import wire
from ros_offpolicy.core.classifier import Classifier
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.hosts import host_id
from ros_offpolicy.core.loading import parse_yaml
from ros_offpolicy.core.outcomes import Episode, Outcomes
from ros_offpolicy.core.policy import KEYPOINTS, Policy
from ros_offpolicy.core.settings import flatten
from ros_offpolicy.data.catalog import Episodes
from ros_offpolicy.data.episodes import finished
from ros_offpolicy.data.journal import Journal

_DEPTH = 3
_REMEDY = "put it back from a backup. Its policies can still be deployed"
_READ = ("journal.db", "edits.jsonl", "config.yaml", "summary.json", "classifier.onnx", "policies")


class StoredRun:
    """Several pages may read and edit it at once, each from a thread."""

    def __init__(self, name: str, path: Path, classifier: Path | None) -> None:
        self.name, self.path, self._lock = name, path, threading.RLock()
        with Journal.of_run(path) as journal:
            self.id = journal.get("run")
        self._episodes = Episodes(path)
        self._given, self._classifier = classifier, (0.0, None)
        self._peaks: dict[tuple[int, int], float] = {}

    def settings(self) -> dict[str, Any]:
        """As they were stored, by dotted name, or none if they are damaged. Nothing that they name is imported."""
        with contextlib.suppress(OSError, Failure, AttributeError):
            return flatten(parse_yaml((self.path / "config.yaml").read_bytes(), "config.yaml"))
        return {}

    def is_of(self, status: wire.Status) -> bool:
        """A copy of a run has the same id."""
        return self.id == status.run and (status.host_id != host_id() or Path(status.run_dir).resolve() == self.path)

    def edit(self, edits: dict[str, Any], run_id: str = "") -> list[str]:
        with self.using(run_id) as episodes:
            return episodes.edit(**edits)

    def entry(self, number: int) -> dict[str, Any]:
        with self.using() as episodes:
            return episodes.entries([number])[0]

    @contextlib.contextmanager
    def using(self, run_id: str = "") -> Iterator[Episodes]:
        """Episode ids mean something else once the folder holds another run."""
        with self._lock:
            with Journal.of_run(self.path) as journal:
                if journal.get("run") != (run_id or self.id):
                    raise Failure(f"{self.name} now holds another run; reload this page")
            yield self._episodes

    def latest(self) -> list[Episode]:
        """Each robot's last episode that has ended, discarded or not."""
        with self.using() as episodes:
            return list({episode.robot: episode for episode in episodes.all() if episode.ended}.values())

    def outcomes(self) -> Outcomes:
        with self.using() as episodes:
            return Outcomes(episodes.all())

    def recommended(self) -> wire.Recommendation | None:
        with Journal.of_run(self.path) as journal:
            return (stored := journal.get("recommended")) and wire.Recommendation(**stored)

    def overview(self, running: bool) -> dict[str, Any]:
        with Journal.of_run(self.path) as journal:
            transitions, damage = journal.get("transitions", 0), ""
        try:
            stored = json.loads((self.path / "summary.json").read_bytes())
            counted, outcome = int(stored["transitions"]), str(stored["outcome"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            counted, outcome = -1, ""
            damage = (
                ""
                if isinstance(error, FileNotFoundError)
                else "summary.json cannot be read; remove it, or resume the run"
            )
        if counted > transitions:
            damage = f"journal.db has {transitions} of the {counted} transitions that summary.json counts; {_REMEDY}"
        if not self.settings():
            damage = (
                "config.yaml is missing or holds no settings; put it back, or give config:=FILE to resume or deploy"
            )
        outcome = (
            "running"
            if running
            else "reached " * ("_" in outcome) + outcome
            if counted == transitions
            else "not finished"
        )
        with self.using() as episodes:
            ended = len(finished(episodes.all()))
        recent = self.outcomes().recent()
        return {
            "outcome": f"damaged: {damage}" if damage else outcome,
            "transitions": transitions,
            "episodes": ended,
            "success": recent.success_rate,
            "return": recent.mean_return,
            "changed": time.time() if running else (self.path / "journal.db").stat().st_mtime,
        }

    def evaluations(self) -> list[Any]:
        with Journal.of_run(self.path) as journal:
            return journal.query("SELECT policy, transitions, mean_return, passed FROM evaluations")

    def base_versions(self) -> set[int]:
        """Those that act as the base policy, since nothing had been learned yet."""
        with Journal.of_run(self.path) as journal:
            based = (spaces := journal.spaces()) and spaces.base
            first = journal.query("SELECT min(version) FROM policies WHERE NOT updates")
        return {version for (version,) in first if based}

    def policies(self) -> list[Path]:
        kept = sorted(self.path.glob("policies/*.onnx"), key=lambda path: (len(path.name), path.name), reverse=True)
        return [path for path in (self.path / "policy.onnx", self.path / "best.onnx") if path.exists()] + kept

    def seeing_policy(self) -> Policy | None:
        """The run's `policy.onnx`, if that has keypoints."""
        with contextlib.suppress(SettingsError):
            if (file := self.path / "policy.onnx").resolve().is_relative_to(self.path.resolve()):
                return policy if KEYPOINTS in (policy := Policy.load(file)).outputs else None
        return None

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
            classifier = self.classifier()
            with self.using() as episodes:
                rows = episodes.rows(entry["id"], images=False).rows
                self._peaks[key] = float(episodes.probabilities(classifier, rows).max())
        return self._peaks[key]


class Runs:
    def __init__(self, folder: Path, classifier: Path | None = None) -> None:
        self.folder, self._classifier = folder.resolve(), classifier
        self._known: dict[str, StoredRun] = {}
        self._paths: dict[str, Path] = {}

    def paths(self) -> dict[str, Path]:
        """The folder itself if it is a run, and those below it. Links to other folders are not followed."""
        found = {}
        for place, folders, files in os.walk(self.folder):
            parts = Path(place).relative_to(self.folder).parts
            if (
                is_run := "journal.db" in files
                or {"config.yaml", "summary.json"} <= {*files}
                or ("policy.onnx" in files and "checkpoints" in folders)
            ):
                found[os.fsencode("/".join(parts) or self.folder.name).decode(errors="replace")] = Path(place)
            if is_run or len(parts) >= _DEPTH:
                folders.clear()
        self._paths = dict(sorted(found.items()))
        return self._paths

    def open(self, name: str) -> StoredRun:
        path = self._paths.get(name)
        if not (path and (path / "journal.db").exists()) and not (path := self.paths().get(name)):
            raise SettingsError(f"{self.folder} holds no run called '{name}'")
        if not (path / "journal.db").exists():
            raise Failure(f"{name}/journal.db is missing; {_REMEDY}")
        if outside := [file for file in _READ if not (path / file).resolve().is_relative_to(self.folder)]:
            raise Failure(f"{name}/{outside[0]} is a link to a place outside {self.folder}")
        with Journal.of_run(path) as journal:
            if name not in self._known or self._known[name].id != journal.get("run"):  # the folder may be reused
                self._known[name] = StoredRun(name, path, self._classifier)
        return self._known[name]
