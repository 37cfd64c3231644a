"""The one acting path, for training, `deploy` and `evaluate`: observe, decide, check, act."""

import math
from collections.abc import Callable

import numpy as np

from ros_offpolicy.core.errors import Interrupted
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.spaces import Arrays
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.robot.agents import Agents, Step
from ros_offpolicy.robot.exploration import Explorer
from ros_offpolicy.robot.safety import Safety


class Unusable(Exception):
    """The observation or the action is not finite, so nothing was done. The message says which."""


class Actor:
    """`on_action` is called just before each action. `seed` is for exploring."""

    def __init__(
        self,
        agents: Agents,
        safety: Safety,
        seed: int = 0,
        real_time: bool = False,
        on_action: Callable[[], None] = lambda: None,
    ) -> None:
        self.agents, self._safety, self._real_time, self._on_action = agents, safety, real_time, on_action
        self._explorer = Explorer(agents.spaces, agents.count, seed)

    def reset(self) -> None:
        """Give up the episodes that are under way. The next action begins new ones."""
        self.agents.between_episodes = True

    def act(self, policy: Policy, exploration: Exploration | None = None) -> list[Step]:
        """One action of each agent, and the steps that it finished. Raises Interrupted or Unusable if it took none."""
        observations = self.agents.observe()
        if exploration is None:
            checked = actions = policy.run(["action"], observations)[0]
        else:
            checked = actions = self._explorer.act(policy, observations, exploration)
            if exploration.warm_up and self._real_time:  # a random action would hide what the policy cannot act on
                checked = policy.run(["action"], observations)[0]
        _require_usable(observations, checked)
        # A stop may have come during a long reset. A ROS environment ends the episode by itself.
        if not self._safety.attached and (obstacle := self._safety.obstacle()):
            raise Interrupted(obstacle)
        self._on_action()
        steps = self.agents.step(actions)
        for step in steps:
            if exploration and (step.terminated or step.truncated):
                self._explorer.end_episode(step.agent, exploration)
        return steps


def _require_usable(observations: Arrays, actions: np.ndarray) -> None:
    """NaN does not show in a random action, nor in a discrete one."""
    for key, values in observations.items():
        if values.dtype.kind == "f" and math.isnan(values.max()):
            raise Unusable(f"NaN in '{key}', at {np.flatnonzero(np.isnan(values))[:8].tolist()}")
    if not math.isfinite(actions.sum()):
        raise Unusable("an action that is not finite")
