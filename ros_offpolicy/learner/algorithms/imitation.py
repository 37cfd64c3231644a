"""Imitation as a part of the actor's loss, for algorithms that do not have it themselves.

Critics that have seen little but demonstrations overrate the actions that nobody took, and an actor that follows them
alone goes there. So imitation's gradient is added to the algorithm's, just before the actor's optimiser takes its step.
It is scaled to a multiple of that gradient, so no scale of rewards can overpower it.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ros_offpolicy.learner.algorithms import descend
from ros_offpolicy.learner.replay.batches import Batches
from ros_offpolicy.learner.replay.examples import Examples

_WEIGHT = 4.0
_CLONING_RATE = 1e-3
_LOG_STD, _STD_WEIGHT = math.log(0.1), 0.01
_MARGIN = 0.1
"""For discrete actions: by this share of its value, the demonstrated one should be the best, as in DQfD."""


class Imitation:
    def __init__(self, actor: torch.nn.Module, batches: Batches, examples: Examples) -> None:
        self.latest_loss = 0.0
        self._actor, self._batches, self._examples = actor, batches, examples
        self._parameters, self._cloning = set(actor.parameters()), torch.optim.Adam(actor.parameters(), fused=True)

    def clone(self, remaining: float) -> None:
        """One step of imitation alone, since the algorithm's rate may be too low to get there in pretraining."""
        self._cloning.param_groups[0]["lr"] = _CLONING_RATE * remaining
        descend(self._cloning, self._loss())

    @contextlib.contextmanager
    def joining(self, tuned: Any) -> Iterator[None]:
        """Around the algorithm's updates. `tuned` is its tuned update, which steps without an optimiser."""

        def before_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            stepped = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            self._join({parameter: parameter.grad for parameter in stepped if parameter.grad is not None})

        if tuned:
            tuned.actor.flat.before_step = self._join
        with register_optimizer_step_pre_hook(before_step):
            yield

    def _join(self, gradients: dict[Any, torch.Tensor]) -> None:
        parameters = [parameter for parameter in gradients if parameter in self._parameters]
        if not (parameters and self._examples.need):
            return
        with torch.inference_mode(False), torch.enable_grad():
            pulls = torch.autograd.grad(self._loss(), parameters, allow_unused=True, materialize_grads=True)
        pushes = [gradients[parameter] for parameter in parameters]
        push, pull = (torch.cat([part.flatten() for part in parts]).norm().item() for parts in (pushes, pulls))
        weight = _WEIGHT * self._examples.need
        for gradient, part in zip(pushes, pulls, strict=True):
            gradient.add_(part, alpha=weight * push / (pull or 1)).div_(1 + weight)

    def _loss(self) -> torch.Tensor:
        observations, actions = self._batches.among(self._examples)
        output = self._actor(observations)
        if not actions.is_floating_point():
            shown, margin = output.gather(1, actions), _MARGIN * output.detach().abs().mean()
            loss = ((output + margin).scatter(1, actions, shown).amax(1, keepdim=True) - shown).mean()
        elif isinstance(output, torch.Tensor):
            loss = (output - actions).square().mean()
        else:
            mean, std, *latent = output
            loss = (mean.tanh() - actions).square().mean()
            loss = loss if latent else loss + _STD_WEIGHT * (std.log() - _LOG_STD).square().mean()
        self.latest_loss = loss.item()
        return loss
