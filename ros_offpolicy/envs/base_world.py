"""A differential-drive base with a lidar, among posts in a 4 m square, in MuJoCo. Its dock is at the origin."""

import math

import mujoco
import numpy as np

BEAMS, MAX_RANGE = 72, 3.5
_WHEEL_RADIUS, _HALF_TRACK = 0.05, 0.12
_POSTS = 6
_WALL = '<geom type="box" pos="{} {} 0.2" size="{} {} 0.2" group="1"/>'
_POST = '<body mocap="true" pos="{} 5 0.2"><geom type="cylinder" size="0.15 0.2" group="1"/></body>'
_WHEEL = """<body pos="0 {1} 0"><joint name="{0}" axis="0 1 0" armature="0.005"/>
  <geom type="sphere" size="0.05" mass="0.2" friction="1.5"/></body>"""
_CASTER = '<geom type="sphere" pos="{} 0 -0.0295" size="0.02" mass="0.01" condim="1" priority="1"/>'
_MODEL = f"""<mujoco>
  <option timestep="0.01" integrator="implicitfast"/>
  <worldbody>
    <geom type="plane" size="6 6 1"/>
    {"".join(_WALL.format(side, 0, 0.05, 2.1) + _WALL.format(0, side, 2.1, 0.05) for side in (2.05, -2.05))}
    {"".join(_POST.format(i) for i in range(_POSTS))}
    <body name="base" pos="0 0 0.05">
      <freejoint/>
      <geom type="cylinder" pos="0 0 0.01" size="0.14 0.03" mass="2"/>
      {_CASTER.format(0.11)}{_CASTER.format(-0.11)}
      {_WHEEL.format("left", _HALF_TRACK)}{_WHEEL.format("right", -_HALF_TRACK)}
    </body>
  </worldbody>
  <actuator>
    <velocity joint="left" kv="0.5" forcerange="-0.4 0.4"/>
    <velocity joint="right" kv="0.5" forcerange="-0.4 0.4"/>
  </actuator>
</mujoco>"""
_OBSTACLES = np.array([0, 1, 0, 0, 0, 0], np.uint8)  # the geom group that the lidar sees


class BaseWorld:
    def __init__(self, seed: int | None = None) -> None:
        self.random = np.random.default_rng(seed)
        self._model = mujoco.MjModel.from_xml_string(_MODEL)
        self._data = mujoco.MjData(self._model)
        self._angles = np.linspace(-math.pi, math.pi, BEAMS, endpoint=False)
        self.reset()

    def reset(self) -> None:
        """New places for the base and the posts. One post is in the way, and the base fits between any two."""
        start: np.ndarray = np.zeros(2)
        while np.hypot(*start) < 1.5:
            start = self.random.uniform(-1.6, 1.6, 2)
        taken = [np.zeros(2), start, start / 2 + self.random.uniform(-0.12, 0.12, 2)]
        while len(taken) < _POSTS + 2:
            place = self.random.uniform(-1.8, 1.8, 2)
            if all(np.hypot(*(place - other)) > (0.6 if i < 2 else 0.9) for i, other in enumerate(taken)):
                taken.append(place)
        mujoco.mj_resetData(self._model, self._data)
        heading = self.random.uniform(-math.pi, math.pi)
        self._data.qpos[:7] = *start, _WHEEL_RADIUS, math.cos(heading / 2), 0, 0, math.sin(heading / 2)
        self._data.mocap_pos[:, :2] = taken[2:]
        mujoco.mj_forward(self._model, self._data)

    def drive(self, forward: float, turn: float, seconds: float) -> None:
        self._data.ctrl[:] = (
            (forward - turn * _HALF_TRACK) / _WHEEL_RADIUS,
            (forward + turn * _HALF_TRACK) / _WHEEL_RADIUS,
        )
        mujoco.mj_step(self._model, self._data, round(seconds / self._model.opt.timestep))

    def pose(self) -> tuple[float, float, float]:
        x, y, _, w, _, _, z = self._data.qpos[:7].tolist()
        return x, y, 2 * math.atan2(z, w)

    def velocity(self) -> tuple[float, float]:
        """Forward, and about the vertical."""
        heading, speeds = self.pose()[2], self._data.qvel
        return float(speeds[0] * math.cos(heading) + speeds[1] * math.sin(heading)), float(speeds[5])

    def scan(self) -> np.ndarray:
        """Ranges counter-clockwise from straight behind; infinite where nothing is within reach."""
        x, y, heading = self.pose()
        rays = np.stack([np.cos(self._angles + heading), np.sin(self._angles + heading), np.zeros(BEAMS)], axis=1)
        ranges, hit = np.zeros(BEAMS), np.zeros(BEAMS, np.int32)
        origin = np.array([x, y, 0.15])
        mujoco.mj_multiRay(
            self._model, self._data, origin, rays.ravel(), _OBSTACLES, True, -1, hit, ranges, None, BEAMS, 10.0
        )
        return np.where((ranges < 0) | (ranges > MAX_RANGE), np.inf, ranges).astype(np.float32)
