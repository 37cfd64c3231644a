"""The learner and a robot's decision, beside SB3 and SBX. `python -m benchmarks.speed [NAME...]`"""

import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.common import COMMAND, ROOT, SEEDS, choose, namespace, query, released, save, train, words
from benchmarks.peers import score
from ros_offpolicy import Policy
from ros_offpolicy.core import transition, wire
from ros_offpolicy.core.loading import with_overrides
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.policies.export import Exporter
from ros_offpolicy.learner.threads import configure_torch
from ros_offpolicy.learner.timing import TimedUpdates
from ros_offpolicy.learner.training import Training
from ros_offpolicy.robot.agents import OneAgent
from ros_offpolicy.robot.link import Link
from ros_offpolicy.robot.loop import collect
from ros_offpolicy.robot.reporter import Reporter
from ros_offpolicy.robot.safety import Safety

PEERS = os.environ.get("PEERS", "sbx sb3").split()
CORES = os.sched_getaffinity(0)
PENDULUM = gymnasium.make("Pendulum-v1")
SPACES = Spaces.of(PENDULUM.observation_space, PENDULUM.action_space)


def peer(function, *arguments):
    python = os.environ.get("SBX_PYTHON", sys.executable) if "sbx" in arguments else sys.executable
    line = [python, "-m", "benchmarks.peers", function, json.dumps(arguments)]
    return json.loads(subprocess.run(line, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def filled(robots=1, transitions=2000, reward=None, **values):
    settings = with_overrides({"env": "Pendulum-v1", "threads": 1}, values)
    configure_torch(settings)
    training, random = Training(settings, SPACES), np.random.default_rng(0)
    rows = np.zeros(transitions // robots, transition.record_type(SPACES))
    rows["duration"], rows["step"] = 1, np.arange(len(rows))
    for column in (
        rows["observation"]["observation"],
        rows["next_observation"]["observation"],
        rows["action"],
        rows["reward"],
    ):
        column[:] = random.uniform(-1, 1, column.shape)
    if reward is not None:
        rows["reward"] = reward
    for robot in range(robots):
        training.absorb(Arrival(f"r{robot}", robot, transition.Transitions(rows, {}), np.arange(len(rows)), None))
    return training


def our_updates(algorithm, width, seed, count):
    network = {"hyperparameters.policy_kwargs.net_arch": [width, width]} if width else {}
    network |= (
        {"algorithm": "sac", "hyperparameters.use_sde": True} if algorithm == "gsde" else {"algorithm": algorithm}
    )
    training = filled(seed=seed, **network)
    turns = TimedUpdates(training, Pacing(1, 0, 10**6))
    warm = time.perf_counter() + 1  # as the peers get a warm-up; it includes timing each way
    while time.perf_counter() < warm:
        turns.take(20, robots_can_wait=False)
    started, end = time.perf_counter(), training.updates + count
    while owed := end - training.updates:
        turns.take(min(20, owed), robots_can_wait=False)
    return count / (time.perf_counter() - started)


def updates():
    """On one core, with a batch of 256. The median of the seeds. `ours` has the default settings."""
    os.sched_setaffinity(0, {max(CORES)})
    results = {}
    for algorithm, width, count in (("sac", 256, 400), ("sac", 64, 1000), ("droq", 256, 400)):
        rates = defaultdict(list)
        for seed in SEEDS:
            arguments = algorithm, width, seed, count
            rates["ours"].append(our_updates(*arguments))
            for name in ("sbx", "sb3") if algorithm == "sac" else ("sbx",):
                rates[name].append(peer("updates", name, *arguments))
        results[f"{algorithm} {width}x{width}"] = {name: statistics.median(found) for name, found in rates.items()}
    os.sched_setaffinity(0, CORES)
    return results


def more_updates():
    """As `updates`: gSDE at 64x64 beside SB3's, and XQC's defaults beside SAC's."""
    os.sched_setaffinity(0, {max(CORES)})
    rates = defaultdict(list)
    for seed in SEEDS:
        for name, width, count in (("gsde", 64, 1000), ("xqc", None, 600), ("sac", 256, 300)):
            rates[name].append(our_updates(name, width, seed, count))
        rates["sb3_gsde"].append(peer("updates", "sb3", "gsde", 64, seed, 400))
    os.sched_setaffinity(0, CORES)
    return rates


class Predicting:
    def __init__(self, path):
        self._policy = Policy.load(path)

    def predict(self, observations, **_):
        return np.array([self._policy(observation) for observation in observations]), None


def whole_run():
    """From the command to its exit, on all cores."""

    results = defaultdict(list)
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            train(Path(folder), {"env": "Pendulum-v1", "robots": 4, "total_transitions": 10_000, "seed": seed})
            seconds = time.perf_counter() - started
            results["ours"].append({"seconds": seconds, "mean_return": score(Predicting(f"{folder}/policy.onnx"))})
        for library in PEERS:
            started = time.perf_counter()
            mean_return, scoring = peer("whole_run", library, seed, 10_000, len(CORES))
            results[library].append({"seconds": time.perf_counter() - started - scoring, "mean_return": mean_return})
    return results


def solved():
    """From the command to its exit, once the last 20 training episodes of Pendulum have a mean return of -200."""
    results = defaultdict(list)
    for seed, name in itertools.product(SEEDS, ("ours", *PEERS)):
        with tempfile.TemporaryDirectory() as folder:
            started, ours = time.perf_counter(), {"config": "pendulum", "target_return": -200, "seed": seed}
            steps = train(folder, ours)["transitions"] if name == "ours" else peer("solved", name, seed, len(CORES))
            results[name].append({"seconds": round(time.perf_counter() - started, 1), "transitions": steps})
    return results


_STOPWATCH = """
import os, time
def observer():
    from ros_offpolicy.learner.training import Training
    update = Training.update
    def first(*arguments):
        update(*arguments)
        Training.update = update
        open(os.path.join(os.path.dirname(__file__), "first"), "w").write(str(time.monotonic()))
    Training.update = first
"""


def start():
    """Seconds from the command to the first update, and until its policy is stored, in turns with the last release."""
    results = defaultdict(list)
    with released() as tree:
        subprocess.run([sys.executable, "-m", "compileall", "-q", tree, ROOT / "ros_offpolicy"], check=True)
        for seed, (name, source) in itertools.product(SEEDS, {"released": tree, "now": ROOT}.items()):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "stopwatch.py").write_text(_STOPWATCH)
                given = {"env": "Pendulum-v1", "robots": 4, "seed": seed, "observers": ["stopwatch:observer"]}
                line = [*COMMAND, "train", *words(given | {"run_dir": f"{folder}/run", "namespace": namespace()})]
                variables, started = os.environ | {"PYTHONPATH": f"{source}:{folder}"}, time.monotonic()
                with subprocess.Popen(line, cwd=source, env=variables, stdout=subprocess.DEVNULL) as job:
                    while not query(f"{folder}/run", "SELECT 1 FROM policies WHERE updates") and job.poll() is None:
                        time.sleep(0.05)
                    results[f"{name} stored"].append(round(time.monotonic() - started, 2))
                    results[name].append(round(float(Path(folder, "first").read_text()) - started, 2))
                    job.send_signal(signal.SIGINT)
    return results


def peak():
    """GFLOP a second on one core: of default SAC's update, and of nothing but its largest product."""
    os.sched_setaffinity(0, {max(CORES)})
    a, results = np.ones((256, 256), np.float32), defaultdict(list)
    for seed in SEEDS:
        results["update"].append(our_updates("sac", 256, seed, 400) * 0.54)  # 16 such products, and the small ones
        started = time.perf_counter()
        for _ in range(3000):
            a @ a
        results["product"].append(3000 * 2 * 256**3 / 1e9 / (time.perf_counter() - started))
    os.sched_setaffinity(0, CORES)
    return results


class Instant(gymnasium.Env):
    """Costs nothing, and ends the loop after some steps."""

    observation_space, action_space = SPACES.observation, SPACES.action

    def __init__(self, safety, steps):
        self._safety, self._left, self._result = safety, steps, (np.zeros(3, np.float32), 0.0, False, False, {})

    def reset(self, *, seed=None, options=None):
        return self._result[0], {}

    def step(self, action):
        self._left -= 1
        if not self._left:
            self._safety.close()
        return self._result


def decision():
    """Microseconds of CPU for one turn of the acting loop with default SAC: infer, sample, check, record, hand over."""
    training, safety, steps = filled(), Safety(), 20_000
    link = Link(training.settings, "r", wire.Hello(spaces=SPACES.describe(), real_time=True), print, time.monotonic)
    link.reply = wire.Reply(run="", session="")
    link.policy = Policy(Exporter(training.acting()).export(1))
    training.settings.learner_timeout = float("inf")
    started = time.process_time()
    agents = OneAgent(Instant(safety, steps))
    collect(training.settings, agents, link, Reporter(agents, link), safety)
    return {"ours": (time.process_time() - started) / steps * 1e6, "sb3_predict": peer("predict") * 1e6}


def sampling():
    """Microseconds for a batch of 256."""
    results = {}
    for robots, transitions in ((1, 100_000), (64, 100_000), (1, 1_000_000)):
        feed, times = filled(robots, transitions).batches, []
        for _ in range(3000):
            started = time.perf_counter()
            feed.sample(256)
            times.append(time.perf_counter() - started)
        results[f"{robots} robots, {transitions} transitions"] = statistics.median(times) * 1e6
    return results


if __name__ == "__main__":
    CASES = {
        case.__name__: case for case in (updates, more_updates, decision, sampling, whole_run, solved, start, peak)
    }
    for name in choose(CASES):
        save(f"speed_{name}", CASES[name]())
