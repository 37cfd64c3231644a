"""Topic environments against a robot on real DDS."""

import itertools
import time

import gymnasium
import numpy as np
import pytest
from geometry_msgs.msg import Twist, TwistStamped, Vector3
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, JointState, LaserScan
from std_msgs.msg import Bool
from trajectory_msgs.msg import JointTrajectory

from ros_offpolicy import RosEnv
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.ros.qos import LATCHED, NEWEST

from support.processes import wait_until
from support.ros_robot import DRIVE, PLAN, SPEED

GO = np.float32([0.25, 0])
RESETS = {"topic": "odom", "type": "nav_msgs/msg/Odometry", "field": "pose.pose.position.x"}


def waiting(env):
    return env.unwrapped._safety.waiting_for


def drive_until_heard(robot, env):
    wait_until(lambda: env.step(GO)[0] == [0.25])


def test_a_best_effort_sensor_is_heard_and_durations_add_up_to_the_time_passed(robot):
    env = robot.started()
    drive_until_heard(robot, env)
    earliest = time.monotonic()
    env.step(GO)
    started = time.monotonic()
    steps = [env.step(GO) for _ in range(5)]
    ended = time.monotonic()
    after = env.step(GO)[4]["duration"]
    ticks = sum(step[4]["duration"] for step in steps)
    assert ticks <= (ended - earliest) * 20 and ticks + after >= (ended - started) * 20
    assert [step[1] for step in steps] == [1.0] * 5
    env.close()
    wait_until(lambda: robot.speeds()[-1] == 0)


def test_nothing_moves_until_it_is_armed(robot):
    env = robot.env(autostart=False)
    reset = robot.in_background(env.reset)
    wait_until(lambda: "control arm" in waiting(env))
    robot.wait_until_heard(env)
    assert "interrupted" in env.unwrapped.step(np.float32([0.5, 0]))[4]
    assert robot.call("arm").success
    reset()
    drive_until_heard(robot, env)
    assert set(robot.speeds()) == {0.25}  # commands arrive in order, so an earlier one would be here


def test_bounds_and_the_rate_limit_are_what_is_learned_from(robot):
    env = robot.started(max_action_change=[0.2, 5])
    executed = [env.step(np.float32([9, -9]))[4]["executed_action"].tolist() for _ in range(3)]
    assert np.allclose(executed, [[0.2, -2], [0.4, -2], [0.5, -2]])
    assert "not finite" in env.step(np.float32([np.nan, 0]))[4]["interrupted"]
    wait_until(lambda: robot.speeds()[-2:] == [0.5, 0])


def test_a_silent_topic_stops_the_robot_and_is_named(robot):
    env = robot.started()
    drive_until_heard(robot, env)
    robot.silent.add("odom")
    env.unwrapped._ros._sensor_timeout = 0.2
    _, _, terminated, _, info = wait_until(lambda: (step := env.step(GO))[3] and step)
    assert not terminated and f"{robot.namespace}/odom" in info["interrupted"]
    wait_until(lambda: robot.speeds()[-1] == 0)
    reset = robot.in_background(env.reset)
    wait_until(lambda: "/odom" in waiting(env))
    robot.silent.clear()
    assert reset()[0] == [0]


def test_a_lidar_of_changing_length_and_an_image(robot):
    counts = itertools.cycle([246, 247, 248])
    robot.publish("scan", LaserScan, lambda: LaserScan(ranges=[np.nan, 1.0] * 5 + [np.inf] * (next(counts) - 10)))
    robot.publish("camera", Image, lambda: Image(height=2, width=2, step=2, encoding="mono8", data=b"\1\2\3\4"))
    scan = {"topic": "scan", "type": "sensor_msgs/msg/LaserScan", "field": "ranges", "size": 24, "low": 0, "high": 3.5}
    env = robot.started(
        observations=[scan, {"topic": "camera", "type": "sensor_msgs/msg/Image", "size": [2, 2], "channels": 1}]
    )
    for _ in range(6):
        observation = env.step(GO)[0]
        assert observation["state"].tolist() == [1] + [3.5] * 23
        assert env.observation_space.contains(observation) and observation["camera"].ravel().tolist() == [1, 2, 3, 4]


def test_twist_stamped(robot):
    heard = robot.listen("stamped", TwistStamped)
    env = robot.started(action=DRIVE | {"topic": "stamped", "type": "geometry_msgs/msg/TwistStamped"})
    wait_until(lambda: env.step(GO) and heard)
    assert heard[0].twist.linear.x == 0.25 and heard[0].header.stamp.sec > 0
    assert env.unwrapped.offpolicy_interface["actions"] == DRIVE["fields"]


