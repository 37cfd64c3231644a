"""The parts that the intake thread serves, and one round of them."""

from collections.abc import Callable, Collection
from typing import Protocol

from ros_offpolicy.core import wire
from ros_offpolicy.core.algorithms import warm_up_of
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.data.episodes import recorded
from ros_offpolicy.data.folder import RunFolder
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.data.latency import Latency
from ros_offpolicy.data.storing import Store
from ros_offpolicy.learner.intake.intake import Inbox, Intake
from ros_offpolicy.learner.intake.roster import Roster
from ros_offpolicy.learner.observers import Observers
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.policies.versions import Versions
from ros_offpolicy.learner.run.ending import Ending
from ros_offpolicy.learner.run.replies import Replies
from ros_offpolicy.learner.run.scores import Scores
from ros_offpolicy.learner.run.steering import Steering
from ros_offpolicy.learner.run.trials import Trials, most_warm_up


class Transport(Protocol):
    def reply(self, robot: str, payload: bytes) -> None: ...

    def publish_policy(self, channel: wire.Channel, payload: bytes) -> None: ...


class Run:
    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        journal: Journal,
        observers: Observers,
        transport: Transport,
        clock: Callable[[], float],
        starting: Collection[str] = (),
    ) -> None:
        """`starting` are the robots that are being started together with this learner."""
        self.settings, self.journal, self.id = settings, journal, journal.get("run")
        self.roster, self.store = Roster(settings, self.id, journal.spaces(), journal.get("code")), Store(journal)
        self.intake, self.inbox = (
            Intake(journal, self.roster, self.store, transport.reply),
            Inbox(journal, settings.demonstrations.runs),
        )
        self.versions = Versions(settings, folder.path, journal, transport.publish_policy, observers.tell)
        self.pacing = pacing = Pacing(settings.updates_per_transition, 0, settings.total_transitions)
        self._warm_up = journal.get("warm_up", 100 if journal.last_policy() else None)  # release 0.1 stored none
        self.trials = Trials(recorded(journal), self.store.edits.view) if settings.base_policy else None
        self._settle_warm_up()
        pacing.transitions = self.store.transitions
        pacing.terms, pacing.changes = tuple(journal.get("pacing", pacing.terms)), journal.get("pacing_changes", [])
        self._clock, self._offset = clock, journal.get("seconds", 0.0) - clock()
        self.ending = Ending(settings, self.now())
        self.steering = Steering(settings, folder, journal, pacing, self.versions)
        self._scores = Scores(self.versions, settings.has_evaluator(), observers.tell)
        self._replies = Replies(settings, pacing, self.versions, self.ending, self.trials)
        self._transport, self._starting = transport, starting
        self._to_collect = max(0, pacing.total - pacing.transitions)
        self.latencies: dict[str, Latency] = {}

    def now(self) -> float:
        """The run's time: seconds for which a learner has been running it."""
        return self._clock() + self._offset

    def receive(self, payload: bytes) -> None:
        self.intake.receive(payload, self.now())

    def poll(self) -> None:
        now, pacing = self.now(), self.pacing
        if self.store.take_edits() and self.trials:
            self.trials.judge()
        self._settle_warm_up()
        arrivals = self.intake.commit(now)
        for arrival, changes in arrivals:
            self.inbox.arrivals.append(arrival)
            self._scores.follow(changes, pacing.transitions, now)
            if arrival.robot not in self.latencies and self.roster.spaces:
                self.latencies[arrival.robot] = Latency(self.roster.spaces)
            self.latencies[arrival.robot].add(arrival.session, arrival.transitions)
            if self.trials:
                self.trials.follow(changes)
        pacing.transitions, pacing.robots_can_wait = self.store.transitions, self.roster.all_can_wait
        robots = self.roster.connected(now)
        self.versions.proven = not self.trials or self.trials.proven
        self.versions.poll(now, pacing.transitions, list(robots.values()), self.ending.trained)
        self.ending.follow(
            now, robots, pacing.transitions, self.store.kept().total(), self._scores.reached(self.store.edits.view)
        )
        if arrivals or self.ending.reason:
            self.inbox.news.set()
        delivered = {
            name: self.store.sessions[name, robot.report.session].next_sequence for name, robot in robots.items()
        }
        kept_back = int(self._to_collect * self.roster.still_to_join(self._starting, now))
        for name, reply in self.intake.acknowledge(also=self._replies.grant_credit(robots, delivered, kept_back)):
            self._transport.reply(name, wire.encode(self._replies.complete(reply, name, self.roster.members[name])))

    def _settle_warm_up(self) -> None:
        """Its default depends on the spaces. It is stored, so that no later default makes a trained robot random."""
        settings, spaces = self.settings, self.roster.spaces
        if self._warm_up is None and spaces:
            usual = warm_up_of(settings.algorithm, None if settings.starts_informed() else spaces)
            self._store_warm_up(most_warm_up(settings.total_transitions) if self.trials else usual)
        if self.trials and self.trials.knows_the_base and self.store.transitions < (self._warm_up or 0):
            self._store_warm_up(self.store.transitions)
        given = settings.hyperparameters.learning_starts
        self.pacing.learning_starts = (self._warm_up or 100) if given is None else given

    def _store_warm_up(self, transitions: int) -> None:
        self._warm_up = transitions
        with self.journal.transaction():
            self.journal.set("warm_up", transitions)
