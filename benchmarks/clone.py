"""The simplest way to use demonstrations."""

import torch
from torch import nn

from ros_offpolicy import read_transitions


class Clone:
    """Three layers of 256, fitted to a run's actions by squared error in 6,000 updates. Both sides are standardised."""

    def __init__(self, run, seed=0):
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        data = read_transitions(run)
        sides = [torch.tensor(data[key]) for key in ("observation", "action")]
        self._scales = [(side.mean(0), side.std(0).clamp(min=0.01)) for side in sides]
        seen, done = ((side - mean) / spread for side, (mean, spread) in zip(sides, self._scales, strict=True))
        hidden = [layer for size in (seen.shape[1], 256, 256) for layer in (nn.Linear(size, 256), nn.ReLU())]
        self._network = nn.Sequential(*hidden, nn.Linear(256, done.shape[1]))
        optimizer = torch.optim.Adam(self._network.parameters(), 3e-4, fused=True)
        for rows in torch.randint(len(seen), (6000, 128)):
            optimizer.zero_grad()
            (self._network(seen[rows]) - done[rows]).square().mean().backward()
            optimizer.step()

    @torch.no_grad()
    def __call__(self, observation):
        (mean, spread), (centre, scale) = self._scales
        return (centre + scale * self._network((mean.new_tensor(observation) - mean) / spread)).numpy()
