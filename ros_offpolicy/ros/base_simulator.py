"""The simulated base as a ROS node with only standard interfaces: `scan`, `odom`, `cmd_vel`, `clock` and `reset`."""

import array
import math
import sys
from typing import Any

import rclpy
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan
from std_srvs.srv import Trigger

from ros_offpolicy.ros.qos import NEWEST
from ros_offpolicy.ros.simulating import Latency, simulate

_PERIOD = 0.1
_COMMAND_SECONDS = 1.0
"""As a driver should, the base stops by itself when commands cease."""


class BaseSimulator:
    def __init__(self, seed: int | None, late: Latency) -> None:
        from ros_offpolicy.envs.base_world import BEAMS, MAX_RANGE, BaseWorld

        self.node = node = rclpy.create_node("base")
        limits = {"linear.x.min": 0.0, "linear.x.max": 0.5, "angular.z.min": -2.0, "angular.z.max": 2.0}
        node.declare_parameters("", [(f"{name}_velocity", value) for name, value in limits.items()])  # for `init`
        self._world, self._steps = BaseWorld(seed), 0
        self._command, self._commanded_at = (0.0, 0.0), 0
        step = 2 * math.pi / BEAMS
        self._scan = LaserScan(angle_min=-math.pi, angle_max=math.pi - step, angle_increment=step, range_max=MAX_RANGE)
        self._odom, self._clock = Odometry(child_frame_id="base_link"), Clock()
        self._scan.header.frame_id, self._odom.header.frame_id = "base_link", "odom"
        self._scan.header.stamp = self._odom.header.stamp = self._clock.clock
        self._outputs = [
            (node.create_publisher(LaserScan, "scan", NEWEST), self._scan),
            (node.create_publisher(Odometry, "odom", 1), self._odom),
            (node.create_publisher(Clock, "clock", NEWEST), self._clock),
        ]
        node.create_subscription(Twist, "cmd_vel", late(self._on_command), 1)
        node.create_service(Trigger, "reset", self._on_reset)

    def advance(self) -> None:
        self._steps += 1
        expired = (self._steps - self._commanded_at) * _PERIOD > _COMMAND_SECONDS
        self._world.drive(*((0.0, 0.0) if expired else self._command), _PERIOD)
        self._clock.clock.sec, self._clock.clock.nanosec = divmod(self._steps * round(_PERIOD * 1e9), 10**9)
        self._scan.ranges = array.array("f", self._world.scan().tobytes())
        pose, twist = self._odom.pose.pose, self._odom.twist.twist
        pose.position.x, pose.position.y, heading = self._world.pose()
        pose.orientation.z, pose.orientation.w = math.sin(heading / 2), math.cos(heading / 2)
        twist.linear.x, twist.angular.z = self._world.velocity()
        for publisher, message in self._outputs:
            publisher.publish(message)

    def _on_command(self, message: Any) -> None:
        self._command, self._commanded_at = (message.linear.x, message.angular.z), self._steps

    def _on_reset(self, request: Any, response: Any) -> Any:
        self._world.reset()
        self._command, response.success = (0.0, 0.0), True
        return response


if __name__ == "__main__":
    sys.exit(simulate(BaseSimulator, _PERIOD, __doc__))
