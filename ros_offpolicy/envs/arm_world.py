"""An arm with four joints and a gripper, and a cube on its table, in MuJoCo."""

import math

import mujoco
import numpy as np

from ros_offpolicy.envs.pictures import picture

JOINTS = ["pan", "shoulder", "elbow", "wrist", "finger"]
_HEIGHT, _LINK, _HAND, _CUBE = 0.2, 0.25, 0.1, 0.016
_EYES = {"front": ((0.62, 0.0, 0.16), (0.33, 0.0, 0.06)), "side": ((0.33, -0.3, 0.14), (0.33, 0.0, 0.06))}
"""Where each camera is, and what it looks at."""
_START, _OPEN = (0.33, 0.0, 0.1), 0.04
_FINGER = """<body pos="0 {1}0.005 -0.1" gravcomp="1">
  <joint name="{0}" type="slide" axis="0 {1}1 0" range="0 0.04" armature="0.1"/>
  <geom type="box" size="0.02 0.005 0.015" mass="0.05" contype="2" conaffinity="1" friction="1.5"/></body>"""
_BAR = f'<geom type="capsule" fromto="0 0 0 {_LINK} 0 0" size="0.02" mass="0.5"/>'
_MODEL = f"""<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default><geom contype="0" conaffinity="0"/><joint armature="0.05"/></default>
  <worldbody>
    <geom type="plane" size="1 1 1" contype="1" conaffinity="1"/>
    <body pos="0 0 {_HEIGHT}" gravcomp="1"><joint name="pan" axis="0 0 1"/><geom size="0.04" mass="0.5"/>
      <body gravcomp="1"><joint name="shoulder" axis="0 -1 0"/>{_BAR}
        <body pos="{_LINK} 0 0" gravcomp="1"><joint name="elbow" axis="0 -1 0"/>{_BAR}
          <body pos="{_LINK} 0 0" gravcomp="1"><joint name="wrist" axis="0 -1 0"/>
            <geom type="box" pos="0 0 -0.04" size="0.02 0.05 0.04" mass="0.2"/>
            <body name="tool" pos="0 0 -{_HAND}" quat="0 1 0 0"/>
            {_FINGER.format("finger", "+")}{_FINGER.format("thumb", "-")}
          </body>
        </body>
      </body>
    </body>
    <body name="cube"><freejoint/>
      <geom type="box" size="{_CUBE} {_CUBE} {_CUBE}" mass="0.05" contype="1" conaffinity="1"/></body>
  </worldbody>
  <equality><joint joint1="finger" joint2="thumb"/></equality>
  <actuator>
    {"".join(f'<position joint="{name}" kp="400" dampratio="1" forcerange="-15 15"/>' for name in JOINTS[:4])}
    <position joint="finger" kp="400" kv="20" forcerange="-8 8"/>
  </actuator>
</mujoco>"""


class ArmWorld:
    def __init__(self, seed: int | None = None) -> None:
        self._random = np.random.default_rng(seed)
        self._model = mujoco.MjModel.from_xml_string(_MODEL)
        self._data = mujoco.MjData(self._model)
        self.move_tool(_START)
        self.grip(_OPEN)
        self._data.qpos[:6] = *self._data.ctrl, _OPEN
        self.reset()

    def reset(self) -> None:
        """New places for the cube and the target. The arm stays where it is."""
        self._data.qpos[6:] = *self._random.uniform([0.28, -0.05], [0.38, 0.05]), _CUBE, 1, 0, 0, 0
        self._data.qvel[6:] = 0
        self.target = self._random.uniform([0.22, -0.15, 0.08], [0.4, 0.15, 0.25])
        mujoco.mj_forward(self._model, self._data)

    def move_joints(self, positions: list[float]) -> None:
        self._data.ctrl[:4] = positions

    def move_tool(self, place: tuple[float, float, float]) -> None:
        """Pointing down, with the elbow up."""
        out, up = math.hypot(*place[:2]), place[2] + _HAND - _HEIGHT
        bend = math.acos(min(1.0, math.hypot(out, up) / (2 * _LINK)))
        shoulder = math.atan2(up, out) + bend
        self.move_joints([math.atan2(place[1], place[0]), shoulder, -2 * bend, 2 * bend - shoulder])

    def grip(self, opening: float) -> None:
        self._data.ctrl[4] = opening

    def advance(self, seconds: float) -> None:
        mujoco.mj_step(self._model, self._data, round(seconds / self._model.opt.timestep))
        mujoco.mj_kinematics(self._model, self._data)

    def joints(self) -> tuple[list[float], list[float]]:
        """Positions and velocities."""
        return self._data.qpos[:5].tolist(), self._data.qvel[:5].tolist()

    def pose(self, body: str) -> list[float]:
        """Of `tool` or `cube`: the position, then the quaternion as x, y, z and w."""
        own = self._data.body(body)
        return [*own.xpos.tolist(), *own.xquat[[1, 2, 3, 0]].tolist()]

    def picture(self, camera: str, size: int) -> np.ndarray:
        """From `front` or `side`, as (size, size, 3) bytes."""
        eye, target = map(np.array, _EYES[camera])
        return picture(self._model, self._data, eye, target - eye, np.array([0.0, 0.0, 1.0]), size)
