"""Pendulum with actions four steps late. `python -m benchmarks.latency [0] [4]`, for those values of `history`."""

import tempfile

from benchmarks.common import SEEDS, choose, evaluate, save, train

if __name__ == "__main__":
    for history in choose(["0", "4"]):
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as run:
                late = {"env": "benchmarks.tasks:Late", "env_kwargs.steps": 4, "history": history}
                train(run, late | {"config": "pendulum", "seed": seed, "threads": 1})
                save(f"latency_{history}_{seed}", evaluate(run, 100)["mean_return"])
