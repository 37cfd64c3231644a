"""Actions that last many ticks."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

Controller = Callable[[Any, Any, int], Any]


class VariableHorizon(gymnasium.Wrapper):
    """Turns a tick-level environment into one whose actions are goals for a controller.

    `controller(observation, goal, tick)` returns the next low-level action, or None once it is done. `tick` counts
    from 0 in each step. A step also ends with its episode, and after `max_ticks`.

    Every step lasts at least one tick, or choosing a goal that is already reached would cost no time. If the
    controller is done at tick 0, `idle_action` is taken once. If the inner steps report durations, they add up.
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
        starts: list[float] = []
        """The tick at which each reward was earned."""
        steps, duration, disturbed = 0, 0.0, ""
        terminated = truncated = idle = fractional = False
        info: dict[str, Any] = {}
        while not (terminated or truncated or idle) and steps < self._max_ticks:
            command = self._controller(self._observation, action, steps)
            if command is None:
                if steps:
                    break
                if self._idle_action is None:
                    raise ValueError(
                        "the controller was done before its first tick; give VariableHorizon an idle_action"
                    )
                command, idle = self._idle_action, True
            self._observation, reward, terminated, truncated, info = self.env.step(command)
            earned = np.ravel(float(reward) if info.get("tick_rewards") is None else info["tick_rewards"]).tolist()
            rewards, starts = rewards + earned, starts + [duration + i for i in range(len(earned))]
            lasted = len(earned) if info.get("duration") is None else info["duration"]
            steps, duration, fractional = steps + 1, duration + lasted, fractional or lasted % 1 != 0
            disturbed = disturbed or info.get("interrupted") or "a human override" * bool(info.get("override"))
        # These describe the last tick's low-level action, not the goal.
        info = {key: value for key, value in info.items() if key not in ("executed_action", "override", "tick_rewards")}
        info["duration"] = duration
        # Tick rewards need a whole duration. A ROS environment's steps are whole ticks, measured with some jitter.
        if (
            np.isfinite(duration)
            and duration > 0
            and (hasattr(self.unwrapped, "offpolicy_interface") or not fractional)
        ):
            ticks = max(1, round(duration))
            places = np.minimum(np.rint(starts).astype(int), ticks - 1)
            info.update(duration=ticks, tick_rewards=np.bincount(places, rewards, ticks).tolist())
        if disturbed:
            info["interrupted"] = disturbed
        return self._observation, float(sum(rewards)), terminated, truncated, info
