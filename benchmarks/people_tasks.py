"""Two tasks that people have demonstrated. Success pays 1 and ends the episode, which has at most 300 steps.

Push-T needs gym-pusht 0.1.8 with `pymunk<7`, and the door gymnasium-robotics 1.4.2.
"""

import pickle
from pathlib import Path

import gymnasium
import numpy as np

STEPS = 300


class _Task(gymnasium.Env):
    def reset(self, *, seed=None, options=None):
        self._steps = 0
        return self._observe(self._world.reset(seed=seed)[0]), {}

    def step(self, action):
        state, *_, info = self._world.step(np.float64(action))
        self._steps, success = self._steps + 1, self._succeeds(state, info)
        return self._observe(state), float(success), success, self._steps >= STEPS, {"is_success": success}


class PushT(_Task):
    """Actions are absolute targets. No demonstration reaches the simulator's own coverage of 0.95, so 0.8 succeeds."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))
    action_space = gymnasium.spaces.Box(0, 512, (2,))

    def __init__(self):
        from gym_pusht.envs import PushTEnv

        self._world = PushTEnv(obs_type="state")

    def demonstrations(self, path):
        """The observations and actions of each that succeeds, from the arrays of Diffusion Policy's recording."""
        data, block = np.load(path), self._world.reset(seed=0) and self._world.block
        for states, actions in zip(
            *(np.split(data[k], data["episode_ends"][:-1]) for k in ("state", "action")), strict=True
        ):
            for step, state in enumerate(states.tolist()):
                block.angle = state[4]  # first, since turning a body moves its origin
                block.position = state[2:4]
                if self._succeeds(state, {"coverage": self._world._get_coverage()}):
                    yield np.array(list(map(self._observe, states[: step + 1]))), actions[:step]
                    break

    def _observe(self, state):
        return np.float32([*state[:4], np.sin(state[4]), np.cos(state[4])])

    def _succeeds(self, state, info):
        return bool(info["coverage"] > 0.8)


class Door(_Task):
    """A hand of 28 joints. It succeeds once the hinge has turned by 1 rad."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (39,))
    action_space = gymnasium.spaces.Box(-1, 1, (28,))
    _observe = np.float32

    def __init__(self):
        self._world = gymnasium.make("gymnasium_robotics:AdroitHandDoor-v1").unwrapped

    def demonstrations(self, path):
        """DAPG's `door-v0_demos.pickle`, played again in this simulator."""
        for shown in pickle.loads(Path(path).read_bytes(), encoding="latin1"):
            self.reset(seed=0)
            self._world.set_env_state(shown["init_state_dict"])
            seen, actions = [self._observe(self._world._get_obs())], np.clip(shown["actions"], -1, 1)
            for action in actions:
                observation, _, success, *_ = self.step(action)
                seen.append(observation)
                if success:
                    yield np.array(seen), actions[: len(seen) - 1]
                    break

    def _succeeds(self, state, info):
        return bool(state[28] > 1)


def write(folder, episodes, settings):
    """Episodes of observations and actions, each of which ends with its success."""
    from ros_offpolicy import write_transitions

    last = np.concatenate([np.arange(len(actions))[::-1] == 0 for _, actions in episodes])
    arrays = {
        "observation": np.concatenate([seen[:-1] for seen, _ in episodes]),
        "next_observation": np.concatenate([seen[1:] for seen, _ in episodes]),
        "action": np.concatenate([actions for _, actions in episodes]),
        "truncated": np.zeros_like(last),
    }
    write_transitions(folder, arrays | dict.fromkeys(("reward", "terminated", "success"), last), settings)
