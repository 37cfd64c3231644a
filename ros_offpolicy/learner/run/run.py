"""The parts that the intake thread serves, and one round of them."""

import math
from collections.abc import Callable, Collection
from statistics import fmean
from typing import Protocol

from ros_offpolicy.core import wire
from ros_offpolicy.core.algorithms import warm_up_of
from ros_offpolicy.core.outcomes import RECENT, Player, earned_returns
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.data.demonstrations import Copy
from ros_offpolicy.data.episodes import Changes
from ros_offpolicy.data.folder import RunFolder
from ros_offpolicy.data.journal import Arrival, Journal
from ros_offpolicy.data.latency import Latency
from ros_offpolicy.data.storing import Store
from ros_offpolicy.learner.intake.intake import Inbox, Intake
from ros_offpolicy.learner.intake.roster import Roster
from ros_offpolicy.learner.observers import Observers
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.policies.selector import Selector
from ros_offpolicy.learner.policies.versions import Versions
from ros_offpolicy.learner.run import trials
from ros_offpolicy.learner.run.ending import Ending
from ros_offpolicy.learner.run.replies import Replies
from ros_offpolicy.learner.run.steering import Steering

RATES = ("success_rate", "assisted_success_rate", "intervention_rate")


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
        self.roster = Roster(settings, self.id, journal.spaces(), journal.get("code"))
        self.store = Store(journal, settings.lossless_frames)
        self.intake = Intake(journal, self.roster, self.store, transport.reply)
        self.inbox = Inbox(journal, [Copy(settings, run) for run in settings.demonstrations.runs])
        self.versions = Versions(settings, folder.path, journal, transport.publish_policy, observers.tell)
        self.pacing = pacing = Pacing(settings.updates_per_transition, 0, settings.total_transitions)
        self._warm_up = journal.get("warm_up", 100 if journal.last_policy() else None)  # release 0.1 stored none
        self.selector = Selector(folder.path, journal, self.versions, self.store.outcomes)
        self._revision, self._recent_return, self._tell = -1, -math.inf, observers.tell
        self._settle_warm_up()
        pacing.transitions = self.store.transitions
        pacing.terms, pacing.changes = tuple(journal.get("pacing", pacing.terms)), journal.get("pacing_changes", [])
        self._clock, self._offset = clock, journal.get("seconds", 0.0) - clock()
        self.ending = Ending(settings, self.now())
        self.steering = Steering(settings, folder, journal, pacing, self.versions)
        self._replies = Replies(settings, pacing, self.versions, self.ending)
        self._transport, self._starting = transport, starting
        self._to_collect = max(0, pacing.total - pacing.transitions)
        self.latencies: dict[str, Latency] = {}

    def now(self) -> float:
        """The run's time: seconds for which a learner has been running it."""
        return self._clock() + self._offset

    def receive(self, payload: bytes) -> None:
        self.intake.receive(payload, self.now())

    def poll(self) -> None:
        now, pacing, outcomes = self.now(), self.pacing, self.store.outcomes
        self.versions.judge(self.store.take_edits(), outcomes, now)
        self._settle_warm_up()
        arrivals = self.intake.commit(now)
        for arrival, changes in arrivals:
            self.inbox.arrivals.append(arrival)
            self._report(arrival, changes)
            self.versions.judge(changes.episodes(), outcomes, now)
            if arrival.robot not in self.latencies and self.roster.spaces:
                self.latencies[arrival.robot] = Latency(self.roster.spaces)
            self.latencies[arrival.robot].add(arrival.session, arrival.transitions)
        pacing.transitions, pacing.robots_can_wait = self.store.transitions, self.roster.all_can_wait
        robots = self.roster.connected(now)
        self.versions.poll(now, pacing.transitions, list(robots.values()), self.ending.trained)
        self.selector.poll(now)
        if self._revision != outcomes.revision:
            self._follow_outcomes()
        reached = max(self._recent_return, self.versions.best[0] if self.versions.best else -math.inf)
        self.ending.follow(now, robots, pacing.transitions, outcomes.kept.total(), reached)
        if arrivals or self.ending.reason:
            self.inbox.news.set()
        delivered = {
            name: self.store.sessions[name, robot.report.session].next_sequence for name, robot in robots.items()
        }
        kept_back = int(self._to_collect * self.roster.still_to_join(self._starting, now))
        for name, reply in self.intake.acknowledge(also=self._replies.grant_credit(robots, delivered, kept_back)):
            self._transport.reply(name, wire.encode(self._replies.complete(reply, name, self.roster.members[name])))

    def _follow_outcomes(self) -> None:
        outcomes, recommended = self.store.outcomes, self.selector.recommended
        self._revision, latest = outcomes.revision, outcomes.of(Player.POLICY, among=20 * RECENT)
        latest = latest[~(latest["unaided"] & latest["disturbed"])][-RECENT:]  # their returns may lack a step
        counts = len(latest) == RECENT and not self.settings.has_evaluator()
        self._recent_return = float(earned_returns(latest).mean()) if counts else -math.inf
        if self.settings.base_policy:
            self._replies.shares = trials.shares(outcomes, not recommended or recommended.close_to_base)

    def _report(self, arrival: Arrival, changes: Changes) -> None:
        """To the observers, and as one point of the curves."""
        outcomes, transitions = self.store.outcomes, self.store.transitions
        for e in changes.ended:
            told = {"robot": e.robot, "return": e.total_reward, "steps": e.last_step + 1, "success": e.success}
            told |= {"policy": e.policy, "evaluation": e.evaluation, "disturbed": e.disturbed or e.discarded}
            self._tell("on_episode", told | {"transitions": transitions})
        if not changes.decided():
            return
        recent = outcomes.recent(arrival.robot)
        values = {name: getattr(recent, name) for name in RATES}
        if ended := [episode for episode in changes.ended if episode.outcome() is not None]:
            values["return"] = fmean(episode.total_reward for episode in ended)
            values["episode_steps"] = fmean(episode.last_step + 1 for episode in ended)
            values["duration"] = arrival.transitions.rows["duration"].mean()
            values["success"] = fmean(bool(episode.outcome()) for episode in ended) if outcomes.judged else None
        point = {f"{name}/{arrival.robot}": value for name, value in values.items() if value is not None}
        self.inbox.points.append((point, transitions))

    def _settle_warm_up(self) -> None:
        """Its default depends on the spaces. It is stored, so that no later default makes a trained robot random."""
        settings, spaces = self.settings, self.roster.spaces
        if self._warm_up is None and spaces:
            usual = warm_up_of(settings.algorithm, None if settings.starts_informed() else spaces)
            self._store_warm_up(trials.most_warm_up(settings.total_transitions) if settings.base_policy else usual)
        warming_up = settings.base_policy and self.store.transitions < (self._warm_up or 0)
        if warming_up and trials.knows_the_base(self.store.outcomes):
            self._store_warm_up(self.store.transitions)
        given = settings.hyperparameters.learning_starts
        self.pacing.learning_starts = (self._warm_up or 100) if given is None else given

    def _store_warm_up(self, transitions: int) -> None:
        self._warm_up = transitions
        with self.journal.transaction():
            self.journal.set("warm_up", transitions)
