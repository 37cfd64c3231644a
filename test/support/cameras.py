"""A hand that fetches a thing, which only two cameras show."""

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.metaworld_tasks import columns, play
from ros_offpolicy import write_transitions

SIDE = 48
TABLE = {"env": "support.cameras:Table"}
_PLACES = np.linspace(-1, 1, SIDE)


def backdrop(seed, side=SIDE):
    """Tiles in dull colours."""
    tiles = np.random.default_rng(seed).uniform(40, 160, (8, 8, 1)) * (1, 0.95, 0.9)
    return tiles.repeat(side // 8, 0).repeat(side // 8, 1)


class Table(gymnasium.Env):
    """`fault` is what has happened to the cameras. It may be set at any time."""

    observation_space = spaces.Dict(
        {"hand": spaces.Box(-1, 1, (2,))}
        | dict.fromkeys(("front", "side"), spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8))
    )
    action_space = spaces.Box(-0.1, 0.1, (2,))

    def __init__(self, fault="", light=1.0):
        self.fault, self.light, self.actions = fault, light, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.thing, self._steps = np.array([0, -0.7]), self.np_random.uniform([-0.6, 0.2], [0.6, 0.6]), 0
        return self._observe(), {}

    def step(self, action):
        self.hand, self._steps, self.actions = np.clip(self.hand + action, -1, 1), self._steps + 1, self.actions + 1
        success = bool(np.linalg.norm(self.hand - self.thing) < 0.15)
        return self._observe(), float(success), success, self._steps == 25, {"is_success": success}

    def _observe(self):
        front, side = self._picture(0), self._picture(1).transpose(1, 0, 2)
        if self.fault != "frozen" or not self._steps:
            self._front = front
        front, side = {
            "shifted": (np.roll(front, 3, 1), side),
            "swapped": (side, front),
            "covered": (front // 50, side),
            "frozen": (self._front, side),
        }.get(self.fault, (front, side))
        return {"hand": np.float32(self.hand), "front": front, "side": side}

    def _picture(self, camera):
        pixels = backdrop(camera)
        for (x, y), colour in ((self.thing, (230, 30, 30)), (self.hand, (30, 60, 230))):
            share = np.clip(3 - 20 * np.hypot(_PLACES[:, None] - y, _PLACES - x), 0, 1)[..., None]
            pixels = pixels + share * (np.array(colour) - pixels)
        return np.clip(self.light * pixels + self.np_random.normal(0, 2, pixels.shape), 0, 255).astype(np.uint8)


def episodes(count, seed=0, failing=0):
    """The first few are `failing`: they go somewhere else."""
    table, played = Table(), []

    def toward(error):
        def act(_):
            way = table.thing + error - table.hand
            return way * min(1, 0.1 / np.abs(way).max(initial=1e-9))

        return act

    for number in range(count):
        played.append(
            play(table, toward((number < failing) * np.array([(-1) ** number * 0.4, 0])), 100 * seed + number)
        )
    return played


def record(folder, played, **settings):
    write_transitions(folder, columns([step for steps in played for step in steps]), TABLE | settings)
    return str(folder)
