"""The policy node."""

from launch import LaunchDescription

from ros_offpolicy_launch import describe


def generate_launch_description() -> LaunchDescription:
    return describe(
        "deploy", ["policy", "robot", "topic_namespace", "autostart", "dry_run", "stop_when_done", "use_sim_time"]
    )
