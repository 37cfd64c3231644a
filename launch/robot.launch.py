"""One robot, on any host."""

from launch import LaunchDescription

from ros_offpolicy_launch import describe


def generate_launch_description() -> LaunchDescription:
    return describe("robot", ["robot", "env", "real_time", "topic_namespace", "autostart", "use_sim_time"])
