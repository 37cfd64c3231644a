"""What each of the learner's ways of saving time gains on a whole run. `python -m benchmarks.ways [NAME...]`

A figure is the updates a second of a Pendulum run with four robots, from the command to its exit.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict

from benchmarks.common import SEEDS, choose, save, train

RUN = {"env": "Pendulum-v1", "robots": 4, "total_transitions": 2000, "updates_per_transition": 1, "time_limit": 30}
THREADS = {"one thread": {"threads": 1}, "all cores": {"threads": len(os.sched_getaffinity(0))}}


def without_graphs():
    """An observer, since those are made in the learner before it builds its algorithm."""
    from ros_offpolicy.learner.algorithms import tuned

    tuned.GraphedSAC = tuned.updates.TunedSAC


def ways_of(algorithm):
    general = {"general update": {"tuned_update": False}}
    in_torch = {"no graphs": {"observers": ["benchmarks.ways:without_graphs"]}} if algorithm == "sac" else {}
    return general | in_torch | THREADS


def in_turns(ways, beside=contextlib.nullcontext):
    results = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as shown:
        train(shown, RUN | {"updates_per_transition": 0})
        taught = {"demonstrations.runs": [shown], "pretrain_updates": 100}
        for seed in SEEDS:
            for algorithm in ("sac", "droq", "xqc", "apprentice"):
                given = RUN | {"algorithm": algorithm, "seed": seed} | (taught if algorithm == "apprentice" else {})
                for name, way in ({"default": {}} | ways(algorithm)).items():
                    with tempfile.TemporaryDirectory() as folder, beside():
                        started = time.perf_counter()
                        updates = train(folder, given | way)["updates"]
                        results[algorithm][name].append(round(updates / (time.perf_counter() - started), 1))
    return results


@contextlib.contextmanager
def busy_loop():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as loop:
        try:
            yield
        finally:
            loop.kill()


def quiet():
    return in_turns(ways_of)


def busy():
    """Beside another program that wants a whole core."""
    return in_turns(lambda _: THREADS, busy_loop)


if __name__ == "__main__":
    CASES = {case.__name__: case for case in (quiet, busy)}
    for name in choose(CASES):
        save(f"ways_{name}", CASES[name]())
