"""Actions that last many ticks."""

from collections.abc import Callable
from typing import Any

import gymnasium

Controller = Callable[[Any, Any, int], Any]


class VariableHorizon(gymnasium.Wrapper):
    """Turns a tick-level environment into one whose actions are goals for a controller.

    `controller(observation, goal, tick)` returns the next low-level action, or None once it is done. `tick` counts
    from 0 in each step. A step also ends with its episode, and after `max_ticks`.

    Every step lasts at least one tick, or choosing a goal that is already reached would cost no time. If the
    controller is done at tick 0, `idle_action` is taken once.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        controller: Controller,
        goal_space: gymnasium.Space,
        *,
        max_ticks: int = 1000,
        idle_action: Any = None,
    ) -> None:
        super().__init__(env)
        if max_ticks < 1:
            raise ValueError(f"max_ticks must be at least 1, not {max_ticks}")
        self.action_space = goal_space
        self._controller, self._max_ticks, self._idle_action = controller, max_ticks, idle_action
        self._observation: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rewards: list[float] = []
        terminated = truncated = disturbed = idle = False
        info: dict[str, Any] = {}
        while not (terminated or truncated or idle) and len(rewards) < self._max_ticks:
            command = self._controller(self._observation, action, len(rewards))
            if command is None:
                if rewards:
                    break
                if self._idle_action is None:
                    raise ValueError(
                        "the controller was done before its first tick; give VariableHorizon an idle_action"
                    )
                command, idle = self._idle_action, True
            self._observation, reward, terminated, truncated, info = self.env.step(command)
            rewards.append(float(reward))
            disturbed |= bool(info.get("override") or info.get("interrupted"))
        # These describe the last tick's low-level action, not the goal.
        info = {key: value for key, value in info.items() if key not in ("executed_action", "override")}
        info.update(duration=len(rewards), tick_rewards=rewards)
        if disturbed:
            info.setdefault("interrupted", "a human override")
        return self._observation, sum(rewards), terminated, truncated, info
