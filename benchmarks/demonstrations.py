"""Learning Meta-World's tasks from a few demonstrations. `python -m benchmarks.demonstrations [CASE:TASK...]`

ten: ten demonstrations and 15,000 steps. three: three and 30,000. failures: ten, and five that fail. dense: ten, with
Meta-World's rewards. sac, xqc: ten, with that algorithm. late: ten on a robot that is two steps late, and `history: 2`
in training. Nothing else is set. The final policy and a plain clone of the
same demonstrations each play the same 50 new episodes. TRANSITIONS shortens the runs.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.common import SEEDS, choose, query, save, train
from benchmarks.metaworld_tasks import Task, demonstrate, score
from ros_offpolicy import Policy

TASKS = ("pick-place", "box-close", "assembly", "coffee-push", "stick-pull")
CASES = ("ten", "three", "failures", "dense", "sac", "xqc", "late")


def clone(episodes, seed):
    """2x256 with LayerNorm and dropout, for 2,000 steps, on observations that are scaled by their spread."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    seen, done = (torch.tensor(np.array([step[i] for steps in episodes for step in steps])) for i in (0, 1))
    mean, spread = seen.mean(0), seen.std(0).clamp(min=0.05)
    layers = [(nn.Linear(size, 256), nn.LayerNorm(256), nn.Dropout(0.2), nn.ReLU()) for size in (len(mean), 256)]
    network = nn.Sequential(*layers[0], *layers[1], nn.Linear(256, 4), nn.Tanh())
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for rows in torch.randint(len(seen), (2000, 128)):
        optimizer.zero_grad()
        (network((seen[rows] - mean) / spread) - done[rows]).square().mean().backward()
        optimizer.step()
    scaling = nn.Linear(len(mean), len(mean))
    scaling.load_state_dict({"weight": torch.diag(1 / spread), "bias": -mean / spread})
    return nn.Sequential(scaling, network).eval().requires_grad_(False)


def acting(network):
    return lambda observation: network(torch.tensor(observation)).numpy()


def fifths(run):
    """The success rate in each fifth of the training episodes."""
    marks = np.array(query(run, "SELECT success FROM episodes WHERE NOT evaluation"), float)
    return [round(float(part.mean()), 2) for part in np.array_split(marks, 5)]


def measure(case, task, seed, folder):
    settings = {"env": "benchmarks.metaworld_tasks:Task", "env_kwargs": {"task": task, "dense": case == "dense"}}
    settings["env_kwargs"]["latency"] = 2 * (case == "late")
    shown = demonstrate(folder / "shown", settings, seed, 3 if case == "three" else 10, 5 * (case == "failures"))
    transitions = int(os.environ.get("TRANSITIONS", 30_000 if case == "three" else 15_000))
    settings |= {"demonstrations.runs": str(folder / "shown"), "total_transitions": transitions, "seed": seed}
    settings["history"] = settings["env_kwargs"]["latency"]
    started = time.monotonic()
    train(folder / "run", settings | {"threads": 1} | ({"algorithm": case} if case in ("sac", "xqc") else {}))
    seconds, env = round(time.monotonic() - started), Task(**settings["env_kwargs"])
    final, steps = score(env, Policy.load(folder / "run/policy.onnx"), seed)
    return {
        "clone": score(env, acting(clone(shown, seed)), seed)[0] if case in ("ten", "three") else None,
        "final": final,
        "fifths": fifths(folder / "run"),
        "steps": steps,
        "demonstrated_steps": round(float(np.mean(list(map(len, shown)))), 1),
        "seconds": seconds,
    }


if __name__ == "__main__":
    for name in choose([f"{case}:{task}" for case in CASES for task in TASKS]):
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                save(f"demonstrations_{name.replace(':', '_')}_{seed}", measure(*name.split(":"), seed, Path(folder)))
