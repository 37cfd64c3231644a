"""`init` on graphs as real drivers have them. The first test reads a live one."""

import re
import sys

import numpy as np
import pytest
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, JointState, Joy

from ros_offpolicy import Failure, SettingsError
from ros_offpolicy.core.loading import parse_yaml, with_overrides
from ros_offpolicy.core.model import validate
from ros_offpolicy.ros.init.choices import Choosing
from ros_offpolicy.ros.init.survey import Controller, Stream, Survey
from ros_offpolicy.ros.init.urdf import Limits, limits_in
from ros_offpolicy.ros.init.writing import settings_file
from ros_offpolicy.task.options import TaskOptions
from ros_offpolicy.task.task import Task

ARRAY, TRAJECTORY = "std_msgs/msg/Float64MultiArray", "trajectory_msgs/msg/JointTrajectory"
JOINTS = ["pan", "elbow", "gripper"]


def urdf(joints=JOINTS):
    joint = '<joint name="{}" type="revolute"><limit lower="-1" upper="2" velocity="2"/></joint>'
    return f"<robot>{''.join(map(joint.format, joints))}</robot>"


def stream(topic, message, hertz=50, node="/driver"):
    kind = f"{type(message).__module__.partition('.')[0]}/msg/{type(message).__name__}"
    return Stream(topic, kind, [node], message, [0, 1 / hertz, 2 / hertz])


def states(topic, joints=JOINTS, **more):
    return stream(topic, JointState(name=sorted(joints), position=[0.25 * i for i in range(len(joints))]), **more)


def controller(node, joints=JOINTS, state="active", kind=ARRAY, **parameters):
    return Controller(
        f"{node}/commands", kind, node, {"joints": joints, "interface_name": "position"} | parameters, state
    )


def camera(topic, encoding="rgb8", hertz=30):
    frame = Image(height=480, width=640, encoding=encoding, step=640 * 3, data=bytes(480 * 640 * 3))
    return stream(topic, frame, hertz)


def arm(*streams, controllers=(), **more):
    more.setdefault("descriptions", {"/robot_description": urdf()})
    return Survey([states("/joint_states"), *streams], [controller("/arm"), *controllers], **more)


def written(survey, arm=None, cameras=None, leader=None, answer=0):
    return settings_file(Choosing(survey, lambda question, answers: answer).robot(arm, cameras, leader))


def options(survey, **given):
    """Those of a file that the settings and the task accept."""
    kwargs = with_overrides(parse_yaml(written(survey, **given), ""), {}).env_kwargs
    Task(validate(TaskOptions, kwargs)).actuator.require_ramps()
    return kwargs


