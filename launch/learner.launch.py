"""The learner alone, for robots that are started elsewhere."""

from launch import LaunchDescription

from ros_offpolicy_launch import describe


def generate_launch_description() -> LaunchDescription:
    return describe("learner", ["env", "algorithm", "total_transitions", "seed", "run_dir", "resume", "device"])
