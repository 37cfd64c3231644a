"""Noticing a controller that takes its commands and does not move the robot."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from std_msgs.msg import Float64MultiArray

from ros_offpolicy.core.errors import Interrupted

from support.offline import ABSOLUTE, ARRAY, JOINTS, POSE, STEPS, TOOL, TRAJECTORY, Offline, pose


def advice(arm, answer=lambda tick, at, command: at, action=(0.125, 0), ticks=60):
    """The action changes sides every five ticks. `answer` gives the joints after each, which are read with noise."""
    at, noise = np.zeros(2), np.random.default_rng(0)
    for tick in range(ticks):
        arm.place(*noise.normal(at, 1e-4))
        arm.step(np.multiply(action, (-1) ** (tick // 5)))
        at = answer(tick, at, np.array(arm.arrays()[-1]))
    return "".join(arm.actuator.advice())


@pytest.mark.parametrize("action", [STEPS, ABSOLUTE | {"low": -0.5, "high": 0.5}])
def test_an_inactive_controller_is_named_until_it_follows(action):
    arm = Offline(action=action)
    assert not advice(arm, ticks=10)
    assert advice(arm).startswith("arm does not move the robot")
    assert not advice(arm, lambda tick, at, command: command)


def test_a_trajectory_controller_that_does_not_interpolate_moves_only_now_and_then():
    arm = Offline(action=STEPS | {"type": TRAJECTORY["type"]})
    assert "interpolation_method" in advice(arm, lambda tick, at, command: command if tick % 2 else at)


def test_a_cartesian_controller_is_named_too():
    arm = Offline(observations=[TOOL], action=POSE | {"low": [-0.125] * 3, "limits": {"low": -1, "high": 1}})
    arm.hear("tool", pose(Rotation.identity()))
    for _ in range(60):
        arm.step([0, 0, 0.125])
    assert arm.actuator.advice()


def test_an_arm_that_is_slow_or_lags_or_asked_for_little_is_not():
    assert not advice(Offline(action=STEPS), lambda tick, at, command: at + (command - at) / 20)
    late = Offline(action=STEPS)
    assert not advice(late, lambda tick, at, command: (at + late.arrays()[max(0, tick - 2)]) / 2)
    assert not advice(Offline(action=STEPS), action=(0.002, 0))
    assert not advice(Offline(action=STEPS | {"limits": {"low": -0.001, "high": 0.001}}))


def test_neither_is_a_gripper_that_holds_something_nor_a_base_command_that_stays():
    assert not advice(Offline(action=ABSOLUTE | {"stop": "last"}), action=(1, 1))
    script = ARRAY | {"topic": "script", "field": "data", "size": 2}
    arm = Offline(observations=[JOINTS, script], action=STEPS | {"relative_to": "script", "stop": "hold"})
    arm.hear("script", Float64MultiArray(data=[0.0, 0.0]))
    assert not advice(arm, lambda tick, at, command: command)


@pytest.mark.parametrize(("action", "wish"), [(STEPS, [0.125, 0]), (ABSOLUTE, [1, 0])])
def test_joints_that_do_not_change_at_all_under_commands_to_move_are_a_dead_driver(action, wish):
    def run(arm, wish, noise):
        for at in np.random.default_rng(0).normal(0, noise, (15, 2)):
            arm.place(*at)
            arm.step(wish)
            arm.actuator.require_response(0.5)

    run(Offline(action=action), [0, 0], noise=0)
    run(Offline(action=action), wish, noise=1e-4)
    with pytest.raises(Interrupted, match="did not change at all in 1 s of commands on arm"):
        run(Offline(action=action), wish, noise=0)
