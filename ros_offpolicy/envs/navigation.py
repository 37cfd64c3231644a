"""The task of the two simulated examples: drive to the dock, at the origin of `odom`, without touching anything."""

import math
from typing import Any

import gymnasium
import numpy as np

from ros_offpolicy.envs.horizon import VariableHorizon

_DOCKED, _TOUCHING, _BLOCKED = 0.25, 0.17, 0.3


def dock(odom: Any) -> list[float]:
    """The dock's distance, and the cosine and sine of its bearing."""
    position, q = odom.pose.pose.position, odom.pose.pose.orientation
    bearing = math.atan2(-position.y, -position.x) - 2 * math.atan2(q.z, q.w)
    return [math.hypot(position.x, position.y), math.cos(bearing), math.sin(bearing)]


def docked(step: Any) -> bool:
    return dock(step.messages["odom"])[0] < _DOCKED


def ended(step: Any) -> bool:
    return docked(step) or min(step.messages["scan"].ranges) < _TOUCHING


def reward(step: Any) -> float:
    if ended(step):
        return 10.0 if docked(step) else -10.0
    progress = dock(step.previous_messages["odom"])[0] - dock(step.messages["odom"])[0]
    crowding = max(0.0, 0.35 - min(step.messages["scan"].ranges))
    return 5 * progress - (0.05 + 2 * crowding) * step.duration


class Planner:
    """A stand-in for a motion planner: turn towards the subgoal, drive to it, and give up where the way is blocked.

    A subgoal is a bearing and a distance from the base. The observation holds the lidar, the dock and the heading.
    """

    def __init__(self) -> None:
        self._target = np.zeros(2)

    def __call__(self, observation: np.ndarray, goal: np.ndarray, tick: int) -> np.ndarray | None:
        *ranges, distance, cosine, sine, heading = observation.tolist()
        to_dock = heading + math.atan2(sine, cosine)
        position = -distance * np.array([math.cos(to_dock), math.sin(to_dock)])
        if tick == 0:
            self._target = position + goal[1] * np.array([math.cos(heading + goal[0]), math.sin(heading + goal[0])])
        x, y = self._target - position
        turn, ahead = math.remainder(math.atan2(y, x) - heading, math.tau), len(ranges) // 2
        facing = abs(turn) < 0.35
        if math.hypot(x, y) < 0.1 or (facing and min(ranges[ahead - 3 : ahead + 3]) < _BLOCKED):
            return None
        return np.array([min(0.5, 2.5 * math.hypot(x, y)) * facing, np.clip(2.5 * turn, -2, 2)], np.float32)


def with_planner(env: gymnasium.Env) -> gymnasium.Env:
    """ReLMoGen's scheme: the policy picks subgoals, and a step lasts as long as the planner needs."""
    subgoals = gymnasium.spaces.Box(np.array([-math.pi, 0.1], np.float32), np.array([math.pi, 1.5], np.float32))
    return VariableHorizon(env, Planner(), subgoals, max_ticks=30, idle_action=np.zeros(2, np.float32))
