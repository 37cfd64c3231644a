"""The setting `encoder`: any environment's images, replaced by their features."""

from typing import Any

import gymnasium
import numpy as np

from ros_offpolicy.core.encoder import Encoder
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.settings import EncoderSpec
from ros_offpolicy.core.spaces import Spaces, is_image


class Encoded(gymnasium.ObservationWrapper):
    def __init__(self, env: gymnasium.Env, spec: EncoderSpec, keep: bool) -> None:
        if not isinstance(env, gymnasium.Env):
            raise SettingsError("an encoder needs a single environment, not a vector of them")
        super().__init__(env)
        self._raw = raw = Spaces.of(env.observation_space, env.action_space)
        self.encoders = {key: Encoder(spec, space, keep) for key, space in raw.inputs.items() if is_image(space)}
        if not self.encoders:
            raise SettingsError(f"`encoder` is set, but {env.observation_space} has no image of bytes from 0 to 255")
        parts = raw.inputs | {key: encoder.space for key, encoder in self.encoders.items()}
        self.observation_space = gymnasium.spaces.Dict(list(parts.items())) if raw.keyed else parts["observation"]

    def observation(self, observation: Any) -> Any:
        parts: dict[str, np.ndarray] = {key: one[0] for key, one in self._raw.copy_observation(observation).items()}
        parts |= {key: encoder(parts[key]) for key, encoder in self.encoders.items()}
        return parts if self._raw.keyed else parts["observation"]
