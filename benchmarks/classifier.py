"""Success classifiers on Meta-World. `python -m benchmarks.classifier [CASE:TASK...]`

agree: a classifier from 50 marked episodes, against the simulator on 100 new ones. The episodes are a noisy script's,
of which some drift to one side. reward: ten demonstrations and 15,000 steps with only that classifier as the reward,
scored by the simulator's success.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import SEEDS, choose, run, save, train, words
from benchmarks.metaworld_tasks import NOISE, Task, columns, demonstrate, play, score
from ros_offpolicy import Policy, write_transitions
from ros_offpolicy.core.classifier import Classifier
from ros_offpolicy.core.spaces import Spaces

TASKS = ("pick-place", "box-close", "assembly", "coffee-push", "stick-pull")


def mixed(task, seed, count):
    env, random = Task(task), np.random.default_rng(seed)
    env.reset(seed=seed)
    drifts = [np.append(random.normal(0, random.choice([0, 0.25]), 3), 0) for _ in range(count)]
    return [play(env, lambda _, drift=drift: env.scripted() + drift + random.normal(0, NOISE, 4)) for drift in drifts]


def store(folder, episodes, settings):
    write_transitions(folder, columns([step for steps in episodes for step in steps]), settings)


def agreement(file, episodes):
    classifier = Classifier(file, Spaces.of(Task.observation_space, Task.action_space))
    return counts([any(classifier(step[3]) for step in steps) for steps in episodes], episodes)


def counts(said, episodes):
    said, true = np.array(said), np.array([steps[-1][-1] for steps in episodes])
    return {"successes": int(true.sum()), "false": int((said & ~true).sum()), "misses": int((true & ~said).sum())}


def measure(case, task, seed, folder):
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
    for name in choose([f"{case}:{task}" for case in ("agree", "reward") for task in TASKS]):
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                save(f"classifier_{name.replace(':', '_')}_{seed}", measure(*name.split(":"), seed, Path(folder)))
