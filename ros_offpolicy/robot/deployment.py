"""The acting loop of a deployed robot: the same observing, policy and safety as in training, and nothing else."""

import threading
from typing import Any

import gymnasium

from ros_offpolicy.core.errors import Interrupted
from ros_offpolicy.core.log import log
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.robot.agents import Agents
from ros_offpolicy.robot.make_env import layers
from ros_offpolicy.robot.safety import Safety, unusable


class Deployment:
    """Other threads may replace `policy` at any time, and `agents` while they hold `busy`."""

    def __init__(self, safety: Safety) -> None:
        self.agents: Agents | None = None
        self.policy: Policy | None = None
        self.may_reset = False
        self.busy = threading.Lock()
        self.steps = 0
        self.action: Any = None
        self._safety = safety

    def run(self) -> None:
        safety, announced = self._safety, False
        while True:
            with safety.lock:
                while not safety.closing and (obstacle := safety.obstacle() or ("" if self.policy else "a policy")):
                    safety.wait_for(obstacle)
                    safety.lock.wait(0.1)
                if safety.closing:
                    log.info(f"stopped after {self.steps} steps")
                    return
                if safety.waiting_for or not announced:
                    announced = True
                    log.info("acting")
                safety.wait_for("")
            with self.busy:
                if self.agents and self.policy and not safety.obstacle():
                    self._step(self.agents, self.policy)

    def _step(self, agents: Agents, policy: Policy) -> None:
        try:
            observations = agents.observe()
        except Interrupted:
            return
        actions = policy.run(["action"], observations)[0]
        if fault := unusable(observations, actions):
            self._safety.stop(fault)
            agents.between_episodes = True
            return
        if self._safety.obstacle():  # it may have come during a long reset
            return
        self.action = actions[0]
        for step in agents.step(actions):
            self.steps += 1
            if not (self.may_reset or step.info.get("interrupted")):
                if step.terminated:
                    self._safety.stop("the end of its episode")
                else:
                    agents.between_episodes = False


def lift_time_limits(env: Any) -> None:
    for layer in layers(env):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            layer._max_episode_steps = 2**63
