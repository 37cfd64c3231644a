"""Going home."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from std_msgs.msg import Float64MultiArray

from ros_offpolicy.core.errors import Interrupted, SettingsError

from support.offline import ABSOLUTE, ARRAY, JOINTS, POSE, STEPS, TOOL, Offline, pose

SERVER = {"server": "hand", "type": "test_msgs/action/NestedMessage", "fields": ["nested_field.float64_value"]}
SERVER |= {"low": 0, "high": 1}
DRIVE = {"topic": "cmd_vel", "type": "geometry_msgs/msg/Twist", "fields": ["linear.x"], "low": 0, "high": 1}
LEVEL = Rotation.identity()


def home(*at, **more):
    return {"home": list(at), "speed": 0.625, "tolerance": 0.001, **more}


def obeying(arm):
    return lambda: arm.place(*arm.arrays()[-1])


def test_it_is_a_straight_line_at_the_given_speed():
    arm = Offline(0.5, 0.25, reset=home(0, 0, 0.5))
    arm.go_home(obeying(arm))
    assert arm.arrays() == [pytest.approx([x, x / 2]) for x in np.arange(7, -1, -1) / 16] + arm.arrays()[8:]
    assert len(arm.arrays()) <= 9 and {message.data for message in arm.sent("grip")} == {0.5}


def test_it_keeps_to_max_action_change():
    arm = Offline(0.25, 0, action=ABSOLUTE, max_action_change=0.0625, reset=home(0, 0, speed=9))
    arm.go_home(obeying(arm))
    assert [command[0] for command in arm.arrays()[:4]] == pytest.approx([0.1875, 0.125, 0.0625, 0])


def test_a_blocked_joint_is_named_and_never_led_by_more_than_a_step():
    arm = Offline(0.25, 0, reset=home(0, 0, 0.5, timeout=3))
    with pytest.raises(Interrupted, match=r"after 3 s: a\+arm of arm is at 0.25, not 0"):
        arm.go_home()
    assert min(command[0] for command in arm.arrays()) == 0.125


def test_a_gripper_gets_one_goal_whose_end_is_awaited():
    arm = Offline(0.5, 0, action=[STEPS, SERVER], reset=home(0, 0, 1))
    arm.step([0, 0, 0])
    arm.go_home(lambda: (obeying(arm)(), arm.now > 2 and arm.outcomes.update(hand="succeeded")))
    assert [goal.nested_field.float64_value for goal in arm.sent("hand")] == [0, 1] and arm.now > 2
    arm.outcomes["hand"] = "aborted"
    with pytest.raises(Interrupted, match="the goal of hand was aborted"):
        arm.go_home()


def test_it_follows_the_measured_joints_and_not_another_controller():
    script = ARRAY | {"topic": "script", "field": "data", "size": 2}
    residual = STEPS | {"relative_to": "script", "joints": ["a", "b"], "stop": "hold"}
    arm = Offline(0.25, 0.25, observations=[JOINTS, script], action=residual, reset=home(0.5, 0.5))
    arm.hear("script", Float64MultiArray(data=[-1.0, -1.0]))
    arm.go_home(obeying(arm))
    assert np.min(arm.arrays()) > 0.25 and arm.arrays()[-1] == [0.5, 0.5]
    with pytest.raises(SettingsError, match="may be another controller's command"):
        Offline(observations=[script], action=residual, reset=home(0.5, 0.5))


@pytest.mark.parametrize("topic", ["nominal", "script/target_frame", "tool_target"])
def test_it_follows_the_measured_pose_once_it_is_told_which_that_is(topic):
    options = {
        "observations": [TOOL | {"topic": topic, "name": "script"}, TOOL],
        "action": POSE | {"relative_to": "script", "low": [-0.125] * 3, "limits": {"low": 0, "high": 1}},
    }
    with pytest.raises(SettingsError, match=r"reset.measured_by"):
        Offline(**options, reset=home(0, 0, 0.75))
    arm = Offline(**options, reset=home(0, 0, 0.75, measured_by="tool"))
    arm.hear(topic, pose(LEVEL))
    arm.hear("tool", pose(LEVEL, 0, 0, 0.5))
    arm.go_home(lambda: arm.hear("tool", arm[-1][1]))
    assert [message.pose.position.z for _, message in arm][:4] == [0.5625, 0.625, 0.6875, 0.75]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reset": home(0.75, 0, 0)}, r"\[0.75, 0.0\] is outside the limits of arm"),
        ({"reset": home(0, 0)}, "needs 3 numbers"),
        ({"action": DRIVE, "reset": home(0)}, "cmd_vel must be a position"),
        ({"action": ABSOLUTE | {"joints": ["c", "d"]}, "reset": home(0, 0)}, "a position that is observed"),
        ({"action": ABSOLUTE | {"stop": "zero"}, "reset": home(0, 0)}, "with `stop: hold`"),
    ],
)
def test_wrong_settings(changes, message):
    with pytest.raises(SettingsError, match=message):
        Offline(**changes)
