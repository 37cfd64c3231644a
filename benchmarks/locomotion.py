"""Learning from 30,000 transitions, with each algorithm's defaults. `python -m benchmarks.locomotion [NAME...]`

A name is ALGORITHM-TASK-ROBOTS, such as xqc-Hopper-4. The final policy plays 10 new episodes. The runs stay in
benchmarks/results/locomotion, for `ros-offpolicy report`; one that is finished is not run again.
LEARNING_STARTS replaces the default warm-up.
"""

import json
import os
import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common import RESULTS, SEEDS, choose, evaluate, save, train

TASKS = ("HalfCheetah-4", "Hopper-4", "Walker2d-4", "HalfCheetah-1")
NAMES = [f"{algorithm}-{task}" for algorithm in ("xqc", "sac") for task in TASKS]


def score(name, seed):
    folder, (algorithm, task, robots) = RESULTS / f"locomotion/{name}-{seed}", name.split("-")
    if not (folder / "score.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        given = {"env": f"{task}-v4", "algorithm": algorithm, "robots": int(robots), "total_transitions": 30_000}
        if "LEARNING_STARTS" in os.environ:
            given["hyperparameters.learning_starts"] = int(os.environ["LEARNING_STARTS"])
        train(folder, given | {"seed": seed, "threads": 1})
        (folder / "score.json").write_text(json.dumps(evaluate(folder, 10)))
    return json.loads((folder / "score.json").read_text())["mean_return"]


if __name__ == "__main__":
    with ThreadPoolExecutor(int(os.environ.get("JOBS", os.cpu_count()))) as pool:
        jobs = {name: [pool.submit(score, name, seed) for seed in SEEDS] for name in choose(NAMES)}
        for name, own in jobs.items():
            returns = [job.result() for job in own]
            save(f"locomotion_{name}", {"mean": statistics.fmean(returns), "returns": returns})
