"""Learning from cameras alone. `python -m benchmarks.cameras [TASK...|scene|classifier]`

A task is Meta-World's, with ten demonstrations, 10,000 steps and no other setting. The final policy plays 50 new
episodes, and the first 20 of them again in other light and with a sensor's noise.
scene: the check of the view on the simulated arm, in 500 ordinary episodes and 200 with a fault.
classifier: one from 50 of that arm's episodes, against the simulator on 100 new ones.
"""

import itertools
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.classifier import counts
from benchmarks.common import SEEDS, choose, run, save, train
from benchmarks.demonstrations import fifths
from benchmarks.metaworld_tasks import Seen, columns, demonstrate, play, score
from ros_offpolicy import Episodes, Policy, write_transitions
from ros_offpolicy.core.classifier import Classifier
from ros_offpolicy.core.scene import Sample
from ros_offpolicy.data.scenes import with_latest
from ros_offpolicy.robot.scene_watch import SceneWatch

TASKS = ("pick-place", "assembly", "box-close", "coffee-push")
CAMERAS, ARM = ("front", "wrist"), {"env": "benchmarks.cameras:ShownArm"}


def learn(task, seed, folder):
    settings = {"env": "benchmarks.metaworld_tasks:Seen", "env_kwargs": {"task": task}}
    demonstrate(folder / "shown", settings, seed, placements=500 + seed)
    settings |= {"demonstrations.runs": folder / "shown", "total_transitions": 10_000, "seed": seed, "threads": 1}
    started = time.monotonic()
    train(folder / "run", settings)
    results = {"seconds": round(time.monotonic() - started), "fifths": fifths(folder / "run")}
    for name, change in {"final": {}, "dark": {"light": 0.7}, "bright": {"light": 1.3}, "noisy": {"noise": 5}}.items():
        with Seen(task, **change) as env:
            results[name] = score(env, Policy.load(folder / "run/policy.onnx"), seed, 20 if change else 50)[0]
    return results


class ShownArm(gymnasium.Env):
    """The simulated arm with absolute joints, which its scripted hand moves, whatever the action.

    Each step is `ticks` at 30 Hz. In a share of the episodes, the arm is `misled` by up to 0.25 rad in each joint.
    """

    observation_space = gymnasium.spaces.Dict(
        {"state": gymnasium.spaces.Box(-np.inf, np.inf, (6,))}
        | dict.fromkeys(CAMERAS, gymnasium.spaces.Box(0, 255, (96, 96, 3), np.uint8))
    )
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, ticks=3, misled=0.0):
        self._ticks, self._misled, self.light = ticks, misled, 1.0

    def reset(self, *, seed=None, options=None):
        from ros_offpolicy.envs.hand import Hand
        from ros_offpolicy.envs.joint_arm_world import JointArmWorld

        super().reset(seed=seed)
        self._world, self._time = JointArmWorld(seed), 0
        self._hand = Hand(self._world, 1 / 60, seed)
        self._error = self.np_random.uniform(-0.25, 0.25, 6) * (self.np_random.random() < self._misled)
        return self._observe(), {}

    def step(self, action):
        for _ in range(2 * self._ticks):
            self._hand.move()
            slipping = self._world.joints()[5] < 1  # the hand would make up for an error during its approach
            self._world.move_joints(self._hand.leader() + slipping * self._error)
            self._world.advance(1 / 60)
        self._time, lifted = self._time + self._ticks, self._world.pose("cube")[2] > 0.06
        return self._observe(), float(lifted), lifted, self._time >= 180 and not lifted, {"is_success": lifted}

    def _observe(self):
        frames = {name: self.light * self._world.picture(name, 96) for name in CAMERAS}
        noisy = {name: frame + self.np_random.normal(0, 3, frame.shape) for name, frame in frames.items()}
        return {"state": np.float32(self._world.joints())} | {k: np.uint8(v.clip(0, 255)) for k, v in noisy.items()}


def shown(env, seeds):
    return (play(env, lambda _: [0.0], seed) for seed in seeds)


def faulty(steps, kind, random):
    """An episode's observations, with a fault of one camera."""
    camera, (down, across) = random.choice(CAMERAS), [(5, 0), (-5, 0), (0, 5), (0, -5)][random.integers(4)]
    for seen, *_ in steps:
        padded = np.pad(seen[camera], [(5, 5), (5, 5), (0, 0)], "edge")
        yield (
            seen
            | {
                "shifted": {camera: padded[5 + down :][:96, 5 + across :][:, :96]},
                "swapped": dict(zip(CAMERAS, (seen[name] for name in CAMERAS[::-1]), strict=True)),
                "covered": {camera: random.normal(20, 3, (96, 96, 3)).astype(np.uint8)},
                "frozen": {camera: steps[0][0][camera]},
            }[kind]
        )


def scene(_, seed, folder):
    """For speed, a step of an ordinary episode is half a second, and stands for 15."""
    env, random = ShownArm(ticks=15, misled=0.3), np.random.default_rng(seed)
    write_transitions(folder, columns([*itertools.chain(*shown(ShownArm(), range(10 * seed, 10 * seed + 10)))]), ARM)
    scenes, spaces = with_latest([], Episodes(folder)), Episodes(folder).spaces()

    def alarms(observations, repeats=1):
        watch, (first, *later) = SceneWatch(None), (Sample.of(seen, spaces) for seen in observations)
        looks = ((sample, "step") for sample in later for _ in range(repeats))
        return any(watch.look([scenes], *look) for look in itertools.chain([(first, "start")], looks))

    results = dict.fromkeys(("false_alarms", "shifted", "swapped", "covered", "frozen"), 0)
    for steps in shown(env, range(1000 * (seed + 1), 1000 * (seed + 1) + 500)):
        results["false_alarms"] += alarms((step[0] for step in steps), 15)
        env.light = random.uniform(0.6, 1.3)
    for steps in shown(ShownArm(), range(1000 * (seed + 1), 1000 * (seed + 1) + 50)):
        for kind in list(results)[1:]:
            results[kind] += alarms(faulty(steps, kind, random))
    return results


def classifier(_, seed, folder):
    episodes = shown(ShownArm(misled=0.7), range(1000 * seed, 1000 * seed + 150))
    write_transitions(folder / "marked", columns([*itertools.chain(*itertools.islice(episodes, 50))]), ARM)
    run("classifier", folder / "marked", "--output", folder / "success.onnx")
    judge = Classifier(folder / "success.onnx", Episodes(folder / "marked").spaces())
    return counts(*zip(*((any(judge(step[3]) for step in steps), steps[-1:]) for steps in episodes), strict=True))


if __name__ == "__main__":
    for name, seed in itertools.product(choose([*TASKS, "scene", "classifier"]), SEEDS):
        with tempfile.TemporaryDirectory() as scratch:
            measure = learn if name in TASKS else globals()[name]
            save(f"cameras_{name}_{seed}", measure(name, seed, Path(scratch)))
