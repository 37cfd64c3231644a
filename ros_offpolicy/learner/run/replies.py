"""What each robot is told beside its acknowledgements: how far it may go, how to explore, and when to stop."""

from ros_offpolicy.core.algorithms import kind_of
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.wire import Exploration, Reply
from ros_offpolicy.learner.intake.roster import Member
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.policies.versions import Versions
from ros_offpolicy.learner.run.ending import Ending
from ros_offpolicy.learner.run.trials import Shares

_GREEDY_EVERY = 5
"""Exploration may hide how good a policy is. A simulator that learns from scratch plays half as many without it."""
_USUAL_NOISE_STD = 0.1
"""With no `noise_type`, it scales only the probes of a base policy and the exploration of absolute positions."""


class Replies:
    def __init__(self, settings: Settings, pacing: Pacing, versions: Versions, ending: Ending) -> None:
        self.shares = Shares()
        self._settings, self._pacing, self._versions, self._ending = settings, pacing, versions, ending
        self._collectors: list[str] = []

    def grant_credit(self, robots: dict[str, Member], delivered: dict[str, int], kept_back: int) -> list[str]:
        """Raise the simulators' limits. Returns those that must be told."""
        settings, raised = self._settings, []
        names = sorted({*settings.groups(), *robots}) if settings.hyperparameters.exploration_spread else []
        self._collectors = [name for name in names if settings.options(name).role == "collector"]
        simulators = {name: robot for name, robot in robots.items() if not robot.hello.real_time}
        collecting = sum(robot.hello.role != "evaluator" for robot in simulators.values())
        window = self._pacing.window(max(1, collecting), kept_back)
        for name, robot in simulators.items():
            credit = int(self._versions.candidate is not None) if robot.hello.role == "evaluator" else window
            if delivered[name] + credit > robot.limit:
                robot.limit = delivered[name] + credit
                raised.append(name)
        return raised

    def complete(self, reply: Reply, name: str, robot: Member) -> Reply:
        ending, collectors, pacing = self._ending, self._collectors, self._pacing
        last_evaluation = ending.reason == "total_transitions" and (not ending.trained or self._versions.unjudged())
        rank = collectors.index(name) / max(1, len(collectors) - 1) if name in collectors else 0
        reply.limit = None if robot.hello.real_time else robot.limit
        reply.finished = bool(ending.reason) and not (robot.hello.role == "evaluator" and last_evaluation)
        reply.exploration = exploration(
            self._settings, pacing.transitions, rank, robot.hello.gated, pacing.learning_starts
        )
        if self._versions.newest and self._versions.newest.updates and not reply.exploration.warm_up:
            costly = robot.hello.real_time or self._settings.starts_informed()
            reply.exploration.greedy_every = _GREEDY_EVERY if costly else 2 * _GREEDY_EVERY
        if self._settings.base_policy and not (robot.hello.gated or self._versions.pinned):
            shares = self.shares if self._versions.newest and self._versions.newest.updates else Shares()
            reply.exploration.base_share, reply.exploration.probe_share, reply.exploration.overdue = shares
        return reply


def exploration(
    settings: Settings, transitions: int, rank: float, gated: bool, learning_starts: int = 100
) -> Exploration:
    """`rank` runs from 0 to 1 over the robots. A gated robot skips the random phase, which no evaluator has passed."""
    given = settings.hyperparameters
    power = 1 + (given.exploration_spread or 0) * rank
    informed = gated or settings.starts_informed()
    fallen = (
        1
        if gated or (informed and given.exploration_initial_eps == 1)
        else min(1, transitions / (settings.total_transitions * given.exploration_fraction))
    )
    epsilon = given.exploration_initial_eps + fallen * (given.exploration_final_eps - given.exploration_initial_eps)
    return Exploration(
        warm_up=transitions < learning_starts and not (informed or (given.use_sde and given.use_sde_at_warmup)),
        epsilon=epsilon**power,
        noise_type=given.noise_type,
        noise_std=(_USUAL_NOISE_STD if given.noise_std is None else given.noise_std) ** power,
        sde_steps=max(0, given.sde_sample_freq) or given.steps_per_rollout(kind_of(settings.algorithm)) or 0,
    )
