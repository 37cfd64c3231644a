"""The network that a policy file holds: the actor, with all that comes before and after it."""

import dataclasses

import numpy as np
import torch
from gymnasium.spaces import Box

from ros_offpolicy.core.policy import FROM_BASE, KEYPOINTS
from ros_offpolicy.core.spaces import BASE_ACTION, BASE_PLAN, PLANNED_STEPS
from ros_offpolicy.core.view import View
from ros_offpolicy.learner.replay.normalizer import Normalizer


class Acting(torch.nn.Module):
    """From the environment's observations to its action, then whatever a robot needs to explore around that."""

    low: torch.Tensor
    high: torch.Tensor

    def __init__(
        self, actor: torch.nn.Module, normalizer: Normalizer, view: View, encoder: torch.nn.Module | None = None
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.actor, self.normalizer, self.view, spaces = actor, normalizer, view, view.spaces
        self.chunked = hasattr(actor, "chunks")
        needs_base = bool(spaces.base) and getattr(actor, "needs_base", True)
        self._chooses = self.chunked and needs_base
        self.inputs = view.inputs | ({BASE_ACTION: spaces.action} if needs_base else {})
        if self._chooses:
            self.inputs[BASE_PLAN] = Box(-np.inf, np.inf, (PLANNED_STEPS, *spaces.action.shape))
        self.file_view = view if needs_base else dataclasses.replace(view, spaces=dataclasses.replace(spaces, base=""))
        """A policy that has replaced its base is a policy like any other."""
        of_chunks = ("action", "actions", *[FROM_BASE] * self._chooses, KEYPOINTS)
        self.outputs = of_chunks if self.chunked else ("action", "mean", "std", "latent")
        if not spaces.discrete:
            self.register_buffer("low", torch.tensor(spaces.action.low, device=normalizer.returns.mean.device))
            self.register_buffer("high", torch.tensor(spaces.action.high, device=self.low.device))

    def forward(self, *given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        view, inputs = self.view, dict(zip(self.inputs, given, strict=True))
        base = inputs[BASE_ACTION] if self.file_view.spaces.base else None
        if base is not None and view.spaces.discrete:
            inputs[BASE_ACTION] = (
                base[:, None] == torch.arange(view.spaces.action.n, device=base.device) + int(view.spaces.action.start)
            ).float()
        elif base is not None:
            inputs[BASE_ACTION] = self._to_unit(base).flatten(1)
        elif view.spaces.base:
            inputs[BASE_ACTION] = self.low.flatten().expand(given[0].shape[0], -1) * 0
        seen = view.join(inputs, torch.cat)
        seen, *more = self.encoder(seen) if self.encoder else (seen,)
        if self._chooses:
            chunk = torch.cat([inputs[BASE_ACTION][:, None], self._to_unit(inputs[BASE_PLAN]).flatten(2)], 1)
            output, from_base = self.actor.choose(self.normalizer(seen), chunk)  # type: ignore[operator]
            more = [from_base, *more]
        else:
            output = self.actor(self.normalizer(seen))
        if view.spaces.discrete:
            return (output.argmax(1) + int(view.spaces.action.start),)
        if not isinstance(output, torch.Tensor):
            mean, std, *latent = output
            output, more = mean.tanh(), [mean, std if latent else std.expand_as(mean), *latent]
        steps = (output.shape[0], -1) if self.chunked else (-1,)
        action = self.low + 0.5 * (output.reshape(*steps, *self.low.shape) + 1) * (self.high - self.low)
        if base is not None and view.max_correction:
            reach = (self.high - self.low) * view.max_correction / 2
            action = torch.minimum(torch.maximum(action, base - reach), base + reach)
        action = torch.minimum(torch.maximum(action, self.low), self.high)  # rounding may pass a bound
        return (action[:, 0], action, *more) if self.chunked else (action, *more)

    def _to_unit(self, actions: torch.Tensor) -> torch.Tensor:
        return 2 * (actions - self.low) / (self.high - self.low) - 1

    def weights(self) -> dict[str, torch.Tensor]:
        """By their names in a policy file."""
        return {stored_name(name): value for name, value in self.state_dict().items()}


def stored_name(name: str) -> str:
    return name.removeprefix("actor.") if name.startswith("actor.network.") else name
