"""The gradients of `TunedSAC` with Gaussian noise, the critics' and the actor's each as one graph."""

import math
from typing import NamedTuple

import torch
from onnx import TensorProto
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor

from ros_offpolicy.learner.algorithms.tuned.graph import TensorGraph
from ros_offpolicy.learner.algorithms.tuned.passes import Pass
from ros_offpolicy.learner.algorithms.tuned.stack import Stack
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
