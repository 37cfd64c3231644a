"""A 640x480 colour camera at 30 Hz beside a 10 Hz robot in training, for five minutes. `python -m benchmarks.camera`

The camera is a plain rclpy node with ROS's default profile and a reliable publisher.
"""

import os
import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.common import namespace, save, train
from ros_offpolicy import read_transitions

SECONDS = int(os.environ.get("CAMERA_SECONDS", 300))
CAMERA = """
import array, sys, rclpy
from geometry_msgs.msg import Twist
from sensor_msgs.msg import Image
from std_msgs.msg import Float64
rclpy.init()
node = rclpy.create_node("camera", namespace=sys.argv[1])
frames, reward = node.create_publisher(Image, "image", 5), node.create_publisher(Float64, "reward", 5)
frame = Image(height=480, width=640, step=1920, encoding="rgb8", data=array.array("B", bytes(921600)))
def publish():
    frame.header.stamp = node.get_clock().now().to_msg()
    frames.publish(frame)
    reward.publish(Float64())
node.create_subscription(Twist, "cmd_vel", lambda _: None, 1)
node.create_timer(1 / 30, publish)
rclpy.spin(node)
"""


def main():
    space = namespace()
    options = {
        "observations": [{"topic": "image", "type": "sensor_msgs/msg/Image", "size": [48, 64]}],
        "action": {"topic": "cmd_vel", "type": "geometry_msgs/msg/Twist", "fields": ["linear.x"], "low": 0, "high": 1},
        "reward": {"topic": "reward"},
    }
    settings = {"env": "ros_offpolicy/Topics-v0", "env_kwargs": options, "topic_namespace": space, "autostart": True}
    settings |= {"total_transitions": 10 * SECONDS, "updates_per_transition": 0.1}
    camera = subprocess.Popen([sys.executable, "-c", CAMERA, f"/{space}"])
    try:
        with tempfile.TemporaryDirectory() as folder:
            train(folder, settings | {"hyperparameters": {"buffer_size": 5000, "batch_size": 32}})
            data = read_transitions(folder)
    finally:
        camera.kill()
    ticks = np.percentile(data["duration"], [50, 99, 100]).round(2).tolist()
    # The end of the run interrupts the last step.
    save(
        "camera",
        {"steps": len(data["step"]), "interrupted": int(data["interrupted"][:-1].sum()), "ticks_50_99_100": ticks},
    )


if __name__ == "__main__":
    main()
