"""Improving a clone of people's Push-T demonstrations. `python -m benchmarks.chunked_base FILE`

FILE is that of `benchmarks.people`. The base is a flow-matching clone of the first 50 demonstrations, in plain torch,
which predicts 16 actions and gives 8. `train` gets it as an ONNX file, with no demonstrations, for 30,000 steps.
The base, the policy that the run hands over and its newest each play the same 100 new episodes.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.common import SEEDS, evaluate, save, train
from benchmarks.demonstrations import fifths
from benchmarks.people_tasks import PushT

PREDICTED, PLAYED, UPDATES, FLOW_STEPS, PIXELS = 16, 8, 12_000, 6, 50


class FlowClone(nn.Module):
    """Its targets are relative to the agent's position, in units of `PIXELS`."""

    def __init__(self, episodes, seed):
        super().__init__()
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        seen = torch.tensor(np.concatenate([observations[:-1] for observations, _ in episodes]))
        chunks = [a[np.minimum(np.arange(len(a))[:, None] + np.arange(PREDICTED), len(a) - 1)] for _, a in episodes]
        wanted = (torch.tensor(np.concatenate(chunks)).float() - seen[:, None, :2]).flatten(1) / PIXELS
        self.spread, self.mean = torch.std_mean(seen, 0)
        hidden = [part for size in (9 + 2 * PREDICTED, 256, 256) for part in (nn.Linear(size, 256), nn.SiLU())]
        self.network = nn.Sequential(*hidden, nn.Linear(256, 2 * PREDICTED))
        optimizer = torch.optim.Adam(self.network.parameters(), fused=True)
        for update, rows in enumerate(torch.randint(len(seen), (UPDATES, 128))):
            optimizer.param_groups[0]["lr"] = 3e-3 * min(update / 200, 1 - update / UPDATES)
            features, noise, time = self.features(seen[rows]), torch.randn(128, 2 * PREDICTED), torch.rand(128, 1)
            inputs = [features + 0.03 * torch.randn_like(features), torch.lerp(noise, wanted[rows], time), time]
            optimizer.zero_grad()
            (self.network(torch.cat(inputs, 1)) - (wanted[rows] - noise)).square().mean().backward()
            optimizer.step()

    def features(self, seen):
        return torch.cat([(seen - self.mean) / self.spread, (seen[:, :2] - seen[:, 2:4]) / PIXELS], 1)

    def forward(self, seen):
        chunk = torch.randn(1, 2 * PREDICTED)
        for step in range(FLOW_STEPS):
            inputs = [self.features(seen), chunk, torch.full((1, 1), step / FLOW_STEPS)]
            chunk = chunk + self.network(torch.cat(inputs, 1)) / FLOW_STEPS
        return seen[:, None, :2] + PIXELS * chunk.reshape(1, PREDICTED, 2)[:, :PLAYED]


def measure(recording, seed, folder):
    clone = FlowClone(list(itertools.islice(PushT().demonstrations(recording), 50)), seed)
    base, run = folder / "clone.onnx", folder / "run"
    torch.onnx.export(clone, (torch.zeros(1, 6),), base, dynamo=False)
    settings = {"env": "benchmarks.people_tasks:PushT", "base_policy": {"source": str(base), "units": "robot"}}
    summary = train(run, settings | {"seed": seed, "threads": 1, "total_transitions": 30_000})
    return {
        "base": evaluate(base, 100, f"config:={run}/config.yaml")["success_rate"],
        "final": evaluate(run, 100)["success_rate"],
        "newest": evaluate(max(run.glob("policies/*.onnx"), key=lambda path: int(path.stem)), 100)["success_rate"],
        "fifths": fifths(run),
        "recommended": summary["recommended"]["reason"],
        "seconds": summary["wall_seconds"],
    }


if __name__ == "__main__":
    for number in SEEDS:
        with tempfile.TemporaryDirectory() as scratch:
            save(f"chunked_base_{number}", measure(sys.argv[1], number, Path(scratch)))
