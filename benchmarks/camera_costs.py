"""What cameras cost. `python -m benchmarks.camera_costs [rate|large]`

rate: a robot with two 640x480 colour cameras at 30 Hz trains for a minute, from ten demonstrations. The cameras are a
plain rclpy node with a reliable publisher, and the policy sees them at 128x128.
large: a run of STEPS (100,000) with two noisy 128x128 cameras is resumed.
"""

import array
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import RESULTS, ROOT, choose, memory, namespace, save, start, stop, train, wait_until
from benchmarks.metaworld_tasks import columns, play
from benchmarks.tasks import CameraReach
from ros_offpolicy import Episodes, Policy, write_transitions
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.data.importing.new_run import new_run
from ros_offpolicy.robot.agents import OneAgent
from ros_offpolicy.robot.recorder import Recorder

SECONDS, STEPS = int(os.environ.get("CAMERA_SECONDS", 60)), int(os.environ.get("STEPS", 100_000))
CAMERAS = ("front", "wrist")


def film(space):
    import rclpy
    from geometry_msgs.msg import Twist
    from sensor_msgs.msg import Image

    rclpy.init()
    node, random = rclpy.create_node("cameras", namespace=space), np.random.default_rng(0)
    node.create_subscription(Twist, "cmd_vel", lambda _: None, 1)
    for name in CAMERAS:
        view = random.uniform(40, 200, (12, 16, 3)).repeat(40, 0).repeat(40, 1)
        noisy = [np.uint8(view + random.normal(0, 3, view.shape)).tobytes() for _ in range(32)]
        frames = [Image(height=480, width=640, step=1920, encoding="rgb8", data=array.array("B", n)) for n in noisy]

        def publish(publisher=node.create_publisher(Image, name, 5), frames=frames):  # noqa: B008
            frames.append(frames.pop(0))
            frames[0].data[:3] = array.array("B", random.bytes(3))
            frames[0].header.stamp = node.get_clock().now().to_msg()
            publisher.publish(frames[0])

        node.create_timer(1 / 30, publish)
    rclpy.spin(node)


def rate(folder):
    options = {
        "rate": 30,
        "max_episode_steps": 100,
        "observations": [{"topic": name, "type": "sensor_msgs/msg/Image", "size": [128, 128]} for name in CAMERAS],
        "action": {"topic": "cmd_vel", "type": "geometry_msgs/msg/Twist", "fields": ["linear.x"], "low": 0, "high": 1},
        "success": "manual",
    }
    space, random = namespace(), np.random.default_rng(0)
    settings = {"env": "ros_offpolicy/Topics-v0", "env_kwargs": options, "topic_namespace": space, "autostart": True}
    frames, last = random.integers(256, size=(201, 128, 128, 3), dtype=np.uint8), np.arange(200) % 20 == 19
    shown = {"observation": dict.fromkeys(CAMERAS, frames[:-1]), "next_observation": dict.fromkeys(CAMERAS, frames[1:])}
    shown |= {"action": random.random((200, 1)), "truncated": 0 * last}
    write_transitions(folder / "shown", shown | dict.fromkeys(("reward", "terminated", "success"), last), settings)
    code = f"from benchmarks.camera_costs import film; film('/{space}')"
    cameras = subprocess.Popen([sys.executable, "-c", code], cwd=ROOT)
    try:
        settings |= {
            "demonstrations.runs": folder / "shown",
            "pretrain_updates": 100,
            "total_transitions": 30 * SECONDS,
        }
        summary = train(folder / "run", settings)
    finally:
        cameras.kill()
    run, policy = Episodes(folder / "run"), Policy.load(folder / "run/policy.onnx")
    ticks = np.concatenate([run.rows(episode.id, images=False).rows["duration"] for episode in run.all()])
    started = time.perf_counter()
    for frame in frames:
        policy.run(["actions"], dict.fromkeys(CAMERAS, frame[None]))
    return {
        "hertz": round(30 / float(ticks.mean()), 2),
        "ticks_50_90_99_100": np.percentile(ticks, [50, 90, 99, 100]).round(2).tolist(),
        "decision_ms": round(1e3 * (time.perf_counter() - started) / len(frames), 2),
        "updates": summary["updates"],
    }


class NoisyReach(CameraReach):
    _noise = np.random.default_rng(0).normal(0, 3, 2 * 128 * 128 * 3).round().astype(np.int8).view(np.uint8)

    def toward_goal(self, _):
        return 3 * (self._goal - self._tool) + self.np_random.normal(0, 1.5, 3)

    def _observe(self):
        noise = self._noise[self.np_random.integers(128 * 128 * 3) :][: 128 * 128 * 3].reshape(128, 128, 3)
        return {name: view + noise for name, view in super()._observe().items()}


def resumed(given):
    """The job, and the seconds until its replay was rebuilt."""
    (log := RESULTS / "jobs.log").parent.mkdir(exist_ok=True)
    skipped = log.stat().st_size if log.exists() else 0
    job, started = start("train", given | {"resume": True, "total_transitions": 2 * STEPS}), time.monotonic()
    wait_until(lambda: b"resumed at" in log.read_bytes()[skipped:])
    return job, time.monotonic() - started


def large(folder):
    env, given = NoisyReach(), {"env": "benchmarks.camera_costs:NoisyReach", "namespace": namespace()}
    shown = [step for seed in range(10) for step in play(env, env.toward_goal, seed)]
    write_transitions(folder / "shown", columns(shown), given)
    given |= {"run_dir": str(folder / "run"), "demonstrations.runs": str(folder / "shown"), "pretrain_updates": 100}
    agents = OneAgent(env)
    recorder = Recorder(agents.spaces, 1)
    with new_run(load_settings(given), folder / "run") as run:
        for _ in range(STEPS // 50):
            steps = [agents.step(np.float32([env.toward_goal(agents.observe()).clip(-1, 1)]))[0] for _ in range(50)]
            run.add("robot_0", "1", agents.spaces, [recorder.record(step, 1, 0.0, 0.0) for step in steps])
    stop(resumed(given)[0])  # which leaves a checkpoint
    job, seconds = resumed(given)
    time.sleep(30)
    megabytes = max(memory(job).values())
    stop(job)
    disk = (folder / "run/journal.db").stat().st_size
    return {"journal_gb": round(disk / 1e9, 2), "resume_seconds": round(seconds, 1), "learner_mb": megabytes}


if __name__ == "__main__":
    for case in choose(["rate", "large"]):
        with tempfile.TemporaryDirectory() as scratch:
            save(f"camera_{case}", globals()[case](Path(scratch)))
