"""Environments and functions that talk to ROS, for the tests to name in their settings."""

import ctypes
import re
import time
from pathlib import Path

import gymnasium
import numpy as np
from geometry_msgs.msg import Twist, Vector3
from std_msgs.msg import Float64

from ros_offpolicy import RosEnv


class Wheel(RosEnv):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, topic="cmd_vel", **options):
        super().__init__(**options)
        self.drive, self.stops = self.publisher(topic, Twist), 0

    def act(self, action):
        self.drive(Twist(linear=Vector3(x=float(action[0]))))

    def stop(self):
        self.stops += 1
        self.drive(Twist())

    def observe(self):
        return np.zeros(1, np.float32)

    def score(self, observation, action, duration):
        return 0.0, False, {}


class Heater(Wheel):
    def __init__(self, **options):
        super().__init__(**options)
        self.fan = self.publisher("fan", Float64, stop=Float64(data=1.0))
        self.power = self.publisher("power", Float64, stop=lambda: Float64(data=-self.level))

    def act(self, action):
        self.level = 5.0
        self.fan(Float64(data=9.0))
        self.power(Float64(data=self.level))
        super().act(action)
        time.sleep(600)


class TwoWheels(gymnasium.Env):
    observation_space = action_space = Wheel.action_space

    def __init__(self, **options):
        Wheel(**options).close()  # as a vector environment does, to learn the spaces
        self.wheels = [Wheel(topic, **options) for topic in ("cmd_vel", "right")]

    def reset(self, *, seed=None, options=None):
        return [wheel.reset() for wheel in self.wheels][-1]

    def step(self, action):
        return [wheel.step(action) for wheel in self.wheels][-1]


def stuck_while_there_is_a_file(step):
    while Path("stuck").exists():
        time.sleep(0.01)
    return 1.0


def holding_the_gil(step):
    ctypes.PyDLL(None).usleep(800_000)
    return 1.0


def bad_pattern(step):
    return float(bool(re.match(r"(a+)+$", "a" * 64 + "b")))


def chatty(message):
    print("x" * 5000)
    return [0.0]


def nan_once_moving(message):
    return [np.nan if message.twist.twist.linear.x else 0.0]
