"""The updates of SAC, DroQ, TD3 and DDPG for plain MLPs, with the backward pass written out.

They change the SB3 model's own tensors, so checkpoints and policy files do not depend on which update ran.
"""

from typing import Any

import torch
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from ros_offpolicy.core.algorithms import kind_of
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.learner.algorithms.tuned import updates
from ros_offpolicy.learner.algorithms.tuned.graphed import GraphedSAC
from ros_offpolicy.learner.algorithms.tuned.stack import WIDE, Stack


def tune(settings: Settings, model: Any) -> tuple[updates.TunedUpdate | None, str]:
    """The tuned update for this model, or why there is none."""
    if obstacle := _obstacle(settings, model) or missing_operation():
        return None, obstacle
    kind = getattr(updates, kind_of(settings.algorithm).tuned)
    return (GraphedSAC if kind is updates.TunedSAC and not model.use_sde else kind)(model), ""


def _obstacle(settings: Settings, model: Any) -> str:
    policy = model.policy
    if not settings.tuned_update:
        return "tuned_update is false"
    if not kind_of(settings.algorithm).tuned:
        return f"{settings.algorithm} has no tuned one"
    extractor = model.actor.features_extractor
    reasons = {
        "the tuned one is for the CPU": model.device.type != "cpu",
        "of use_expln or full_std": model.use_sde and (model.actor.use_expln or not model.actor.full_std),
        "of prioritized_replay": settings.hyperparameters.prioritized_replay,
        "the activation is not ReLU": policy.activation_fn is not nn.ReLU,
        "the optimiser is not plain Adam": policy.optimizer_class is not torch.optim.Adam or policy.optimizer_kwargs,
        "of the features extractor": type(extractor) not in (FlattenExtractor, CombinedExtractor)
        or list(extractor.parameters()),
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def missing_operation() -> str:
    """It calls private operations, which any release of torch may change. So a small network tries them all."""
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            stack = Stack([nn.Sequential(nn.Linear(WIDE, WIDE), nn.LayerNorm(WIDE), nn.ReLU(), nn.Linear(WIDE, 1))])
            stack.backward(stack.forward(torch.ones(WIDE, WIDE)))
            stack.flat.step(1e-3)
    except (AttributeError, TypeError, RuntimeError) as error:
        return f"torch {torch.__version__} lacks an operation that the tuned one needs ({str(error)[:200]})"
    return ""
