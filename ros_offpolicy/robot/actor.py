"""The one acting path, for training, `deploy` and `evaluate`: observe, decide, check, act."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ros_offpolicy.core.errors import Failure, Interrupted, SettingsError
from ros_offpolicy.core.policy import Player, Policy
from ros_offpolicy.core.spaces import BASE_PLAN, Arrays
from ros_offpolicy.core.transition import BASE
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.robot.agents import Agents, Step
from ros_offpolicy.robot.exploration import Explorer
from ros_offpolicy.robot.live_inputs import LiveInputs, goes_as_planned
from ros_offpolicy.robot.pace import RobotPace
from ros_offpolicy.robot.safety import CHANGED_VIEW, Safety
from ros_offpolicy.robot.scene_watch import SceneWatch

if TYPE_CHECKING:
    from ros_offpolicy.robot.base.proposer import Base


class Unusable(Exception):
    """Nothing was done, since the observation or the action cannot be trusted. The message says why."""

    advice = "is the observation finite?"


class ViewChanged(Unusable):
    advice = "put the camera back; or if that is meant, give check_view:=false"


class Actor:
    """`on_action` is called just before each action. `seed` is for all noise, and `base` is a training run's."""

    def __init__(
        self,
        agents: Agents,
        safety: Safety,
        seed: int = 0,
        real_time: bool = False,
        on_action: Callable[[], None] = lambda: None,
        base: "Base | None" = None,
    ) -> None:
        self.agents, self._safety, self._real_time, self._on_action = agents, safety, real_time, on_action
        self._explorer, self._base = Explorer(agents.spaces, agents.count, seed, agents.actuator), base
        self._demonstrated_change: np.ndarray | None = None
        self._live: LiveInputs | None = None
        self._view_change = ""
        self._player, self._pace = Player(seed), RobotPace(agents.env, safety, real_time)
        self._planned_under: tuple[int, Policy | None] = (safety.holds, None)

    def reset(self, seed: int | None = None) -> None:
        """Give up the episodes that are under way. The next action begins new ones, with `seed` for the policy."""
        self.agents.between_episodes = True
        self._explorer.forget()
        self._player.reset(seed)
        if self._live:
            self._live.forget()

    def act(self, policy: Policy, exploration: Exploration | None = None) -> list[Step]:
        """One action of each agent, and the steps that it finished. Raises Interrupted or Unusable if it took none."""
        if self.agents.actuator and policy.demonstrated_change is not self._demonstrated_change:
            self._demonstrated_change = policy.demonstrated_change
            self.agents.actuator.set_speed(policy.demonstrated_change)
        if self._view_change:
            raise self._changed_view()
        live, inputs = self._inputs_for(policy), self.agents.observe()
        _require_numbers(inputs)
        if self._view_has_changed(policy, "step"):
            raise self._changed_view()
        # While it explores, a robot gets a new policy at almost every step, and still plays its chunks to their ends.
        holds = self._safety.holds
        # Only a step gives a new observation, and a real robot may have been moved while it was held.
        unobserved = self._planned_under[0] != holds and self._real_time and not self._safety.attached
        if live and self._planned_under[0] != holds:
            live.replan()
        if self._planned_under != (under := (holds, None if exploration else policy)):
            self._planned_under = under
            self._player.queue.keep(())
        try:
            inputs = live.look(inputs, BASE_PLAN in policy.inputs) if live else inputs
        except Failure:
            self._safety.halt()
            raise
        own = functools.cache(lambda: self._player.next(policy, inputs))
        checked = actions = self._explorer.act(policy, inputs, exploration, own) if exploration else own()
        if exploration and exploration.warm_up and self._real_time:
            checked = own()  # a random action would hide what the policy cannot act on
        if not math.isfinite(checked.sum()):
            raise Unusable("an action that is not finite")
        # A stop may have come during a long reset or a wait. A ROS environment ends the episode by itself.
        if not self._safety.attached and (self._safety.obstacle() or self._safety.holds != holds):
            raise Interrupted(self._safety.obstacle() or "being held")
        self._on_action()
        steps = self.agents.step(actions)
        self._pace.note_step()
        if unobserved:
            self._drop_plans()
        if steps and _is_classified_success(steps[0]) and self._view_has_changed(policy, "success"):
            info = {"interrupted": self._view_change, "duration": steps[0].info.get("duration")}
            steps = [steps[0]._replace(reward=0.0, terminated=False, truncated=True, info=info)]
            self.agents.between_episodes = True
            if self._can_be_released():
                self._safety.stop(str(self._changed_view()))
        if self.agents.between_episodes:  # a wrapper may have ended the episode, unknown to a ROS environment
            self._safety.halt()
        self._player.queue.keep([step.agent for step in steps if goes_as_planned(step)])
        steps = self._explorer.follow(steps, exploration) if exploration else steps
        if live and BASE_PLAN in policy.inputs:
            self._renew_plans(live, [step.agent for step in steps if step.trial != BASE])
        return live.follow(steps) if live else steps

    def _drop_plans(self) -> None:
        self._player.queue.keep(())
        if self._live:
            self._live.queue.keep(())

    def _renew_plans(self, live: LiveInputs, agents: list[int]) -> None:
        """Before the policy's next choice, its base needs a plan that starts from here and lasts for a chunk."""
        own = self._player
        for agent in (agent for agent in agents if not own.queue.planned(agent)):
            if not own.from_base.get(agent) or len(live.queue.planned(agent)) < own.queue.chunk_length:
                live.queue.renew(agent)

    def _view_has_changed(self, policy: Policy, moment: str) -> bool:
        agents: Any = self.agents
        files = (policy, agents.classifier) if agents.check_view else ()
        if trained := [file.scenes for file in files if file and file.scenes]:
            watch = self._safety.scene_watch or SceneWatch(getattr(agents.env.unwrapped, "offpolicy_frames", None))
            self._safety.scene_watch = watch
            self._view_change = watch.look(trained, agents.sample(), "start" if agents.at_start else moment)
        return bool(self._view_change)

    def _changed_view(self) -> Exception:
        change, self._view_change = f"{CHANGED_VIEW}: {self._view_change}", ""
        self._safety.halt()
        if self._can_be_released():
            return ViewChanged(change)
        return SettingsError(f"stopped by {change}; {ViewChanged.advice}")

    def _can_be_released(self) -> bool:
        return self._real_time or bool(self._safety.attached)

    def _inputs_for(self, policy: Policy) -> LiveInputs | None:
        """It lasts through a change of policy, unless the new one sees something else."""
        live, view, base = self._live, policy.view, self._base or policy.base
        if live and live.failure:
            self._safety.halt()
            raise live.failure
        if view.plain and not base:
            self._live = None
        elif not (live and live.base is base and (live.view is view or live.view.inputs == view.inputs)):
            self._live = LiveInputs(self.agents, view, base, self._pace)
        elif live.view is not view:
            live.view = view  # which makes the next comparison quick
        return self._live


def _is_classified_success(step: Step) -> bool:
    return bool(step.info.get("by_classifier") and step.info.get("is_success"))


def _require_numbers(observations: Arrays) -> None:
    """NaN does not show in a random action, nor in a discrete one."""
    for key, values in observations.items():
        if values.dtype.kind == "f" and math.isnan(values.max()):
            raise Unusable(f"NaN in '{key}', at {np.flatnonzero(np.isnan(values))[:8].tolist()}")
