"""Improving a controller that works half of the time. `python -m benchmarks.base_policy [NAME...]`

Each run has 15,000 steps, no demonstrations, and no setting but `base_policy`. The base and the final policy each play
the same 50 new episodes. MAX_CORRECTION bounds the correction, and TRANSITIONS shortens the runs.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import SEEDS, choose, evaluate, query, save, train
from benchmarks.demonstrations import clone
from benchmarks.metaworld_tasks import demonstrate
from ros_offpolicy import read_transitions

SCRIPTS = ("pick-place", "coffee-push", "push", "peg-insert-side", "hammer")


def settings_of(name, seed, folder):
    if name == "pendulum":
        return {"env": "Pendulum-v1", "base_policy": "benchmarks.tasks:weak_swing"}
    settings = {"env": "benchmarks.metaworld_tasks:Task", "env_kwargs": {"task": name}}
    if name in SCRIPTS:
        return settings | {"base_policy": f"benchmarks.metaworld_tasks:{name.replace('-', '_')}"}
    network = clone(demonstrate(folder / "shown", settings, seed), seed)
    torch.onnx.export(network, (torch.zeros(1, 21),), folder / "clone.onnx", verbose=False)
    return settings | {"base_policy": str(folder / "clone.onnx")}


def measure(name, seed, folder):
    settings, run = settings_of(name, seed, folder), folder / "run"
    bound = (
        {"base_policy.max_correction": float(os.environ["MAX_CORRECTION"])} if "MAX_CORRECTION" in os.environ else {}
    )
    train(
        run,
        settings
        | bound
        | {"seed": seed, "threads": 1, "total_transitions": int(os.environ.get("TRANSITIONS", 15_000))},
    )
    column, key = ("total_reward", "mean_return") if name == "pendulum" else ("success", "success_rate")
    scores, data = np.array(query(run, f"SELECT {column} FROM episodes"), float), read_transitions(run)
    first = data["step"] == 0
    return {
        "base": evaluate(settings["base_policy"], 50, f"config:={run}/config.yaml")[key],
        "final": evaluate(run, 50)[key],
        "fifths": [round(float(part.mean()), 2) for part in np.array_split(scores, 5)],
        "episodes": {kind: int(data[kind][first].sum()) for kind in ("base", "probe")} | {"all": len(scores)},
    }


if __name__ == "__main__":
    for name in choose([*SCRIPTS, "box-close", "pendulum"]):
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                save(f"base_policy_{name}_{seed}", measure(name, seed, Path(folder)))
