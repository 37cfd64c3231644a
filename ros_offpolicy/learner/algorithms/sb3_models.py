"""The Stable-Baselines3 model for some settings and spaces. It trains, but never collects."""

import inspect
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import gymnasium
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.utils import LinearSchedule

from ros_offpolicy.core.algorithms import ALGORITHMS, accepting, misfit_of
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.hyperparameters import Hyperparameters
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces, is_image
from ros_offpolicy.learner.algorithms.extractors import SMALLEST_SIDE, AnyDictExtractor, suits_sb3, too_small
from ros_offpolicy.learner.replay.normalizer import from_zero

_ALIASES = {"nn": "torch.nn", "th": "torch"}
_EXTRACTOR = "features_extractor_class"


class SpacesOnly(gymnasium.Env):
    """SB3 reads the spaces from an environment. Ours are elsewhere."""

    def __init__(self, spaces: Spaces) -> None:
        self.observation_space, self.action_space = from_zero(spaces.observation), from_zero(spaces.action)


def build_model(kind: Any, settings: Settings, spaces: Spaces, device: torch.device) -> Any:
    given = settings.hyperparameters
    if settings.algorithm not in ALGORITHMS:
        _check_subclass(kind, settings, spaces)
    options = given.for_constructor()
    if isinstance(given.learning_rate, str):
        options["learning_rate"] = LinearSchedule(float(given.learning_rate.removeprefix("lin_")), 0.0, 1.0)
    elif given.learning_rate:
        options["learning_rate"] = given.learning_rate
    network = _network_options(settings, spaces)
    try:
        model = kind(
            kind.policy_aliases["MlpPolicy"],
            SpacesOnly(spaces),
            buffer_size=1,
            policy_kwargs=network,
            seed=settings.seed,
            device=device,
            **options,
        )
    except (TypeError, ValueError, KeyError, RuntimeError, AssertionError) as error:
        raise SettingsError(
            f"cannot build {settings.algorithm}; check hyperparameters and their policy_kwargs: {error}"
        ) from error
    model.set_logger(Logger(None, []))
    return model


def _check_subclass(kind: Any, settings: Settings, spaces: Spaces) -> None:
    """It accepts what the nearest built-in algorithm among its bases does."""
    if not issubclass(kind, OffPolicyAlgorithm):
        raise SettingsError(f"{settings.algorithm} is on-policy: it cannot learn from what asynchronous robots collect")
    if settings.hyperparameters.prioritized_replay:
        raise SettingsError(f"{settings.algorithm} is built on SB3, whose train() takes no prioritized_replay")
    built_in = {resolve(entry.implementation, "algorithm"): name for name, entry in ALGORITHMS.items()}
    if base := next((built_in[parent] for parent in kind.__mro__ if parent in built_in), None):
        taken = inspect.signature(kind.__init__).parameters.keys() & Hyperparameters.model_fields.keys()
        added = {key: Hyperparameters.model_fields[key].default for key in taken if base not in accepting(key)}
        try:
            settings.hyperparameters.model_copy(update=added).check_for(base, subclass=True)
        except ValueError as error:
            raise SettingsError(f"{settings.algorithm} is built on {base}: {error}") from error
        if reason := misfit_of(base, spaces):
            raise SettingsError(f"{settings.algorithm} is built on {base}: {reason}")


def _network_options(settings: Settings, spaces: Spaces) -> dict[str, Any]:
    given = settings.hyperparameters
    options = dict(given.policy_kwargs or {})
    for key in ("activation_fn", _EXTRACTOR, "optimizer_class"):
        if key in options:
            first, dot, rest = str(options[key]).partition(".")
            name = f"{_ALIASES.get(first, first)}{dot}{rest}" if dot or ":" in first else f"torch.nn.{first}"
            options[key] = resolve(name, f"policy_kwargs.{key}")
    # SB3's CnnPolicy and MultiInputPolicy differ from its MlpPolicy only in this default.
    if spaces.keyed:
        options.setdefault(_EXTRACTOR, CombinedExtractor if suits_sb3(spaces.inputs) else AnyDictExtractor)
    elif too_small(spaces.observation):
        if given.policy == "CnnPolicy" and _EXTRACTOR not in options:
            raise SettingsError(
                f"CnnPolicy needs images of at least {SMALLEST_SIDE}x{SMALLEST_SIDE}, not {spaces.observation.shape}; "
                "set hyperparameters.policy to MlpPolicy, which takes the pixels as one vector"
            )
    elif given.policy == "CnnPolicy" or (given.policy is None and is_image(spaces.observation)):
        options.setdefault(_EXTRACTOR, NatureCNN)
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
    zipped = Path(path).expanduser()
    pickles = [*zipped.parent.glob("*.pkl"), *zipped.with_suffix("").glob("*.pkl")]  # the zoo's is in a folder
    for beside in (file for file in pickles if "norm" in file.name.lower()):
        log.warning(
            f"{beside} looks like a VecNormalize file. It is a pickle, so it is not loaded, and a policy that was "
            "trained with it will act badly. If a run's folder made the zip, give that folder as initial_policy"
        )
