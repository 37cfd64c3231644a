"""A policy node on a RosRobot."""

from benchmarks.tasks import constant_policy
from ros_offpolicy.core.spaces import Spaces

TOPICS = "ros_offpolicy/Topics-v0"


def write_policy(path, robot, speed, **changes):
    env = robot.env(**changes)
    spaces = Spaces.of(env.observation_space, env.action_space, env.unwrapped.offpolicy_interface)
    env.close()
    path.write_bytes(constant_policy(spaces, [speed, 0]))
    return path


def deploy(fleet, robot, options=None, **settings):
    settings.setdefault("policy", fleet.folder / "p.onnx")
    if not (fleet.folder / "p.onnx").exists():
        write_policy(fleet.folder / "p.onnx", robot, 0.25)
    options = robot.options(reward=None, reset={"service": "reset"}, max_episode_steps=3) | (options or {})
    return fleet.start("deploy", env=TOPICS, env_kwargs=options, **settings)
