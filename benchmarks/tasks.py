"""Environments for the benchmarks."""

import json
import os
import time
from pathlib import Path

import gymnasium
import numpy as np


class Timed(gymnasium.Wrapper):
    """Pendulum, with steps that take from `low` to `high` seconds. With `log`, each step's end is noted there.

    With `paced`, steps end on a fixed grid, as those of a real control loop do.
    """

    def __init__(self, low=0.0, high=None, log=None, paced=False):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self._range, self._paced, self._due = (low, high or low), paced, 0.0
        self._random = np.random.default_rng()
        self._log = log and os.open(Path(log) / f"{os.getpid()}.steps", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def step(self, action):
        seconds, now = self._random.uniform(*self._range), time.monotonic()
        self._due = (self._due if self._paced and now - self._due < seconds else now) + seconds
        result = self.env.step(action)
        time.sleep(max(0, self._due - time.monotonic()))
        if self._log:
            os.write(self._log, np.float64([time.monotonic(), seconds, *result[0]]).tobytes())
        return result


def read_steps(folder):
    """For each process: the end time, intended seconds and next observation of each of its steps."""
    return {int(path.stem): np.fromfile(path).reshape(-1, 5) for path in Path(folder).glob("*.steps")}


def constant_policy(spaces, action, version=1, slope=0.0):
    """A policy file that gives `action`, plus `slope` times the observation's sum, as docs/formats.md describes it."""
    import onnx
    from onnx import helper, numpy_helper

    key = "state" if spaces.keyed else "observation"
    size, floats = spaces.inputs[key].shape[0], onnx.TensorProto.FLOAT
    kinds = {name: helper.np_dtype_to_tensor_dtype(space.dtype) for name, space in spaces.inputs.items()}
    weights = {"w": np.full((size, len(action)), slope), "b": np.array(action)}
    graph = helper.make_graph(
        [helper.make_node("Gemm", [key, "w", "b"], ["action"])],
        "constant",
        [
            helper.make_tensor_value_info(name, kinds[name], ["batch", *own.shape])
            for name, own in spaces.inputs.items()
        ],
        [helper.make_tensor_value_info("action", floats, ["batch", len(action)])],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, {"format": "1", "version": str(version), "spaces": json.dumps(spaces.describe())})
    return model.SerializeToString()


class CameraReach(gymnasium.Env):
    """Bring a red ball to a green one in three dimensions, seen only by 128x128 cameras above and beside them."""

    action_space = gymnasium.spaces.Box(-1, 1, (3,))
    observation_space = gymnasium.spaces.Dict(
        dict.fromkeys(("above", "side"), gymnasium.spaces.Box(0, 255, (128, 128, 3), np.uint8))
    )

    def __init__(self, seconds=0.0):
        self._seconds, self._due, self._places = seconds, 0.0, np.linspace(-1, 1, 128)
        self._wall = np.random.default_rng(0).integers(110, 150, (8, 8, 3), np.uint8).repeat(16, 0).repeat(16, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self._tool, self._goal), self._steps = self.np_random.uniform(-0.7, 0.7, (2, 3)), 0
        return self._observe(), {}

    def step(self, action):
        self._due = max(self._due + self._seconds, time.monotonic())
        time.sleep(max(0, self._due - time.monotonic()))
        self._tool, self._steps = np.clip(self._tool + 0.15 * action, -0.85, 0.85), self._steps + 1
        distance = float(np.linalg.norm(self._tool - self._goal))
        return self._observe(), -distance, distance < 0.2, self._steps == 25, {"is_success": distance < 0.2}

    def _observe(self):
        views = {"above": self._wall.copy(), "side": self._wall.copy()}
        for view, axis in zip(views.values(), (1, 2), strict=True):
            for ball, radius, colour in ((self._goal, 0.16, (30, 220, 30)), (self._tool, 0.11, (230, 30, 30))):
                view[np.hypot(self._places - ball[0], self._places[:, None] - ball[axis]) < radius] = colour
        return views


class Late(gymnasium.Wrapper):
    """Pendulum, whose actions act `steps` late."""

    def __init__(self, steps):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self._steps = steps

    def reset(self, **options):
        self._waiting = [np.zeros(1, np.float32)] * self._steps
        return self.env.reset(**options)

    def step(self, action):
        action, *self._waiting = *self._waiting, action
        return self.env.step(action)


def weak_swing(observation):
    """A controller for Pendulum that pumps energy too gently, and balances only near the top."""
    cos, sin, speed = observation
    return [-8 * sin - 1.5 * speed] if cos > 0.9 else [0.7 * np.sign(speed * (10 - speed**2 / 3 - 10 * cos))]
