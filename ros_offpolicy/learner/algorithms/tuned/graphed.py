"""Plain SAC with its gradients from ONNX Runtime. A graph runs without the GIL, so threads can share a batch's rows."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from ros_offpolicy.learner.algorithms.tuned.sac_gradients import Inputs, Share
from ros_offpolicy.learner.algorithms.tuned.updates import TunedSAC
from ros_offpolicy.learner.interface import Sampler


class GraphedSAC(TunedSAC):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._alpha = torch.tensor([1.0 if self._log_alpha else float(model.ent_coef)])
        self._inputs: Inputs | None = None
        self._shares: dict[int, list[Share]] = {}
        self._threads, self._pool = 1, ThreadPoolExecutor(initializer=torch.set_flush_denormal, initargs=(True,))

    def train(self, replay: Sampler, count: int, done: int, rate: float) -> None:
        self._threads = torch.get_num_threads()
        if self._threads == 1:
            return super().train(replay, count, done, rate)
        torch.set_num_threads(1)  # its idle threads would spin on the cores that the graphs need
        try:
            return super().train(replay, count, done, rate)
        finally:
            torch.set_num_threads(self._threads)

    def update(self, before: Tensor, after: Tensor, pairs: Tensor, rewards: Tensor, discounts: Tensor) -> None:
        columns = before, after, pairs, rewards, discounts
        if self._inputs is None:
            noise = torch.empty(2, len(before), pairs.shape[1] - before.shape[1])
            self._inputs = Inputs(*(torch.empty(column.shape) for column in columns), *noise)
        for bound, column in zip(self._inputs, columns, strict=False):
            bound.copy_(column)
        self._inputs.noise.normal_()
        self._inputs.next_noise.normal_()
        if self._log_alpha:
            torch.exp(self._log_alpha.values, out=self._alpha)
        if self._threads not in self._shares:
            parts = enumerate(zip(*(bound.chunk(self._threads) for bound in self._inputs), strict=True))
            self._shares[self._threads] = [
                Share([self.actor, self.critics, self.targets], Inputs(*rows), self._alpha, len(before), first=i == 0)
                for i, rows in parts
            ]
        first, *others = shares = self._shares[self._threads]
        for i, flat in enumerate((self.critics.flat, self.actor.flat)):
            running = [self._pool.submit(share.graphs[i].run) for share in others]
            first.graphs[i].run()
            for share, run in zip(others, running, strict=True):
                run.result()
                flat.gradient += share.gradients[i]
            flat.step(self.rate)
        self.targets.flat.values.lerp_(self.critics.flat.values, self.model.tau)
        if self._log_alpha:
            entropy = sum(share.entropy.item() for share in shares)
            self._log_alpha.gradient.fill_(entropy - self.model.target_entropy)
            self._log_alpha.step(self.rate)
        self.losses = {
            "critic_loss": lambda: sum(share.critic_loss for share in shares),
            "actor_loss": lambda: sum(share.actor_loss for share in shares),
            "ent_coef": lambda: self._alpha,
        }
