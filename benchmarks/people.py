"""Learning from people's demonstrations. `python -m benchmarks.people push-t|door FILE`

FILE is an .npz of Diffusion Policy's Push-T recording, with `state`, `action` and `episode_ends`, or DAPG's
`door-v0_demos.pickle`. The first DEMONSTRATIONS (50) that succeed are given to `train`, with no other setting, for
30,000 steps. The pretrained policy, the final one and a plain clone each play the same 100 new episodes.
TUNED=0 uses the general update, which is the same method in plain torch.
"""

import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import people_tasks
from benchmarks.clone import Clone
from benchmarks.common import SEEDS, save, train
from benchmarks.demonstrations import fifths
from benchmarks.metaworld_tasks import score
from ros_offpolicy import Policy

TASKS = {"push-t": people_tasks.PushT, "door": people_tasks.Door}
COUNT, TUNED = int(os.environ.get("DEMONSTRATIONS", 50)), os.environ.get("TUNED") != "0"


def measure(env, file, seed, folder):
    settings, run = {"env": f"benchmarks.people_tasks:{type(env).__name__}"}, folder / "run"
    people_tasks.write(folder / "shown", shown := list(itertools.islice(env.demonstrations(file), COUNT)), settings)
    settings |= {"demonstrations.runs": str(folder / "shown"), "seed": seed, "threads": 1, "tuned_update": TUNED}
    results = {
        "demonstrated_steps": round(float(np.mean([len(actions) for _, actions in shown])), 1),
        "clone": score(env, Clone(folder / "shown", seed), seed, 100),
    }
    for name, more in {
        "pretrained": {"total_transitions": 1},
        "final": {"total_transitions": 30_000, "resume": True},
    }.items():
        started = time.monotonic()
        train(run, settings | more)
        results[f"{name}_seconds"] = round(time.monotonic() - started)
        results[name] = score(env, policy := Policy.load(run / "policy.onnx"), seed, 100)
    started = time.perf_counter()
    for observation in shown[0][0]:
        policy.run(["actions"], {"observation": observation[None]})
    return results | {
        "chunk_ms": round(1e3 * (time.perf_counter() - started) / len(shown[0][0]), 2),
        "fifths": fifths(run),
    }


if __name__ == "__main__":
    task, recording = sys.argv[1:]
    for number in SEEDS:
        with tempfile.TemporaryDirectory() as scratch:
            name = f"people_{task}_{COUNT}_{number}{'_general' * (not TUNED)}"
            save(name, measure(TASKS[task](), recording, number, Path(scratch)))
