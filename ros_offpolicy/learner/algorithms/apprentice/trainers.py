"""Training a few MLPs of one shape, given the gradient of their output: by autograd, or by the tuned update."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ros_offpolicy.learner.algorithms.tuned.graph import TensorGraph
from ros_offpolicy.learner.algorithms.tuned.passes import Pass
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
    """Each pass is one call of ONNX Runtime. All batches have the size of the first."""

    def __init__(self, averages: Iterable[Any]) -> None:
        super().__init__(averages)
        self._stack, self._slow = Stack(self.networks, self._optimizer), Stack(list(self._averages))
        self._passes: _Passes | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        passes = self._given(inputs)
        passes.forward.run()
        return passes.outputs.clone()

    def average(self, inputs: Tensor) -> Tensor:
        passes = self._given(inputs)
        passes.average.run()
        return passes.outputs.clone()

    def backward(self, gradient: Tensor) -> Tensor:
        assert self._passes
        self._passes.outputs.copy_(gradient)
        self._passes.backward.run()
        return self._stack.gradients[0].weight[0]

    def step(self, rate: float, tau: float) -> None:
        self._stack.flat.step(rate)
        self._slow.flat.values.lerp_(self._stack.flat.values, tau)

    def state_dict(self) -> dict[str, Any]:
        self._stack.flat.share_steps()
        return super().state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._stack, self._passes = Stack(self.networks, self._optimizer), None

    def _given(self, inputs: Tensor) -> "_Passes":
        self._passes = self._passes or _Passes(self._stack, self._slow, len(inputs))
        self._passes.inputs.copy_(inputs)
        return self._passes


class _Passes:
    """`backward` finds the gradient of the `outputs` in their place."""

    def __init__(self, stack: Stack, slow: Stack, rows: int) -> None:
        self.inputs = torch.empty(rows, stack.layers[0].weight.shape[2])
        self.outputs = torch.empty(stack.count, rows, stack.layers[-1].weight.shape[1])
        self.forward, self.average, self.backward = graphs = TensorGraph(), TensorGraph(), TensorGraph()
        for i, output in enumerate(self.outputs):
            self.average.write(Pass(self.average, slow, i, self.inputs).output, output)
            through = Pass(self.forward, stack, i, self.inputs)
            self.forward.write(through.output, output)
            through.move_to(self.backward, rows)
            through.learn(output, rows, stack.flat.gradient)
        for graph in graphs:
            graph.finish()
