"""A run's folder: whether it may be used, and the small files in it."""

import contextlib
import fcntl
import json
import os
import shutil
import time
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.core.loading import to_yaml
from ros_offpolicy.core.settings import Settings, flatten
from ros_offpolicy.data.journal import Journal, totals
from ros_offpolicy.data.provenance import Provenance
from ros_offpolicy.robot.base import change_of_base, label_for

FORMAT = 1
# The stored networks and values mean something else once one of these changes.
_FIXED = (
    "env",
    "algorithm",
    "history",
    "base_policy.max_correction",
    *(
        f"hyperparameters.{key}"
        for key in ("policy", "policy_kwargs", "gamma", "normalize", "use_sde", "frame_stack", "v_min", "v_max")
    ),
)


class RunFolder:
    def __init__(self, settings: Settings) -> None:
        """Check that the run may use its folder, without changing anything. Names the folder if the user did not."""
        if settings.run_dir is None:
            if settings.resume:
                raise SettingsError("resume:=true needs the run's folder: add run_dir:=FOLDER")
            name = settings.algorithm.rpartition(":")[2].lower()
            settings.run_dir = f"runs/{time.strftime('%Y%m%d_%H%M%S')}_{name}_{uuid.uuid4().hex[:4]}"
        self.path = Path(settings.run_dir).expanduser()
        self._journal_path = self.path / "journal.db"
        self.stored_run = ""
        self.live_changes: dict[str, Any] = {}
        """The settings that were changed while the stored run was running, by dotted name."""
        self._settings, self.provenance = settings, Provenance(settings)
        if self.path.exists() and not self.path.is_dir():
            raise SettingsError(f"run_dir: {self.path} is a file, not a folder")
        if settings.resume or self._journal_path.exists():
            with contextlib.closing(Journal(self._journal_path)) as journal:
                # Robots act only on a published policy, so a start that never got that far has nothing to keep.
                if journal.last_policy() or journal.last_id():
                    self._check_resume(journal)
                    self.stored_run, self.live_changes = journal.get("run"), journal.get("live_changes", {})
        if not self.stored_run and any(self.path.glob("checkpoints/*.pt")):
            raise SettingsError(f"{self.path} holds checkpoints but no journal; choose another run_dir")

    def open(self, run: str = "") -> Journal:
        """Take the folder for this process, and open its journal for writing."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise SettingsError(f"another learner is using {self.path}") from error
        except OSError as error:
            raise SettingsError(f"run_dir: cannot use {self.path}: {error.strerror}") from error
        for partial in (*self.path.glob("*.[0-9]*.partial"), *self.path.glob("checkpoints/*.partial")):
            partial.unlink()  # of a learner that was killed while writing
        limit = self._settings.journal_limit_mb
        journal = Journal(self._journal_path, writable=True, limit_bytes=limit and limit * 1e6)
        with journal.transaction():
            if not self.stored_run:
                journal.query("DELETE FROM meta")
                journal.query("DELETE FROM sessions")
                journal.set("run", run or uuid.uuid4().hex)
            journal.upgrade()
            journal.set("fixed_settings", _fixed(self._settings))
            self.provenance.record(journal)
        if not self.stored_run:  # a stored one keeps its settings until the new ones have proved to work
            (self.path / "edits.jsonl").unlink(missing_ok=True)
            for origin in self.path.glob("demonstrations/*/origin"):  # of a start that came to nothing
                shutil.rmtree(origin.parent)
            self.write_config()
        classifier = Path(self._settings.classifier(next(iter(self._settings.groups()))) or "").expanduser()
        if classifier.is_file():  # the page shows its probabilities, whatever becomes of the original
            write_atomically(self.path / "classifier.onnx", classifier.read_bytes())
        return journal

    def release(self) -> None:
        os.close(self._lock)

    def write_config(self, without: Collection[str] = ()) -> None:
        stored = self._settings.model_copy(update={"resume": False})
        write_atomically(
            self.path / "config.yaml", f"# ros_offpolicy settings, format {FORMAT}\n{to_yaml(stored, without)}".encode()
        )

    def write_summary(
        self, journal: Journal, updates: int, seconds: float, outcome: str, expected: list[str] | None = None
    ) -> dict[str, Any]:
        summary = {
            "format": FORMAT,
            "outcome": outcome,
            "transitions": journal.get("transitions", 0),
            "updates": updates,
            "wall_seconds": round(seconds, 2),
            "recommended": journal.get("recommended"),
            "robots": totals(journal.sessions(), self._settings.local_robots() if expected is None else expected),
        }
        write_atomically(self.path / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
        return summary

    def _check_resume(self, journal: Journal) -> None:
        if not self._settings.resume:
            raise SettingsError(
                f"{self.path} already holds a run; add resume:=true to go on with it, or choose another run_dir"
            )
        if changes := _changes(journal.get("fixed_settings"), _fixed(self._settings)):
            raise SettingsError(
                f"cannot resume {self.path}: {'; '.join(changes)}. "
                "Leave it as it was, or start a new run with this one as demonstrations.runs or initial_policy"
            )
        self.provenance.check_resume(journal)
        spaces, base = journal.spaces(), self._settings.base_policy
        now = label_for(base) if base else ""
        if spaces and (change := change_of_base(spaces.base, now, self._settings.same_task_despite)):
            raise SettingsError(
                f"cannot resume {self.path}: {change}. Put it back, or start a new run with this as demonstrations.runs"
            )


def other_networks(journal: Journal, settings: Settings) -> list[str]:
    """The differences that keep these settings from taking over that run's networks."""
    free = ("env ", "hyperparameters.gamma ", "hyperparameters.ent_coef ", "hyperparameters.policy ")
    return [
        change for change in _changes(journal.get("fixed_settings"), _fixed(settings)) if not change.startswith(free)
    ]


def _changes(stored: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """XQC has one kind of network, whichever `policy` a run named."""
    return [
        f"{key} was {stored.get(key, 'not set')} and is now {now.get(key, 'not set')}"
        for key in sorted({*stored, *now})
        if stored.get(key) != now.get(key) and (key, now["algorithm"]) != ("hyperparameters.policy", "xqc")
    ]


def _fixed(settings: Settings) -> dict[str, Any]:
    flat = flatten(settings.model_dump(mode="json", exclude_none=True))
    fixed = {key: value for key, value in flat.items() if any(f"{key}.".startswith(f"{name}.") for name in _FIXED)}
    fixed = {key: value for key, value in fixed.items() if (key, value) != ("history", 0)}
    learned = str(settings.hyperparameters.ent_coef).startswith(("auto", "None"))
    return fixed | {"hyperparameters.ent_coef": "auto" if learned else "a fixed number"}
