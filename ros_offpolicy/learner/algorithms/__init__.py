"""The updates that Stable-Baselines3 and sb3-contrib do not have, as subclasses of their algorithms."""

import torch


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
