"""Tiny environments and functions that the tests name in their settings."""

import json
import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv


class Copy(gymnasium.Env):
    """Answer with what you see."""

    interface = "can0"  # an environment's own attributes are its own business

    def __init__(self, discrete=False):
        self.observation_space = spaces.Discrete(3, start=5) if discrete else spaces.Box(-1, 1, (1,))
        self.action_space = spaces.Discrete(3, start=5) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed) if seed is not None else None
        self.steps, self.shown = 0, self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        reward = -float(np.abs(action - self.shown).sum())
        self.steps, self.shown = self.steps + 1, self.observation_space.sample()
        return self.shown, reward, False, self.steps == 10, {}


class Counter(gymnasium.Env):
    """Observes its own process and step count, in an array that it reuses. With `log`, it notes each finished step."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, seconds=0.0, size=2, log=None, crash_at=None, nan_at=None, wait_for=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.seconds, self.crash_at, self.nan_at, self.wait_for = seconds, crash_at, nan_at, wait_for
        self.log = log and os.open(Path(log) / f"{os.getpid()}.steps", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.state, self.steps = np.zeros(size, np.float32), 0
        self.state[1] = os.getpid()

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.state, {}

    def step(self, action):
        time.sleep(self.seconds)
        while self.wait_for and not Path(self.wait_for).exists():
            time.sleep(0.01)
        if self.state[0] == self.crash_at:
            raise RuntimeError("the gearbox broke")
        self.state[0] += 1
        self.steps += 1
        if self.log:
            os.write(self.log, b".")
        return self.state, np.nan if self.state[0] == self.nan_at else 1.0, False, self.steps == 10, {}


def hangs_once(marker):
    """The first time, the node's watchdog goes off before there is a robot."""
    if not Path(marker).exists():
        Path(marker).touch()
        signal.raise_signal(signal.SIGALRM)
    return Counter()


class Detour(gymnasium.Env):
    """From the start, a 20-tick action leads to a prize of 2, and a 1-tick action to a prize of 1.

    At gamma 0.9 a tick, the quick one is worth 0.9 and the slow one 0.24. Discounting by decision, the slow one wins.
    """

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)
    QUICK = 1

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        if self.state:
            return self.state, float(self.state), True, False, {}
        self.state = 1 if action == self.QUICK else 2
        return self.state, 0.0, False, False, {"duration": 1 if action == self.QUICK else 20}


class Ladder(gymnasium.Env):
    """Counts from 0 to `top`, where it is truncated."""

    observation_space, action_space = spaces.Box(0, 100, (1,)), spaces.Box(0, 0.22, (1,))

    def __init__(self, top=7, info=None):
        self.top, self.info, self.resets, self.state = top, info or {}, 0, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.state[0], self.resets = 0, self.resets + 1
        return self.state, {}

    def step(self, action):
        self.state += 1
        return self.state, 1.0, False, bool(self.state[0] >= self.top), dict(self.info)


def ladders(mode):
    """With copied observations, because Gymnasium's own `final_obs` is no copy."""
    envs = [
        gymnasium.wrappers.TransformObservation(env, np.array, None)
        for env in (Ladder(2, {"duration": 2.5}), Ladder(3))
    ]
    return SyncVectorEnv([lambda env=env: env for env in envs], autoreset_mode=mode)


def outcome_reward(step):
    return float(step.outcome == "succeeded")


def first_value(step):
    return step.observation[0]


def note_reset(env):
    env.noted = True


def broken_reward(step):
    raise ZeroDivisionError("in the reward")


class Corridor(gymnasium.Env):
    """Four steps to a prize, and each can be taken in a hurry at a cost: 1 tick in place of 8.

    At gamma 0.9 a tick, the first hurry is too dear. The next two pay, but only through the prize at the end: without
    bootstrapping, or if each decision is discounted alike, none does.
    """

    observation_space = spaces.Box(0, 1, (5,))

    def __init__(self, discrete=False):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return np.eye(5)[0], {}

    def step(self, action):
        hurry = float(action) if isinstance(self.action_space, spaces.Discrete) else (float(action[0]) + 1) / 2
        self.place += 1
        prize, cost = self.place == 4, 2 if self.place == 1 else 0.25
        return np.eye(5)[self.place], 2.0 if prize else -cost * hurry**2, prize, False, {"duration": 8 - 7 * hurry}


def unbuildable():
    return {}["port"]


class Diary:
    def __init__(self):
        self.told = {"episodes": [], "updates": [], "evaluations": []}
        self.on_episode, self.on_update, self.on_evaluation = (entries.append for entries in self.told.values())

    def on_end(self, summary):
        Path("diary.json").write_text(json.dumps(self.told | {"end": summary}))


class Clumsy:
    def on_episode(self, episode):
        episode.clear()
        return episode["return"]


class Fetch(gymnasium.Env):
    """Bring the hand to within 2 cm of a thing that lies somewhere new in each episode. A step lasts two ticks.

    Success pays 1, or with `wage` each step pays more the nearer it is.
    """

    observation_space = spaces.Dict({key: spaces.Box(-2, 2, (2,)) for key in ("hand", "thing")})
    action_space = spaces.Box(-0.1, 0.1, (2,))

    def __init__(self, wage=False):
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.thing, self.steps = np.zeros(2), self.np_random.uniform([-0.4, 0.3], [0.4, 0.6]), 0
        return {"hand": self.hand, "thing": self.thing}, {}

    def step(self, action):
        self.hand, self.steps = np.clip(self.hand + action, -2, 2), self.steps + 1
        distance = np.linalg.norm(self.hand - self.thing)
        success = bool(distance < 0.02)
        reward = 100 * (3 - distance) if self.wage else float(success)
        info = {"is_success": success, "duration": 2}
        return {"hand": self.hand, "thing": self.thing}, reward, success, self.steps == 30, info


class Unbounded(Copy):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))


class Slider(gymnasium.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(2, np.float32)
        return self.place, {}

    def step(self, action):
        self.place = self.place + action
        return self.place, -7.0, False, False, {"is_success": False}


class Camera(gymnasium.Env):
    """Only its spaces are used."""

    observation_space, action_space = (
        gymnasium.spaces.Box(0, 255, (36, 36, 3), np.uint8),
        gymnasium.spaces.Box(-1, 1, (1,)),
    )


def always(step):
    return True


def moves(step):
    return step.action[0] > 0


class Wall(gymnasium.Env):
    """Get past a wall that stands straight ahead. An action is an absolute position, which the point follows."""

    observation_space = action_space = spaces.Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = np.float32([self.np_random.normal(0, 0.01), -1]), 0
        return self.place, {}

    def step(self, action):
        self.place, self.steps = np.float32((self.place + action) / 2), self.steps + 1
        crashed, success = bool((abs(self.place) < (0.3, 0.4)).all()), bool(self.place[1] > 0.9)
        return self.place, float(success), success or crashed, self.steps == 150, {"is_success": success}
