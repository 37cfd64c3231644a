"""SB3's algorithms behind one adapter, the ones that it lacks beside them, and the tuned updates."""

from typing import Any

import torch


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class BuiltIn:
    """What the package's own algorithms have beyond the protocol."""

    tuned: Any = None
    obstacle = ""
    """Why there is no tuned update."""

    def describe(self) -> str:
        how = "the tuned update for plain MLPs" if self.tuned else f"the general update, because {self.obstacle}"
        return f"with {how}{', its widest products in bfloat16' * bool(self.tuned and self.tuned.rounds)}"
