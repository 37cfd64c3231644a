"""Fleets of real nodes, beside free-running loops and SB3's lock-step. `python -m benchmarks.fleet [NAME...]`

Times come from the environments' own notes. A free-running robot is one whose steps take just their intended time.
Each case is repeated SEEDS times. Step times are not seeded.
"""

import itertools
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.common import SEEDS, choose, namespace, query, save, start, stop, stored, wait_until
from benchmarks.tasks import Timed, read_steps

BASE = {"config": "pendulum", "env": "benchmarks.tasks:Timed", "total_transitions": 10**9}


def observe(robots, seconds, options, **settings):
    """Run a fleet, and return the steps that each robot took in `seconds` once all were training."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        place = {"run_dir": folder / "run", "namespace": namespace(), "env_kwargs": options | {"log": name}}
        job = start("train", BASE | place | {"robots": robots, "hyperparameters.learning_starts": 10} | settings)
        try:
            count = robots if isinstance(robots, int) else len(robots)
            wait_until(
                lambda: query(folder / "run", "SELECT count(*) FROM sessions WHERE transitions > 2") == [(count,)], 600
            )
            time.sleep(2)
            began, newest = time.monotonic(), "SELECT time, updates FROM policies ORDER BY version DESC LIMIT 1"
            before = query(folder / "run", newest)[0]
            time.sleep(seconds)
            passed, updates = np.subtract(query(folder / "run", newest)[0], before)
            sizes = common.memory(job)
        finally:
            stop(job)
        steps = read_steps(folder).values()
        facts = {
            "lost": sum(map(len, steps)) - stored(folder / "run"),
            "updates_per_second": float(updates / passed),
            "robot_megabytes": max(size for node, size in sizes.items() if node.startswith("robot")),
        }
    return [s[(s[:, 0] > began) & (s[:, 0] < began + seconds)] for s in steps], facts


def rate(steps):
    return float(sum((len(s) - 1) / (s[-1, 0] - s[0, 0]) for s in steps))


def of_free_running(steps):
    return float(sum(s[1:, 1].sum() for s in steps) / sum(s[-1, 0] - s[0, 0] for s in steps))


def lockstep(makers, steps):
    """Seconds that SB3's SubprocVecEnv needs for so many steps, with no learning at all."""
    from stable_baselines3.common.vec_env import SubprocVecEnv

    envs = SubprocVecEnv(makers, "fork")
    envs.reset()
    started = time.monotonic()
    for _ in range(steps):
        envs.step(np.zeros((len(makers), 1)))
    seconds = time.monotonic() - started
    envs.close()
    return seconds


def pair():
    """Seconds for 15 steps of 0.1 s, beside a robot whose steps take 1.1 s."""
    steps, _ = observe({"robot_fast": {}, "robot_slow": {"env_kwargs": {"low": 1.1}}}, 5, {"low": 0.1})
    return {
        "ours": 15 / rate([max(steps, key=len)]),
        "lockstep": lockstep([partial(Timed, 0.1), partial(Timed, 1.1)], 15),
    }


def uneven():
    """Eight robots whose actions take from 0.05 to 1.1 s."""
    steps, _ = observe(8, 20, {"low": 0.05, "high": 1.1})
    theirs = 8 * 15 / lockstep([partial(Timed, 0.05, 1.1)] * 8, 15)
    return {"of_free_running": of_free_running(steps), "per_second": rate(steps), "lockstep_per_second": theirs}


def sixteen():
    """Steps of 50 ms, 64x64 networks, one update for each transition."""
    one = rate(observe(1, 5, {"low": 0.05})[0])
    steps, facts = observe(16, 30, {"low": 0.05})
    # Robots may run some hundred transitions ahead of the learner, which must not count as speed.
    ratio = min(rate(steps), facts["updates_per_second"]) / one
    return {"one": one, "sixteen": rate(steps), "updates_per_second": facts["updates_per_second"], "ratio": ratio}


def crowded():
    """The update rate in that fleet when it is owed four times as many, against the update alone."""
    from benchmarks.speed import our_updates

    live = observe(16, 15, {"low": 0.05}, updates_per_transition=4, real_time=True)[1]["updates_per_second"]
    return {"live": live, "of_alone": live / our_updates("sac", 64, 0, 3000)}


def many():
    """Processes at 10 Hz, with a tenth of an update for each transition."""
    robots = int(os.environ.get("ROBOTS", 64))
    steps, facts = observe(robots, 15, {"low": 0.1}, updates_per_transition=0.1)
    learned_from = facts["updates_per_second"] / robots  # of the one update a second that each robot is owed
    return {"robots": robots, "of_free_running": min(of_free_running(steps), learned_from), **facts}


def jitter():
    """The 99th percentile of a 100 Hz robot's period in milliseconds, while 256x256 policies arrive."""
    options, large = {"low": 0.01, "paced": True}, {"hyperparameters.policy_kwargs.net_arch": [256, 256]}
    (ours,), _ = observe(1, 15, options, real_time=True, updates_per_transition=0.5, **large)
    with tempfile.TemporaryDirectory() as folder:
        env = Timed(log=folder, **options)
        env.reset()
        for _ in range(1500):
            env.step(np.zeros(1))
        (bare,) = read_steps(folder).values()
    return {name: float(np.percentile(np.diff(s[:, 0]), 99) * 1e3) for name, s in (("ours", ours), ("bare", bare))}


def intake():
    """Transitions journaled in a second by a learner that does not train, and its CPU once nothing comes."""
    with tempfile.TemporaryDirectory() as name:
        run_dir, space = Path(name), namespace()
        source = {"env": "gymnasium:make_vec", "env_kwargs": {"id": "CartPole-v1", "num_envs": 200}, "algorithm": "dqn"}
        job = start(
            "train", BASE | source | {"robots": 1, "updates_per_transition": 0, "run_dir": run_dir, "namespace": space}
        )
        try:
            wait_until(lambda: stored(run_dir) > 20_000)
            before, started = stored(run_dir), time.monotonic()
            time.sleep(8)
            per_second = (stored(run_dir) - before) / (time.monotonic() - started)
            common.run("control", "pause", "robot_0", f"namespace:={space}")
            time.sleep(3)
            nodes = common.nodes(job)
            ticks = [cpu_ticks(nodes), time.sleep(5) or cpu_ticks(nodes)]
        finally:
            stop(job)
    idle = [(b - a) / os.sysconf("SC_CLK_TCK") / 5 for a, b in zip(*ticks, strict=True)]
    return {"per_second": per_second, "idle_cores": dict(zip(("learner", "robot"), idle, strict=True))}


def cpu_ticks(pids):
    return [sum(map(int, itertools.islice(Path(f"/proc/{pid}/stat").read_text().split(), 13, 15))) for pid in pids]


if __name__ == "__main__":
    CASES = {case.__name__: case for case in (pair, uneven, sixteen, crowded, many, jitter, intake)}
    for case in choose(CASES):
        save(f"fleet_{case}", [CASES[case]() for _ in SEEDS])
