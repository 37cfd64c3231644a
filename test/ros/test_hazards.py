"""Sensors, buttons and teleoperation that look fine and are not."""

import signal
import time

import numpy as np
import pytest
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Twist, TwistStamped, Vector3
from sensor_msgs.msg import Imu
from std_msgs.msg import Bool, Header

from ros_offpolicy.ros.qos import LATCHED

from support.deploying import TOPICS
from support.processes import wait_until
from support.ros_robot import DRIVE, SPEED

GO = np.float32([0.25, 0])
IMU = {"topic": "imu", "type": "sensor_msgs/msg/Imu", "field": "angular_velocity.z"}
STAMPED = DRIVE | {"topic": "stamped", "type": "geometry_msgs/msg/TwistStamped"}


def test_a_button_that_said_true_once_holds_until_it_says_false_or_is_gone(robot):
    env = robot.started()
    button, other = (robot.publisher("emergency_stop", Bool, LATCHED) for _ in range(2))
    for end in (lambda: button.publish(Bool(data=False)), lambda: robot.node.destroy_publisher(button)):
        button.publish(Bool(data=True))
        wait_until(lambda: env.unwrapped._safety.stop_reason)
        time.sleep(1.1)  # for which any true holds
        assert "still says true" in robot.call("release").message
        robot.node.destroy_publisher(other)
        end()
        wait_until(lambda: robot.call("release").success)


def test_a_driver_that_repeats_one_message_is_silent(robot):
    now, stuck = [0.0], False

    def imu():
        now[0] = now[0] if stuck else time.time()
        return Imu(header=Header(stamp=Time(sec=int(now[0]), nanosec=int(now[0] % 1 * 1e9))))

    robot.publish("imu", Imu, imu)
    env = robot.started(observations=[IMU])
    assert not any(env.step(GO)[3] for _ in range(3))
    stuck, env.unwrapped._ros._sensor_timeout = True, 1
    info = wait_until(lambda: (step := env.step(GO))[3] and step, 30)[4]
    assert info["interrupted"].startswith("silence on")
    wait_until(lambda: robot.speed == 0)


def test_a_driver_whose_stamp_never_advances_is_not(robot):
    robot.publish("imu", Imu, lambda: Imu(header=Header(stamp=Time(sec=5))))
    env = robot.started(observations=[IMU])
    assert not any(env.step(GO)[3] for _ in range(3))


@pytest.mark.processes
def test_far_stamps_are_named_and_nan_ends_the_warm_up(fleet, robot):
    robot.publish("imu", Imu, lambda: Imu(header=Header(stamp=Time(sec=int(time.time()) - 3600))))
    robot.listen("stamped", TwistStamped, lambda message: setattr(robot, "speed", message.twist.linear.x))
    broken = {"topic": "odom", "type": SPEED["type"], "function": "support.ros_tasks:nan_once_moving", "size": 1}
    given = {"env": TOPICS, "env_kwargs": robot.options(observations=[IMU, broken], action=STAMPED)}
    check, job = (
        fleet.start("check", **given),
        fleet.start("train", **given, **{"hyperparameters.learning_starts": 1e6}),
    )
    offset = f"the stamps on {robot.namespace}/imu have an offset of -360"
    assert f"FAIL  stamps: {offset}" in check.finish(2)
    job.wait_for("a release, after NaN in 'observation', at [1]")
    wait_until(lambda: robot.speed == 0)
    assert f"robot_0: {offset}" in fleet.do("status")
    job.signal_all(signal.SIGINT)
    job.finish()


def overridden(env):
    return env.step(GO)[4].get("override", False)


def test_a_twist_steers_a_stamped_robot(robot):
    robot.publish("teleop", Twist, lambda: Twist(linear=Vector3(x=0.125)))
    heard = robot.listen("stamped", TwistStamped)
    env = robot.started(action=STAMPED, teleop={"topic": "teleop"})
    wait_until(lambda: overridden(env) and heard and heard[-1].twist.linear.x == 0.125, 30)


def test_a_joystick_that_streams_zeros(robot, caplog):
    stick = [0.0]
    robot.publish("teleop", Twist, lambda: Twist(linear=Vector3(x=stick[0])))
    env = robot.started(teleop={"topic": "teleop"})
    wait_until(lambda: overridden(env) and "set teleop.ignore_zero" in caplog.text, 30)
    env.close()
    env = robot.started(teleop={"topic": "teleop", "ignore_zero": True})
    for stick[0] in (0.125, 0.0):
        wait_until(lambda: overridden(env) == bool(stick[0]))


def test_a_key_is_held_but_not_past_a_reset(robot):
    keyboard = robot.publisher("teleop", Twist)
    env = robot.started(teleop={"topic": "teleop", "timeout": None})
    wait_until(lambda: keyboard.publish(Twist(linear=Vector3(x=0.125))) or overridden(env))
    assert all(overridden(env) for _ in range(20))
    env.reset()
    assert not overridden(env)
