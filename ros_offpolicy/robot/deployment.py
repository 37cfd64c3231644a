"""When a deployed robot acts: whenever it may, with no time limit."""

import threading
from typing import Any

import gymnasium

from ros_offpolicy.core.errors import Interrupted
from ros_offpolicy.core.log import log
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.robot.actor import Actor, Unusable
from ros_offpolicy.robot.make_env import layers
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.safety import SUCCESS, Safety


class Deployment:
    """Other threads may replace `policy` at any time, and `actor` while they hold `busy`."""

    def __init__(self, safety: Safety, stop_when_done: bool = False) -> None:
        self.actor: Actor | None = None
        self.policy: Policy | None = None
        self.may_reset = False
        self.busy = threading.Lock()
        self.steps = 0
        self.action: Any = None
        self._safety, self._stop_when_done = safety, stop_when_done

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
                if self.actor and self.policy and not safety.obstacle():
                    self._step(self.actor, self.policy)

    def _step(self, actor: Actor, policy: Policy) -> None:
        try:
            steps = actor.act(policy)
        except Interrupted:
            return
        except Unusable as fault:
            self._safety.stop(str(fault))
            actor.reset()
            return
        for step in steps:
            self.steps, self.action = self.steps + 1, step.action
            succeeded = step.info.get("is_success")
            if self._stop_when_done and (succeeded or step.terminated):
                self._safety.stop(SUCCESS if succeeded else "the end of its episode")
            elif not (self.may_reset or step.info.get("interrupted")):
                if step.terminated:
                    self._safety.stop("the end of its episode")
                else:
                    actor.agents.between_episodes = False


def deployed(settings: Settings, safety: Safety) -> Placement:
    return Placement(
        safety,
        "/",
        deploying=True,
        scored=settings.stop_when_done or settings.attempts,
        attempts=settings.attempts,
        recording=bool(settings.record_dir),
        dry_run=settings.dry_run,
    )


def lift_time_limits(env: Any) -> None:
    for layer in layers(env):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            layer._max_episode_steps = 2**63
