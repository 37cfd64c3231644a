"""Scoring a policy file on whole episodes, without exploring."""

import math
import statistics
from typing import Any

from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.robot.actor import Actor, Unusable
from ros_offpolicy.robot.recorder import horizon


def evaluate(policy: Policy, actor: Actor, episodes: int) -> dict[str, Any]:
    agents = actor.agents
    # Each agent has a quota: taking the first episodes to end would favour the short ones.
    left = [math.ceil((episodes - agent) / agents.count) for agent in range(agents.count)]
    running = [[0.0, 0.0, 0.0] for _ in left]
    finished, successes = [], []
    disturbed: set[int] = set()  # an episode that was stopped or steered says nothing about the policy
    while any(left):
        try:
            steps = actor.act(policy)
        except Unusable as fault:
            raise Failure(f"the evaluation was ended by {fault}; is the observation finite?") from fault
        for step in steps:
            reward, duration, _ = horizon(step)
            totals = running[step.agent]
            totals[:] = totals[0] + reward, totals[1] + 1, totals[2] + duration
            if step.info.get("interrupted") or step.info.get("override"):
                disturbed.add(step.agent)
            if step.terminated or step.truncated:
                if left[step.agent] and step.agent not in disturbed:
                    left[step.agent] -= 1
                    finished.append(totals)
                    successes.append(step.info.get("is_success"))
                running[step.agent] = [0.0, 0.0, 0.0]
                disturbed.discard(step.agent)
    returns, lengths, ticks = zip(*finished, strict=True)
    judged = any(success is not None for success in successes)
    return {
        "policy_version": policy.version,
        "episodes": episodes,
        "mean_return": statistics.fmean(returns),
        "std_return": statistics.pstdev(returns),
        "mean_steps": statistics.fmean(lengths),
        "mean_ticks": statistics.fmean(ticks),
        "success_rate": statistics.fmean(map(bool, successes)) if judged else None,
    }