@pytest.mark.processes
def test_the_simulated_base_needs_no_edit_and_no_file_is_overwritten(fleet, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", "57")
    assert "Start the robot's driver" in fleet.do("init", status=1) and not (fleet.folder / "robot.yaml").exists()
    simulator = fleet.spawn(sys.executable, "-m", "ros_offpolicy.ros.base_simulator")
    simulator.wait_until(lambda: fleet.start("init").popen.wait() == 0)
    assert "FAIL" not in fleet.do("check", config="robot.yaml", policy="learner")
    text = (fleet.folder / "robot.yaml").read_text()
    assert "high: [0.5, 2.0]" in text and "topic: /scan" in text
    assert "never overwritten" in fleet.do("init", status=2) and (fleet.folder / "robot.yaml").read_text() == text


def test_an_arm_has_its_controllers_order_its_limits_and_its_pose_and_each_value_says_whence():
    found = options(survey := arm(states("/leader/joint_states"), camera("/wrist_camera/image_raw", hertz=15)))
    assert found["action"]["joints"] == JOINTS and found["reset"]["home"] == [0.5, 0, 0.25]
    assert [found["action"][key] for key in ("low", "high", "max_speed")] == [[-1] * 3, [2] * 3, [2] * 3]
    assert found["observations"][1] | {"name": "wrist", "size": [96, 128]} == found["observations"][1]
    assert (found["rate"], found["teleop"]["topic"], found["success"]) == (15, "/leader/joint_states", "manual")
    assert all("# " in line for line in written(survey).splitlines() if not line.endswith(":"))


def test_a_rated_speed_only_ever_slows_a_policy():
    actuator = Task(validate(TaskOptions, options(arm()))).actuator
    assert actuator.channels.policy_change * 30 == pytest.approx(0.5)
    for shown, limit in ((1.0, 1.0), (9.0, 2.0)):
        actuator.set_speed(np.full(3, shown / 30))
        assert actuator.channels.policy_change * 30 == pytest.approx(limit)
    actuator = Task(validate(TaskOptions, options(arm()) | {"max_action_change": 1})).actuator
    assert actuator.channels.policy_change * 30 == pytest.approx(2)


def test_what_it_cannot_know_must_be_filled_in():
    text = written(arm(descriptions={"/robot_description": "<robot"}))
    assert "no robot_description" in text
    with pytest.raises(SettingsError, match=r"env_kwargs\.action\.low\.0.*replace FILL_IN"):
        with_overrides(parse_yaml(text, ""), {})
    base = Survey([stream("/odom", Odometry())], [Controller("/cmd_vel", "geometry_msgs/msg/Twist", "/base")])
    assert "high: [FILL_IN, FILL_IN]" in written(base)


def test_of_two_arms_the_likeliest_is_taken_and_the_other_is_listed():
    sides = [f"/{side}" for side in ("leader", "left", "right")]
    survey = Survey([states(f"{side}/joint_states") for side in sides], [controller(f"{side}/arm") for side in sides])
    survey.descriptions = {f"{side}/robot_description": urdf() for side in sides}
    assert re.search("took /left/arm/commands .* /right/arm/commands.* --arm", written(survey))
    for given in ({"arm": "right/arm/commands"}, {"answer": 1}):
        assert options(survey, **given)["observations"][0]["topic"] == "/right/joint_states"
    with pytest.raises(SettingsError, match="did you mean '/right/arm/commands'"):
        written(survey, arm="/rihgt/arm/commands")


def test_only_an_active_position_controller_is_taken():
    others = [controller("/idle", state="inactive"), controller("/fast", interface_name="velocity")]
    survey = arm()
    survey.controllers = [*others, *survey.controllers]
    assert options(survey)["action"]["topic"] == "/arm/commands"
    survey.controllers = others
    with pytest.raises(Failure, match=r"set_controller_state idle active.*takes velocity, not positions"):
        written(survey)


def test_the_drivers_own_joints_are_preferred_and_a_gripper_gets_its_own_entry():
    survey = arm(states("/franka/joint_states", JOINTS[:2]), states("/hand/joint_states", JOINTS[2:]))
    survey.streams[0].nodes = ["/joint_state_publisher"]
    survey.controllers = [controller("/arm", JOINTS[:2], kind=TRAJECTORY), controller("/hand", JOINTS[2:])]
    found = options(survey)
    assert [entry["topic"] for entry in found["observations"]] == ["/franka/joint_states", "/hand/joint_states"]
    assert [entry["stop"] for entry in found["action"]] == ["hold", "last"] and len(found["reset"]["home"]) == 3


def test_each_colour_camera_is_taken_once():
    topics = ["/top/color/image_raw", "/top/color/image_rect_color", "/side/image_raw"]
    survey = arm(*map(camera, topics), camera("/top/depth/image_raw", "16UC1"))
    assert [entry["name"] for entry in options(survey)["observations"][1:]] == ["side", "top"]
    assert [entry["topic"] for entry in options(survey, cameras=topics[1:2])["observations"][1:]] == topics[1:2]


def test_a_real_robots_service_called_reset_is_left_alone_and_a_gamepad_is_not_guessed():
    survey = arm(stream("/joy", Joy(axes=[0.0] * 8)), triggers=["/reset"])
    assert "service" not in options(survey)["reset"] and "teleop" not in options(survey)
    assert "# teleop: {topic: /joy" in written(survey)


def test_names_from_the_graph_stay_text():
    names = ["a: b # c", "no", "1e3", "x]\nautostart: true", "ünï\u2028", "*z"]
    survey = Survey([states("/joint_states", names, node="/n\nenv: evil")], [controller("/arm", names)])
    values = parse_yaml(written(survey), "")
    assert values["env_kwargs"]["action"]["joints"] == names and values.keys() == {
        "env",
        "topic_namespace",
        "env_kwargs",
    }


def test_limits_in_a_description():
    text = """<robot><joint name="free" type="continuous"><limit velocity="1" lower="0" upper="0"/></joint>
      <joint name="narrow" type="revolute"><limit lower="-3" upper="3" velocity="0"/></joint>
      <ros2_control><joint name="narrow"><command_interface name="position">
        <param name="min">-1</param><param name="max">9</param></command_interface></joint></ros2_control></robot>"""
    assert limits_in(text) == {"free": Limits(None, None, 1), "narrow": Limits(-1, 3, None)}


def test_another_arms_joints_are_never_taken_for_its_own():
    follower = arm(states("/leader/joint_states"))
    follower.controllers[0].topic = "/leader/commands"
    assert options(follower)["observations"][0]["topic"] == "/joint_states"
    with pytest.raises(Failure, match="no topic gives the positions"):
        written(
            Survey([states("/right/joint_states")], [controller("/left/arm"), controller("/right/arm")]),
            "left/arm/commands",
        )


def test_somebody_elses_simulator_does_not_make_a_robot_one():
    survey = arm(stream("/sim/clock", Clock()), triggers=["/reset", "/sim/reset"])
    survey.streams[0].message.header.stamp.sec = 1_800_000_000
    assert (
        not {"use_sim_time", "command_timeout"} & options(survey).keys() and "service" not in options(survey)["reset"]
    )


def test_an_array_is_not_assumed_to_hold_positions_but_a_trajectory_is():
    survey = arm()
    survey.controllers = [controller("/custom", interface_name=None)]
    assert "stop: FILL_IN" in written(survey)
    survey.controllers = [controller("/custom", kind=TRAJECTORY, interface_name=None, command_interfaces=["effort"])]
    assert options(survey)["action"]["stop"] == "hold"


def test_two_publishers_of_one_topic_and_two_grippers():
    shared = Stream("/joint_states", "sensor_msgs/msg/JointState", ["/a", "/b"])
    for names in [JOINTS[:2], ["left_finger", "right_finger"]] * 3:
        shared.hear(states("", names).message)
    grippers = [controller(f"/{side}_gripper", [f"{side}_finger"]) for side in ("left", "right")]
    survey = Survey(
        [shared], [controller("/right_arm", JOINTS[:2]), *grippers], {"/d": urdf([*JOINTS, "right_finger"])}
    )
    assert options(survey)["observations"][0]["joints"] == [*JOINTS[:2], "right_finger"] and len(shared.times) == 3
