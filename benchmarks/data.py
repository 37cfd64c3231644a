"""Bags, earlier runs and encoders. `python -m benchmarks.data [NAME...]`"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from benchmarks.common import (
    COMMAND,
    ROOT,
    SEEDS,
    choose,
    evaluate,
    namespace,
    query,
    released,
    run,
    save,
    start,
    successes,
    train,
    words,
)
from ros_offpolicy import read_transitions
from ros_offpolicy.core.loading import read_config

STORE = get_typestore(Stores.ROS2_JAZZY)
BASE_TOPICS = {
    "scan": "sensor_msgs/msg/LaserScan",
    "odom": "nav_msgs/msg/Odometry",
    "clock": "rosgraph_msgs/msg/Clock",
    "cmd_vel": "geometry_msgs/msg/Twist",
}
CAMERAS = {
    "env": "benchmarks.tasks:CameraReach",
    "algorithm": "xqc",
    "threads": 1,
    "hyperparameters": {"gamma": 0.8, "learning_starts": 300, "buffer_size": 50_000},
}


def live_bag(folder):
    """A bag that is recorded beside a run of the simulated base, against that run's journal."""
    from rclpy.qos import QoSProfile, ReliabilityPolicy

    from ros_offpolicy.ros.control.remote import Remote
    from ros_offpolicy.task.fields import interface_type

    space, options = namespace(), read_config("base_velocity")["env_kwargs"]
    given = {"config": "base_velocity", "robots": 1, "namespace": space, "updates_per_transition": 0}
    given["env_kwargs.simulator"] = [*options["simulator"][:-1], 4]
    remote, qos = Remote(space), QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
    with Writer(folder / "bag", version=9, storage_plugin=StoragePlugin.MCAP) as bag:
        for topic, kind in BASE_TOPICS.items():
            own = bag.add_connection(name := f"/{space}/robot_0/{topic}", kind, typestore=STORE)
            remote.node.create_subscription(
                interface_type(kind), name, lambda data, own=own: bag.write(own, time.time_ns(), data), qos, raw=True
            )
        job = start("train", given | {"run_dir": folder / "live", "total_transitions": 600})
        remote.wait(lambda: job.poll() is not None, 600)
    return compare(folder, given)


def compare(folder, given):
    print(run("import", folder / "bag", *words(given | {"run_dir": folder / "imported"})))
    live, imported = (read_transitions(folder / name) for name in ("live", "imported"))
    kept = np.flatnonzero(~live["interrupted"])
    # Random actions are all different, so they pair the transitions.
    ours, theirs = np.nonzero(np.abs(live["action"][kept, None] - imported["action"]).max(2) < 1e-6)
    gaps = {key: np.abs(live[key][kept[ours]] - imported[key][theirs]) for key in ("observation", "next_observation")}
    equal = np.max([gap.max(1) for gap in gaps.values()], 0) < 1e-5
    return {
        "live": len(kept),
        "imported": len(imported["reward"]),
        "paired": len(set(ours)),
        "observations_equal": int(equal.sum()),
        "of_those_rewards_equal": int(np.isclose(live["reward"][kept[ours]], imported["reward"][theirs])[equal].sum()),
        "endings_equal": int((live["terminated"][kept[ours]] == imported["terminated"][theirs]).sum()),
        "largest_gap_in_metres": max(float(gap[:, 24].max()) for gap in gaps.values()),
        "a_sensor_period_in_metres": 0.1 * read_config(given["config"])["env_kwargs"]["action"]["high"][0],
    }


