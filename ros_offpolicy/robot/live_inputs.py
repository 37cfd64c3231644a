"""An Actor's inputs for its policy: each agent's episode so far, and what the base policy would do."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from ros_offpolicy.core.action_queue import ActionQueue, Pace
from ros_offpolicy.core.errors import Failure, Interrupted
from ros_offpolicy.core.policy import BASE_STEPS, as_plan
from ros_offpolicy.core.spaces import BASE_ACTION, BASE_PLAN, CAMERAS, FRAMES, PLANNED_STEPS, Arrays
from ros_offpolicy.core.transition import BASE_CHUNK
from ros_offpolicy.core.view import Memory, View
from ros_offpolicy.robot.agents import Agents, Step

if TYPE_CHECKING:
    from ros_offpolicy.robot.base.proposer import Base


def goes_as_planned(step: Step) -> bool:
    return not (step.terminated or step.truncated or step.info.get("override") or step.info.get("interrupted"))


def base_inputs(agents: Agents, inputs: Arrays) -> dict[str, Any]:
    """One agent's, with its cameras' frames."""
    frames = {key + FRAMES: encoder.frame[None] for key, encoder in getattr(agents, "encoders", {}).items()}
    return inputs | frames | {CAMERAS: getattr(agents.env.unwrapped, "offpolicy_cameras", dict)()}


class LiveInputs:
    def __init__(self, agents: Agents, view: View, base: "Base | None", pace: Pace) -> None:
        self.view, self.base, self._agents = view, base, agents
        self._observation = np.dtype([(key, space.dtype, space.shape) for key, space in view.spaces.inputs.items()])
        self._memories: dict[int, Memory] = {}
        self.queue = ActionQueue(pace)
        self._proposed: dict[int, np.ndarray] = {}
        action = view.spaces.action
        self._unasked = np.asarray(action.start if view.spaces.discrete else (action.low + action.high) / 2)
        self._executed: dict[int, np.ndarray] = {}
        """Each agent's last action. It stands in for the base's while a person does not wait for that."""
        self.failure: Failure | None = None
        """Of the base policy, after a step that still had to be handed over."""

    def forget(self) -> None:
        self._memories, self._executed = {}, {}
        self.replan()

    def replan(self) -> None:
        """Whatever the base policy has answered, or is still to answer, is stale."""
        self._proposed = {}
        self.queue.keep(())

    def look(self, observations: Arrays, with_plan: bool = False) -> Arrays:
        agents = range(self._agents.count)
        for agent in (agent for agent in agents if agent not in self._memories):
            if self.base:
                self.base.begin(agent)
            self._memories[agent] = Memory(self.view, {key: values[agent] for key, values in observations.items()})
        inputs = {key: np.concatenate([self._memories[i].inputs[key] for i in agents]) for key in self.view.inputs}
        inputs |= {BASE_ACTION: np.array(list(map(self._propose, agents)))} if self.base else {}
        if with_plan:
            inputs[BASE_PLAN] = np.array(list(map(self._plan, agents)))
            inputs[BASE_STEPS] = np.array([1 + len(self.queue.planned(agent)) for agent in agents])
        return inputs

    def follow(self, steps: list[Step]) -> list[Step]:
        """Where the robot's records hold the base's actions, the steps are given those of both their observations."""
        memories, before = self._memories, self._proposed
        self._memories, self._proposed, self._executed = {}, {}, {}
        self.queue.keep([step.agent for step in steps if goes_as_planned(step)])
        for step in (step for step in steps if not (step.terminated or step.truncated)):
            executed: Any = step.info.get("executed_action")
            action = step.action if executed is None else np.asarray(executed, step.action.dtype)
            self._memories[step.agent], self._executed[step.agent] = memories[step.agent], action
            memories[step.agent].advance(action, np.frombuffer(step.next_observation, self._observation, 1)[0])
        return [self._with_base(step, before[step.agent]) for step in steps] if self._agents.spaces.base else steps

    def _with_base(self, step: Step, before: np.ndarray) -> Step:
        """After an episode's end the base is not asked, since a planner's answer may be costly."""
        after = before
        try:
            after = self._propose(step.agent) if step.agent in self._memories and not self.failure else before
        except Interrupted:
            pass
        except Failure as error:
            self.failure = error
        return step._replace(
            observation=step.observation + before.tobytes(),
            next_observation=step.next_observation + after.tobytes(),
            trial=step.trial | BASE_CHUNK * (self.queue.chunk_length > 1),
        )

    def _plan(self, agent: int) -> np.ndarray:
        return as_plan([self._proposed[agent], *itertools.islice(self.queue.planned(agent), PLANNED_STEPS)])

    def _propose(self, agent: int) -> np.ndarray:
        assert self.base
        if agent not in self._proposed:
            action = self.queue.next(self.base, agent, base_inputs(self._agents, self._memories[agent].inputs))
            if action is None:
                space = self.view.spaces.action
                action = self._executed.get(agent, self._unasked).astype(space.dtype).reshape(space.shape)
            self._proposed[agent] = action
        return self._proposed[agent]
