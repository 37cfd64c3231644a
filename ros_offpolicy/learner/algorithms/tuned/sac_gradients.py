"""The gradients of `TunedSAC` with Gaussian noise, the critics' and the actor's each as one graph."""

import math
from typing import NamedTuple

import torch
from onnx import TensorProto
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor

from ros_offpolicy.core.graph import Value
from ros_offpolicy.learner.algorithms.tuned.graph import TensorGraph
from ros_offpolicy.learner.algorithms.tuned.stack import WIDE, Stack
from ros_offpolicy.learner.algorithms.tuned.updates import SQUASH_EPSILON

_FLOAT, _DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE


class Inputs(NamedTuple):
    before: Tensor
    after: Tensor
    pairs: Tensor
    rewards: Tensor
    discounts: Tensor
    noise: Tensor
    next_noise: Tensor


class Pass:
    """Through one network of a stack."""

    def __init__(self, graph: TensorGraph, stack: Stack, network: int, inputs: Value | Tensor) -> None:
        self._graph, self._network = graph, network
        self._weights, self._taken = [layer.weight[network] for layer in stack.layers], [inputs]
        for weight, layer in zip(self._weights, stack.layers, strict=True):
            self.output = graph("Gemm", self._taken[-1], weight, layer.bias[network], transB=1)
            self._taken += [graph("Relu", self.output)] if layer is not stack.layers[-1] else []
        self._places = stack.gradients

    def learn(self, g: Value, rows: int, into: Tensor) -> None:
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

    def _back(self, g: Value, rows: Value | None = None) -> list[Value]:
        """The gradient of each layer's output, before its ReLU."""
        graph, found = self._graph, [g]
        for weight, x in zip(self._weights[:0:-1], self._taken[:0:-1], strict=True):
            x = x if rows is None else graph("Gather", x, rows)
            # ReLU's slope, by the one operation that gives it in vector instructions.
            found.insert(0, graph("MatMul", found[0], weight) * graph("HardSigmoid", x, alpha=1e30, beta=0.0))
        return found


class Action:
    def __init__(self, graph: TensorGraph, actor: Stack, observations: Tensor, noise: Tensor) -> None:
        width, self.through = noise.shape[1], Pass(graph, actor, 0, observations)
        mean, unbounded = (graph("Slice", self.through.output, [i], [i + width], [1]) for i in (0, width))
        log_std = graph("Clip", unbounded, float(LOG_STD_MIN), float(LOG_STD_MAX))
        self.free = graph("Cast", graph("Equal", log_std, unbounded), to=_FLOAT)
        self.spread = graph("Exp", log_std) * noise
        # Its tanh in float32 is a little off near 1, which the logarithm below would magnify.
        self.value = graph("Cast", graph("Tanh", graph("Cast", mean + self.spread, to=_DOUBLE)), to=_FLOAT)
        self.slope = graph("Sub", 1.0, self.value * self.value)
        self.padded = self.slope + SQUASH_EPSILON
        terms = graph("Mul", noise, noise) * 0.5 + log_std + graph("Log", self.padded)
        self.negative_log_probability = graph("ReduceSum", terms, [1]) + 0.5 * width * math.log(2 * math.pi)
        """Minus the log-probability."""


class Share:
    """Means are over the whole batch of `size` rows, so the shares' results add up."""

    def __init__(self, stacks: list[Stack], inputs: Inputs, alpha: Tensor, size: int, first: bool) -> None:
        self._actor, self._critics, self._targets = stacks
        self.gradients = [stack.flat.gradient if first else stack.flat.gradient.clone() for stack in stacks[1::-1]]
        """Of the critics, and of the actor."""
        self.critic_loss, self.actor_loss, self.entropy = torch.zeros(3, 1, 1)
        self.graphs = [TensorGraph(), TensorGraph()]
        for graph, build, into in zip(self.graphs, (self._fit_critics, self._fit_actor), self.gradients, strict=True):
            build(graph, inputs, alpha, 1 / size, into)
            graph.finish()

    def _fit_critics(self, graph: TensorGraph, inputs: Inputs, alpha: Tensor, weight: float, into: Tensor) -> None:
        action, squares = Action(graph, self._actor, inputs.after, inputs.next_noise), []
        pairs, networks = graph("Concat", inputs.after, action.value, axis=1), range(self._critics.count)
        following = graph("Min", *(Pass(graph, self._targets, i, pairs).output for i in networks))
        target = (following + action.negative_log_probability * alpha) * inputs.discounts + inputs.rewards
        for i in networks:
            critic = Pass(graph, self._critics, i, inputs.pairs)
            critic.learn((error := critic.output - target) * weight, len(inputs.pairs), into)
            squares.append(graph("ReduceSumSquare", error))
        graph.write(graph("Sum", *squares) * (weight / 2), self.critic_loss)

    def _fit_actor(self, graph: TensorGraph, inputs: Inputs, alpha: Tensor, weight: float, into: Tensor) -> None:
        action, width = Action(graph, self._actor, inputs.before, inputs.noise), inputs.noise.shape[1]
        pairs = graph("Concat", inputs.before, action.value, axis=1)
        critics = [Pass(graph, self._critics, i, pairs) for i in range(self._critics.count)]
        values = graph("Concat", *(critic.output for critic in critics), axis=1)
        lowest = graph("ArgMin", values, axis=1)
        chosen = (graph("Cast", graph("Equal", lowest, [i]), to=_FLOAT) for i in range(len(critics)))
        gradients = (critic.action_gradient(rows, width) for critic, rows in zip(critics, chosen, strict=True))
        ascent = graph("Sum", *gradients)
        by_mean = (action.value / action.padded * alpha * 2.0 - ascent) * action.slope
        by_log_std = (by_mean * action.spread - alpha) * action.free
        action.through.learn(graph("Concat", by_mean, by_log_std, axis=1) * weight, len(inputs.pairs), into)
        soft = graph("Min", *(critic.output for critic in critics)) + action.negative_log_probability * alpha
        graph.write(graph("ReduceSum", soft) * -weight, self.actor_loss)
        graph.write(graph("ReduceSum", action.negative_log_probability) * weight, self.entropy)
