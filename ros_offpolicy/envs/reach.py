"""Two small tasks that need no simulator: one with sparse goals, one seen as an image."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_NEAR = 0.1


def reach_reward(achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
    """0 at the goal and -1 elsewhere, for one pair of goals or a batch of them."""
    return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > _NEAR).astype(np.float32)


class SparseReach(gymnasium.Env):
    """Move a point to a goal in four dimensions, where random motion almost never finds it."""

    def __init__(self, dimensions: int = 4) -> None:
        self._box = self.action_space = spaces.Box(-1, 1, (dimensions,))
        self.observation_space = spaces.Dict(dict.fromkeys(("achieved_goal", "desired_goal", "observation"), self._box))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._point, self._goal = self.np_random.uniform(-0.8, 0.8, (2, *self._box.shape)).astype(np.float32)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._point = np.clip(self._point + 0.2 * action, -1, 1).astype(np.float32)
        reward = float(reach_reward(self._point, self._goal, None))
        return self._observe(), reward, False, False, {"is_success": reward == 0}

    def _observe(self) -> dict[str, np.ndarray]:
        return {
            "achieved_goal": self._point.copy(),
            "desired_goal": self._goal.copy(),
            "observation": self._point.copy(),
        }


class PixelReach(gymnasium.Env):
    """Steer a white square to the middle of a 36 x 36 image."""

    _MOVES = ((0, 1), (0, -1), (1, 0), (-1, 0))
    _CELLS, _PIXELS = 9, 4

    def __init__(self) -> None:
        self._side = self._CELLS * self._PIXELS
        self.observation_space = spaces.Box(0, 255, (self._side, self._side, 1), np.uint8)
        self.action_space = spaces.Discrete(len(self._MOVES))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = self.np_random.integers(self._CELLS, size=2)
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._cell = np.clip(self._cell + self._MOVES[action], 0, self._CELLS - 1)
        arrived = bool((self._cell == self._CELLS // 2).all())
        return self._observe(), float(arrived), arrived, False, {"is_success": arrived}

    def _observe(self) -> np.ndarray:
        image = np.zeros((self._side, self._side, 1), np.uint8)
        row, column = self._cell * self._PIXELS
        image[row : row + self._PIXELS, column : column + self._PIXELS] = 255
        return image
