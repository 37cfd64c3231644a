"""The state of the fleet, with the reason for whatever is not moving."""

import math
import uuid
from collections import deque

from ros_offpolicy.core import wire
from ros_offpolicy.core.hosts import host_id
from ros_offpolicy.core.outcomes import RECENT, Player
from ros_offpolicy.data.journal import totals
from ros_offpolicy.data.latency import advice
from ros_offpolicy.learner.intake.roster import Member
from ros_offpolicy.learner.run.run import RATES, Run

_RATE_SECONDS = 5.0
_BEHIND_SECONDS = 5.0
_LATENCY_SECONDS = 2.0
"""Between two estimates, each of one robot in turn."""
_SETTLING_SECONDS = 2 * _RATE_SECONDS


class Watch:
    """Makes a status from the run's counters, and keeps enough history for rates. Runs on the intake thread."""

    def __init__(self, run: Run) -> None:
        self.learner = uuid.uuid4().hex[:16]
        self._run = run
        self._started = self._slack_at = run.now()
        """When the learner was last not training flat out. Only the rate since then is what it can do."""
        self._history: deque[tuple[float, int | None, dict[str, int]]] = deque()
        self._latencies: dict[str, int | None] = {}
        self._estimated_at = -math.inf
        self._began = (self._started, run.store.transitions, run.store.outcomes.kept.total())
        """The time, transitions and episodes when the robots had not yet begun."""

    def uptime(self) -> float:
        return self._run.now() - self._started

    def status(self, state: str) -> wire.Status:
        run, pacing, now = self._run, self._run.pacing, self._run.now()
        sessions = run.store.sessions.values()
        counted = totals(sessions, run.settings.groups())
        robots = {name: wire.RobotStatus.model_validate(counts) for name, counts in counted.items()}
        for session in sessions:
            robots[session.robot].waiting_for = "a restart"
        updates = None if state == "starting" else pacing.updates  # a checkpoint's count is no progress
        self._history.append((now, updates, {name: robot.transitions for name, robot in robots.items()}))
        while len(self._history) > 2 and now - self._history[1][0] >= _RATE_SECONDS:
            self._history.popleft()
        self._estimate_latency(now)
        then, _, counts = self._history[0]
        for name, member in run.roster.members.items():
            self._describe(robots[name], member, now, expected=not state.startswith("stop"))
            robots[name].rate = (robots[name].transitions - counts.get(name, 0)) / (now - then) if now > then else 0.0
        since, before = next(((at, count) for at, count, _ in self._history if count is not None), (now, 0))
        update_rate = (pacing.updates - before) / (now - since) if now > since else 0.0
        if state != "training" or not (pacing.updates and pacing.owed()) or pacing.starved:
            self._slack_at = now
        versions, outcomes = run.versions, run.store.outcomes
        return wire.Status(
            run=run.id,
            learner=self.learner,
            host_id=host_id(),
            uptime=self.uptime(),
            run_dir=str(run.journal.path.parent.absolute()),
            state=state,
            transitions=pacing.transitions,
            total_transitions=pacing.total,
            updates=pacing.updates,
            updates_owed=pacing.owed(),
            update_rate=update_rate,
            policy=versions.newest.version if versions.newest else 0,
            pinned_policy=versions.pinned,
            best_policy=versions.best[1] if versions.best else 0,
            best_return=versions.best[0] if versions.best else None,
            malformed=run.intake.malformed,
            base_policy=f"the base policy has {outcomes.score(outcomes.of(Player.BASE))}" if versions.base else "",
            recommended=run.selector.recommended if pacing.ratio or pacing.updates else None,
            episodes=outcomes.kept.total(),
            total_episodes=run.settings.total_episodes,
            seconds_left=None if run.ending.reason else self._seconds_left(now),
            warnings=self._warnings(robots, update_rate) if state in ("starting", "training") else [],
            robots=robots,
        )

    def _seconds_left(self, now: float) -> float | None:
        """At the pace so far, with its resets and pauses."""
        settings, store, (then, *before) = self._run.settings, self._run.store, self._began
        counts = store.transitions, store.outcomes.kept.total()
        if counts[0] == before[0]:
            self._began = (now, *counts)
        limits = zip(before, counts, (settings.total_transitions, settings.total_episodes), strict=True)
        left = [
            (now - then) * (total - done) / (done - first) for first, done, total in limits if total and done > first
        ]
        left += [settings.time_limit - self.uptime()] if settings.time_limit else []
        return max(0.0, min(left)) if left else None

    def _estimate_latency(self, now: float) -> None:
        measured = self._run.latencies
        if measured and now - self._estimated_at >= _LATENCY_SECONDS:
            robot = next(name for name in (*measured.keys() - self._latencies.keys(), *self._latencies))
            before, ticks = self._latencies.pop(robot, None), measured[robot].ticks()
            self._latencies[robot], self._estimated_at = before if ticks is None else ticks, now

    def _describe(self, robot: wire.RobotStatus, member: Member, now: float, expected: bool) -> None:
        robot.role, robot.real_time, robot.connected = member.hello.role, member.hello.real_time, member.connected(now)
        robot.backlog, robot.policy = member.report.backlog, member.report.policy
        robot.latency = self._latencies.get(member.report.robot)
        if robot.connected:
            robot.waiting_for, robot.control = member.report.waiting_for, member.report.control
            robot.views = member.report.views
        elif member.report.phase != "left":
            robot.waiting_for = f"a restart or its network: silent for {now - member.heard_at:.0f} s"
        elif self._run.ending.reason or not expected:
            robot.waiting_for = ""
        store, name = self._run.store, member.report.robot
        robot.demonstrations = store.outcomes.kept[name] * (robot.role == "demonstrator")
        robot.episode = max(
            store.latest_ids.get(store.sessions[name, member.report.session].id, {}).values(), default=0
        )
        recent = store.outcomes.recent(name)
        for rate in (*RATES, "mean_return"):
            setattr(robot, rate, getattr(recent, rate))
        if member.durations:
            ticks, seconds, count = map(sum, zip(*member.durations, strict=True))
            robot.mean_duration, robot.mean_seconds = ticks / count, seconds / count
        for (published,) in self._run.journal.query("SELECT time FROM policies WHERE version = ?", robot.policy):
            robot.policy_age = now - published

    def _warnings(self, robots: dict[str, wire.RobotStatus], update_rate: float) -> list[str]:
        pacing, warnings = self._run.pacing, []
        if not any(robot.connected for robot in robots.values()):
            if self._run.roster.members:
                warnings.append("no robots are left; waiting for one to join (ros-offpolicy robot robot:=NAME)")
            elif self.uptime() > 15 + len(robots):  # a robot takes about a second of CPU to start
                warnings.append(
                    "no robot has joined; check that each has the same namespace, ROS_DOMAIN_ID and discovery"
                )
        for name, member in self._run.roster.connected(self._run.now()).items():
            warnings += [f"{name}: {warning}" for warning in member.report.warnings]
        if (spaces := self._run.roster.spaces) and (
            late := {name: ticks for name, ticks in self._latencies.items() if ticks}
        ):
            latest = max(late, key=late.__getitem__)
            warnings += filter(None, [advice(latest, late[latest], spaces, self._run.settings.history)])
        settled = self._run.now() - self._slack_at >= _SETTLING_SECONDS
        inflow = sum(robot.rate for robot in robots.values() if robot.real_time and robot.role != "evaluator")
        if settled and 0 < update_rate < inflow * pacing.ratio and pacing.owed() > _BEHIND_SECONDS * update_rate:
            warnings.append(
                f"the learner is {pacing.owed()} updates behind its real-time robots; "
                f"lower updates_per_transition to {update_rate / inflow:.2g}, or use smaller networks or a GPU"
            )
        if trivial := self._run.store.outcomes.trivial():
            warnings.append(
                f"episodes succeed before anything was done: {trivial} of the last {RECENT}, which are not counted. "
                "See that the reset undoes the success"
            )
        if pacing.starved:
            warnings.append(
                "replay has nothing to sample yet: HER needs a finished episode, and a replay_share above 0"
            )
        return warnings
