"""Many parameters as one tensor, so that Adam and the Polyak average are one operation each."""

from collections.abc import Callable
from typing import Any

import torch


class Flat:
    """Moves the parameters, and Adam's state for them, into flat tensors. The modules and the optimiser keep views."""

    def __init__(self, parameters: list[torch.Tensor], optimizer: torch.optim.Optimizer | None = None) -> None:
        self.values = torch.cat([parameter.detach().flatten() for parameter in parameters])
        self.gradient, self._average, self._square = (torch.zeros_like(self.values) for _ in range(3))
        self._steps = torch.zeros(())
        self.before_step: Callable[[dict[Any, torch.Tensor]], None] | None = None
        """Gets each parameter's gradient, and may change it."""
        self._states = [optimizer.state[parameter] for parameter in parameters] if optimizer else []
        self._places, start = {}, 0
        for parameter in parameters:
            self._places[parameter] = place = slice(start, start + parameter.numel())
            parameter.data = self.values[place].view_as(parameter)
            start = place.stop
        for parameter, state in zip(parameters, self._states, strict=False):
            self._steps.fill_(state.get("step", 0))
            for name, flat in (("exp_avg", self._average), ("exp_avg_sq", self._square)):
                view = flat[self._places[parameter]].view_as(parameter)
                state[name] = view.copy_(state[name]) if name in state else view
        self.share_steps()

    def views(self, neighbours: list[torch.Tensor], *shape: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The values and the gradient of parameters that lie side by side."""
        place = slice(self._places[neighbours[0]].start, self._places[neighbours[-1]].stop)
        return self.values[place].view(shape), self.gradient[place].view(shape)

    def step(self, learning_rate: float) -> None:
        if self.before_step:
            self.before_step({part: self.gradient[place].view_as(part) for part, place in self._places.items()})
        # The kernel of torch.optim.Adam(fused=True), without the bookkeeping around it.
        self._steps += 1
        tensors: Any = [self.values], [self.gradient], [self._average], [self._square], [], [self._steps]
        torch._fused_adam_(
            *tensors,
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def share_steps(self) -> None:
        """Bring the optimiser's own step counts up to date, before it is saved."""
        for state in self._states:
            state["step"] = self._steps.clone()
