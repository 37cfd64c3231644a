"""SB3's algorithms behind one adapter, the ones that it lacks beside them, and the tuned updates."""

from typing import Any

import torch


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def scheduled(rate: float | str, remaining: float) -> float:
    """A `learning_rate` of the settings, with that share of the run still to come."""
    return float(rate.removeprefix("lin_")) * remaining if isinstance(rate, str) else rate


class BuiltIn:
    """What the package's own algorithms have beyond the protocol."""

    tuned: Any = None
    obstacle = ""
    """Why there is no tuned update."""

    def describe(self) -> str:
        if not self.tuned:
            return f"with the general update, because {self.obstacle}"
        return "with the tuned update for plain MLPs"
