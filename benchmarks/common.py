"""Running the product as a user would, and keeping what was measured."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks/results"
SEEDS = range(int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("SEEDS", 3)))
COMMAND = [sys.executable, "-m", "ros_offpolicy"]
os.environ.setdefault("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")


def words(settings):
    """Settings as `key:=value` arguments."""
    return [
        f"{key}:={value if isinstance(value, str | Path) else json.dumps(value)}" for key, value in settings.items()
    ]


def namespace():
    return f"bench_{uuid.uuid4().hex[:8]}"


def run(*arguments):
    done = subprocess.run([*COMMAND, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{arguments} ended with {done.returncode}:\n{done.stderr[-3000:]}")
    return done.stdout


def train(run_dir, settings):
    """Returns the run's summary."""
    run("train", *words({"run_dir": run_dir, "namespace": namespace(), **settings}))
    return json.loads((Path(run_dir) / "summary.json").read_text())


def evaluate(target, episodes, *settings):
    return json.loads(run("evaluate", target, "--episodes", episodes, f"namespace:={namespace()}", *settings))


@contextlib.contextmanager
def released():
    """The tree of the last release, or of the git revision in RELEASE. Python started there imports it."""
    with tempfile.TemporaryDirectory() as folder:
        tree = subprocess.check_output(["git", "archive", os.environ.get("RELEASE", "b1b806a")], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=tree, check=True)
        yield Path(folder)


def save(name, results):
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(results, indent=2) + "\n")
    print(name, json.dumps(results), flush=True)


def choose(choices):
    """The names given on the command line, or all."""
    if unknown := set(sys.argv[1:]) - set(choices):
        sys.exit(f"unknown: {', '.join(unknown)}; choose from {', '.join(choices)}")
    return sys.argv[1:] or list(choices)


def start(command, settings, prefix=(), environment=None):
    """A job in a process group of its own. Its output goes to benchmarks/results/jobs.log."""
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / "jobs.log").open("a") as log:
        line = [*prefix, *COMMAND, command, *words(settings)]
        return subprocess.Popen(line, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True)


def stop(*jobs):
    for job in jobs:
        job.terminate()
    return [job.wait(90) for job in jobs]


def query(run_dir, sql, *values):
    """No rows, while there is no journal yet."""
    uri = f"{(Path(run_dir) / 'journal.db').as_uri()}?mode=ro"
    with contextlib.suppress(sqlite3.OperationalError), contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
        return db.execute(sql, values).fetchall()
    return []


def stored(run_dir, robot="%"):
    return sum(row[0] for row in query(run_dir, "SELECT transitions FROM sessions WHERE robot LIKE ?", robot))


def successes(run_dir, window=20):
    """When 90% of the latest training episodes first succeeded, the least share since, and each tenth's share."""
    ends, marks = np.array(
        query(run_dir, "SELECT transitions, success FROM episodes WHERE NOT evaluation AND success IS NOT NULL"), float
    ).T
    rates = np.convolve(marks, np.ones(window), "valid") / window
    first = next(iter(np.flatnonzero(rates >= 0.9)), None)
    tenths = np.minimum(9, 10 * ends // ends.max())
    return {
        "transitions_to_90": None if first is None else int(ends[first + window - 1]),
        "least_since": None if first is None else float(rates[first:].min()),
        "by_tenth": [round(float(marks[tenths == i].mean()), 2) for i in np.unique(tenths)],
    }


def wait_until(condition, seconds=300):
    end = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > end:
            raise TimeoutError(f"see {RESULTS / 'jobs.log'}")
        time.sleep(0.2)


def nodes(job):
    return [int(pid) for pid in Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()]


def memory(job):
    """The resident megabytes of each of a job's nodes, by its last argument."""
    sizes = {}
    for pid in nodes(job):
        name = Path(f"/proc/{pid}/cmdline").read_text().strip("\0").split("\0")[-1]
        sizes[name] = round(
            int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6, 1
        )
    return sizes
