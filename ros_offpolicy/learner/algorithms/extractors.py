"""For the observations that SB3's default features extractors cannot take."""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor

from ros_offpolicy.core.spaces import is_image

SMALLEST_SIDE = 36
"""Of an image that NatureCNN's three convolutions leave something of."""


def too_small(space: Any) -> bool:
    return is_image(space) and sorted(space.shape)[1] < SMALLEST_SIDE


def suits_sb3(inputs: dict[str, Any]) -> bool:
    """Its keys become the names of torch modules."""
    return not any("." in key or hasattr(torch.nn.ModuleDict(), key) or too_small(s) for key, s in inputs.items())


class AnyDictExtractor(CombinedExtractor):
    """Numbers the keys, and flattens small images."""

    def __init__(self, observation_space: spaces.Dict, **options: Any) -> None:
        parts = [spaces.flatten_space(part) if too_small(part) else part for part in observation_space.values()]
        super().__init__(spaces.Dict([(str(i), part) for i, part in enumerate(parts)]), **options)
        self._keys = list(observation_space)

    def forward(self, observations: Any) -> torch.Tensor:
        return super().forward({str(i): observations[key] for i, key in enumerate(self._keys)})


def vector_size(space: Any) -> int:
    return sum(map(get_flattened_obs_dim, space.values() if hasattr(space, "values") else [space]))


def as_vector(observations: Any, space: Any) -> torch.Tensor:
    """A row for each observation: a Dict's parts side by side, with discrete ones as one-hot vectors."""
    parts: Any = preprocess_obs(observations, space)
    return torch.cat([parts[key].flatten(1) for key in space], 1) if isinstance(parts, dict) else parts.flatten(1)
