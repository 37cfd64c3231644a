"""A small arm of six position servos, the last of which is its gripper, and a cube on its table, in MuJoCo.

It has the joints and the ranges of an SO-101, and its encoders' resolution. It is no model of one.
"""

import math
from typing import Any

import mujoco
import numpy as np

from ros_offpolicy.envs.pictures import picture

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
LOW = np.array([-1.92, -1.75, -1.69, -1.66, -2.74, -0.17])
HIGH = np.array([1.92, 1.75, 1.69, 1.66, 2.84, 1.75])
HOME = np.array([0.0, -0.6, 0.6, 1.2, 0.0, 1.2])
_ENCODER_STEP = 2 * math.pi / 4096
_HEIGHT, _UPPER_ARM, _FOREARM, _HAND = 0.1, 0.13, 0.15, 0.11
_CUBE = 0.015
"""Half of its edge. It stalls the gripper at about 0.4 rad."""
_STROKE = 0.05
"""Of each finger, over the gripper's range."""
_FRONT_EYE, _FRONT_TARGET = np.array([0.5, 0.0, 0.25]), np.array([0.17, 0.0, 0.05])
_FINGER = f"""<body pos="{_HAND} {{1}}0.004 0" gravcomp="1">
  <joint name="{{0}}" type="slide" axis="0 {{1}}1 0" range="0 {_STROKE}" armature="0.1"/>
  <geom type="box" pos="-0.015 0 0" size="0.025 0.004 0.012" mass="0.02" contype="2" conaffinity="1" friction="1.5"/>
</body>"""
_MODEL = f"""<mujoco>
  <compiler angle="radian"/>
  <option timestep="{1 / 240}" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default><geom contype="0" conaffinity="0" mass="0.1"/><joint armature="0.01"/></default>
  <worldbody>
    <geom type="plane" size="1 1 1" contype="1" conaffinity="1"/>
    <body pos="0 0 {_HEIGHT}" gravcomp="1"><joint name="shoulder_pan" axis="0 0 1"/>
      <geom type="cylinder" fromto="0 0 -{_HEIGHT} 0 0 0" size="0.025"/>
      <body gravcomp="1"><joint name="shoulder_lift" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 {_UPPER_ARM}" size="0.015"/>
        <body pos="0 0 {_UPPER_ARM}" gravcomp="1"><joint name="elbow_flex" axis="0 1 0"/>
          <geom type="capsule" fromto="0 0 0 {_FOREARM} 0 0" size="0.015"/>
          <body pos="{_FOREARM} 0 0" gravcomp="1"><joint name="wrist_flex" axis="0 1 0"/><geom size="0.015"/>
            <body name="hand" gravcomp="1"><joint name="wrist_roll" axis="1 0 0"/>
              <geom type="box" pos="0.04 0 0" size="0.03 0.035 0.012"/>
              <body name="tool" pos="{_HAND} 0 0"/>
              {_FINGER.format("gripper", "+")}{_FINGER.format("thumb", "-")}
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="cube"><freejoint/>
      <geom type="box" size="{_CUBE} {_CUBE} {_CUBE}" mass="0.03" contype="1" conaffinity="1"/></body>
  </worldbody>
  <equality><joint joint1="gripper" joint2="thumb"/></equality>
  <actuator>
    {"".join(f'<position joint="{name}" kp="30" kv="1.6" forcerange="-3 3"/>' for name in JOINTS[:5])}
    <position joint="gripper" kp="400" kv="20" forcerange="-8 8"/>
  </actuator>
</mujoco>"""


def description() -> str:
    """A URDF with its joints' limits, and no geometry."""
    parts = [
        f'<link name="link{i + 1}"/><joint name="{name}" type="revolute"><parent link="link{i}"/>'
        f'<child link="link{i + 1}"/><limit lower="{low}" upper="{high}" effort="3" velocity="10"/></joint>'
        for i, (name, low, high) in enumerate(zip(JOINTS, LOW, HIGH, strict=True))
    ]
    return f'<robot name="joint_arm"><link name="link0"/>{"".join(parts)}</robot>'


def joints_for(place: Any, yaw: float = 0.0) -> np.ndarray:
    """The first five joints that put the tool at that place, pointing down, and turned by `yaw`."""
    pan, out, up = math.atan2(place[1], place[0]), math.hypot(place[0], place[1]), place[2] + _HAND - _HEIGHT
    reach = min(math.hypot(out, up), _UPPER_ARM + _FOREARM - 1e-6)
    at_shoulder = math.acos((_UPPER_ARM**2 + reach**2 - _FOREARM**2) / (2 * _UPPER_ARM * reach))
    at_elbow = math.acos((_UPPER_ARM**2 + _FOREARM**2 - reach**2) / (2 * _UPPER_ARM * _FOREARM))
    lift, elbow = math.atan2(out, up) - at_shoulder, math.pi / 2 - at_elbow
    return np.array([pan, lift, elbow, math.pi / 2 - lift - elbow, pan - yaw])


class JointArmWorld:
    def __init__(self, seed: int | None = None) -> None:
        self._random = np.random.default_rng(seed)
        self._model = mujoco.MjModel.from_xml_string(_MODEL)
        self._data = mujoco.MjData(self._model)
        self.move_joints(HOME)
        self._data.qpos[:7] = *self._data.ctrl, self._data.ctrl[5]
        self.reset()

    def reset(self) -> None:
        """A new place for the cube. The arm stays where it is."""
        x, y, yaw = self._random.uniform([0.16, -0.08, -0.3], [0.23, 0.08, 0.3])
        self._data.qpos[7:] = x, y, _CUBE, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)
        self._data.qvel[7:] = 0
        mujoco.mj_forward(self._model, self._data)

    def move_joints(self, positions: Any) -> None:
        self._data.ctrl[:] = np.clip(positions, LOW, HIGH)
        self._data.ctrl[5] = np.interp(positions[5], [LOW[5], HIGH[5]], [0, _STROKE])

    def advance(self, seconds: float) -> None:
        mujoco.mj_step(self._model, self._data, round(seconds / self._model.opt.timestep))
        mujoco.mj_kinematics(self._model, self._data)

    def joints(self) -> np.ndarray:
        opening = np.interp(self._data.qpos[5], [0, _STROKE], [LOW[5], HIGH[5]])
        return encoded(np.append(self._data.qpos[:5], opening))

    def pose(self, body: str) -> list[float]:
        """Of `tool` or `cube`: the position, then the quaternion as x, y, z and w."""
        own = self._data.body(body)
        return [*own.xpos.tolist(), *own.xquat[[1, 2, 3, 0]].tolist()]

    def picture(self, camera: str, size: int) -> np.ndarray:
        """From `front` or `wrist`."""
        if camera == "front":
            return picture(self._model, self._data, _FRONT_EYE, _FRONT_TARGET - _FRONT_EYE, np.eye(3)[2], size)
        hand = self._data.body("hand")
        turn = hand.xmat.reshape(3, 3)
        eye, ahead = hand.xpos + turn @ (0.01, 0, 0.05), turn @ (1, 0, -0.35)
        return picture(self._model, self._data, eye, ahead, turn[:, 2], size)


def encoded(positions: np.ndarray) -> np.ndarray:
    """As a servo's encoder gives them."""
    return np.round(positions / _ENCODER_STEP) * _ENCODER_STEP
