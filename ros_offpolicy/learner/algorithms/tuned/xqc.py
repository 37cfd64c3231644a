"""XQC's two steps with the backward pass written out: the same arithmetic, on the same stream of random numbers."""

from typing import Any

import torch
from torch import Tensor

from ros_offpolicy.learner.algorithms.tuned.flat import Flat
from ros_offpolicy.learner.algorithms.xqc_networks import EPSILON, LOG_STD, Networks, sample

_ALL = slice(None)


class Passes:
    """With a feature's batch lying together, a group norm of one channel a group is a batch norm, and vectorised."""

    def __init__(self, networks: Networks, optimizer: Any = None) -> None:
        self.networks = networks
        self._optimizer, self.flat = optimizer, Flat(list(networks.parameters()), optimizer)

        def both(parameter: Tensor) -> tuple[Tensor, Tensor]:
            return self.flat.views([parameter], *parameter.shape)

        self._weights, self._by_weights = zip(*map(both, networks.weights), strict=True)
        (self._bias, self._by_bias), (self._gain, self._by_gain) = both(networks.bias), both(networks.gain)
        self._shift, self._by_shift = both(networks.shift)
        self._norms = list(zip(self._gain.split(networks.widths), self._shift.split(networks.widths), strict=True))
        self._running = torch.empty(2, len(self._gain))
        self._scales, self._offsets = map(networks.layers, self._running)
        self._tape: list[Any] = []

    def forward(self, inputs: Tensor, rows: slice = _ALL) -> Tensor:
        """Normalised by all the inputs, with outputs for only `rows`."""
        count, size, self._tape = self.networks.count, len(inputs), []
        x = inputs.T.expand(count, -1, -1).contiguous()
        for i, (weight, (gain, shift)) in enumerate(zip(self._weights, self._norms, strict=True)):
            x = x.view(1, width := len(gain), size)
            y, mean, scale = torch.native_group_norm(x, gain, shift, 1, width, size, width, EPSILON)
            y = (y.relu_() if i else y).view(count, -1, size)
            self._tape.append((x, y, mean, scale))
            x = torch.bmm(weight, y[:, :, rows] if weight is self._weights[-1] else y)
        return x.add_(self._bias)

    def learn(self, g: Tensor) -> None:
        """One step, given the gradient of the latest outputs, which were those of the first rows."""
        torch.sum(g, 2, keepdim=True, out=self._by_bias)
        by_norms = []
        for i in reversed(range(len(self._tape))):
            x, y, mean, scale = self._tape[i]
            (_, width, size), rows = x.shape, g.shape[2]
            torch.bmm(g, y[:, :, :rows].mT, out=self._by_weights[i])
            g = torch.bmm(self._weights[i].mT, g)
            g = torch.constant_pad_nd(g, (0, size - rows)) if rows < size else g
            g = torch.ops.aten.threshold_backward.grad_input(g, y, 0, grad_input=g) if i else g
            g, *by_norm = torch.ops.aten.native_group_norm_backward.default(
                g.view_as(x), x, mean, scale, self._norms[i][0], 1, width, size, width, (i > 0, True, True)
            )
            g = g.view_as(y) if i else g
            by_norms.append(by_norm)
        for gradient, parts in zip((self._by_gain, self._by_shift), zip(*reversed(by_norms), strict=True), strict=True):
            torch.cat(parts, out=gradient)
        self._by_shift[: self.networks.widths[0]] = 0
        self.flat.step(self._optimizer.param_groups[0]["lr"])
        for weight in self._weights:
            weight /= torch.linalg.vector_norm(weight, dim=2, keepdim=True)
        means, scales = (torch.cat([entry[i] for entry in self._tape], 1) for i in (2, 3))
        self.networks.follow(torch.cat([means, scales.pow_(-2).sub_(EPSILON)]))

    def infer(self, inputs: Tensor) -> Tensor:
        """Normalised by the running statistics."""
        (mean, variance), (scale, offset) = self.networks.statistics, self._running
        torch.mul(self._gain, (variance + EPSILON).rsqrt_(), out=scale)
        torch.addcmul(self._shift, mean, scale, value=-1, out=offset)
        x, self._tape = inputs.T.contiguous(), []
        for i, (weight, scale, offset) in enumerate(zip(self._weights, self._scales, self._offsets, strict=True)):
            y = x.mul_(scale).add_(offset).relu_() if i else x.mul(scale).add_(offset)
            self._tape.append(y)
            x = torch.bmm(weight, y)
        return x.add_(self._bias)

    def action_gradient(self, g: Tensor, actions: int) -> Tensor:
        """Of the last inputs of `infer`, summed over the networks, as (rows, actions)."""
        for weight, y, scale in zip(self._weights[:0:-1], self._tape[:0:-1], self._scales[:0:-1], strict=True):
            g = torch.bmm(weight.mT, g)
            g = torch.ops.aten.threshold_backward.grad_input(g, y, 0, grad_input=g).mul_(scale)
        return torch.bmm(self._weights[0][:, :, -actions:].mT, g).mul_(self._scales[0][:, -actions:]).sum(0).T


