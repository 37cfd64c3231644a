"""A base policy that answers only when the test lets it, on real DDS."""

import array
import queue

import numpy as np
import pytest
from geometry_msgs.msg import Twist
from sensor_msgs.msg import Image

from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.make_env import make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.policies import Policies
from ros_offpolicy.robot.safety import Safety

from support import bases
from support.data import settings
from support.deploying import TOPICS
from support.processes import wait_until


@pytest.fixture
def driven(robot, monkeypatch):
    """Gives a function that takes one step, and the safety chain."""
    monkeypatch.setattr(bases, "ANSWERS", queue.SimpleQueue())
    monkeypatch.setattr(bases, "ASKED", [])

    def make(base=None, **options):
        source = "support.bases:prompted"
        chosen = settings(
            env=TOPICS,
            env_kwargs=robot.options(**options),
            base_policy={"source": source, "timeout": 600} | (base or {}),
        )
        agents = make_agents(chosen, None, Placement(safety := Safety(), "/", has_node=False))
        robot._cleanup.callback(agents.env.close)
        policy, actor = Policies(chosen, agents, safety).load(source), Actor(agents, safety, real_time=True)
        return lambda: actor.act(policy)[0], safety

    return make


def test_it_holds_still_when_the_queue_runs_dry_and_a_stop_ends_the_wait(robot, driven):
    step, safety = driven()
    bases.ANSWERS.put([[0.25, 0]] * 4)
    for _ in range(4):
        step()
    waiting = robot.in_background(step)
    wait_until(lambda: robot.speeds()[-2:-1] and robot.speed == 0 and 0.25 in robot.speeds())
    safety.stop()
    assert waiting().info["interrupted"] == "an emergency stop"
    bases.ANSWERS.put([[0.5, 0]] * 9)  # to the observation from before the stop
    bases.ANSWERS.put([[0.125, 0]] * 9)
    safety.release()
    assert step().action[0] == 0.125
    wait_until(lambda: robot.speed == 0.125)
    assert 0.5 not in robot.speeds()


def test_a_person_steers_without_waiting_for_it(robot, driven):
    steering = Twist()
    steering.linear.x = 0.375
    robot.publish("teleop", Twist, lambda: steering)
    step, _ = driven(teleop={"topic": "teleop", "timeout": 60})
    assert [step().info["override"] for _ in range(5)] == [True] * 5


def test_a_wrapper_that_repeats_actions_never_sends_the_one_that_stood_in_for_a_person(robot):
    env = robot.started().unwrapped
    env.human_action = lambda: np.float32([0.125, 0])
    assert not env.offpolicy_wait(lambda: True, 0)
    env.step([0.5, 0])
    env.human_action = lambda: None
    assert env.step([0.5, 0])[4]["interrupted"]
    wait_until(lambda: robot.speeds()[-1:] == [0])
    assert 0.5 not in robot.speeds()


def test_it_gets_a_cameras_frames_at_its_own_size(robot, driven):
    pixels = np.arange(8 * 12 * 3).reshape(8, 12, 3).astype(np.uint8)
    frame = Image(height=8, width=12, step=36, encoding="rgb8", data=array.array("B", pixels.tobytes()))
    robot.publish("eye", Image, lambda: frame)
    camera = {"topic": "eye", "type": "sensor_msgs/msg/Image", "size": [2, 2], "crop": [0, 0, 4, 4]}
    step, _ = driven({"image_size": [8, 12]}, observations=[camera])
    bases.ANSWERS.put([[0, 0]] * 9)
    assert len(step().observation) == 12 and np.array_equal(bases.ASKED[0], pixels)