def large_bag(folder):
    """2 GB, or BAG_FRAMES: a 640x480 camera of noise at 30 Hz. This tree and the last release import it in turns."""
    kinds, random = STORE.types, np.random.default_rng(0)
    header = kinds["std_msgs/msg/Header"](kinds["builtin_interfaces/msg/Time"](0, 0), "")
    frames = int(os.environ.get("BAG_FRAMES", 2200))
    pixels = random.integers(0, 256, 480 * 640 * 3 + frames, np.uint8)
    with Writer(folder / "bag", version=9, storage_plugin=StoragePlugin.MCAP) as bag:
        camera = bag.add_connection("/camera", "sensor_msgs/msg/Image", typestore=STORE)
        speed = bag.add_connection("/speed", "std_msgs/msg/Float64", typestore=STORE)
        for i in range(frames):
            image = kinds[camera.msgtype](header, 480, 640, "rgb8", 0, 1920, pixels[i : i + 480 * 640 * 3])
            bag.write(camera, i * 10**9 // 30, STORE.serialize_cdr(image, camera.msgtype))
            if i % 2:
                bag.write(speed, i * 10**9 // 30, STORE.serialize_cdr(kinds[speed.msgtype](0.5), speed.msgtype))
    options = {
        "observations": [{"topic": "camera", "type": camera.msgtype, "size": [128, 128]}],
        "action": {"topic": "speed", "type": speed.msgtype, "low": -1, "high": 1, "stop": "zero"},
    }
    given = words({"env": "ros_offpolicy/Topics-v0", "env_kwargs": options, "run_dir": folder / "run"})
    results = {"gigabytes": sum(path.stat().st_size for path in (folder / "bag").iterdir()) / 1e9}
    with released() as release:
        trees = {"released": release, "now": ROOT}
        turns = [{name: timed_import(folder, tree, given) for name, tree in trees.items()} for _ in range(4)]
    for name in trees:  # the first turn compiles the source and fills the disk cache
        seconds, cpu_seconds, megabytes = np.median([turn[name] for turn in turns[1:]], 0).tolist()
        results[name] = {"seconds": seconds, "cpu_seconds": cpu_seconds, "megabytes": megabytes}
        results[name]["times_real_time"] = frames / 30 / seconds
    return results


def timed_import(folder, tree, given):
    """Seconds, CPU seconds and peak megabytes."""
    started, environment = time.monotonic(), os.environ | {"PYTHONPATH": str(tree)}
    job = subprocess.Popen([*COMMAND, "import", folder / "bag", *given], cwd=tree, env=environment)
    _, status, usage = os.wait4(job.pid, 0)
    seconds = time.monotonic() - started
    assert status == 0
    shutil.rmtree(folder / "run")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def fine_tuning(folder):
    """`reach_her` with `normalize`, then 5,000 more from that run. An evaluator plays 50 episodes every 250."""
    results, given = [], {"config": "reach_her", "hyperparameters.normalize": True, "threads": 1}
    for seed in SEEDS:
        train(first := folder / f"first{seed}", given | {"seed": seed})
        judged = {
            "robots": {"robot": {"count": 4}, "judge": {"role": "evaluator"}},
            "evaluation": {"interval": 250, "episodes": 50},
        }
        train(
            second := folder / f"second{seed}",
            given | judged | {"seed": seed + 100, "initial_policy": first, "total_transitions": 5000},
        )
        rates = [row[0] for row in query(second, "SELECT avg(success) FROM episodes WHERE evaluation GROUP BY policy")]
        results.append({"evaluations": len(rates), "first": rates[0], "least": min(rates), **successes(second)})
    return results


def cameras_keep_up(folder):
    """A 10 Hz robot with two encoded cameras, and default SAC at one update for each transition."""
    run("encoder", "--output", encoder := folder / "resnet18.onnx")
    given = {
        "env": CAMERAS["env"],
        "env_kwargs.seconds": 0.1,
        "real_time": True,
        "encoder": encoder,
        "keep_frames": True,
    }
    train(folder / "run", given | {"total_transitions": 400, "hyperparameters.learning_starts": 50})
    owed = query(folder / "run", "SELECT max(transitions - 50 - updates) FROM policies")[0][0]
    return {"rate": 399 / np.ptp(read_transitions(folder / "run")["time"]), "most_updates_owed": owed}


def cameras_learn(folder):
    run("encoder", "--output", encoder := folder / "resnet18.onnx")
    results = []
    for seed in SEEDS:
        train(own := folder / str(seed), CAMERAS | {"encoder": encoder, "seed": seed, "total_transitions": 6000})
        results.append(successes(own) | {"final": evaluate(own, 100)["success_rate"]})
    return results


if __name__ == "__main__":
    CASES = {case.__name__: case for case in (live_bag, large_bag, fine_tuning, cameras_keep_up, cameras_learn)}
    for name in choose(CASES):
        with tempfile.TemporaryDirectory() as scratch:
            save(f"data_{name}", CASES[name](Path(scratch)))
