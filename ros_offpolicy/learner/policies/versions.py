"""Which policy goes to whom: the newest, the one under evaluation, those that passed, and a pinned one."""

import math
import statistics
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.learner.intake.roster import Member

_KEPT = 20
_SECONDS_PER_ROBOT = 0.05
_SLOWEST_LINK = 100_000  # bytes a second


class Version(NamedTuple):
    version: int
    model: bytes
    updates: int = 0
    keep: bool = False


class Versions:
    """The training thread reads `wanted` and appends to `offers`. All else runs on the intake thread."""

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        journal: Journal,
        publish: Callable[[wire.Channel, bytes], None],
        tell: Callable[[str, dict[str, Any]], None],
    ) -> None:
        self.offers: deque[Version] = deque()
        self.wanted = False
        self.newest: Version | None = None
        self.candidate: Version | None = None
        self.pinned = 0
        self.proven = not settings.base_policy
        """Whether the learned policy has done better than the base policy. Until then, `policy.onnx` is the base."""
        self.as_file: Callable[[bytes], bytes] = lambda model: model
        self._settings, self._folder, self._journal, self._publish = settings, folder, journal, publish
        self._run, self._tell, self.stored_number = journal.get("run"), tell, journal.last_policy()
        self._offered_at, self._has_head_start = -math.inf, settings.initial_policy or settings.pretrain_updates
        self._scores: list[float] = []
        history = journal.query("SELECT policy, transitions, mean_return, passed FROM evaluations")
        self.best: tuple[float, int] | None = max(((row[2], row[0]) for row in history), default=None)
        bar = settings.evaluation.pass_return  # a resumed run may have raised it
        passed = [version for version, _, mean, fine in history if fine and (bar is None or mean >= bar)]
        self._passed = [version for version in passed if self._path(version).exists()]
        self._judged: int = history[-1][0] if history else 0
        self._judged_from: int = history[-1][1] if history else 0
        self.pin(settings.pinned_policy)

    def pin(self, version: int) -> None:
        """Have robots act on a kept version, or on the newest again with 0. Gated robots take it only if it passed."""
        if version and not self._path(version).exists():
            raise SettingsError(f"cannot pin version {version}: it is not kept; these are: {self._kept()}")
        self.pinned = version
        if newest := self._load(version) if version else self.newest:
            self._send("newest", newest)
        if self._passed:
            self._send("passed", self._load(version if version in self._passed else self._passed[-1]))

    def poll(self, now: float, transitions: int, robots: list[Member], final: bool) -> None:
        while self.offers:
            self._publish_offer(self.offers.popleft(), now, transitions)
        if self.newest is None:
            return
        # A newer policy replaces one that is still on its way, so on a poor link none would ever arrive whole.
        followers = [robot for robot in robots if robot.hello.role != "evaluator" and not robot.hello.gated]
        on_its_way = not self.pinned and any(robot.report.policy < self.newest.version for robot in followers)
        interval = max(self._settings.policy_interval, _SECONDS_PER_ROBOT * len(robots))
        self.wanted = now - self._offered_at >= max(interval, on_its_way * len(self.newest.model) / _SLOWEST_LINK)
        first = self._has_head_start and not self._judged  # gated robots may be waiting to start from it
        due = final or first or transitions >= self._judged_from + self._settings.evaluation.interval
        if due and self.unjudged() and self.candidate is None and any(r.hello.role == "evaluator" for r in robots):
            self.candidate, self._judged_from, self._scores = self.newest, transitions, []
            self._send("candidate", self.candidate)

    def unjudged(self) -> bool:
        newest = self.newest
        return bool(
            self.offers or (newest and (newest.updates or self._has_head_start) and newest.version > self._judged)
        )

    def disqualify(self, version: int) -> None:
        """An evaluator had to be stopped or steered, or lost a step. Its other episodes would flatter the policy."""
        if self.candidate and version == self.candidate.version:
            self.candidate, self._judged = None, version
            log.info(f"policy {version} had an episode that was not whole or not its own: not passed")

    def score(self, version: int, episode_return: float, now: float) -> None:
        """Count one of an evaluator's episodes."""
        if self.candidate is None or version != self.candidate.version:
            return
        self._scores.append(episode_return)
        if len(self._scores) < self._settings.evaluation.episodes:
            return
        judged, mean, bar = self.candidate, statistics.fmean(self._scores), self._settings.evaluation.pass_return
        self.candidate, self._judged = None, version
        best = self.best is None or mean >= self.best[0]
        passed = best if bar is None else mean >= bar
        verdict = ("passed" if passed else "not passed") + (", the best so far" if best else "")
        log.info(f"policy {version} scored {mean:.4g}: {verdict}")
        if best:
            self.best = (mean, version)
            write_atomically(self._folder / "best.onnx", self.as_file(judged.model))
        if passed or best:
            self._keep(judged)
        with self._journal.transaction():
            self._journal.insert("evaluations", [(version, now, self._judged_from, mean, passed)])
        evaluation = {"policy": version, "mean_return": mean, "returns": self._scores, "passed": passed, "best": best}
        self._tell("on_evaluation", evaluation | {"transitions": self._judged_from})
        if passed:
            self._passed.append(version)
            if self.pinned not in self._passed:
                self._send("passed", judged)

    def _publish_offer(self, offer: Version, now: float, transitions: int) -> None:
        # Stored before it is published, so that no restart gives the number to another policy.
        with self._journal.transaction():
            self._journal.insert("policies", [(offer.version, now, transitions, offer.updates)])
        self.newest, self._offered_at, self.wanted = offer, now, False
        if offer.keep:
            self._keep(offer)
        if not self.pinned:
            self._send("newest", offer)

    def _send(self, channel: wire.Channel, offer: Version) -> None:
        self._publish(channel, wire.encode(wire.PolicyMessage(run=self._run, version=offer.version, model=offer.model)))

    def _path(self, version: int) -> Path:
        return self._folder / "policies" / f"{version}.onnx"

    def _load(self, version: int) -> Version:
        return Version(version, self._path(version).read_bytes())

    def _kept(self) -> list[int]:
        return sorted(int(path.stem) for path in (self._folder / "policies").glob("*.onnx") if path.stem.isdigit())

    def _keep(self, offer: Version) -> None:
        write_atomically(self._path(offer.version), self.as_file(offer.model))
        needed = {offer.version, self.pinned, self.best and self.best[1], *self._passed[-1:]}
        for version in self._kept()[:-_KEPT]:
            if version not in needed:
                self._path(version).unlink()
