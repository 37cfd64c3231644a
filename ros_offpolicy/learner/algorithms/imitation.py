"""Pulling any algorithm's actor towards demonstrated actions, for `pretrain_updates`.

Critics that have seen only demonstrations overrate the actions that nobody took, and an actor that follows them alone
goes there. So it also imitates, and less and less as the robots' own transitions correct the critics.
"""

import math
from typing import Any

import torch

from ros_offpolicy.learner.algorithms import descend

_RATE, _FADING_UPDATES = 1e-3, 10_000
_LOG_STD, _STD_WEIGHT = math.log(0.2), 0.01
_MARGIN = 0.1
"""For discrete actions: by this share of its value, the demonstrated one should be the best, as in DQfD."""


def strength(updates: int) -> float:
    """`updates` are those since the robots began."""
    return max(0.0, 1 - updates / _FADING_UPDATES) ** 2


class Imitation:
    def __init__(self, actor: torch.nn.Module) -> None:
        self._actor, self._optimizer = actor, torch.optim.Adam(actor.parameters(), _RATE, fused=True)

    def step(self, observations: Any, actions: torch.Tensor, strength: float) -> float:
        self._optimizer.param_groups[0]["lr"] = _RATE * strength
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
        descend(self._optimizer, loss)
        return loss.item()
