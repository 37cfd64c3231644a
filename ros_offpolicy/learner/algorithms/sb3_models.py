"""The Stable-Baselines3 model for some settings and spaces. It trains, but never collects."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import gymnasium
import torch
from sb3_contrib import TQC, CrossQ
from stable_baselines3 import DDPG, DQN, SAC, TD3
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.utils import LinearSchedule

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces, is_image
from ros_offpolicy.learner.algorithms.d4pg import D4PG
from ros_offpolicy.learner.algorithms.droq import DroQ
from ros_offpolicy.learner.algorithms.prioritized import PrioritizedDDPG, PrioritizedDQN, PrioritizedTD3

CLASSES: dict[str, Any] = {
    "sac": SAC,
    "td3": TD3,
    "ddpg": DDPG,
    "dqn": DQN,
    "droq": DroQ,
    "tqc": TQC,
    "crossq": CrossQ,
    "d4pg": D4PG,
}
_PRIORITIZED = {"td3": PrioritizedTD3, "ddpg": PrioritizedDDPG, "dqn": PrioritizedDQN, "d4pg": D4PG}
_ALIASES = {"nn": "torch.nn", "th": "torch"}


class SpacesOnly(gymnasium.Env):
    """SB3 reads the spaces from an environment. Ours are elsewhere."""

    def __init__(self, spaces: Spaces) -> None:
        self.observation_space, self.action_space = _from_zero(spaces.observation), _from_zero(spaces.action)


def _from_zero(space: Any) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return gymnasium.spaces.Dict([(key, _from_zero(inner)) for key, inner in space.spaces.items()])
    return gymnasium.spaces.Discrete(space.n) if isinstance(space, gymnasium.spaces.Discrete) else space


def build_model(settings: Settings, spaces: Spaces) -> Any:
    given = settings.hyperparameters
    kind: Any = (_PRIORITIZED if given.prioritized_replay else CLASSES)[settings.algorithm]
    options = given.for_constructor()
    if isinstance(given.learning_rate, str):
        options["learning_rate"] = LinearSchedule(float(given.learning_rate.removeprefix("lin_")), 0.0, 1.0)
    elif given.learning_rate:
        options["learning_rate"] = given.learning_rate
    network = _network_options(settings, spaces)
    if settings.device.startswith("cuda") and not torch.cuda.is_available():
        raise SettingsError(f"device is {settings.device}, but torch finds no CUDA device")
    try:
        torch.zeros(1, device="cpu" if settings.device == "auto" else settings.device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SettingsError(f"device: cannot use '{settings.device}': {str(error).splitlines()[0]}") from error
    try:
        model = kind(
            kind.policy_aliases["MlpPolicy"],
            SpacesOnly(spaces),
            buffer_size=1,
            policy_kwargs=network,
            seed=settings.seed,
            device=settings.device,
            **options,
        )
    except (TypeError, ValueError, KeyError, RuntimeError, AssertionError) as error:
        raise SettingsError(
            f"cannot build {settings.algorithm}; check hyperparameters.policy_kwargs: {error}"
        ) from error
    model.set_logger(Logger(None, []))
    return model


def _network_options(settings: Settings, spaces: Spaces) -> dict[str, Any]:
    given = settings.hyperparameters
    options = dict(given.policy_kwargs or {})
    for key in ("activation_fn", "features_extractor_class", "optimizer_class"):
        if key in options:
            first, dot, rest = str(options[key]).partition(".")
            name = f"{_ALIASES.get(first, first)}{dot}{rest}" if dot or ":" in first else f"torch.nn.{first}"
            options[key] = resolve(name, f"policy_kwargs.{key}")
    # SB3's CnnPolicy and MultiInputPolicy differ from its MlpPolicy only in this default.
    if spaces.keyed:
        options.setdefault("features_extractor_class", CombinedExtractor)
    elif given.policy == "CnnPolicy" or (given.policy is None and is_image(spaces.observation)):
        options.setdefault("features_extractor_class", NatureCNN)
    return options


def load_initial_policy(model: Any, path: str) -> None:
    """Take the weights from an SB3 zip. Its other members are pickles, and stay unread."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            weights = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)
    except (OSError, KeyError, RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise SettingsError(f"initial_policy: {path} is no readable Stable-Baselines3 zip: {error}") from error
    try:
        model.policy.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:400]
        raise SettingsError(
            f"initial_policy: give the algorithm and policy_kwargs that {path} was made with. {cause}"
        ) from error
