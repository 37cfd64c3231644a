"""`torch.bmm` in float32 by each library that is at hand. On some CPUs one is twice as fast as another."""

import contextlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_ONEDNN_PAYS = 128
"""Below this width, calling oneDNN costs more than it can save."""


def _numpy_bmm(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.from_numpy(np.matmul(a.numpy(), b.numpy(), out=None if out is None else out.numpy()))


def _onednn_bmm(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    if min(a.shape[2], b.shape[2]) < _ONEDNN_PAYS:
        return torch.bmm(a, b, out=out)
    # The operator that torch.compile emits. `torch.bmm` itself hands float32 to MKL.
    linear = torch.ops.mkldnn._linear_pointwise.default
    return torch.stack([linear(x, y.T, None, "none", [], "") for x, y in zip(a, b, strict=True)], out=out)


PRODUCTS: dict[str, Callable[..., Tensor]] = {"torch": torch.bmm, "numpy": _numpy_bmm}
with contextlib.suppress(AttributeError, TypeError, RuntimeError):  # the operator is private, and not in every build
    _onednn_bmm(*torch.ones(2, 1, _ONEDNN_PAYS, _ONEDNN_PAYS))
    PRODUCTS["onednn"] = _onednn_bmm
