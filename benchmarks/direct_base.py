"""The simulated base without ROS in between, so that SB3 and this package can be given the very same task."""

import time
from types import SimpleNamespace as Record

import gymnasium
import numpy as np

from ros_offpolicy.envs import navigation
from ros_offpolicy.envs.base_world import BaseWorld


class DirectBase(gymnasium.Env):
    """What config/base_subgoals.yaml describes. Each tick of 0.2 simulated seconds takes `tick_seconds`."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (28,))
    action_space = gymnasium.spaces.Box(np.float32([0, -2]), np.float32([0.5, 2]))

    def __init__(self, tick_seconds):
        self._world, self._tick_seconds = BaseWorld(), tick_seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._world.random = self.np_random
        self._world.reset()
        return self._observe(), {}

    def step(self, action):
        started, before = time.monotonic(), self._messages
        self._world.drive(*action, 0.2)
        observation = self._observe()
        step = Record(messages=self._messages, previous_messages=before, duration=1)
        time.sleep(max(0, started + self._tick_seconds - time.monotonic()))
        return (
            observation,
            navigation.reward(step),
            navigation.ended(step),
            False,
            {"is_success": navigation.docked(step)},
        )

    def _observe(self):
        (x, y, heading), ranges = self._world.pose(), self._world.scan()
        pose = Record(position=Record(x=x, y=y), orientation=Record(z=np.sin(heading / 2), w=np.cos(heading / 2)))
        self._messages = {"odom": Record(pose=Record(pose=pose)), "scan": Record(ranges=ranges.tolist())}
        pooled = np.minimum(ranges.reshape(24, -1).min(axis=1), 1.5)
        return np.float32([*pooled, *navigation.dock(self._messages["odom"]), np.angle(np.exp(1j * heading))])


def subgoals(tick_seconds=0.0):
    return navigation.with_planner(gymnasium.wrappers.TimeLimit(DirectBase(tick_seconds), 150))