class TunedXQC:
    def __init__(self, xqc: Any) -> None:
        self._xqc, self._targets = xqc, Passes(xqc.targets)
        self.actor = Passes(xqc.actor.networks, xqc.optimizers["actor"])
        self._critics = Passes(xqc.critics, xqc.optimizers["critics"])
        self._log_alpha = Flat([xqc.log_alpha], xqc.optimizers["alpha"])

    @torch.inference_mode()
    def fit_critics(self, before: Tensor, actions: Tensor, rewards: Tensor, discounts: Tensor, after: Tensor) -> Tensor:
        size = len(before)
        next_actions, negative_log_probability, _ = sample(self.actor.infer(after))
        pairs = torch.cat([torch.cat([before, actions], 1), torch.cat([after, next_actions], 1)])
        target = self._xqc.target(
            self._targets.forward(pairs, slice(size, None)), rewards, discounts, negative_log_probability
        )
        logs, target = self._critics.forward(pairs, slice(size)).log_softmax(1), target.contiguous()
        self._critics.learn(logs.exp().sub_(target).div_(size))
        self._targets.flat.values.lerp_(self._critics.flat.values, self._xqc.tau)
        return logs.mul_(target).sum() / -size

    @torch.inference_mode()
    def fit_actor(self, before: Tensor) -> Tensor:
        xqc, alpha = self._xqc, self._log_alpha.values.exp().item()
        actions, negative_log_probability, spread = sample(outputs := self.actor.forward(before))
        chances = self._critics.infer(torch.cat([before, actions], 1)).softmax(1)
        values = xqc.atoms[None] @ chances
        lowest, which = values.min(0, keepdim=True)
        by_logits = chances.mul_(xqc.atoms[:, None] - values).mul_(torch.zeros_like(values).scatter_(0, which, 1))
        ascent = self._critics.action_gradient(by_logits, actions.shape[1])
        by_mean = torch.addcmul(2 * alpha * actions, ascent, actions * actions - 1)
        log_std = outputs[0, actions.shape[1] :].T
        by_log_std = (by_mean * spread).sub_(alpha).mul_(log_std == log_std.clamp(*LOG_STD))
        self.actor.learn(torch.cat([by_mean.T, by_log_std.T]).div_(len(before))[None])
        entropy = negative_log_probability.mean(0)
        if xqc.learns_alpha:
            torch.mul(entropy - xqc.target_entropy, alpha, out=self._log_alpha.gradient)
            self._log_alpha.step(xqc.optimizers["alpha"].param_groups[0]["lr"])
        return -(alpha * entropy + lowest.mean())

    def share_optimizer_steps(self) -> None:
        for flat in (self.actor.flat, self._critics.flat, self._log_alpha):
            flat.share_steps()


def xqc_obstacle(device: torch.device) -> str:
    """It calls private operations, which any release of torch may change. So a tiny network tries them all."""
    if device.type != "cpu":
        return "the tuned one is for the CPU"
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            passes = Passes(networks := Networks(1, [2, 2, 1]), torch.optim.Adam(networks.parameters()))
            passes.learn(passes.forward(torch.ones(3, 2)))
    except (AttributeError, TypeError, RuntimeError) as error:
        return f"torch {torch.__version__} lacks an operation that the tuned one needs ({str(error)[:200]})"
    return ""
