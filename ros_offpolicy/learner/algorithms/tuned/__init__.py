"""The updates of SAC, DroQ, TD3 and DDPG for plain MLPs, with the backward pass written out.

They change the SB3 model's own tensors, so checkpoints and policy files do not depend on which update ran.
"""

from typing import Any

import torch
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from ros_offpolicy.core.settings import Settings
from ros_offpolicy.learner.algorithms.tuned.updates import TunedSAC, TunedTD3, TunedUpdate


def obstacle(settings: Settings, model: Any) -> str | None:
    """Why the tuned update cannot serve this model, or None."""
    policy = model.policy
    if not settings.tuned_update:
        return "tuned_update is false"
    if settings.algorithm not in ("sac", "droq", "td3", "ddpg"):
        return f"{settings.algorithm} has no tuned one"
    extractor = model.actor.features_extractor
    reasons = {
        "the tuned one is for the CPU": model.device.type != "cpu",
        "of use_sde": model.use_sde,
        "of prioritized_replay": settings.hyperparameters.prioritized_replay,
        "the activation is not ReLU": policy.activation_fn is not torch.nn.ReLU,
        "the optimiser is not plain Adam": policy.optimizer_class is not torch.optim.Adam or policy.optimizer_kwargs,
        "of the features extractor": type(extractor) not in (FlattenExtractor, CombinedExtractor)
        or list(extractor.parameters()),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def has_bfloat16() -> bool:
    """Without these instructions torch emulates it, up to ten times slower than float32."""
    return bool(torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())


def tune(settings: Settings, model: Any) -> TunedUpdate:
    tuned = TunedTD3(model) if hasattr(model, "actor_target") else TunedSAC(model)
    if settings.bfloat16 and has_bfloat16():
        tuned.allow_bfloat16(settings.hyperparameters.gamma)
    return tuned
