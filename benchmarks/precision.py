"""What default SAC learns in bfloat16, beside float32. `python -m benchmarks.precision [NAME...]`

The two run at the same time, each learner on one thread.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from benchmarks.common import choose, evaluate, save, train
from benchmarks.speed import filled
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.tuned import has_bfloat16


def mean_return(settings, seed, bfloat16):
    common = {"robots": 4, "total_transitions": 10_000, "threads": 1, "seed": seed, "bfloat16": bfloat16}
    with tempfile.TemporaryDirectory() as folder:
        train(folder, common | settings)
        return evaluate(folder, 200)["mean_return"]


def learned_value(seed, bfloat16):
    """With a reward of 10 for every step. Any bias of an update is summed a thousand times over.

    Exact updates would reach 10,000 * (1 - exp(-1)), which is 6,321.
    """
    given = {"gamma": 0.999, "tau": 0.05, "ent_coef": 0.01}
    training, values = filled(reward=10, seed=seed, bfloat16=bfloat16, hyperparameters=given), []
    for _ in range(200):
        training.update(100, Pacing(1, 0, 1))
        batch = training.feed.sample(256)
        values.append(torch.cat(training.model.critic(batch.observations, batch.actions)).mean().item())
    return values[19::20]


LARGE = {"env": "benchmarks.tasks:scaled_pendulum", "env_kwargs.scale": 100, "hyperparameters.gamma": 0.999}
CASES = {
    "pendulum": (partial(mean_return, {"env": "Pendulum-v1"}), 5),
    "reacher": (partial(mean_return, {"env": "Reacher-v5"}), 3),
    "large_rewards": (partial(mean_return, LARGE), 3),
    "known_value": (learned_value, 1),
}

if __name__ == "__main__":
    if not has_bfloat16():
        sys.exit("this CPU has no bfloat16")
    for name in choose(CASES):
        measure, seeds = CASES[name]
        with ProcessPoolExecutor(2) as pool:
            runs = {low: [] for low in (False, True)}
            for seed in range(seeds):
                for low, found in runs.items():
                    found.append(pool.submit(measure, seed, low))
        save(
            f"precision_{name}",
            {"bfloat16" if low else "float32": [run.result() for run in found] for low, found in runs.items()},
        )
