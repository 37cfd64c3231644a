"""Meta-World's tasks as a lab would have them: a new placement in each episode, and success that ends it.

It needs Meta-World 3.1.2, which pins MuJoCo 3.3.0, so install it in a virtual environment of its own.
"""

import pkgutil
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


class Seen(Task):
    """The tool's place and opening, and two cameras in place of the poses. It needs OpenGL, such as `MUJOCO_GL=osmesa`.

    `light` multiplies the pixels, and `noise` is a sensor's, in levels of 255.
    """

    def __init__(self, task, size=96, light=1.0, noise=0.0):
        import mujoco

        super().__init__(task)
        image, model = gymnasium.spaces.Box(0, 255, (size, size, 3), np.uint8), self._world.model
        state = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
        self.observation_space = gymnasium.spaces.Dict({"state": state, "front": image, "wrist": image})
        model.vis.quality.offsamples = 0
        self._renderer, front = mujoco.Renderer(model, size, size), mujoco.MjvCamera()
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._renderer.scene.flags[flag] = False
        front.lookat[:], front.distance, front.azimuth, front.elevation = (0, 0.68, 0.08), 0.85, -130, -40
        self._cameras = {"front": front, "wrist": "gripperPOV"}
        self._light, self._noise = light, noise

    def _observe(self):
        return {"state": np.float32(self._state[:4])} | {key: self._picture(key) for key in self._cameras}

    def close(self):
        self._renderer.close()

    def _picture(self, key):
        self._renderer.update_scene(self._world.data, self._cameras[key])
        pixels = self._renderer.render()
        if (self._light, self._noise) == (1, 0):
            return pixels
        pixels = self._light * pixels
        return np.clip(pixels + self.np_random.normal(0, self._noise, pixels.shape), 0, 255).round().astype(np.uint8)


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


def demonstrate(folder, settings, seed, successes=10, failures=0, placements=None):
    """The script's first successes, with noise, which it returns. In a failure, the hand also drifts to one side."""
    env = pkgutil.resolve_name(settings["env"])(**settings["env_kwargs"])
    random, kept = np.random.default_rng(seed), {True: [], False: []}
    env.reset(seed=seed if placements is None else placements)
    for wanted, count in ((True, successes), (False, failures)):
        while len(kept[wanted]) < count:
            drift = np.zeros(4) if wanted else np.append(random.normal(0, 0.5, 3), 0)
            steps = play(env, lambda _, drift=drift: env.scripted() + drift + random.normal(0, NOISE, 4))
            kept[wanted] += [steps] * (steps[-1][-1] == wanted)
    write_transitions(folder, columns([step for steps in kept[True] + kept[False] for step in steps]), settings)
    env.close()
    return kept[True]


def columns(steps):
    """As `write_transitions` takes them."""
    return dict(zip(KEYS, map(_stacked, zip(*steps, strict=True)), strict=True))


def _stacked(column):
    if isinstance(column[0], dict):
        return {key: np.array([row[key] for row in column]) for key in column[0]}
    return np.array(column)
