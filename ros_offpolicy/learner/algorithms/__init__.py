"""SB3's algorithms behind one adapter, the ones that it lacks beside them, and the tuned updates."""

import torch


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
