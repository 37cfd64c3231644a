"""The simulated arm with absolute joints, over DDS, with default settings. `python -m benchmarks.joint_arm`

Ten lifts are recorded through its leader. It trains for MINUTES (5) of robot time, and the result is evaluated and
deployed. A plain clone of the demonstrations is evaluated too. Then it trains again, with a base policy that is a
script whose aim varies by about 1 cm. All figures are of the commands that the simulator got.
With CAMERAS=1 the policy sees the cube only through the two cameras, and is only trained and evaluated.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import clone
from benchmarks.common import ROOT, SEEDS, evaluate, namespace, save, start, stop, train, words
from benchmarks.motion import motion
from ros_offpolicy.envs.joint_arm_world import joints_for

TRANSITIONS = round(float(os.environ.get("MINUTES", 5)) * 60 * 30)
SPEED = os.environ.get("SPEED", "3")
CAMERAS = bool(os.environ.get("CAMERAS"))
CONFIG = "joint_arm_cameras" if CAMERAS else "joint_arm_lift"
EPISODES = 30


class Misaimed:
    """It gives far targets at once, so only the speed limit keeps it from throwing the arm."""

    def reset(self):
        self._goal, self._stage, self._error = None, 0, np.random.default_rng().normal([0.006, 0, 0], [0.008, 0.008, 0])

    def __call__(self, observation):
        cube = self._goal = observation[6:] if self._goal is None else self._goal
        height, grip = [(0.05, 1.2), (0.003, 1.2), (0.003, 0.1), (0.1, 0.1)][self._stage]
        target = np.append(joints_for(cube[:3] + self._error + (0, 0, height), cube[3]), grip)
        if np.abs(target - observation[:6])[:5].max() < 0.03 and (grip > 1 or observation[5] < 0.45):
            self._stage = min(3, self._stage + 1)
        return target


class Clone(clone.Clone):
    def __init__(self):
        super().__init__(os.environ["SHOWN"])


def watched(log, seed, *variables):
    simulator = [sys.executable, "-m", "benchmarks.watched_joint_arm", "--speed", SPEED, "--seed", str(seed)]
    return {"config": CONFIG, "env_kwargs.simulator": ["env", f"EPISODES={log}", *variables, *simulator]}


def episodes(log):
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def figures(log):
    played = episodes(log)
    lifted, steps = np.array([(episode["lifted"], len(episode["commands"]) - 1) for episode in played]).T
    nine_of_ten = np.flatnonzero(np.convolve(lifted, np.ones(10), "valid") >= 9)
    return {
        "lifted": f"{lifted.sum()}/{len(lifted)}",
        "by_fifth": [round(float(part.mean()), 2) for part in np.array_split(lifted, 5)],
        "minutes_to_9_of_10": round(steps[: nine_of_ten[0] + 10].sum() / 1800, 1) if len(nine_of_ten) else None,
        "median_steps": float(np.median(steps)),
        "median_largest_reversals": np.round(motion([episode["commands"] for episode in played]), 3).tolist(),
    }


def deploy(run, log, seed):
    from std_srvs.srv import Trigger

    from ros_offpolicy.ros.control.remote import Remote

    space = namespace()
    node = start("deploy", watched(log, seed) | {"policy": run, "namespace": space, "topic_namespace": f"/{space}"})
    remote = Remote(space)
    try:
        remote.wait(bool, 10)
        for count in range(EPISODES):
            for service in ("policy/stop", "put_back", "policy/release"):
                assert remote.wait(remote.call(f"/{space}/{service}", Trigger, Trigger.Request()).done, 60)
                remote.wait(bool, 0.3)
            assert remote.wait(lambda count=count: len(episodes(log)) > count, 60)
    finally:
        stop(node)
        remote.close()


def lift(folder, seed):
    logs = {name: folder / f"{name}.jsonl" for name in ("shown", "train", "evaluate", "deploy", "clone", "base")}
    shown = os.environ["SHOWN"] = str(folder / "shown")
    recording = {"role": "demonstrator", "total_episodes": 10, "updates_per_transition": 0}
    train(shown, watched(logs["shown"], seed, "DEMONSTRATE=1") | recording)
    taught = {"seed": seed, "demonstrations.runs": shown, "total_transitions": TRANSITIONS}
    train(folder / "run", watched(logs["train"], 100 + seed) | taught)
    evaluate(folder / "run", EPISODES, *words(watched(logs["evaluate"], 200 + seed)))
    if CAMERAS:
        return {name: figures(logs[name]) for name in ("shown", "train", "evaluate")}
    deploy(folder / "run", logs["deploy"], 300 + seed)
    evaluate("benchmarks.joint_arm:Clone", 10, *words(watched(logs["clone"], 200 + seed)))
    based = {"base_policy": "benchmarks.joint_arm:Misaimed"}
    train(folder / "based", watched(logs["base"], 400 + seed) | taught | based)
    return {name: figures(log) for name, log in logs.items()}


if __name__ == "__main__":
    os.chdir(ROOT)
    for number in SEEDS:
        with tempfile.TemporaryDirectory() as scratch:
            save(f"{CONFIG}_{number}", lift(Path(scratch), number))
