"""The apprentice without each of its parts. `PYTHONPATH=test python -m benchmarks.ablation TASK PART [FILE]`

TASK is push-t or door, with the FILE of `benchmarks.people`; arm; or one of Meta-World's. PART is a key of `WITHOUT`.
The robot and the learner take turns in one process, so a seed repeats exactly.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import metaworld_tasks, people, people_tasks
from benchmarks.common import SEEDS, save
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.learner.algorithms import features
from ros_offpolicy.learner.algorithms.apprentice.algorithm import Apprentice
from ros_offpolicy.learner.algorithms.apprentice.recipe import Recipe
from ros_offpolicy.learner.pacing import Pacing

from support import joint_arm
from support.bases import LockStep
from support.data import settings

WITHOUT = {
    "nothing": {},
    "choice": {"candidates": 1},
    "chunks": {"longest_chunk": 1},
    "stray": {"stray": 0},
    "differences": {},
    "input_noise": {"input_noise": 0.01},
    "advantages": {"advantage_weight": 0},
    "haste": {"haste": 0},
    "patience": {"patient_ticks": 1e9},
    "second_critic": {"critics": 1},
    "averaging": {"averaging": 1},
    "coasting": {"coasting": 0},
    "lasso": {"lasso": 0},
    "trust": {"episodes_to_trust": 1e-9},
}


def demonstrate(task, file, seed, folder):
    """Returns the run's settings."""
    if task in people.TASKS:
        given, env = {"env": f"benchmarks.people_tasks:{people.TASKS[task].__name__}"}, people.TASKS[task]()
        people_tasks.write(folder, list(itertools.islice(env.demonstrations(file), people.COUNT)), given)
        return given | {"total_transitions": 30_000}
    if task == "arm":
        joint_arm.demonstrate(folder, seed)
        kwargs = {"cameras": False, "seed": 100 + seed}
        return {"env": "support.joint_arm:JointArm", "env_kwargs": kwargs, "total_transitions": 9000}
    given = {"env": "benchmarks.metaworld_tasks:Task", "env_kwargs": {"task": task}}
    metaworld_tasks.demonstrate(folder, given, seed)
    return given | {"total_transitions": 15_000}


def measure(task, file, seed, folder):
    given = demonstrate(task, file, seed, folder) | {"demonstrations.runs": str(folder), "seed": seed}
    run = LockStep(chosen := settings(**given))
    while run.training.pretrain():
        pass
    pacing, successes = Pacing(chosen.updates_per_transition, 0, chosen.total_transitions), []
    while pacing.transitions < pacing.total:
        rows = run.play(Exploration(noise_type="normal", noise_std=0.1, greedy_every=10))
        pacing.transitions += len(rows)
        successes.append(float(rows["reward"][-1]))
        while pacing.owed():
            run.training.update(min(16, pacing.owed()), pacing)
    fifths = [100 * float(part.mean()) for part in np.array_split(successes, 5)]
    return {"success": round(np.mean(fifths)), "fifths": list(map(round, fifths))}


if __name__ == "__main__":
    name, part, *recording = sys.argv[1:]
    Apprentice.recipe = Recipe(**WITHOUT[part])
    if part == "differences":
        features._IN_STEP = 0
    for number in SEEDS:
        with tempfile.TemporaryDirectory() as scratch:
            result = measure(name, next(iter(recording), None), number, Path(scratch, "shown"))
        save(f"ablation_{name}_{part}_{number}", result)
