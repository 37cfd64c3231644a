"""The algorithm that the settings name."""

import inspect
import io
import pickle
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import get_device

from ros_offpolicy.core.algorithms import APPRENTICE, EPSILON, kind_of
from ros_offpolicy.core.errors import SettingsError, blame
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.learner.algorithms.sb3 import SB3Adapter
from ros_offpolicy.learner.algorithms.sb3_models import build_model, load_initial_policy
from ros_offpolicy.learner.interface import Algorithm
from ros_offpolicy.learner.replay.normalizer import network_spaces

_MEMBERS = ("actor", "update", "state_dict", "load_state_dict")
_REFINER = "ros_offpolicy.learner.algorithms.refiner.algorithm:Refiner"
_APPLIED_BY_THE_LEARNER = ("gamma", "learning_starts", "batch_size", *EPSILON)


def choose_device(name: str) -> torch.device:
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise SettingsError(f"device is {name}, but torch finds no CUDA device")
    try:
        return torch.zeros(1, device=get_device(name)).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SettingsError(f"device: cannot use '{name}': {str(error).splitlines()[0]}") from error


def working_gpu() -> torch.device | None:
    """One that really computes."""
    if not torch.cuda.is_available():
        return None
    try:
        gpu = (torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda")).device
        torch.cuda.synchronize()
    except (RuntimeError, AssertionError) as error:
        log.warning(f"CUDA is listed but cannot run, so the learner uses the CPU: {str(error).splitlines()[0]}")
        return None
    return gpu


def on_best_device(
    settings: Settings, spaces: Spaces, fresh: bool, base_chunks: bool = False
) -> tuple[Algorithm, torch.device]:
    """`auto` takes a GPU only if the CPU has no tuned update for these networks."""
    auto = settings.device == "auto"
    device = choose_device("cpu" if auto else settings.device)
    algorithm = build_algorithm(settings, spaces, device, fresh, base_chunks)
    small = getattr(algorithm, "tuned", None) or getattr(algorithm, "faster_on_cpu", False)
    gpu = working_gpu() if auto and not small else None
    return (build_algorithm(settings, spaces, gpu, fresh, base_chunks), gpu) if gpu else (algorithm, device)


def _leave_compiler_unloaded() -> None:
    """Torch loads its compiler only to hide these methods from it, which is a third of a learner's start."""
    for name in ("add_param_group", "zero_grad", "state_dict", "load_state_dict"):
        setattr(torch.optim.Optimizer, name, inspect.unwrap(getattr(torch.optim.Optimizer, name)))


def build_algorithm(
    settings: Settings, spaces: Spaces, device: torch.device, fresh: bool, base_chunks: bool = False
) -> Algorithm:
    """A base policy is refined one step at a time, unless the apprentice can choose among its `base_chunks`."""
    kind, given = kind_of(settings.algorithm), settings.hyperparameters
    if kind.tuned:  # which never calls an optimiser's `step`
        _leave_compiler_unloaded()
    refines = settings.algorithm == APPRENTICE and settings.base_policy and not base_chunks
    made = resolve(
        _REFINER if refines else (given.prioritized_replay and kind.with_priorities) or kind.implementation, "algorithm"
    )
    if isinstance(made, type) and issubclass(made, BaseAlgorithm):
        model = build_model(made, settings, spaces, device)
        if fresh and settings.initial_policy and not settings.initial_run():
            load_initial_policy(model, settings.initial_policy)
        return SB3Adapter(model, settings)
    if settings.initial_policy and not settings.initial_run():
        raise SettingsError(f"initial_policy is a zip of Stable-Baselines3, which {settings.algorithm} is not built on")
    options = {key: value for key, value in given.for_constructor().items() if key not in _APPLIED_BY_THE_LEARNER}
    options |= given.model_dump(include={"learning_rate", "policy_kwargs"}, exclude_none=True)
    options |= {"tuned_update": settings.tuned_update} if kind.tuned and not refines else {}
    if settings.algorithm == APPRENTICE:
        own = {"robot_actions": spaces.action, "with_base": base_chunks}
        options |= {"base": settings.base_policy, "robot": spaces} if refines else own
    torch.manual_seed(settings.seed)
    try:
        algorithm = made(*network_spaces(spaces), device, **options)
    except Exception as error:
        raise SettingsError(f"cannot build {settings.algorithm}: {blame(error)}") from error
    _require_protocol(algorithm, settings.algorithm)
    return algorithm


def _require_protocol(algorithm: Any, name: str) -> None:
    """Now, and not when the first checkpoint is needed."""
    if missing := [member for member in _MEMBERS if not hasattr(algorithm, member)]:
        raise SettingsError(f"the algorithm {name} lacks {', '.join(missing)}; see docs/extending.md")
    try:
        torch.save(algorithm.state_dict(), stored := io.BytesIO())
        algorithm.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise SettingsError(
            f"{name} could not be resumed: its state_dict() must hold only tensors and plain values ({error!r:.300})"
        ) from error
