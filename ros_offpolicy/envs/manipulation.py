"""The rewards of the configs for the simulated arms."""

from typing import Any

import numpy as np

_NEAR = 0.03
LIFTED = 0.06


def goal_reward(achieved: np.ndarray, desired: np.ndarray, info: Any = None) -> np.ndarray:
    return (np.linalg.norm(achieved - desired, axis=-1) < _NEAR) - 1.0


def reach_reward(step: Any) -> float:
    return float(goal_reward(step.observation["achieved_goal"], step.observation["desired_goal"]))


def reached(step: Any) -> bool:
    return reach_reward(step) == 0


def lifted(step: Any) -> bool:
    return step.messages["object_pose"].pose.position.z > LIFTED
