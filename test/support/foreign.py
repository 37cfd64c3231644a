"""Environments as people write them."""

import argparse
import os
import random
import threading

import gymnasium
import numpy as np
from gymnasium import spaces

from support.tasks import Copy


class Shows(gymnasium.Env):
    """Observes `value`, or else samples of its space."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, space, value=None, info=None):
        self.observation_space, self.value, self.info = SPACES[space], value, info

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.step(0)[0], {}

    def step(self, action):
        self.shown = self.observation_space.sample() if self.value is None else np.array(self.value)
        return self.shown, 0.0, False, False, self.info


SPACES = {
    "bytes": spaces.Box(0, 255, (2,), np.uint8),
    "scalar": spaces.Box(-1, 1, ()),
    "multi": spaces.MultiDiscrete([[3, 4], [2, 5]], start=[[1, -2], [0, 0]]),
    "tuple": spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))]),
    "small": spaces.Box(0, 255, (16, 16, 3), np.uint8),
    "nested": spaces.Dict(
        arm=spaces.Dict({"joint.angles": spaces.Box(-1, 1, (2,)), "grip": spaces.Box(0, 1, ())}),
        pair=spaces.Tuple([spaces.MultiDiscrete([3, 4], start=[1, -2]), spaces.Discrete(2)]),
        keys=spaces.Box(0, 255, (16, 16, 3), np.uint8),
    ),
}


def many_shows(space):
    return gymnasium.vector.SyncVectorEnv([lambda: Shows(space, info={"succeed": True})] * 2)


class Unbounded(Copy):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,))


class Gym(gymnasium.Env):
    """No seed, no info, one `done`, and the global generators."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self, timed_out=False, returns=4):
        self.layout, self.timed_out, self.returns = np.random.rand(), timed_out, returns

    def reset(self):
        self.steps = 0
        return [np.random.rand(), random.random()]

    def step(self, action):
        self.steps += 1
        return ([0.5, 0.5], 1.0, self.steps == 2, {"TimeLimit.truncated": self.timed_out})[: self.returns]


gymnasium.register("Gym-v0", Gym, max_episode_steps=5)
gymnasium.register("Gym-v1", Gym, disable_env_checker=True)


def with_its_own_node(port, name):
    import rclpy
    from rclpy.node import Node

    class Own(Copy, Node):
        def __init__(self):
            argparse.ArgumentParser().parse_args()
            assert isinstance(port, int)
            rclpy.init()
            Copy.__init__(self)
            Node.__init__(self, f"{name}_{port}")
            self.ticked = threading.Event()
            self.create_timer(0.001, self.ticked.set)
            os.write(1, f"made {self.get_name()}\n".encode())

        def step(self, action):
            self.ticked.clear()
            while not self.ticked.is_set():
                rclpy.spin_once(self)
            return super().step(action)

        def close(self):
            self.destroy_node()
            rclpy.shutdown()

    return Own()
