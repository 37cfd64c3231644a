"""A success classifier's file, run by ONNX Runtime."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from ros_offpolicy.core import scene
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.policy import SCENES, open_session
from ros_offpolicy.core.spaces import Spaces, is_image

FORMAT = 1


class Classifier:
    """It is tied to the observations that it was trained on. The actions may differ."""

    def __init__(self, file: str | Path, robot: Spaces) -> None:
        try:
            self._session = open_session(Path(file).expanduser().read_bytes())
            metadata = self._session.get_modelmeta().custom_metadata_map
            if metadata.get("classifier") != str(FORMAT):
                raise ValueError(
                    f"its format is {metadata.get('classifier', 'not stated')}, and this release reads {FORMAT}"
                )
            self.threshold, trained = float(metadata["threshold"]), Spaces.parse(json.loads(metadata["spaces"]))
            self.scenes = scene.parse(metadata.get(SCENES, ""))
        except OSError as error:
            raise SettingsError(f"cannot read the classifier {file}: {error.strerror}") from error
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise SettingsError(f"{file} is no classifier; `ros-offpolicy classifier` makes one ({error})") from error
        if reason := observed(trained).mismatch(observed(robot), "the classifier", "the robot"):
            raise SettingsError(f"the classifier {file} does not fit this robot: {reason}")
        self._spaces, self._inputs = robot, [given.name for given in self._session.get_inputs()]
        self.takes_frames = any(is_image(robot.inputs[key]) for key in self._inputs)

    def __call__(self, observation: Any) -> bool:
        return bool(self._run("success", self._spaces.copy_observation(observation))[0])

    def probabilities(self, observations: Any) -> np.ndarray:
        """For a batch, with each part under its key."""
        return self._run("probability", observations)

    def _run(self, output: str, observations: Any) -> np.ndarray:
        return self._session.run([output], {key: np.ascontiguousarray(observations[key]) for key in self._inputs})[0]


def observed(spaces: Spaces) -> Spaces:
    """Without all that says what the robot does."""
    interface = {key: value for key, value in spaces.interface.items() if key in ("observations", "encoders")}
    return Spaces(spaces.observation, Discrete(1), interface)
