"""Messages and settings for bags. In most, the observation is the time, and the command a tenth of it."""

from support.importing import every, message
from support.ros_robot import DRIVE, SPEED


def odom(time):
    return message("nav_msgs/msg/Odometry", twist={"twist": {"linear": {"x": time}}})


def twist(speed):
    return message("geometry_msgs/msg/Twist", linear={"x": speed})


def number(value):
    return message("std_msgs/msg/Float64", data=value)


def drive(start, stop, namespace=""):
    commands = every(15, start, stop, f"{namespace}/cmd_vel", lambda time: twist(0.01 + time / 100))
    return every(50, start, stop, f"{namespace}/odom", odom) + commands


def robot(**options):
    given = {"observations": [SPEED], "action": DRIVE, "reward": {"function": "support.tasks:first_value"}}
    return {"env": "ros_offpolicy/Topics-v0", "env_kwargs": given | options}


def times(data, side="observation"):
    return data[side][:, 0].astype(float).round(2).tolist()


def ticks(start, count):
    return [round(start + i / 10, 2) for i in range(count)]


def header(time):
    sec, nanosec = divmod(round(time * 1e9), 10**9)
    return {"stamp": {"sec": sec, "nanosec": nanosec}}


def clock(time):
    return message("rosgraph_msgs/msg/Clock", clock=header(time)["stamp"])
