"""Which policy goes to whom: the newest, the one under evaluation, those that passed, and a pinned one."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.core.log import log
from ros_offpolicy.core.outcomes import Episode, Outcomes, Player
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
        self.base = b""
        """A policy that acts as the base policy alone, if there is one."""
        self.recommended = 0
        self.snapshots: list[int] = journal.get("snapshots", [])
        """These two are the Selector's, and stay in `policies/` however old they are."""
        self.as_file: Callable[[bytes], bytes] = lambda model: model
        self._settings, self._folder, self._journal, self._publish = settings, folder, journal, publish
        self._run, self._tell, self.stored_number = journal.get("run"), tell, journal.last_policy()
        self._offered_at, self._has_head_start = -math.inf, settings.initial_policy or settings.pretrain_updates
        history = self._rank()
        self._judged: int = history[-1][0] if history else 0
        self._judged_from: int = history[-1][1] if history else 0
        self.pin(settings.pinned_policy)

    def pin(self, version: int) -> None:
        """Have robots act on a kept version, or on the newest again with 0. Gated robots take it only if it passed."""
        if version and not self.path(version).exists():
            raise SettingsError(f"cannot pin version {version}: it is not kept; these are: {self.kept()}")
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
            self.candidate, self._judged_from = self.newest, transitions
            self._send("candidate", self.candidate)

    def unjudged(self) -> bool:
        newest = self.newest
        return bool(
            self.offers or (newest and (newest.updates or self._has_head_start) and newest.version > self._judged)
        )

    def judge(self, episodes: Iterable[Episode], outcomes: Outcomes, now: float) -> None:
        """Follow an evaluator's episodes that have taken a step or been corrected."""
        for episode in (episode for episode in episodes if episode.evaluation):
            version, wanted = episode.policy, self._settings.evaluation.episodes
            judged = self.candidate if self.candidate and self.candidate.version == version else None
            if judged and (episode.disturbed or episode.discarded or episode.trivial):
                self.candidate, self._judged = None, version  # its other episodes would flatter it
                log.info(f"policy {version} had an episode that was not whole or not its own: not passed")
            elif episode.ended:
                rows = outcomes.of(Player.EVALUATION)
                returns = rows["return"][rows["policy"] == version][:wanted].tolist()
                if judged and len(returns) == wanted:
                    self._conclude(judged, returns, now)
                elif not judged:
                    self._revise(version, returns)

    def _conclude(self, judged: Version, returns: list[float], now: float) -> None:
        version, mean, bar = judged.version, statistics.fmean(returns), self._settings.evaluation.pass_return
        self.candidate, self._judged = None, version
        best = self.best is None or mean >= self.best[0]
        passed = best if bar is None else mean >= bar
        log.info(
            f"policy {version} scored {mean:.4g}: {'passed' if passed else 'not passed'}{', the best so far' * best}"
        )
        self.keep(judged)  # a late mark may yet raise its score
        with self._journal.transaction():
            self._journal.insert("evaluations", [(version, now, self._judged_from, mean, passed)])
        self._follow_ranks()
        evaluation = {"policy": version, "mean_return": mean, "returns": returns, "passed": passed, "best": best}
        self._tell("on_evaluation", evaluation | {"transitions": self._judged_from})

    def _revise(self, version: int, returns: list[float]) -> None:
        """One that has lost an episode does not pass."""
        given, stored = self._settings.evaluation, self._journal.query("SELECT policy, mean_return FROM evaluations")
        if version not in dict(stored):
            return
        mean = statistics.fmean(returns or [dict(stored)[version]])
        earlier = max((score for policy, score in stored if policy < version), default=-math.inf)
        passed = len(returns) == given.episodes and mean >= (
            earlier if given.pass_return is None else given.pass_return
        )
        with self._journal.transaction():
            self._journal.query(
                "UPDATE evaluations SET mean_return = ?, passed = ? WHERE policy = ?", mean, passed, version
            )
        self._follow_ranks()

    def _rank(self) -> list[Any]:
        history = self._journal.query("SELECT policy, transitions, mean_return, passed FROM evaluations")
        kept, bar = [row for row in history if self.path(row[0]).exists()], self._settings.evaluation.pass_return
        self.best: tuple[float, int] | None = max(((row[2], row[0]) for row in kept), default=None)
        # A resumed run may have raised the bar.
        self._passed = [version for version, _, mean, passed in kept if passed and (bar is None or mean >= bar)]
        return history

    def _follow_ranks(self) -> None:
        best, passed = self.best, self._passed[-1:]
        self._rank()
        if self.best and self.best != best:
            write_atomically(self._folder / "best.onnx", self.path(self.best[1]).read_bytes())
        if self._passed and self._passed[-1:] != passed and self.pinned not in self._passed:
            self._send("passed", self._load(self._passed[-1]))

    def _publish_offer(self, offer: Version, now: float, transitions: int) -> None:
        # Stored before it is published, so that no restart gives the number to another policy.
        with self._journal.transaction():
            self._journal.insert("policies", [(offer.version, now, transitions, offer.updates)])
        self.newest, self._offered_at, self.wanted = offer, now, False
        if offer.keep:
            self.keep(offer)
        if not self.pinned:
            self._send("newest", offer)

    def _send(self, channel: wire.Channel, offer: Version) -> None:
        self._publish(channel, wire.encode(wire.PolicyMessage(run=self._run, version=offer.version, model=offer.model)))

    def path(self, version: int) -> Path:
        return self._folder / "policies" / f"{version}.onnx"

    def _load(self, version: int) -> Version:
        return Version(version, self.path(version).read_bytes())

    def kept(self) -> list[int]:
        return sorted(int(path.stem) for path in (self._folder / "policies").glob("*.onnx") if path.stem.isdigit())

    def keep(self, offer: Version) -> None:
        write_atomically(self.path(offer.version), self.as_file(offer.model))
        needed = {offer.version, self.pinned, self.recommended, self.best and self.best[1], *self._passed[-1:]}
        for version in [version for version in self.kept() if version not in self.snapshots][:-_KEPT]:
            if version not in needed:
                self.path(version).unlink()
