"""The simulated arm as a ROS node, with the topics of ros2_control's controllers. It keeps its last command."""

import sys
from typing import Any

import rclpy
from geometry_msgs.msg import Point, PoseStamped
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from std_srvs.srv import Trigger

from ros_offpolicy.ros.qos import LATCHED, NEWEST
from ros_offpolicy.ros.simulating import Cameras, Latency, simulate

PERIOD = 0.05
_CAMERAS, _PIXELS = ("front", "side"), 64
_POSES = {"tool": "cartesian_motion_controller/current_pose", "cube": "object_pose"}


class ArmSimulator:
    def __init__(self, seed: int | None, late: Latency) -> None:
        from ros_offpolicy.envs.arm_world import JOINTS, ArmWorld

        self.node = node = rclpy.create_node("arm", start_parameter_services=False)
        self.world, self._steps = ArmWorld(seed), 0
        self._clock, self._state = Clock(), JointState(name=JOINTS)
        self._poses = {body: PoseStamped() for body in _POSES}
        for message in (self._state, *self._poses.values()):
            message.header.stamp, message.header.frame_id = self._clock.clock, "base_link"
        self._outputs = [
            (node.create_publisher(JointState, "joint_states", 1), self._state),
            *((node.create_publisher(PoseStamped, topic, 1), self._poses[body]) for body, topic in _POSES.items()),
            (node.create_publisher(Clock, "clock", NEWEST), self._clock),
        ]
        self._cameras = Cameras(node, self.world, _CAMERAS, _PIXELS)
        self._target = node.create_publisher(Point, "target", LATCHED)
        node.create_subscription(Float64MultiArray, "forward_position_controller/commands", late(self._on_joints), 1)
        node.create_subscription(PoseStamped, "cartesian_motion_controller/target_frame", late(self._on_pose), 1)
        node.create_subscription(Float64MultiArray, "gripper_controller/commands", late(self._on_gripper), 1)
        node.create_service(Trigger, "reset", self.reset)
        self.reset(None, Trigger.Response())

    def advance(self) -> None:
        self._steps += 1
        self.world.advance(PERIOD)
        self._clock.clock.sec, self._clock.clock.nanosec = divmod(self._steps * round(PERIOD * 1e9), 10**9)
        self._state.position, self._state.velocity = self.world.joints()
        for body, message in self._poses.items():
            place, turn = message.pose.position, message.pose.orientation
            place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w = self.world.pose(body)
        self._cameras.publish(self._state.header)
        for publisher, message in self._outputs:
            publisher.publish(message)

    def reset(self, request: Any, response: Any) -> Any:
        self.world.reset()
        self._target.publish(Point(**dict(zip("xyz", self.world.target.tolist(), strict=True))))
        response.success = True
        return response

    def _on_joints(self, message: Any) -> None:
        if len(message.data) == 4:
            self.world.move_joints(message.data)
        else:
            self.node.get_logger().error(f"a command has {len(message.data)} numbers, but the arm has 4 joints")

    def _on_pose(self, message: Any) -> None:
        self.world.move_tool((message.pose.position.x, message.pose.position.y, message.pose.position.z))

    def _on_gripper(self, message: Any) -> None:
        for opening in message.data[:1]:
            self.world.grip(opening)


if __name__ == "__main__":
    sys.exit(simulate(ArmSimulator, PERIOD, __doc__))
