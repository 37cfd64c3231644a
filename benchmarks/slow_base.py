"""A base whose chunks of 50 take 150 to 300 ms, deployed at 30 Hz over DDS. `python -m benchmarks.slow_base [CASE...]`

code: it is Python on the robot. link: it is served, behind a relay that holds each direction back by 50 ms with a
jitter of 20. The arm is a node that is at once where it was sent, and notes when each command arrives. Each chunk is
a few usual steps off the one before. After SECONDS (300), a person moves the leader for ten more.
"""

import asyncio
import os
import re
import subprocess
import threading
import time

import numpy as np
import rclpy
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from benchmarks.common import COMMAND, ROOT, choose, namespace, save, start, stop
from ros_offpolicy.ros.distributions import start_ros

SECONDS, RATE, STEERED_SECONDS = float(os.environ.get("SECONDS", 300)), 30, 10
JOINTS = [f"joint{i}" for i in range(6)]
SOURCE = "benchmarks.slow_base:swaying"
_random = np.random.default_rng(0)


def swaying(observation):
    times = time.time() + np.arange(1, 51)[:, None] / RATE
    time.sleep(_random.uniform(0.15, 0.3))
    return 0.5 * np.sin(times + np.arange(6)) + _random.normal(0, 0.025, 6)


def relayed(port):
    """The port of a relay to that one."""

    async def carry(reader, writer):
        waiting = asyncio.Queue()

        async def deliver():
            while True:
                due, data = await waiting.get()
                await asyncio.sleep(due - time.monotonic())
                writer.write(data)

        delivering = asyncio.create_task(deliver())
        while data := await reader.read(2**16):
            waiting.put_nowait((time.monotonic() + _random.normal(0.05, 0.02), data))
        delivering.cancel()

    async def connected(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer), return_exceptions=True)

    loop = asyncio.new_event_loop()
    relay = loop.run_until_complete(asyncio.start_server(connected, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return relay.sockets[0].getsockname()[1]


def measure(source):
    node, heard, steered_from = rclpy.create_node("arm", namespace=(space := namespace())), [], [np.inf]
    outputs = [node.create_publisher(JointState, topic, 1) for topic in ("joint_states", "leader")]
    node.create_subscription(
        Float64MultiArray, "commands", lambda own: heard.append([time.monotonic(), *own.data]), 100
    )

    def publish():
        leader = [0.3 * np.sin(max(0, time.monotonic() - steered_from[0]))] * 6
        for output, positions in zip(outputs, (heard[-1][1:] if heard else [0.0] * 6, leader), strict=True):
            output.publish(JointState(name=JOINTS, position=positions))

    node.create_timer(0.01, publish)
    state = {"type": "sensor_msgs/msg/JointState"}
    action = {"topic": "commands", "type": "std_msgs/msg/Float64MultiArray", "joints": JOINTS, "stop": "hold"}
    task = {"rate": RATE, "observations": [state | {"topic": "joint_states", "joints": JOINTS}]}
    task |= {"action": action | {"low": -2, "high": 2}, "teleop": state | {"topic": "leader"}, "autostart": True}
    settings = {"env": "ros_offpolicy/Topics-v0", "env_kwargs": task, "namespace": space, "topic_namespace": space}
    robot = start("deploy", settings | {"policy": source})
    while robot.poll() is None and time.monotonic() < steered_from[0] + STEERED_SECONDS:
        rclpy.spin_once(node, timeout_sec=0.1)
        steered_from[0] = heard[0][0] + SECONDS if heard else np.inf
    stop(robot)
    rows = np.array(heard)
    own = rows[rows[:, 0] < steered_from[0]]
    gaps, jumps = np.diff(own[:, 0]) * RATE, np.abs(np.diff(own[RATE:, 1:], axis=0)).max(1)  # after the first ramp
    return {
        "commands": len(own),
        "longest_gap_in_ticks": round(gaps.max(), 2),
        "gaps_over_two_ticks": int((gaps > 2).sum()),
        "largest_jump_in_usual_steps": round(jumps.max() / np.median(jumps), 2),
        "steered_hertz": round((len(rows) - len(own)) / STEERED_SECONDS, 1),
    }


if __name__ == "__main__":
    start_ros()
    for case in choose(["code", "link"]):
        if case == "code":
            save("slow_base_code", measure(SOURCE))
            continue
        with subprocess.Popen([*COMMAND, "serve", SOURCE, "--port", "0"], cwd=ROOT, stdout=subprocess.PIPE) as server:
            try:
                port = int(re.search(rb":(\d+)$", server.stdout.readline())[1])
                save("slow_base_link", measure(f"ws://127.0.0.1:{relayed(port)}"))
            finally:
                server.terminate()
