"""Meta-World's tasks as a lab would have them: a new placement in each episode, and success that ends it.

It needs Meta-World 3.1.2, which pins MuJoCo 3.3.0, so install it in a virtual environment of its own.
"""

import warnings

import gymnasium
import numpy as np

from ros_offpolicy import write_transitions

STEPS, REPEATS, NOISE = 100, 2, 0.1


class Task(gymnasium.Env):
    """Success pays 1, or with `dense` each step pays Meta-World's own reward. Actions act `latency` steps late."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (21,))
    action_space = gymnasium.spaces.Box(-1, 1, (4,))

    def __init__(self, task, dense=False, latency=0):
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE
        from metaworld.policies import ENV_POLICY_MAP

        warnings.filterwarnings("ignore", module="metaworld")
        self._world = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-v3-goal-observable"](seed=0)
        self._world._freeze_rand_vec, self._world.seeded_rand_vec = False, True
        self._script, self._dense, self._latency = ENV_POLICY_MAP[f"{task}-v3"](), dense, latency

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self._world.seed(seed)
        self._steps, self._state, self._waiting = 0, self._world.reset()[0], [np.zeros(4)] * self._latency
        return self._observe(), {}

    def step(self, action):
        self._steps, earned = self._steps + 1, 0.0
        action, *self._waiting = *self._waiting, action
        for _ in range(REPEATS):
            self._state, reward, _, _, info = self._world.step(action)
            earned += reward
            if success := bool(info["success"]):
                break
        reward = float(earned if self._dense else success)
        return self._observe(), reward, success, self._steps >= STEPS and not success, {"is_success": success}

    def scripted(self):
        return np.clip(self._script.get_action(self._state.copy()), -1, 1)

    def _observe(self):
        return np.float32([*self._state[:18], *self._state[-3:]])


class Misaimed:
    """A task's script, which sees the object `error` metres from where it is."""

    def __init__(self, task, error):
        self._task, self._error = task, error

    def __call__(self, observation):
        from metaworld.policies import ENV_POLICY_MAP

        state = np.concatenate([observation[:18], np.zeros(18), observation[18:]])
        state[4:7] += self._error
        return np.clip(ENV_POLICY_MAP[f"{self._task}-v3"]().get_action(state), -1, 1)


pick_place = Misaimed("pick-place", (0, 0.02, 0))
coffee_push = Misaimed("coffee-push", (0.028, 0, 0))
push = Misaimed("push", (0, 0.018, 0))
peg_insert_side = Misaimed("peg-insert-side", (0, 0.013, 0))
hammer = Misaimed("hammer", (0, 0.024, 0))


def play(env, act, seed=None):
    """One episode's steps, with the fields of `KEYS`."""
    before, steps, over = env.reset(seed=seed)[0], [], False
    getattr(act, "reset", bool)()
    while not over:
        action = np.clip(act(before), env.action_space.low, env.action_space.high).astype(np.float32)
        after, reward, terminated, truncated, info = env.step(action)
        steps.append((before, action, reward, after, terminated, truncated, info["is_success"]))
        before, over = after, terminated or truncated
    return steps


KEYS = ("observation", "action", "reward", "next_observation", "terminated", "truncated", "success")


def score(env, act, seed, episodes=50):
    """The success rate in new episodes, and the mean steps of the successes."""
    played = [play(env, act, 10_000 + 1000 * seed + number) for number in range(episodes)]
    lengths = [len(steps) for steps in played if steps[-1][-1]]
    return len(lengths) / episodes, round(float(np.mean(lengths)), 1) if lengths else None


def demonstrate(folder, settings, seed, successes=10, failures=0):
    """The script's first successes, with noise, which it returns. In a failure, the hand also drifts to one side."""
    env, random, kept = Task(**settings["env_kwargs"]), np.random.default_rng(seed), {True: [], False: []}
    env.reset(seed=seed)
    for wanted, count in ((True, successes), (False, failures)):
        while len(kept[wanted]) < count:
            drift = np.zeros(4) if wanted else np.append(random.normal(0, 0.5, 3), 0)
            steps = play(env, lambda _, drift=drift: env.scripted() + drift + random.normal(0, NOISE, 4))
            kept[wanted] += [steps] * (steps[-1][-1] == wanted)
    columns = zip(*(step for steps in kept[True] + kept[False] for step in steps), strict=True)
    write_transitions(folder, dict(zip(KEYS, map(np.array, columns), strict=True)), settings)
    return kept[True]
