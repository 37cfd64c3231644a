"""An Actor's inputs for its policy: each agent's episode so far, and what the base policy would do."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ros_offpolicy.core.errors import Failure, Interrupted
from ros_offpolicy.core.spaces import BASE_ACTION, FRAMES, Arrays
from ros_offpolicy.core.view import Memory, View
from ros_offpolicy.robot.agents import Agents, Step

if TYPE_CHECKING:
    from ros_offpolicy.robot.base import Base


class LiveInputs:
    def __init__(self, agents: Agents, view: View, base: "Base | None") -> None:
        self.view, self.base, self._agents = view, base, agents
        self._observation = np.dtype([(key, space.dtype, space.shape) for key, space in view.spaces.inputs.items()])
        self._memories: dict[int, Memory] = {}
        self._proposed: dict[int, np.ndarray] = {}
        self.failure: Failure | None = None
        """Of the base policy, after a step that still had to be handed over."""

    def forget(self) -> None:
        self._memories, self._proposed = {}, {}

    def look(self, observations: Arrays) -> Arrays:
        agents = range(self._agents.count)
        for agent in (agent for agent in agents if agent not in self._memories):
            if self.base:
                self.base.begin(agent)
            self._memories[agent] = Memory(self.view, {key: values[agent] for key, values in observations.items()})
        inputs = {key: np.concatenate([self._memories[i].inputs[key] for i in agents]) for key in self.view.inputs}
        return inputs | {BASE_ACTION: np.array(list(map(self._propose, agents)))} if self.base else inputs

    def follow(self, steps: list[Step]) -> list[Step]:
        """Where the robot's records hold the base's actions, the steps are given those of both their observations."""
        memories, before = self._memories, self._proposed
        self.forget()
        for step in (step for step in steps if not (step.terminated or step.truncated)):
            self._memories[step.agent] = memory = memories[step.agent]
            executed: Any = step.info.get("executed_action")
            after = np.frombuffer(step.next_observation, self._observation, 1)[0]
            memory.advance(step.action if executed is None else np.asarray(executed, step.action.dtype), after)
            if self.base and (step.info.get("override") or step.info.get("interrupted")):
                self.base.replan(step.agent)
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
            observation=step.observation + before.tobytes(), next_observation=step.next_observation + after.tobytes()
        )

    def _propose(self, agent: int) -> np.ndarray:
        assert self.base
        if agent not in self._proposed:
            frames = {
                key + FRAMES: encoder.frame[None] for key, encoder in getattr(self._agents, "encoders", {}).items()
            }
            self._proposed[agent] = self.base.act(agent, self.view, self._memories[agent].inputs | frames)
        return self._proposed[agent]
