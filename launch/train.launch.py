"""The learner and all local robots. With no arguments, the Pendulum demo."""

from launch import LaunchDescription

from ros_offpolicy_launch import describe


def generate_launch_description() -> LaunchDescription:
    return describe(
        "train", ["env", "algorithm", "robots", "total_transitions", "seed", "run_dir", "resume", "use_sim_time"]
    )
