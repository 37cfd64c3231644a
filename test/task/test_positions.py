"""Absolute joint positions are safe with default settings. The commands that the robot gets are the judge."""

import numpy as np
import pytest

from benchmarks.motion import motion
from ros_offpolicy.core.errors import Interrupted, SettingsError

from support.common_arm import ACTION, NAMES, STEP, OfflineArm, jumps
from support.offline import ARRAY, GRIP, JOINTS, POSE, STEPS, TOOL, TRAJECTORY, Offline


@pytest.mark.parametrize("kind", [ARRAY["type"], TRAJECTORY["type"]])
def test_each_start_of_motion_is_a_ramp_from_the_measured_pose(kind):
    arm = OfflineArm(-1.2, 1.2, 0.3, action=ACTION | {"type": kind})
    for _ in range(20):
        arm.tick([0, 0, 0.3])
    assert arm.commands() == pytest.approx(np.linspace([-1.14, 1.14, 0.3], [0, 0, 0.3], 20), abs=1e-5)
    arm.halt()
    arm.place(0.6, 0, 0.3)
    arm.tick([0, 0, 0.3])
    assert arm.commands()[-1] == pytest.approx([0.54, 0, 0.3])


def test_an_arm_that_is_folded_just_outside_its_bounds_ramps_in_and_one_far_outside_stays():
    arm = OfflineArm(0, -1.95, 0)
    arm.tick([0, 0, 0])
    assert arm.commands()[0] == pytest.approx([0, -1.89, 0])
    with pytest.raises(Interrupted, match=r"'lift' resting at -2.5"):
        OfflineArm(0, -2.5, 0).tick([0, 0, 0])


@pytest.mark.parametrize(
    ("options", "demonstrated", "step"),
    [
        ({}, None, STEP),
        ({}, [0.03, 0.09, 0.05], [0.03, 0.09, 0.05]),
        ({}, [0, 0.09, 0.05], [0.012, 0.09, 0.05]),
        ({"max_action_change": 0.2}, [0.03, 0.09, 0.05], [0.2] * 3),
        ({"action": ACTION | {"rate_limit": False}}, [0.03, 0.09, 0.05], [1.8] * 3),
    ],
)
def test_a_policys_speed(options, demonstrated, step):
    arm = OfflineArm(0, 0, 0, **options)
    arm.actuator.set_speed(demonstrated and np.array(demonstrated))
    arm.tick([1.8, 1.8, 1.8])
    assert arm.commands()[0] == pytest.approx(step)


def test_a_policy_that_flips_in_each_tick_does_not_shake_the_arm():
    arm = OfflineArm(0, 0, 0.9)
    for tick in range(120):
        arm.tick(np.array([1, -1, 1.8]) * (-1) ** tick)
    assert motion([arm.commands()])[2] < 1 / 5


@pytest.mark.parametrize(
    ("changes", "stop"),
    [({}, [0.06, 0, 0.1]), ({"grippers": []}, [0.06, 0, 0.4]), ({"grippers": ["pan", "gripper"]}, [0.12, 0, 0.1])],
)
def test_a_stop_keeps_the_grip_and_holds_the_other_joints_where_they_are(changes, stop):
    arm = OfflineArm(0, 0, 0.1, action=ACTION | changes)
    arm.stall = 0.4
    arm.tick([1, 0, 0.1])
    arm.step([1, 0, 0.1])
    arm.halt()
    assert arm.commands()[-1] == pytest.approx(stop)


def test_the_grip_also_lasts_through_the_ramp_after_a_stop():
    arm = OfflineArm(0, 0, 0.1)
    arm.stall = 0.4
    arm.tick([0, 0, 0.1])
    arm.halt()
    arm.tick([0, 0, 0.1])
    assert arm.commands()[:, 2] == pytest.approx([0.1] * 3)


