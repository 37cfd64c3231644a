"""From messages to observations, and from actions to messages."""

import math

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image, Imu, JointState, LaserScan

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.act.writer import Writer
from ros_offpolicy.task.observe.lidar import pool_ranges
from ros_offpolicy.task.observe.reader import ObservationSpec, Reader


def reader(kind, **options):
    return Reader(ObservationSpec(topic="t", type=kind, **options))


def writer(kind, **options):
    return Writer(ActionSpec(topic="t", type=kind, low=-1, high=1, **options), 0.25, fields.interface_type(kind))


def test_pooling_ranges():
    ranges = np.float32([2, 1, np.inf, np.inf, -np.inf, 3, np.nan, 2.5, np.nan, np.nan])
    assert pool_ranges(ranges, np.zeros(5), np.full(5, 3.5)).tolist() == [1, 3.5, 0, 2.5, 0]
    assert reader("sensor_msgs/LaserScan", size=4, low=0, high=9)(LaserScan(ranges=[1.0, 2.0])).tolist() == [1, 1, 2, 2]


def test_joints_are_taken_by_name():
    read = reader("sensor_msgs/msg/JointState", field="velocity", joints=["b", "a"])
    assert read(JointState(name=["a", "x", "b"], velocity=[1.0, 2.0, 3.0])).tolist() == [3, 1]
    with pytest.raises(SettingsError, match=r"\['b', 'a'\].*\['a'\]"):
        read(JointState(name=["a"], velocity=[1.0]))


def test_parts_of_an_imu():
    message = Imu()
    message.angular_velocity.y, message.orientation.z, message.orientation.w = 2.0, math.sin(0.25), math.cos(0.25)
    assert reader("sensor_msgs/msg/Imu", field="angular_velocity", low=-1, high=1)(message).tolist() == [0, 1, 0]
    assert reader("sensor_msgs/msg/Imu", field="orientation.yaw")(message) == pytest.approx([0.5])


def test_colour_and_depth_images():
    padded_rows = bytes([1, 2, 3, 4, 5, 6, 0, 0, 7, 8, 9, 10, 11, 12, 0, 0])
    colour = Image(height=2, width=2, step=8, encoding="bgr8", data=padded_rows)
    assert reader("sensor_msgs/msg/Image", size=[2, 1])(colour).tolist() == [[[6, 5, 4]], [[12, 11, 10]]]
    depth = Image(height=1, width=3, step=12, encoding="32FC1", data=np.float32([1, np.inf, np.nan]).tobytes())
    assert reader("sensor_msgs/msg/Image", size=[1, 3], channels=1, low=0, high=5)(depth).ravel().tolist() == [
        51,
        255,
        0,
    ]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("nav_msgs/msg/Odometry", {"field": "twist.twist.linar.x"}, "did you mean 'linear'"),
        ("nav_msgs/msg/Odometri", {}, "cannot find the ROS type"),
        ("sensor_msgs/msg/LaserScan", {"field": "ranges"}, "give `size`"),
        ("sensor_msgs/msg/JointState", {"size": 2}, "by name"),
        ("sensor_msgs/msg/Imu", {"field": "header.frame_id"}, "text"),
    ],
)
def test_a_wrong_observation(kind, options, message):
    with pytest.raises(SettingsError, match=message):
        reader(kind, **options)


def test_commands():
    action = np.float32([0.5, -0.25])
    trajectory = writer("trajectory_msgs/msg/JointTrajectory", joints=["a", "b"])
    message = trajectory.write(action)
    assert (message.joint_names, list(message.points[0].positions)) == (["a", "b"], [0.5, -0.25])
    assert message.points[0].time_from_start.nanosec == 250_000_000
    message.joint_names, message.points[0].positions = ["x", "b", "a"], [9.0, 0.5, -0.25]
    assert trajectory.read(message).tolist() == [-0.25, 0.5]

    array = writer("std_msgs/msg/Float64MultiArray", joints=["a", "b"])
    assert list(array.write(action).data) == [0.5, -0.25]

    paths = ["pose.position.x", "pose.orientation.yaw"]
    pose = writer("geometry_msgs/msg/PoseStamped", fields=paths, constants={"header.frame_id": "map"}).write(action)
    assert isinstance(pose, PoseStamped)
    assert (pose.header.frame_id, fields.yaw(pose.pose.orientation)) == ("map", pytest.approx(-0.25))
