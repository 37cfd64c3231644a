"""What default SAC learns in bfloat16, beside float32. `python -m benchmarks.precision [NAME...]`

The two run at the same time, each learner on one thread. `reacher` needs `pip install "gymnasium[mujoco]"`.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from benchmarks.common import choose, evaluate, save, train
from benchmarks.speed import filled
from ros_offpolicy.learner.algorithms.tuned import has_bfloat16
from ros_offpolicy.learner.pacing import Pacing


def mean_return(settings, seed, bfloat16):
    common = {"robots": 4, "total_transitions": 10_000, "threads": 1, "seed": seed, "bfloat16": bfloat16}
    with tempfile.TemporaryDirectory() as folder:
        train(folder, common | settings)
        return evaluate(folder, 200)["mean_return"]


def final_value(seed, bfloat16):
    """Critics that start at a value of 1,000 go on with a gamma of 0.99, which sums up any bias of an update.

    Both precisions get the same weights, batches and noise, so their values should stay together.
    """
    start = filled(1, 50_000, 1000, seed=seed, bfloat16=False, hyperparameters={"gamma": 1e-6, "learning_rate": 3e-3})
    for _ in range(15):
        start.update(100, Pacing(1, 0, 1))
    given = {"gamma": 0.99, "tau": 0.02, "ent_coef": 0.001}
    training = filled(1, 50_000, 10, seed=seed, bfloat16=bfloat16, hyperparameters=given)
    training.sb3.model.policy.load_state_dict(start.sb3.model.policy.state_dict())
    training.sb3.model.critic_target.load_state_dict(start.sb3.model.critic.state_dict())
    for _ in range(60):
        training.update(100, Pacing(1, 0, 1))
    batch = training.batches.sample(2048)
    return torch.cat(training.sb3.model.critic(batch.observations, batch.actions)).mean().item()


LARGE = {"env": "benchmarks.tasks:scaled_pendulum", "env_kwargs.scale": 100, "total_transitions": 20_000}
CASES = {
    "pendulum": (partial(mean_return, {"env": "Pendulum-v1"}), 5),
    "reacher": (partial(mean_return, {"env": "Reacher-v5"}), 3),
    "large_rewards": (partial(mean_return, LARGE), 3),
    "large_values": (final_value, 2),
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
