"""The simulated arm with absolute joint positions, as a ROS node. Its leader arm lies at rest, and publishes."""

import math
import sys
from typing import Any

import rclpy
from geometry_msgs.msg import PoseStamped
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64MultiArray, String
from std_srvs.srv import Trigger

from ros_offpolicy.envs.manipulation import LIFTED
from ros_offpolicy.ros.qos import LATCHED, NEWEST
from ros_offpolicy.ros.simulating import Cameras, Latency, simulate

PERIOD = 1 / 60
_PIXELS = 96
_LIVE_SECONDS = 0.1


class JointArmSimulator:
    """The node has the name, the topic and the parameters of a ros2_control controller."""

    def __init__(self, seed: int | None, late: Latency) -> None:
        from ros_offpolicy.envs.hand import Hand
        from ros_offpolicy.envs.joint_arm_world import JOINTS, JointArmWorld, description

        self.node = node = rclpy.create_node("forward_position_controller")
        node.declare_parameters("", [("joints", JOINTS), ("interface_name", "position")])
        self.world = JointArmWorld(seed)
        self.hand = Hand(self.world, PERIOD, seed)
        self._steps = 0
        self._commanded_at = -math.inf
        self._was_reset = False
        self._alphabetical = [JOINTS.index(joint) for joint in sorted(JOINTS)]  # as in many drivers' joint_states
        self._clock, self._cube, self._success = Clock(), PoseStamped(), Bool()
        self._state, self._leader = JointState(name=sorted(JOINTS)), JointState(name=sorted(JOINTS))
        for message in (self._state, self._leader, self._cube):
            message.header.stamp, message.header.frame_id = self._clock.clock, "base_link"
        self._outputs = [
            (node.create_publisher(JointState, "joint_states", 1), self._state),
            (node.create_publisher(JointState, "leader/joint_states", 1), self._leader),
            (node.create_publisher(PoseStamped, "object_pose", 1), self._cube),
            (node.create_publisher(Bool, "success", 1), self._success),
            (node.create_publisher(Clock, "clock", NEWEST), self._clock),
        ]
        node.create_publisher(String, "robot_description", LATCHED).publish(String(data=description()))
        self._cameras = Cameras(node, self.world, ("front", "wrist"), _PIXELS)
        node.create_subscription(Float64MultiArray, "~/commands", late(self._on_command), 1)
        node.create_service(Trigger, "reset", self._reset)

    def advance(self) -> None:
        self._steps += 1
        self.world.advance(PERIOD)
        self._clock.clock.sec, self._clock.clock.nanosec = divmod(round(self._steps * PERIOD * 1e9), 10**9)
        self._state.position = self.world.joints()[self._alphabetical].tolist()
        self._leader.position = self.hand.leader()[self._alphabetical].tolist()
        place, turn = self._cube.pose.position, self._cube.pose.orientation
        place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w = self.world.pose("cube")
        self._success.data = place.z > LIFTED
        if self._steps % 2 == 0:
            self._cameras.publish(self._state.header)
        for publisher, message in self._outputs:
            publisher.publish(message)

    def is_live(self) -> bool:
        """Whether an episode is under way, as a person would see it: there has been a reset, and commands come."""
        return self._was_reset and (self._steps - self._commanded_at) * PERIOD < _LIVE_SECONDS

    def _reset(self, request: Any, response: Any) -> Any:
        self.world.reset()
        self.hand.put_back()
        self._commanded_at = -math.inf
        self._was_reset = response.success = True
        return response

    def _on_command(self, message: Any) -> None:
        if len(message.data) == len(self._alphabetical):
            self.world.move_joints(message.data)
            self._commanded_at = self._steps
        else:
            self.node.get_logger().error(f"a command has {len(message.data)} numbers, but the arm has 6 joints")


if __name__ == "__main__":
    sys.exit(simulate(JointArmSimulator, PERIOD, __doc__))
