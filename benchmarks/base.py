"""The simulated examples. `python -m benchmarks.base [velocity] [subgoals] [lockstep]`

velocity, subgoals: train over ROS, then score on 100 new episodes. The velocity policy is also scored under the
policy node; set ACTING_PYTHON to the interpreter of an installation without torch.
lockstep: the subgoal task with the same action times, here and in SB3's lock-step.
"""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.common import RESULTS, ROOT, choose, evaluate, namespace, save, train
from benchmarks.direct_base import subgoals
from ros_offpolicy import Policy, read_transitions
from ros_offpolicy.core.loading import read_config
from ros_offpolicy.envs import navigation

TICK_SECONDS = 0.025  # as in the shipped config: 5 ticks a second, at 8 times real time
TIME_LIMIT = 420
WINDOW = 100


def example(name):
    folder = RESULTS / f"base_{name}_{namespace()}"
    summary = train(folder, {"config": f"base_{name}"})
    durations = read_transitions(folder)["duration"]
    result = {"seconds": summary["wall_seconds"], "transitions": summary["transitions"], **evaluate(folder, 100)}
    result["duration_5_50_95"] = np.percentile(durations, [5, 50, 95]).tolist()
    if name == "velocity":
        result["deployed_success_rate"] = deployed(folder / "policy.onnx")
    save(f"base_{name}", result)


def deployed(policy, episodes=100):
    """Judge from outside, as a person would: reset the simulator, then watch its topics."""
    from nav_msgs.msg import Odometry
    from sensor_msgs.msg import LaserScan
    from std_srvs.srv import Trigger

    from ros_offpolicy.ros.control.remote import Remote
    from ros_offpolicy.ros.qos import NEWEST

    space = namespace()
    words = [f"policy:={policy}", "config:=base_velocity", f"namespace:={space}", f"topic_namespace:=/{space}"]
    node = subprocess.Popen([os.environ.get("ACTING_PYTHON", sys.executable), "-m", "ros_offpolicy", "deploy", *words])
    remote, scans, odoms, successes = Remote(space), [], [], 0
    remote.node.create_subscription(LaserScan, f"/{space}/scan", scans.append, NEWEST)
    remote.node.create_subscription(Odometry, f"/{space}/odom", odoms.append, NEWEST)
    reset = remote.node.create_client(Trigger, f"/{space}/reset")

    def latest():
        return SimpleNamespace(messages={"odom": odoms[-1], "scan": scans[-1]})

    try:
        assert remote.wait(lambda: reset.service_is_ready() and scans and odoms, 60)
        for _ in range(episodes):
            assert remote.wait(reset.call_async(Trigger.Request()).done)
            del scans[:], odoms[:]
            remote.wait(lambda: len(scans) > 1 and len(odoms) > 1)
            remote.wait(lambda: navigation.ended(latest()) or len(odoms) > 200, 60)
            successes += navigation.docked(latest())
    finally:
        node.terminate()
        node.wait()
    return successes / episodes


def seconds_to_90(ends, successes):
    """When 90 of the latest 100 training episodes first were successes."""
    rates = np.convolve(successes, np.ones(WINDOW), "valid") if len(successes) >= WINDOW else np.zeros(0)
    reached = np.flatnonzero(rates >= 0.9 * WINDOW)
    return round(float(ends[reached[0] + WINDOW - 1])) if len(reached) else None


def score(act):
    env, ticks = subgoals(), []
    for seed in range(200):
        observation, total, over = env.reset(seed=10**6 + seed)[0], 0, False
        while not over:
            observation, _, terminated, truncated, info = env.step(act(observation))
            total, over = total + info["duration"], terminated or truncated
        ticks += [total] * info["is_success"]
    return {"success_rate": len(ticks) / 200, "ticks_to_goal": statistics.fmean(ticks or [math.nan])}


def ours(seed):
    settings = {
        "config": "base_subgoals",
        "env": "benchmarks.direct_base:subgoals",
        "env_kwargs": {"tick_seconds": TICK_SECONDS},
        "hyperparameters.env_wrapper": None,
        "total_transitions": 10**6,
        "time_limit": TIME_LIMIT,
        "seed": seed,
    }
    with tempfile.TemporaryDirectory() as folder:
        train(folder, settings)
        data, policy = read_transitions(folder), Policy.load(Path(folder) / "policy.onnx")
    ended = data["terminated"] | data["truncated"]
    reached = seconds_to_90(data["time"][ended] - data["time"].min(), data["success"][ended])
    return {"seconds_to_90": reached, "transitions": len(ended), **score(policy)}


def lockstep(seed):
    import torch
    from stable_baselines3 import SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv

    torch.set_num_threads(1)
    config, ends, successes = read_config("base_subgoals"), [], []
    values = {key: value for key, value in config["hyperparameters"].items() if key != "env_wrapper"}
    envs = make_vec_env(
        subgoals, config["robots"], seed, env_kwargs={"tick_seconds": TICK_SECONDS}, vec_env_cls=SubprocVecEnv
    )
    steps = config["robots"] * config["updates_per_transition"]
    model, started = SAC("MlpPolicy", envs, gradient_steps=steps, seed=seed, **values), time.monotonic()

    def note(variables, _):
        for done, info in zip(variables["dones"], variables["infos"], strict=True):
            if done:
                ends.append(time.monotonic() - started)
                successes.append(info["is_success"])
        return time.monotonic() - started < TIME_LIMIT

    model.learn(10**6, note)
    envs.close()
    result = {"seconds_to_90": seconds_to_90(ends, successes), "transitions": model.num_timesteps}
    return result | score(lambda observation: model.predict(observation, deterministic=True)[0])


def compare():
    results = {}
    for side in (ours, lockstep):
        with ProcessPoolExecutor(3) as pool:  # the robots mostly wait, so three seeds fit side by side
            results[side.__name__] = list(pool.map(side, range(3)))
    save("base_lockstep", results)


if __name__ == "__main__":
    os.chdir(ROOT)
    for name in choose(["velocity", "subgoals", "lockstep"]):
        compare() if name == "lockstep" else example(name)
