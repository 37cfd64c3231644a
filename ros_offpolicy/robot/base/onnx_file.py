"""A base policy that is an ONNX file. It needs none of our metadata."""

import json
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import Failure, SettingsError, suggest
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.core.policy import Policy, draw_noise, open_session
from ros_offpolicy.core.spaces import BASE_ACTION
from ros_offpolicy.robot.base import Description
from ros_offpolicy.robot.base.inputs import as_stated

_ACTION_NAMES = ("actions", "action", "deterministic_continuous_actions", "continuous_actions")
_PROBES = 32
_PROBED_VALUES = 200_000
"""A large network is probed less often, so that it starts soon."""
_HUGE = 1000.0


def open_any(path: Path) -> Any:
    try:
        return open_session(path, optimize=True)
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise SettingsError(f"{path} is no usable policy file: {' '.join(str(error).split())}") from error


def is_ours(session: Any) -> bool:
    return {"format", "spaces"} <= session.get_modelmeta().custom_metadata_map.keys()


class OnnxFile:
    def __init__(self, path: Path, label: str, spec: BasePolicy, probe: bool) -> None:
        self.path, self._session = path, open_any(path)
        inputs, outputs = self._session.get_inputs(), [value.name for value in self._session.get_outputs()]
        self.ours = Policy.load(path) if is_ours(self._session) else None
        if self.ours and BASE_ACTION in self.ours.inputs and BASE_ACTION not in self.ours.spaces.inputs:
            raise SettingsError(
                f"{path} needs its own base policy, {self.ours.spaces.base.partition('@')[0]}. "
                "Give that as base_policy, and this file's run as initial_policy"
            )
        self.shapes = {
            value.name: [size if isinstance(size, int) and size > 0 else None for size in value.shape]
            for value in inputs
        }
        self.dtypes = {value.name: self._dtype(value) for value in inputs}
        self.memory = {own: out for own in self.shapes if (out := re.sub(r"_in$", "_out", own)) in set(outputs) - {own}}
        """Each input that gets an output of the call before, as rsl_rl's `h_in` gets `h_out`."""
        self.output = self._choose(spec.output, [name for name in outputs if name not in self.memory.values()])
        self.pixel_range = spec.pixel_range or (255 if self.ours else None)
        self._remembered: dict[int, dict[str, np.ndarray]] = {}
        self._random = np.random.default_rng(0)
        self._gives = gives = next(value.shape for value in self._session.get_outputs() if value.name == self.output)
        self.description = Description(
            label=label,
            takes={name: shape for name, shape in self.shapes.items() if name not in self.memory},
            gives=gives if all(isinstance(size, int) and size > 0 for size in gives) else None,
            spaces=self.ours and json.loads(self.ours.metadata["spaces"]),
        )
        if probe and not self.ours:
            self._probe()

    def open(self, agent: int) -> None:
        """An agent's memory begins with its episode."""

    def __call__(self, agent: int, observation: dict[str, Any], first: bool) -> np.ndarray:
        given = {name: self._prepared(name, np.asarray(observation[name])) for name in self.description.takes or ()}
        given |= draw_noise(self.ours.noise, self._random) if self.ours else {}
        action, *memory = self._run(given | (self._zeros(self.memory) if first else self._remembered[agent]))
        self._remembered[agent] = dict(zip(self.memory, memory, strict=True))
        return action

    def gives_one(self, numbers: int) -> bool:
        """Whether its output is surely a single action of so many numbers. The first size may be the batch's."""
        sizes = [size if isinstance(size, int) else int(not i) for i, size in enumerate(self._gives)]
        return self.output == "action" if self.ours else math.prod(sizes) == numbers

    def divisor(self, name: str) -> float:
        """For an input that is given an image."""
        if self.dtypes[name].kind != "f":
            return 1.0
        if not self.pixel_range:
            raise SettingsError(
                f"{self.path} takes the image '{name}' as floats. Set base_policy.pixel_range to 1 if it expects 0 "
                "to 1, as LeRobot's policies do, or to 255, as Stable-Baselines3's do"
            )
        return 255 / self.pixel_range

    def _prepared(self, name: str, values: np.ndarray) -> np.ndarray:
        is_image = values.dtype.kind in "ui" and values.ndim >= 3
        values = as_stated(values, self.shapes[name]).astype(self.dtypes[name])
        return values / values.dtype.type(divisor) if is_image and (divisor := self.divisor(name)) != 1 else values

    def _run(self, given: dict[str, np.ndarray]) -> list[np.ndarray]:
        try:
            return self._session.run([self.output, *self.memory.values()], given)
        except Exception as error:
            raise Failure(f"the base policy {self.path} failed: {' '.join(str(error).split())}") from error

    def _zeros(self, names: Collection[str]) -> dict[str, np.ndarray]:
        return {name: np.zeros([size or 1 for size in self.shapes[name]], self.dtypes[name]) for name in names}

    def _probe(self) -> None:
        zeros, random = self._zeros(self.shapes), np.random.default_rng(0)
        floats = [name for name, values in zeros.items() if values.dtype.kind == "f" and name not in self.memory]
        count = int(np.clip(_PROBED_VALUES // sum(values.size for values in zeros.values()), 2, _PROBES))

        def actions(scale: float) -> np.ndarray:
            drawn = {
                name: random.uniform(-scale, scale, zeros[name].shape).astype(zeros[name].dtype) for name in floats
            }
            return np.nan_to_num(self._run(zeros | drawn)[0].astype(float))

        try:
            ordinary, extreme = (np.array([actions(scale) for _ in range(count)]) for scale in (1.0, _HUGE))
        except Failure:  # an input whose size may be any cannot be guessed
            self.description.probes = [], []
            return
        self.description.gives = list(ordinary.shape[1:])
        self.description.probes = ordinary.ravel().tolist(), extreme.ravel().tolist()

    def _dtype(self, given: Any) -> np.dtype:
        kind = given.type.removeprefix("tensor(").removesuffix(")")
        if kind not in np.sctypeDict and kind != "float":
            raise SettingsError(f"the input '{given.name}' of {self.path} is a {given.type}, not numbers")
        return np.dtype("float32" if kind == "float" else kind)

    def _choose(self, wanted: int | str | None, names: list[str]) -> str:
        listed = ", ".join(f"{number}: '{name}'" for number, name in enumerate(names))
        if wanted is not None:
            if wanted in names or wanted in range(len(names)):
                return wanted if isinstance(wanted, str) else names[wanted]
            raise SettingsError(f"base_policy.output: {self.path} has {listed}{suggest(str(wanted), names)}")
        known = [name for usual in _ACTION_NAMES for name in names if name.lower() == usual]
        alike = [name for name in names if "action" in name.lower() and not re.search("shape|prob|mask", name)]
        for candidates in (names, known[:1], alike):
            if len(candidates) == 1:
                return candidates[0]
        raise SettingsError(f"{self.path} has the outputs {listed}; say which is the action with base_policy.output")
