"""Running the product as a user would, and keeping what was measured."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks/results"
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


def evaluate(target, episodes):
    return json.loads(run("evaluate", target, "--episodes", episodes, f"namespace:={namespace()}"))


def save(name, results):
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(results, indent=2) + "\n")
    print(name, json.dumps(results), flush=True)


def choose(choices):
    """The names given on the command line, or all."""
    if unknown := set(sys.argv[1:]) - set(choices):
        sys.exit(f"unknown: {', '.join(unknown)}; choose from {', '.join(choices)}")
    return sys.argv[1:] or list(choices)