@pytest.mark.processes
def test_a_subscriber_of_another_type_is_reported(robot, fleet):
    options = robot.options(action=DRIVE | {"type": "geometry_msgs/msg/TwistStamped"})
    output = fleet.do("check", status=2, env="ros_offpolicy/Topics-v0", env_kwargs=options)
    assert "commanded as geometry_msgs/msg/TwistStamped; subscribers take geometry_msgs/msg/Twist" in output
    output = fleet.do("train", status=2, env="ros_offpolicy/Topics-v0", env_kwargs=options)
    assert "commanded as geometry_msgs/msg/TwistStamped, but its subscriber takes geometry_msgs/msg/Twist" in output


def test_an_arm_holds_its_position(robot):
    heard = robot.listen("arm", JointTrajectory)
    robot.publish("joint_states", JointState, lambda: JointState(name=["b", "a"], position=[0.5, 0.25]))
    joints = {"topic": "joint_states", "type": "sensor_msgs/msg/JointState", "joints": ["a", "b"]}
    action = {"topic": "arm", "type": "trajectory_msgs/msg/JointTrajectory", "joints": ["a", "b"], "low": -1, "high": 1}
    env = robot.started(observations=[joints], action=action, rate=1)
    wait_until(lambda: env.step(np.float32([1, 1])) and heard)
    env.close()
    wait_until(lambda: list(heard[-1].points[0].positions) == [0.25, 0.5])


def test_an_arm_starts_from_where_it_is_though_two_drivers_report_its_joints(robot):
    robot.listen("arm", JointTrajectory)
    parts = itertools.cycle([JointState(name=["a"], position=[-0.75]), JointState(name=["b"], position=[0.5])])
    robot.publish("joint_states", JointState, lambda: next(parts))
    joints = {"topic": "joint_states", "type": "sensor_msgs/msg/JointState", "joints": ["a", "b"]}
    action = {"topic": "arm", "type": "trajectory_msgs/msg/JointTrajectory", "joints": ["a", "b"], "low": -1, "high": 1}
    env = robot.env(observations=[joints], action=action, max_action_change=0.125)
    for _ in range(2):
        assert env.reset()[0].tolist() == [-0.75, 0.5]
        assert env.step(np.float32([1, 1]))[4]["executed_action"].tolist() == [-0.625, 0.625]


def test_a_constant_speed_stops_too(robot):
    env = robot.started(action=DRIVE | {"fields": ["angular.z"], "constants": {"linear.x": 0.25}, "low": -1, "high": 1})
    env.step(np.float32([1]))
    env.close()
    wait_until(lambda: robot.speeds() == [0.25, 0])


def test_a_robot_that_is_commanded_past_ros_is_stopped_too(robot):
    calls = []

    class Vendor(RosEnv):
        observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

        def act(self, action):
            self._safety.stop()
            calls.append("act")

        def stop(self):
            calls.append("stop")

        def observe(self):
            return np.zeros(1)

    with Vendor(topic_namespace=robot.namespace, autostart=True) as env:
        env.reset()
        assert env.step(np.zeros(1))[3] and calls == ["stop", "act", "stop"]


@pytest.mark.parametrize("qos", [NEWEST, LATCHED], ids=["best effort", "latched"])
def test_an_emergency_stop_interrupts_a_long_action_and_is_latched(robot, qos):
    env = robot.started()
    drive_until_heard(robot, env)
    env.unwrapped.rate = 1e-3
    step = robot.in_background(lambda: env.step(np.float32([0.5, 0])))
    wait_until(lambda: robot.speed == 0.5)
    pressed = [True]
    robot.publish("emergency_stop", Bool, lambda: Bool(data=pressed[0]), qos)
    assert step()[2:4] == (False, True)
    wait_until(lambda: robot.speeds()[-1] == 0)
    env.unwrapped.rate, pressed[0] = 20, False
    reset = robot.in_background(env.reset)
    wait_until(lambda: "control release" in waiting(env))
    assert robot.speeds()[-2:] == [0.5, 0]
    wait_until(lambda: robot.call("release").success and not env.unwrapped._safety.stop_reason)
    reset()


def test_an_exception_stops_the_robot(robot):
    env = robot.started(reward={"function": "support.tasks:broken_reward"})
    with pytest.raises(ZeroDivisionError):
        env.step(GO)
    wait_until(lambda: robot.speeds() == [0.25, 0])


def test_teleoperation_overrides_the_policy(robot):
    env = robot.started(teleop={"topic": "teleop"})
    robot.publish("teleop", Twist, lambda: Twist(linear=Vector3(x=7.0)))
    info = wait_until(lambda: (info := env.step(GO)[4]).get("override") and info)
    assert info["executed_action"].tolist() == [0.5, 0]
    wait_until(lambda: 0.5 in robot.speeds())
    robot.silent.add("teleop")
    wait_until(lambda: "override" not in env.step(GO)[4])


def test_a_terminated_topic(robot):
    env = robot.started(terminated={"topic": "done"})
    assert not env.step(GO)[2]
    robot.publish("done", Bool, lambda: Bool(data=True))
    wait_until(lambda: env.step(GO)[2])
    wait_until(lambda: robot.speeds()[-1] == 0)


