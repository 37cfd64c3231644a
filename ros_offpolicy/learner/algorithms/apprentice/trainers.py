"""Training a few MLPs of one shape, given the gradient of their output: by autograd, or by the tuned update."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ros_offpolicy.learner.algorithms.tuned.stack import Stack


class Trainer:
    """It trains copies of the `averages`, which follow them slowly. Outputs are (networks, rows, numbers)."""

    def __init__(self, averages: Iterable[Any]) -> None:
        self._averages = nn.ModuleList(averages)
        self.networks: Any = copy.deepcopy(self._averages)
        self._averages.requires_grad_(False)
        self._optimizer = torch.optim.Adam(self.networks.parameters(), fused=True)

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.enable_grad():
            self._outputs = torch.stack([network(inputs) for network in self.networks])
        return self._outputs.detach()

    def average(self, inputs: Tensor) -> Tensor:
        return torch.stack([network(inputs) for network in self._averages])

    def backward(self, gradient: Tensor) -> Tensor:
        """Given that of the latest output. Returns that of the first weights, which may be added to."""
        self._optimizer.zero_grad()
        self._outputs.backward(gradient, inputs=list(self.networks.parameters()))
        return self.networks[0][0].weight.grad

    def step(self, rate: float, tau: float) -> None:
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        for average, parameter in zip(self._averages.parameters(), self.networks.parameters(), strict=True):
            average.lerp_(parameter, tau)

    def start_from_averages(self) -> None:
        self.networks.load_state_dict(self._averages.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return {"networks": self.networks.state_dict(), "optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.networks.load_state_dict(state["networks"])
        self._optimizer.load_state_dict(state["optimizer"])


class TunedTrainer(Trainer):
    def __init__(self, averages: Iterable[Any]) -> None:
        super().__init__(averages)
        self._stack, self._slow = Stack(self.networks, self._optimizer), Stack(list(self._averages))

    def forward(self, inputs: Tensor) -> Tensor:
        return self._stack.forward(inputs)

    def average(self, inputs: Tensor) -> Tensor:
        return self._slow.forward(inputs)

    def backward(self, gradient: Tensor) -> Tensor:
        self._stack.backward(gradient)
        return self._stack.gradients[0].weight[0]

    def step(self, rate: float, tau: float) -> None:
        self._stack.flat.step(rate)
        self._slow.flat.values.lerp_(self._stack.flat.values, tau)

    def state_dict(self) -> dict[str, Any]:
        self._stack.flat.share_steps()
        return super().state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._stack = Stack(self.networks, self._optimizer)
