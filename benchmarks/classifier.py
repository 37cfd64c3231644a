"""Success classifiers on Meta-World. `python -m benchmarks.classifier [CASE:TASK...]`

agree: a classifier from 50 marked episodes, against the simulator on 100 new ones. The episodes are a noisy script's,
of which some drift to one side. reward: ten demonstrations and 15,000 steps with only that classifier as the reward,
scored by the simulator's success. camera:lift is `agree` on the simulated arm, from a camera through ResNet-18.
That needs the extra `sim`, whose MuJoCo is newer than the one that Meta-World pins.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import SEEDS, choose, run, save, train, words
from benchmarks.metaworld_tasks import KEYS, NOISE, Task, demonstrate, play, score
from benchmarks.tasks import CameraLift
from ros_offpolicy import Episodes, Policy, write_transitions
from ros_offpolicy.core.classifier import Classifier
from ros_offpolicy.core.spaces import Spaces

TASKS = ("pick-place", "box-close", "assembly", "coffee-push", "stick-pull")


def mixed(task, seed, count):
    env, random = Task(task), np.random.default_rng(seed)
    env.reset(seed=seed)
    drifts = [np.append(random.normal(0, random.choice([0, 0.25]), 3), 0) for _ in range(count)]
    return [play(env, lambda _, drift=drift: env.scripted() + drift + random.normal(0, NOISE, 4)) for drift in drifts]


def store(folder, episodes, settings):
    columns = zip(*(step for steps in episodes for step in steps), strict=True)
    arrays = dict(zip(KEYS, columns, strict=True))
    for side in ("observation", "next_observation") if isinstance(episodes[0][0][0], dict) else ():
        arrays[side] = {key: [seen[key] for seen in arrays[side]] for key in arrays[side][0]}
    write_transitions(folder, arrays, settings)


def agreement(file, episodes):
    classifier = Classifier(file, Spaces.of(Task.observation_space, Task.action_space))
    return counts([any(classifier(step[3]) for step in steps) for steps in episodes], episodes)


def counts(said, episodes):
    said, true = np.array(said), np.array([steps[-1][-1] for steps in episodes])
    return {"successes": int(true.sum()), "false": int((said & ~true).sum()), "misses": int((true & ~said).sum())}


def lifts(seed, count, **options):
    """Half of them aim up to 5 cm beside the cube."""
    env, random = CameraLift(**options), np.random.default_rng(seed)
    env.reset(seed=seed)
    errors = [np.append(random.uniform(-0.05, 0.05, 2) * random.integers(2), 0) for _ in range(count)]
    return [play(env, lambda _, error=error: env.scripted(error) + random.normal(0, NOISE, 4)) for error in errors]


def camera(seed, folder):
    """From the front camera's features alone."""
    run("encoder", "--output", folder / "encoder.onnx")
    episodes, settings = (
        lifts(seed, 150),
        {"env": "benchmarks.tasks:CameraLift", "encoder": str(folder / "encoder.onnx")},
    )
    store(folder / "marked", episodes[:50], settings)
    store(folder / "new", episodes[50:], settings)
    run("classifier", folder / "marked", "--keys", "front", "--output", folder / "success.onnx")
    new = Episodes(folder / "new")
    classifier = Classifier(folder / "success.onnx", new.spaces())
    said = [classifier.probabilities(new.read(e["id"])["next_observation"]).max() > classifier.threshold for e in new]
    return counts(said, episodes[50:])


def measure(case, task, seed, folder):
    if case == "camera":
        return camera(seed, folder)
    settings, file = {"env": "benchmarks.metaworld_tasks:Task", "env_kwargs": {"task": task}}, folder / "success.onnx"
    episodes = mixed(task, seed, 150 if case == "agree" else 50)
    store(folder / "marked", episodes[:50], settings)
    run("classifier", folder / "marked", "--output", file)
    if case == "agree":
        return agreement(file, episodes[50:])
    demonstrate(folder / "shown", settings, seed)
    settings |= {"success.classifier": file}
    run("import", folder / "shown", *words(settings | {"run_dir": folder / "scored"}))
    train(
        folder / "run",
        settings | {"demonstrations.runs": folder / "scored", "total_transitions": 15_000, "seed": seed, "threads": 1},
    )
    return {"final": score(Task(task), Policy.load(folder / "run/policy.onnx"), seed)[0]}


if __name__ == "__main__":
    for name in choose([f"{case}:{task}" for case in ("agree", "reward") for task in TASKS] + ["camera:lift"]):
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                save(f"classifier_{name.replace(':', '_')}_{seed}", measure(*name.split(":"), seed, Path(folder)))
