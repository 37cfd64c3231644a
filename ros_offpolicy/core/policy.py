"""A policy file, run by ONNX Runtime."""

import functools
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import POLICY_FORMAT
from ros_offpolicy.core.spaces import Arrays, Spaces


@functools.lru_cache(maxsize=1)
def _parse_spaces(text: str) -> Spaces:
    return Spaces.parse(json.loads(text))


class Policy:
    """A trained policy. Call it with an observation to get its deterministic action."""

    def __init__(self, model: bytes, source: str = "the policy") -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            metadata = self._session.get_modelmeta().custom_metadata_map
            if metadata.get("format") != str(POLICY_FORMAT):
                raise ValueError(
                    f"its format is {metadata.get('format', 'not stated')}, and this release reads {POLICY_FORMAT}"
                )
            self.version = int(metadata["version"])
            self.spaces = _parse_spaces(metadata["spaces"])
            self.outputs = [output.name for output in self._session.get_outputs()]
            self._try_once()
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise SettingsError(f"{source} is no usable policy file: {error}") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Policy":
        try:
            return cls(Path(path).expanduser().read_bytes(), str(path))
        except OSError as error:
            raise SettingsError(f"cannot read the policy file {path}: {error.strerror}") from error

    def __call__(self, observation: Any) -> Any:
        return self.run(["action"], self.spaces.copy_observation(observation))[0][0]

    def run(self, outputs: list[str], observations: Arrays) -> list[np.ndarray]:
        return self._session.run(outputs, observations)

    def require_fit(self, robot: Spaces) -> None:
        if reason := self.spaces.mismatch(robot, "the policy", "the robot"):
            raise SettingsError(f"the policy does not fit this robot: {reason}")

    def attach(self, robot: Spaces) -> None:
        """From now on, the robot's lidars are read at the angles that this policy was trained on."""
        self.require_fit(robot)
        robot.angles.update(self.spaces.angles)

    def _try_once(self) -> None:
        blank = {key: np.full((1, *s.shape), getattr(s, "start", 0), s.dtype) for key, s in self.spaces.inputs.items()}
        action = self.run(["action"], blank)[0]
        if action.shape[1:] != self.spaces.action.shape or not np.isfinite(action).all():
            raise ValueError(f"it gives the action {action[0]}, which is not in its own action space")
