"""Scoring policies on whole episodes, without exploring. Several play in turns, on the same seeds."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.outcomes import Episode
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.robot.actor import Actor, Unusable
from ros_offpolicy.robot.marks import Amend
from ros_offpolicy.robot.recorder import flags_of, horizon

_MOST_TRIVIAL = 20


@dataclasses.dataclass(slots=True)
class Result(Episode):
    ticks: float = 0.0

    def amend(self, success: bool, more: float) -> None:
        self.mark(success, self.total_reward + more)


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
        """The episodes that had no outcome, and were played again."""
        self._policies, self._actor, self._seed_of, self._offer = policies, actor, seed_of, offer

    def run(self, episodes: int, after: Callable[[int, Result], None] = lambda *_: None) -> None:
        """`after` is told each policy's number and its result. Who goes first changes, so that no drift favours one."""
        count = len(self._policies)
        for number in range(math.ceil(episodes / self._actor.agents.count)):
            for which in ((number + i) % count for i in range(count)):
                for result in self._round(which, self._seed_of(number))[: episodes - len(self.results[which])]:
                    self.results[which].append(result)
                    result.id = len(self.results[which])
                    after(which, result)

    def _round(self, which: int, seed: int) -> list[Result]:
        """One episode of each agent. Taking the first to end would favour the short ones."""
        actor, policy, trivial = self._actor, self._policies[which], 0
        actor.reset(seed)
        actor.agents.spaces.angles.update(policy.spaces.angles)
        actor.agents.seed, results = seed, [Result("", (0, agent, 0)) for agent in range(actor.agents.count)]
        while not all(result.ended for result in results):
            try:
                steps = actor.act(policy)
            except Unusable as fault:
                raise Failure(f"the evaluation was ended by {fault}; {fault.advice}") from fault
            for step in (step for step in steps if not results[step.agent].ended):
                result, (reward, duration, _) = results[step.agent], horizon(step)
                result.add_step(result.steps, flags_of(step), 1, result.total_reward + reward)
                result.ticks += duration
                if result.ended and (result.outcome() is None or result.is_demonstrated()):
                    results[step.agent] = Result("", result.key)
                    self.repeated[which] += 1
                    if (trivial := trivial + result.trivial) >= _MOST_TRIVIAL:
                        raise Failure(
                            "episodes succeed before anything was done; see that the reset undoes the success"
                        )
                elif result.ended:
                    self._offer(result.amend)
        return results