def test_a_hundred_resets_and_no_observation_from_before_one(robot):
    env = robot.env(observations=[RESETS], reset={"service": "reset"}, rate=100)
    assert [env.reset()[0][0] for _ in range(100)] == list(range(1, 101))


def test_an_absent_reset_service_is_named(robot):
    with pytest.raises(Failure, match=f"{robot.namespace}/nowhere did not appear"):
        robot.env(reset={"service": "nowhere", "timeout": 0.2}).reset()


def test_a_manual_reset(robot):
    env = robot.env(reset="manual")
    assert not robot.call("confirm_reset").success
    reset = robot.in_background(env.reset)
    wait_until(lambda: "confirm-reset" in waiting(env))
    assert robot.call("confirm_reset").success
    assert reset()[0] == [0]


class SimulatedClock:
    """A millisecond with each message, about a thousand times a second."""

    def __init__(self, robot):
        self.milliseconds, self.paused = 10**6, False
        self._publisher = robot.node.create_publisher(Clock, "clock", NEWEST)
        robot.keep_running(self._tick, 0.001)

    def _tick(self):
        self.milliseconds += not self.paused
        message = Clock()
        message.clock.sec, message.clock.nanosec = divmod(self.milliseconds * 10**6, 10**9)
        self._publisher.publish(message)


def test_the_rate_holds_on_a_fast_clock_that_jumps_back_and_pauses(robot):
    clock = SimulatedClock(robot)
    env = robot.started(use_sim_time=True, clock_topic="clock", rate=10)
    assert np.median([env.step(GO)[4]["duration"] for _ in range(11)]) == pytest.approx(1, abs=0.1)
    clock.milliseconds = 0
    assert all(0 < env.step(GO)[4]["duration"] < 100 for _ in range(3))
    clock.paused, env.unwrapped._ros._sensor_timeout = True, 2
    _, _, terminated, _, info = wait_until(lambda: (step := env.step(GO))[3] and step)
    assert not terminated and info["duration"] > 0 and "/clock" in info["interrupted"]
    clock.paused, env.unwrapped._ros._sensor_timeout = False, 30
    env.reset()
    assert not env.step(GO)[3]


def test_goals_that_succeed_abort_are_rejected_and_time_out(robot):
    robot.serve_goals()
    env = robot.started(action=PLAN, reward={"function": "support.tasks:outcome_reward"})
    steps = [env.step(np.float32([value])) for value in (0.5, 1.5, 2.5)]
    env.unwrapped._task.spec.action.timeout = 0.5
    steps.append(env.step(np.float32([3.5])))
    assert [(step[1], step[4]["outcome"]) for step in steps] == [
        (1, "succeeded"),
        (0, "aborted"),
        (0, "rejected"),
        (0, "timeout"),
    ]
    assert steps[3][4]["duration"] >= 10
    wait_until(lambda: robot.goals[-1] == "canceled")


def test_a_stop_cancels_the_goal(robot):
    robot.serve_goals()
    env = robot.started(action=PLAN)
    step = robot.in_background(lambda: env.step(np.float32([3.5])))
    wait_until(lambda: robot.goals)
    robot.call("stop")
    assert step()[3]
    wait_until(lambda: robot.goals == ["started", "canceled"])


def test_training_needs_a_reward(robot):
    with pytest.raises(SettingsError, match="needs a `reward`"):
        robot.env(reward=None)


def test_the_interface_of_format_1_which_stored_policies_are_compared_with(robot):
    observations = [
        SPEED,
        {"topic": "front/scan", "type": "sensor_msgs/msg/LaserScan", "size": 4, "low": 0, "high": 3},
        {"topic": "joint_states", "type": "sensor_msgs/msg/JointState", "joints": ["a", "b"]},
        {"topic": "odom", "type": SPEED["type"], "function": "ros_offpolicy.envs.navigation:dock", "size": 3},
        {"topic": "rgb", "type": "sensor_msgs/msg/Image", "size": [2, 2], "name": "eye"},
        {"topic": "depth", "type": "sensor_msgs/msg/Image", "size": [2, 2], "channels": 1, "low": 0, "high": 5},
    ]
    action = {"topic": "arm", "type": "trajectory_msgs/msg/JointTrajectory", "joints": ["a"], "low": -1, "high": 1}
    assert robot.env(observations=observations, action=action).unwrapped.offpolicy_interface == {
        "rate": 20,
        "observations": [
            "odom:twist.twist.linear.x",
            "scan:ranges",
            "joint_states:position:a",
            "joint_states:position:b",
            "odom:ros_offpolicy.envs.navigation:dock",
            "eye:image",
            "depth:image:0.0:5.0",
        ],
        "actions": ["positions:a"],
    }


def test_a_subclass_takes_max_episode_steps(robot):
    from support.ros_tasks import Wheel

    with Wheel(topic_namespace=robot.namespace, autostart=True, max_episode_steps=2) as env:
        for _ in range(2):
            env.reset()
            assert [env.step(GO[:1])[3] for _ in range(2)] == [False, True]
