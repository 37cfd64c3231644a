"""Drivers, simulators and tools as they really behave, on real DDS."""

import itertools
import math
import os
import sys

import numpy as np
import pytest
from geometry_msgs.msg import Point, Twist, TwistStamped
from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import ChangeState, GetState
from nav_msgs.msg import Odometry
from rclpy.qos import ReliabilityPolicy
from sensor_msgs.msg import Image, JointState, LaserScan
from sensor_msgs.srv import SetCameraInfo

from ros_offpolicy import Policy, read_transitions
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.loading import read_config
from ros_offpolicy.ros.qos import NEWEST

from support.manual import ROOT
from support.processes import wait_until
from support.ros_robot import PLAN, SPEED, RosRobot

GO = np.float32([0.25, 0])
TOPICS = "ros_offpolicy/Topics-v0"
SCAN = {"topic": "scan", "type": "sensor_msgs/msg/LaserScan", "size": 2, "low": 0, "high": 9}


def test_the_quality_of_service_follows_the_publishers(robot):
    def taken_as():
        return [info.qos_profile.reliability for info in robot.node.get_subscriptions_info_by_topic(topic)]

    topic, frame = f"{robot.namespace}/camera", Image(height=1, width=1, encoding="mono8", data=b"\1")
    robot.publish("camera", Image, lambda: frame, qos=5)
    env = robot.started(observations=[{"topic": "camera", "type": "sensor_msgs/Image", "size": [1, 1], "channels": 1}])
    wait_until(lambda: taken_as() == [ReliabilityPolicy.RELIABLE], 60)
    robot.publish("camera", Image, lambda: Image(height=1, width=1, encoding="mono8", data=b"\2"))
    wait_until(lambda: env.step(GO)[0].item() == 2 and taken_as() == [ReliabilityPolicy.BEST_EFFORT])


@pytest.mark.parametrize(("beams", "taken"), [(360, "BEST_EFFORT"), (20_000, "RELIABLE")])
def test_only_large_messages_are_worth_waiting_for(robot, beams, taken):
    scan = LaserScan(ranges=[1.0] * beams)
    robot.publish("scan", LaserScan, lambda: scan, qos=5)
    ros = robot.started(observations=[SCAN]).unwrapped._ros
    wait_until(ros._spinner.executor.create_task(ros._follow_publishers).done)
    assert ros.subscribers[0].qos.reliability.name == taken


def test_a_volatile_goal_that_is_published_once_is_kept(robot):
    goals = robot.publisher("goal", Point, 5)
    env = robot.env(observations=[{"topic": "goal", "type": "geometry_msgs/Point", "field": "x", "latched": True}])
    reset = robot.in_background(env.reset)
    wait_until(lambda: goals.get_subscription_count() == 2 and "/goal" in env.unwrapped._safety.waiting_for, 60)
    goals.publish(Point(x=3.0))
    assert [reset()[0], env.step(GO)[0], env.reset()[0]] == [[3]] * 3


def test_each_joint_is_watched_by_itself(robot):
    publishers, alive = {name: robot.publisher("joint_states", JointState, 10) for name in "ab"}, ["a", "b"]
    robot.keep_running(lambda: [publishers[n].publish(JointState(name=[n], position=[1.0])) for n in alive], 0.02)
    env = robot.started(
        observations=[{"topic": "joint_states", "type": "sensor_msgs/JointState", "joints": ["a", "b"]}]
    )
    assert not any(env.step(GO)[3] for _ in range(5))
    alive.remove("b")
    env.unwrapped._ros._sensor_timeout = 0.5
    assert "joint_states with the joints ['b']" in wait_until(lambda: env.step(GO)[4].get("interrupted"))


def test_a_reset_with_a_request(robot):
    asked = []

    def serve(request, response):
        asked.append(request.camera_info)
        response.success = True
        return response

    robot.node.create_service(SetCameraInfo, "world", serve)
    request = {"camera_info.roi.do_rectify": True, "camera_info": {"width": 7, "distortion_model": 5, "d": [1, 2]}}
    robot.env(reset={"service": "world", "request": request}).reset()
    assert [(a.roi.do_rectify, a.width, a.distortion_model, list(a.d)) for a in asked] == [(True, 7, "5", [1, 2])]
    with pytest.raises(SettingsError, match=r"reset.request.*did you mean 'roi'"):
        robot.env(reset={"service": "world", "type": "sensor_msgs/SetCameraInfo", "request": {"camera_info.roy": 1}})


def test_a_service_that_is_not_listed_asks_for_its_type(robot):
    with pytest.raises(Failure, match=r"give reset.type.*Discovery Server"):
        robot.env(reset={"service": "unlisted", "timeout": 0.1}).reset()


def test_a_server_that_takes_no_goal_is_reported(robot):
    robot.serve_goals()
    env = robot.started(action=PLAN, rate=100)
    for _ in range(10):
        assert not env.unwrapped._safety.warnings()
        env.step(np.float32([2.5]))
    assert "last 10 goals as rejected" in env.unwrapped._safety.warnings()[0]


def half_near(first):
    """Near on the left of the robot, far on its right."""
    ranges = [1.0 if math.sin(first + i * math.tau / 8 + 0.1) > 0 else 5.0 for i in range(8)]
    return lambda: LaserScan(angle_min=first, angle_increment=math.tau / 8, ranges=ranges)


