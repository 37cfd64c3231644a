"""Scoring policies on whole episodes, without exploring. Several play in turns, on the same seeds."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.robot.actor import Actor, Unusable
from ros_offpolicy.robot.marks import Amend
from ros_offpolicy.robot.recorder import horizon


@dataclasses.dataclass
class Result:
    """Of one episode."""

    total_reward: float = 0.0
    steps: int = 0
    ticks: float = 0.0
    success: bool | None = None
    terminated: bool = False

    def amend(self, success: bool, more: float) -> None:
        self.success, self.total_reward, self.terminated = success, self.total_reward + more, True


class Evaluation:
    """`seed_of` gives each round's seed. `offer` is given a way to amend each episode that has ended."""

    def __init__(
        self,
        policies: Sequence[Policy],
        actor: Actor,
        seed_of: Callable[[int], int],
        offer: Callable[[Amend], None] = lambda _: None,
    ) -> None:
        self.results: list[list[Result]] = [[] for _ in policies]
        self.repeated = [0] * len(policies)
        """The episodes that were stopped or steered. They are played again."""
        self._policies, self._actor, self._seed_of, self._offer = policies, actor, seed_of, offer

    def run(self, episodes: int, after: Callable[[int, Result], None] = lambda *_: None) -> None:
        """`after` is told each policy's number and its result. Who goes first changes, so that no drift favours one."""
        count = len(self._policies)
        for number in range(math.ceil(episodes / self._actor.agents.count)):
            for which in ((number + i) % count for i in range(count)):
                for result in self._round(which, self._seed_of(number))[: episodes - len(self.results[which])]:
                    self.results[which].append(result)
                    after(which, result)

    def _round(self, which: int, seed: int) -> list[Result]:
        """One episode of each agent. Taking the first to end would favour the short ones."""
        actor, policy, agents = self._actor, self._policies[which], range(self._actor.agents.count)
        actor.reset()
        actor.agents.spaces.angles.update(policy.spaces.angles)
        actor.agents.seed, running, done = seed, [Result() for _ in agents], dict[int, Result]()
        disturbed: set[int] = set()
        while len(done) < len(agents):
            try:
                steps = actor.act(policy)
            except Unusable as fault:
                raise Failure(f"the evaluation was ended by {fault}; is the observation finite?") from fault
            for step in (step for step in steps if step.agent not in done):
                result, (reward, duration, _) = running[step.agent], horizon(step)
                result.total_reward, result.steps, result.ticks = (
                    result.total_reward + reward,
                    result.steps + 1,
                    result.ticks + duration,
                )
                if step.info.get("interrupted") or step.info.get("override"):
                    disturbed.add(step.agent)
                if (step.terminated or step.truncated) and step.agent in disturbed:
                    running[step.agent], self.repeated[which] = Result(), self.repeated[which] + 1
                    disturbed.discard(step.agent)
                elif step.terminated or step.truncated:
                    result.success, result.terminated, done[step.agent] = (
                        step.info.get("is_success"),
                        step.terminated,
                        result,
                    )
                    self._offer(result.amend)
        return [done[agent] for agent in agents]
