"""Several ReLU MLPs of one shape, computed as one batched product for each layer."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ros_offpolicy.learner.algorithms.tuned.flat import Flat

_ALL = slice(None)
_NARROW = 32
"""BLAS is several times slower at a product with few columns than at its transpose."""
WIDE = 128
"""From this width on, leaving out half of a product's rows saves more than picking them costs."""
_MKL_IS_SLOW = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()
"""On AMD's processors it leaves AVX-512 unused, so oneDNN does a wide product in half the time."""


def _times_transposed(left: Tensor, right: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """`left @ right.mT + bias`, for each network."""
    if not (_MKL_IS_SLOW and min(*left.shape[1:], right.shape[1]) >= WIDE):
        product = torch.bmm(left, right.mT, out=out)
        return product if bias is None else product.add_(bias)
    linear = torch.ops.mkldnn._linear_pointwise.default
    parts = [linear(left[i], right[i], bias if bias is None else bias[i, 0], "none", [], "") for i in range(len(left))]
    return parts[0][None] if len(parts) == 1 and out is None else torch.stack(parts, out=out)


class Layer(NamedTuple):
    """Views of the parameters or of their gradients, each with the networks along the first axis."""

    weight: Tensor
    bias: Tensor
    gain: Tensor | None = None
    shift: Tensor | None = None


class Stack:
    """Activations are (networks, batch, features). `heads` are last layers that lie side by side in one network."""

    def __init__(self, networks: Sequence[Any], optimizer: Any = None, heads: Sequence[nn.Linear] = ()) -> None:
        self.count = len(networks)
        linears = [
            *zip(*([m for m in net if isinstance(m, nn.Linear)] for net in networks), strict=True),
            *([heads] if heads else []),
        ]
        norms = list(zip(*([m for m in net if isinstance(m, nn.LayerNorm)] for net in networks), strict=True))
        self._dropout = next((m.p for m in networks[0] if isinstance(m, nn.Dropout)), 0.0)
        groups = [[getattr(m, name) for m in modules] for modules in linears + norms for name in ("weight", "bias")]
        self.flat = Flat([parameter for group in groups for parameter in group], optimizer)
        self.layers, self.gradients = [], []
        for i, modules in enumerate(linears):
            parts = [self.flat.views(groups[2 * i], self.count, -1, modules[0].in_features)]
            rows = [2 * i + 1, *((2 * (len(linears) + i), 2 * (len(linears) + i) + 1) if i < len(norms) else ())]
            parts += [self.flat.views(groups[row], self.count, 1, -1) for row in rows]
            self.layers.append(Layer(*(values for values, _ in parts)))
            self.gradients.append(Layer(*(gradient for _, gradient in parts)))
        self._first = [Layer(layer.weight[:1], layer.bias[:1]) for layer in self.layers]
        self._tape: list[tuple[Tensor, Tensor, Any]] = []

    def forward(self, inputs: Tensor, first_only: bool = False) -> Tensor:
        *hidden, last = self._first if first_only else self.layers
        x, norm = inputs.expand(len(last.weight), -1, -1), None
        self._tape = []
        for layer in hidden:
            self._tape.append((layer.weight, x, norm))
            x = _times_transposed(x, layer.weight, layer.bias)
            if layer.gain is not None:
                x, norm = self._drop_and_normalize(x, layer)
            x.relu_()
        self._tape.append((last.weight, x, norm))
        return torch.bmm(last.weight, x.mT).mT + last.bias

    def backward(self, gradient: Tensor, rows: int | None = None, by_latent: Tensor | None = None) -> None:
        """Write the parameters' gradient, given that of the latest output's first `rows`, and any more of `latent`."""
        self._backward(gradient, _ALL, slice(rows), True, by_latent)

    def latent(self) -> Tensor:
        """What the last layer took."""
        return self._tape[-1][1]

    def action_gradient(self, gradient: Tensor, actions: int, sparse: bool = False) -> Tensor:
        """The gradient of the last inputs, summed over the networks, given that of the latest output.

        `sparse` says that each row's gradient is 0 in all networks but one, as after a minimum.
        """
        weight = self._tape[0][0][:, :, -actions:].mT
        if not sparse or weight.shape[2] < WIDE:
            return torch.bmm(weight, self._backward(gradient, _ALL, _ALL, False).mT).sum(0).T
        result = gradient.new_zeros(gradient.shape[1], actions)
        for i in range(self.count):
            rows, network = gradient[i, :, 0].nonzero()[:, 0], slice(i, i + 1)
            result[rows] = (weight[i] @ self._backward(gradient[network, rows], network, rows, False)[0].T).T
        return result

    def _backward(self, g: Tensor, networks: slice, rows: slice | Tensor, learning: bool, more: Any = None) -> Tensor:
        for i in reversed(range(len(self._tape))):
            (weight, x, norm), out = self._tape[i], self.gradients[i]
            x = x[networks, rows] if isinstance(rows, slice) else x[networks.start].index_select(0, rows)[None]
            if learning:
                torch.sum(g, 1, keepdim=True, out=out.bias)
                if x.shape[2] < _NARROW:
                    out.weight.copy_(torch.bmm(x.mT, g).mT)
                else:
                    _times_transposed(g.mT, x.mT, out=out.weight)
            if i:
                if g.shape[2] == 1:
                    g = g * weight[networks]
                elif isinstance(rows, slice):
                    g = _times_transposed(g, weight[networks].mT)
                else:  # oneDNN would prepare itself anew for each number of rows
                    g = torch.bmm(g, weight[networks])
                g, more = g if more is None else g.add_(more), None
                g = torch.ops.aten.threshold_backward.grad_input(g, x, 0, grad_input=g)
                if norm:
                    g = self._through_norm(g, norm, i - 1, learning)
        return g

    def _drop_and_normalize(self, x: Tensor, layer: Any) -> tuple[Tensor, Any]:
        # A Poisson number of random places drops each independently, at a hundredth of the cost of a whole mask.
        dropped = None
        if self._dropout:
            hits = int(torch.poisson(torch.tensor(-x.numel() * math.log1p(-self._dropout))))
            x.view(-1).index_fill_(0, dropped := torch.randint(x.numel(), (hits,)), 0)
        # Dropout's scaling by 1 / (1 - p) cancels in LayerNorm, except against its epsilon.
        normal, mean, scale = torch.native_layer_norm(x, x.shape[2:], None, None, 1e-5 * (1 - self._dropout) ** 2)
        return torch.addcmul(layer.shift, normal, layer.gain), (x, normal, mean, scale, dropped)

    def _through_norm(self, g: Tensor, norm: Any, index: int, learning: bool) -> Tensor:
        x, normal, mean, scale, dropped = norm
        layer: Any = self.layers[index]
        if learning:
            torch.sum(normal.mul_(g), 1, keepdim=True, out=self.gradients[index].gain)
            torch.sum(g, 1, keepdim=True, out=self.gradients[index].shift)
        backward = torch.ops.aten.native_layer_norm_backward.default
        g = backward(g.mul_(layer.gain), x, x.shape[2:], mean, scale, None, None, (True, False, False))[0]
        if dropped is not None:
            g.view(-1).index_fill_(0, dropped, 0)
        return g