@pytest.mark.processes
def test_two_lidars_that_begin_at_other_angles_show_one_world(robot, fleet):
    with RosRobot() as other:
        robot.publish("scan", LaserScan, half_near(0.0))
        other.publish("scan", LaserScan, half_near(-math.pi))
        options = robot.options(
            observations=[SCAN], topic_namespace=None, reward={"function": "support.tasks:first_value"}
        )
        robots = {name: {"topic_namespace": own.namespace} for name, own in (("a", robot), ("b", other))}
        training = fleet.start("train", env=TOPICS, env_kwargs=options, robots=robots, updates_per_transition=0)
        for name in robots:
            fleet.wait_for_more(3, name)
        training.signal_all(2)
        training.finish()
        data = read_transitions(fleet.run_dir)
        (seen,) = np.unique(np.concatenate([data["observation"], data["next_observation"]]), axis=0).tolist()
        first = Policy.load(fleet.run_dir / "policy.onnx").spaces.angles["scan"][0]
        assert seen == ([1, 5] if first == 0 else [5, 1])

        turned = {"robot": "b" if first == 0 else "a", "env_kwargs.max_episode_steps": 1}
        assert f'"mean_return": {seen[0]}' in fleet.do("evaluate", fleet.run_dir, "--episodes", 1, **turned)

    robot.publish("scan", LaserScan, lambda: LaserScan(angle_min=-1.0, angle_increment=0.25, ranges=[1.0] * 8))
    assert "covers -1.00 to 1.00 rad, but training" in fleet.do(
        "deploy", policy=fleet.run_dir, robot="a", autostart=True, status=2
    )


@pytest.mark.processes
def test_a_lifecycle_transition_that_is_not_valid_now(robot, fleet):
    node = fleet.start("deploy", policy=ROOT / "test/fixtures/format_1/run")
    node.wait_for("waiting for arming")
    prefix = f"/{fleet.namespace}/policy"
    for wrong in (Transition(id=Transition.TRANSITION_CONFIGURE), Transition(label="deactivate"), Transition(id=99)):
        request = ChangeState.Request(transition=wrong)
        assert not robot.call(f"{prefix}/change_state", ChangeState, request, 60, repeatable=True).success
    assert robot.call(f"{prefix}/get_state", GetState, repeatable=True).current_state.id == State.PRIMARY_STATE_INACTIVE
    node.signal_all(2)
    node.finish()


@pytest.mark.processes
def test_check_measures_each_topic_and_ends_with_what_to_change(robot, fleet):
    robot.publish("scan", LaserScan, lambda: LaserScan(range_min=0.1, ranges=[0.0, 0.0, 0.0, 1.0]), qos=5)
    slow, lossy, ticks = robot.publisher("slow", Point), robot.publisher("lossy", Odometry), itertools.count()
    robot.keep_running(lambda: slow.publish(Point(x=math.nan)), 1.5)

    def skipping():
        message, tick = Odometry(), next(ticks)
        message.header.stamp.sec = 100 + tick + tick // 3
        lossy.publish(message)

    robot.keep_running(skipping, 0.02)
    robot.publisher("cmd_vel", Twist)
    observations = [SCAN, {"topic": "slow", "type": "geometry_msgs/Point"}, SPEED | {"topic": "lossy"}]
    options = robot.options(observations=observations, sensor_timeout=1)
    policy = {"policy": "learner"}  # the checks of a deployment need no torch
    output = fleet.do("check", status=2, env=TOPICS, env_kwargs=options, **policy)
    found, changes = output.split("What to change:")
    line = {
        name: next(text for text in found.splitlines() if f"/{name}:" in text) for name in ("scan", "lossy", "cmd_vel")
    }
    assert (
        "Hz" in line["scan"]
        and "RELIABLE, VOLATILE; taken as BEST_EFFORT" in line["scan"]
        and "75% of the values invalid" in line["scan"]
    )
    assert "; 0% lost" not in line["lossy"] and "ms old on arrival" in line["lossy"]
    assert f"{robot.namespace}/robot" in line["cmd_vel"] and f"also published by {robot.namespace}/robot" in found
    for remedy in ("raise sensor_timeout", "lower rate", "no_return: high", "as reliable", "use_sim_time", "fills in"):
        assert remedy in changes
    assert not robot.commands


@pytest.mark.parametrize("name", ["turtlebot3_humble", "turtlebot3_jazzy", "ros2_control_base"])
def test_the_ready_configs(name):
    def lds():
        return LaserScan(
            angle_increment=math.tau / 360, range_min=0.12, range_max=3.5, ranges=[0.0] * 180 + [1.0] * 180
        )

    options = read_config(name)["env_kwargs"]
    stamped = name != "turtlebot3_humble"
    with RosRobot(command=TwistStamped if stamped else Twist) as robot:
        robot.publish("scan", LaserScan, lds, NEWEST)
        robot.publish("diffbot_base_controller/odom", Odometry, Odometry, qos=10)
        env = robot.started(**options | {"reset": None, "sensor_timeout": 30})
        _, reward, terminated, _, _ = env.step(np.float32([0.1, 0]))
        assert reward >= 0 and not terminated
        env.close()
        wait_until(lambda: robot.speeds() == [0.1, 0])


def test_a_python_without_the_virtual_environment_says_what_to_do(fleet, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.fspath(ROOT))
    bare = fleet.spawn("env", "PYTHONNOUSERSITE=1", sys._base_executable, "-S", "-m", "ros_offpolicy", "train")
    assert "activate the virtual environment" in bare.finish(1)


def test_a_rate_that_moveit_servo_would_time_out_on_is_named(robot):
    twist = {"topic": "servo_node/delta_twist_cmds", "type": "geometry_msgs/msg/TwistStamped", "fields": ["linear.x"]}
    robot.listen(twist["topic"], TwistStamped)
    env = robot.started(action=twist | {"low": -1, "high": 1}, rate=10)
    assert "incoming_command_timeout" in "".join(text for ask in env.unwrapped._ros.wiring.advisers for text in ask())
