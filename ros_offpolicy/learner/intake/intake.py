"""The learner's side of delivery: admit robots, commit what they send, and only then acknowledge it.

All of it runs on one thread, which never waits for an update. Training takes the transitions from `arrivals`.
"""

import statistics
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from ros_offpolicy.core import transition as t
from ros_offpolicy.core import wire
from ros_offpolicy.core.log import Throttle, log
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.learner.intake.roster import Member, Refusal, Roster
from ros_offpolicy.learner.intake.storing import Store
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.policies.versions import Versions
from ros_offpolicy.learner.run.replies import exploration
from ros_offpolicy.learner.storage.journal import Arrival, Journal


class Transport(Protocol):
    def reply(self, robot: str, payload: bytes) -> None: ...

    def publish_policy(self, channel: wire.Channel, payload: bytes) -> None: ...


class Intake:
    def __init__(self, settings: Settings, journal: Journal, transport: Transport, clock: Callable[[], float]) -> None:
        self.settings, self.journal = settings, journal
        self.run: str = journal.get("run")
        self.roster = Roster(settings, self.run, journal.spaces())
        self.store = Store(journal)
        self.versions = Versions(settings, Path(journal.path).parent, journal, transport.publish_policy)
        self.pacing = Pacing(
            settings.updates_per_transition, settings.hyperparameters.learning_starts, settings.total_transitions
        )
        self.pacing.transitions = self.store.transitions
        self.pacing.terms = tuple(journal.get("pacing", self.pacing.terms))
        self.resumed_until = self.store.last_id
        self.arrivals: deque[Arrival] = deque()
        self.news = threading.Event()
        """Set when the training thread may have something to do."""
        self.malformed = 0
        self.ending = ""
        """Why the run is ending, once it is."""
        self.trained = False
        """Set by the training thread after its last policy."""
        self.collected = self.finished = False
        self._transport, self._clock = transport, clock
        self._started = clock()
        self._earlier_seconds: float = journal.get("seconds", 0.0)
        self._to_answer: dict[str, set[str]] = {}
        self._starts: dict[str, int] = {}
        self._throttle = Throttle()
        self._has_evaluator = any(settings.options(name).role == "evaluator" for name in settings.groups())
        self.change_ratio(settings.updates_per_transition)

    def now(self) -> float:
        """The run's time: seconds for which a learner has been running it."""
        return self._earlier_seconds + self._clock() - self._started

    def change_ratio(self, ratio: float) -> None:
        if ratio != self.pacing.ratio:
            self.pacing.change_ratio(ratio)
        with self.journal.transaction():
            self.journal.set("pacing", self.pacing.terms)

    def receive(self, payload: bytes) -> None:
        try:
            report = wire.decode(wire.Report, payload)
        except wire.WireError as error:
            self.malformed += 1
            self._throttle.warn("malformed", f"ignored a malformed message ({self.malformed} so far): {error}")
            return
        before, had_spaces = self.roster.members.get(report.robot), self.roster.spaces
        try:
            member = self.roster.admit(report, self.now())
        except Refusal as refusal:
            self._throttle.warn(f"refused {report.robot}", f"refused {report.robot}: {refusal}")
            self._send(report.robot, wire.Reply(run=self.run, session=report.session, refusal=str(refusal)))
            return
        if member is None:
            return
        if self.roster.spaces and not had_spaces:
            with self.journal.transaction():
                self.journal.set("spaces", self.roster.spaces.describe())
            self.news.set()
        if member is not before:
            # Only the difference between the two clocks is used, so they need not agree.
            self.store.change(self.store.session(report.robot, report.session)).clock_offset = self.now() - report.clock
            self._starts[report.robot] = self.store.starts(report.robot, report.session)
        for key, count in report.dropped.items():
            session = self.store.sessions.get((report.robot, key))
            if session and count > session.dropped:
                self.store.change(session).dropped = count
        sessions = self._to_answer.setdefault(report.robot, {report.session})
        if report.batch:
            self.store.accept(report.robot, report.batch)
            sessions.add(report.batch.session)

    def poll(self) -> None:
        now = self.now()
        if self.store.pending():
            self._commit(now)
        robots = self.roster.connected(now)
        self.versions.poll(now, self.pacing.transitions, list(robots.values()), self.trained)
        self._follow_ending(now, list(robots.values()))
        self._grant_credit(robots)
        collectors = (
            sorted({*self.settings.groups(), *robots}) if self.settings.hyperparameters.exploration_spread else []
        )
        collectors = [name for name in collectors if self.settings.options(name).role == "collector"]
        for name, sessions in self._to_answer.items():
            rank = collectors.index(name) / max(1, len(collectors) - 1) if name in collectors else 0
            self._answer(name, self.roster.members[name], sessions, rank)
        self._to_answer.clear()

    def _commit(self, now: float) -> None:
        assert self.roster.spaces
        with self.journal.transaction():
            arrivals = self.store.write(self.roster.spaces)
            self.journal.set("seconds", now)
        self.arrivals.extend(arrivals)
        self.pacing.transitions = self.store.transitions
        self.news.set()
        for arrival in arrivals:
            member, rows = self.roster.members[arrival.robot], arrival.transitions.rows
            member.durations.append((float(rows["duration"].sum()), float(rows["seconds"].sum()), len(rows)))
            for row in rows[arrival.transitions.flagged(t.OVERRIDE | t.INTERRUPTED)]:
                if row["flags"] & t.EVALUATION:
                    self.versions.disqualify(int(row["policy"]))
            for row in rows[arrival.transitions.flagged(t.ENDED)]:
                member.returns.append(float(row["episode_return"]))
                if row["flags"] & t.EVALUATION:
                    self.versions.score(int(row["policy"]), float(row["episode_return"]), now)

    def _follow_ending(self, now: float, robots: list[Member]) -> None:
        if not self.ending and (ending := self._ending(now)):
            self.ending = ending
            log.info(f"reached {ending}; finishing")
        if self.ending:
            evaluators = sum(robot.hello.role == "evaluator" for robot in robots)
            self.collected = len(robots) == evaluators
            self.finished = self.trained and not robots
            self.news.set()

    def _ending(self, now: float) -> str:
        target, returns = self.settings.target_return, self.store.returns
        if target is not None:
            if self.versions.best and self.versions.best[0] >= target:
                return "target_return"
            if not self._has_evaluator and len(returns) == returns.maxlen and statistics.fmean(returns) >= target:
                return "target_return"
        if self.settings.time_limit and now - self._earlier_seconds >= self.settings.time_limit:
            return "time_limit"
        return "total_transitions" if self.pacing.transitions >= self.pacing.total else ""

    def _grant_credit(self, robots: dict[str, Member]) -> None:
        simulators = {name: robot for name, robot in robots.items() if not robot.hello.real_time}
        window = self.pacing.window(max(1, sum(robot.hello.role != "evaluator" for robot in simulators.values())))
        for name, robot in simulators.items():
            credit = int(self.versions.candidate is not None) if robot.hello.role == "evaluator" else window
            limit = self.store.sessions[name, robot.report.session].next_sequence + credit
            if limit > robot.limit:
                robot.limit = limit
                self._to_answer.setdefault(name, {robot.report.session})

    def _answer(self, name: str, member: Member, sessions: set[str], rank: float) -> None:
        last_evaluation = self.ending == "total_transitions" and (not self.trained or self.versions.unjudged())
        reply = wire.Reply(
            run=self.run,
            session=member.report.session,
            acknowledged={key: self.store.sessions[name, key].next_sequence for key in sessions},
            limit=None if member.hello.real_time else member.limit,
            starts=self._starts[name],
            finished=bool(self.ending) and not (member.hello.role == "evaluator" and last_evaluation),
            exploration=exploration(self.settings, self.pacing.transitions, rank, member.hello.gated),
        )
        self._send(name, reply)

    def _send(self, robot: str, reply: wire.Reply) -> None:
        self._transport.reply(robot, wire.encode(reply))
