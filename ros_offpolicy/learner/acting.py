"""The network that a policy file holds: the actor, with all that comes before and after it."""

import torch

from ros_offpolicy.core.policy import KEYPOINTS
from ros_offpolicy.core.spaces import BASE_ACTION
from ros_offpolicy.core.view import View
from ros_offpolicy.learner.replay.normalizer import Normalizer


class Acting(torch.nn.Module):
    """From the environment's observations to its action, then whatever a robot needs to explore around that."""

    low: torch.Tensor
    high: torch.Tensor
    corrects: torch.Tensor
    """1, or 0 to act as the base policy alone."""

    def __init__(
        self, actor: torch.nn.Module, normalizer: Normalizer, view: View, encoder: torch.nn.Module | None = None
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.actor, self.normalizer, self.view, spaces = actor, normalizer, view, view.spaces
        self.inputs = view.inputs | ({BASE_ACTION: spaces.action} if spaces.base else {})
        self.chunked = hasattr(actor, "chunks")
        self.outputs = ("action", "actions", KEYPOINTS) if self.chunked else ("action", "mean", "std", "latent")
        if spaces.base:
            self.register_buffer("corrects", torch.ones(1, device=normalizer.returns.mean.device))
        if not spaces.discrete:
            self.register_buffer("low", torch.tensor(spaces.action.low, device=normalizer.returns.mean.device))
            self.register_buffer("high", torch.tensor(spaces.action.high, device=self.low.device))

    def forward(self, *given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        view, inputs = self.view, dict(zip(self.inputs, given, strict=True))
        base = inputs[BASE_ACTION] if view.spaces.base else None
        if base is not None and view.spaces.discrete:
            inputs[BASE_ACTION] = (
                base[:, None] == torch.arange(view.spaces.action.n, device=base.device) + int(view.spaces.action.start)
            ).float()
        elif base is not None:
            inputs[BASE_ACTION] = (2 * (base - self.low) / (self.high - self.low) - 1).flatten(1)
        seen = view.join(inputs, torch.cat)
        seen, *more = self.encoder(seen) if self.encoder else (seen,)
        output = self.actor(self.normalizer(seen))
        if view.spaces.discrete:
            action = output.argmax(1) + int(view.spaces.action.start)
            return (action if base is None else torch.where(self.corrects > 0, action, base),)
        if not isinstance(output, torch.Tensor):
            mean, std, *latent = output
            output, more = mean.tanh(), [mean, std if latent else std.expand_as(mean), *latent]
        steps = (output.shape[0], -1) if self.chunked else (-1,)
        action = self.low + 0.5 * (output.reshape(*steps, *self.low.shape) + 1) * (self.high - self.low)
        if base is not None:
            reach = self.corrects * (self.high - self.low) * (view.max_correction or 2) / 2
            action = torch.minimum(torch.maximum(action, base - reach), base + reach)
        action = torch.minimum(torch.maximum(action, self.low), self.high)  # rounding may pass a bound
        return (action[:, 0], action, *more) if self.chunked else (action, *more)

    def weights(self) -> dict[str, torch.Tensor]:
        """By their names in a policy file."""
        return {stored_name(name): value for name, value in self.state_dict().items()}


def stored_name(name: str) -> str:
    return name.removeprefix("actor.") if name.startswith("actor.network.") else name
