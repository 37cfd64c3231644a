"""The forward and backward pass through one MLP, as operations of a graph."""

from typing import Any

import torch
from torch import Tensor

from ros_offpolicy.core.graph import Value
from ros_offpolicy.learner.algorithms.tuned.graph import TensorGraph
from ros_offpolicy.learner.algorithms.tuned.stack import WIDE, Stack


class Pass:
    """Through one network of a stack."""

    def __init__(self, graph: TensorGraph, stack: Stack, network: int, inputs: Value | Tensor) -> None:
        self._graph, self._network = graph, network
        self._weights = [layer.weight[network] for layer in stack.layers]
        self._taken: list[Any] = [inputs]
        for weight, layer in zip(self._weights, stack.layers, strict=True):
            self.output = graph("Gemm", self._taken[-1], weight, layer.bias[network], transB=1)
            self._taken += [graph("Relu", self.output)] if layer is not stack.layers[-1] else []
        self._places = stack.gradients

    def move_to(self, graph: TensorGraph, rows: int) -> None:
        """The backward pass will be in that graph, so this one writes the activations where it can read them."""
        for i, weight in enumerate(self._weights[1:], 1):
            self._graph.write(self._taken[i], kept := torch.empty(rows, weight.shape[1]))
            self._taken[i] = kept
        self._graph = graph

    def learn(self, g: Value | Tensor, rows: int, into: Tensor) -> None:
        """`into` is laid out as the stack's flat gradient."""
        graph = self._graph
        ones = [[1.0] * rows]  # a product with these is four times as fast as ReduceSum
        for by_output, x, place in zip(self._back(g), self._taken, self._places, strict=True):
            weight, bias = (part[self._network] for part in place[:2])
            if weight.shape[1] < weight.shape[0]:  # a product is slow at transposing a wide first operand
                by_weight = graph("Transpose", graph("Gemm", x, by_output, transA=1))
            else:
                by_weight = graph("Gemm", by_output, x, transA=1)
            for value, part in ((by_weight, weight), (graph("MatMul", ones, by_output), bias)):
                graph.write(value, into.as_strided(part.shape, part.stride(), part.storage_offset()))

    def action_gradient(self, chosen: Value, actions: int) -> Value:
        graph, rows = self._graph, None
        if min(map(len, self._weights[:-1]), default=0) >= WIDE:
            rows = graph("Gather", graph("NonZero", chosen), 0)
        by_output = self._back(chosen if rows is None else graph("Gather", chosen, rows), rows)[0]
        found = graph("MatMul", by_output, graph("Slice", self._weights[0], [-actions], [2**31], [1]))
        if rows is None:
            return found
        return graph("ScatterND", graph("Expand", chosen * 0.0, [1, actions]), graph("Unsqueeze", rows, [1]), found)

    def _back(self, g: Value | Tensor, rows: Value | None = None) -> list[Value | Tensor]:
        """The gradient of each layer's output, before its ReLU."""
        graph, found = self._graph, [g]
        for weight, x in zip(self._weights[:0:-1], self._taken[:0:-1], strict=True):
            x = x if rows is None else graph("Gather", x, rows)
            # ReLU's slope, by the one operation that gives it in vector instructions.
            found.insert(0, graph("MatMul", found[0], weight) * graph("HardSigmoid", x, alpha=1e30, beta=0.0))
        return found
