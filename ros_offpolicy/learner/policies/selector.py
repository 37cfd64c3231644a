"""Keeping `policy.onnx` the policy that the run recommends. It runs on the intake thread."""

import contextlib
import itertools
import math
import time
from pathlib import Path

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.core.outcomes import Outcomes, Player
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.wire import Recommendation
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.data.selection import LEAST_EPISODES, recommend
from ros_offpolicy.learner.policies.versions import Versions

_FILE_SECONDS = 2.0
_MOST_OF_THE_TIME = 0.02
_SNAPSHOTS = 20
"""So many policies, spread over the run, are kept to fall back on."""


class Selector:
    def __init__(self, folder: Path, journal: Journal, versions: Versions, outcomes: Outcomes) -> None:
        self.recommended: Recommendation | None = None
        self._file, self._journal, self._versions, self._outcomes = folder / "policy.onnx", journal, versions, outcomes
        self._restarts: list[int] | None = None
        self._due = -math.inf
        self._judged = (0, 0)
        self._next_snapshot = 1
        with contextlib.suppress(SettingsError):  # a kill may have lost the network that this file came from
            if (version := Policy.load(self._file).version) and not versions.path(version).exists():
                write_atomically(versions.path(version), self._file.read_bytes())
                versions.snapshots.append(version)

    def poll(self, now: float, final: bool = False) -> None:
        versions, newest, began = self._versions, self._versions.newest, time.thread_time()
        if newest is None or not (final or now >= self._due):
            return
        if self._judged == (state := (newest.version, self._outcomes.revision)):
            return
        self._judged = state
        if self._restarts is None:
            published = itertools.pairwise(
                self._journal.query("SELECT version, updates FROM policies ORDER BY version")
            )
            self._restarts = [version for (_, before), (version, updates) in published if updates < before]
        self._take_snapshot()
        chosen = recommend(self._outcomes, newest.version, versions.kept(), self._restarts, bool(versions.base))
        if not self.recommended or self.recommended.policy != chosen.policy:
            if chosen.kind == "earlier":
                write_atomically(self._file, versions.path(chosen.policy).read_bytes())
            else:
                write_atomically(self._file, versions.as_file(newest.model if chosen.policy else versions.base))
        if chosen != self.recommended:
            with self._journal.transaction():
                self._journal.set("recommended", chosen.model_dump())
                self._journal.set("snapshots", versions.snapshots)
        self.recommended, versions.recommended = chosen, chosen.policy
        self._due = now + max(_FILE_SECONDS, (time.thread_time() - began) / _MOST_OF_THE_TIME)

    def _take_snapshot(self) -> None:
        newest, snapshots, played = (
            self._versions.newest,
            self._versions.snapshots,
            len(self._outcomes.of(Player.POLICY)),
        )
        if not newest or played < self._next_snapshot or newest.version in snapshots:
            return
        self._next_snapshot = played + max(LEAST_EPISODES, played // _SNAPSHOTS)
        snapshots.append(newest.version)
        if len(snapshots) > _SNAPSHOTS:
            del snapshots[min(range(1, _SNAPSHOTS), key=lambda i: snapshots[i + 1] - snapshots[i - 1])]
        self._versions.keep(newest)