def test_the_table_gives_each_number_one_kind_speed_and_stop():
    drive = {"topic": "cmd_vel", "type": "geometry_msgs/msg/Twist", "fields": ["linear.x"], "low": -1, "high": 1}
    arm = Offline(observations=[JOINTS, JOINTS | {"joints": NAMES, "name": "other"}], action=[STEPS, ACTION, drive])
    table = [(channel.kind, channel.relative, channel.stop) for channel in arm.actuator.channels]
    positions = [("position", True, "hold")] * 2 + [("position", False, "hold")] * 2
    assert table == [*positions, ("gripper", False, "last"), ("velocity", False, "zero")]
    assert arm.actuator.channels.policy_change == pytest.approx([np.inf, np.inf, 0.18, 0.18, 0.09, np.inf])


@pytest.mark.parametrize(
    "action", [ACTION, POSE | {"relative_to": None, "fields": ["pose.position.x"]}, GRIP | {"topic": "rail"}]
)
def test_a_position_that_nothing_measures_is_refused_unless_its_controller_limits_the_speed(action):
    with pytest.raises(SettingsError, match=r"first command could throw it.*`rate_limit: false`"):
        Offline(observations=[TOOL], action=[action, GRIP]).actuator.require_ramps()
    Offline(observations=[TOOL], action=action | {"rate_limit": False}).actuator.require_ramps()


@pytest.mark.parametrize("seed", range(20))
def test_the_limit_holds_through_any_order_of_events(seed):
    """A stop sends the arm nowhere, and nobody but the leader's hand moves it faster than the policy's speed."""
    random, hand = np.random.default_rng(seed), 0.02
    arm = OfflineArm(*random.uniform(0, 1.8, 3), reset={"home": [0, 0, 0.9], "speed": 0.6})
    limit, leader, direction = STEP, random.uniform(0, 1.8, 3), np.zeros(3)
    arm.tick(arm.at, leader)
    for _ in range(150):
        event = random.choice(["stop", "moved by hand", "reset", "policy", "take over", "hand back", "lead", "rest"])
        if event in ("stop", "moved by hand", "reset"):
            arm.halt()
            assert arm.commands()[-1] == pytest.approx(arm.at, abs=1e-6)
        if event == "moved by hand":
            arm.place(*random.uniform(-1.8, 1.8, 2), arm.at[2])
        elif event == "reset":
            start, sent = arm.at, len(arm)
            arm.go_home(lambda: arm.place(*arm.commands()[-1]))
            assert jumps([start, start, *arm.commands()[sent:]]).max() <= 0.6 / 30 + 1e-5
            arm.halt()
            arm.person.forget()
            leader = random.uniform(0, 1.8, 3)
        elif event == "policy":
            limit = random.uniform(0.015, 0.09, 3)
            arm.actuator.set_speed(limit)
        elif event in ("take over", "hand back"):
            getattr(arm.person, event.replace(" ", "_"))()
        elif event in ("lead", "rest"):
            direction = random.uniform(-hand, hand, 3) * (event == "lead")
        for _ in range(random.integers(1, 8)):
            before, leader = arm.at, leader + direction
            who = arm.tick(random.uniform(-3, 3, 3), leader)
            most = limit if who == "policy" else hand + STEP / 5
            assert (np.abs(arm.commands()[-1] - before) <= most + 1e-5).all(), (event, who)
        arm[:] = arm[-1:]


@pytest.mark.parametrize("by_leader", [False, True])
def test_a_gripper_that_was_opened_during_a_stop_does_not_snap_shut(by_leader):
    arm = OfflineArm(0, 0, 0.1, demonstrator=by_leader)
    arm.stall = 0.4
    arm.tick([0, 0, 0.1], [0, 0, 0])
    arm.halt()
    arm.place(0, 0, 1.2)
    arm.tick([0, 0, 0.1])
    assert arm.commands()[-1][2] == pytest.approx(1.2 if by_leader else 1.17)
