"""Each robot's own order of replay slots, and drawing from all of them at a cost that does not grow with their number.

A queue is a ring, and all rings lie in one array, so a batch is drawn with a few array operations.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_BLOCK = 128
"""Priorities are summed in blocks of this many positions. Every ring is a whole number of blocks."""


class Draw(NamedTuple):
    slots: np.ndarray
    positions: np.ndarray
    odds: np.ndarray | None
    """With priorities: how much likelier each sample was than it would have been without them."""


class Shares:
    def __init__(self, prioritized: bool = False) -> None:
        self.names: dict[str, int] = {}
        empty: list[np.ndarray] = [np.zeros(0, np.int64) for _ in range(4)]
        self.sizes, self._heads, self._starts, self._lengths = empty
        self._slots = np.zeros(0, np.int32)
        self._priorities = np.zeros(0) if prioritized else None
        self._block_sums = np.zeros(0)
        self._highest = 1.0
        self.share(lambda name: ("", None))

    def share(self, share_of: Callable[[str], tuple[str, float | None]]) -> None:
        """`share_of` gives a queue's group and that group's fraction of each batch, if it has one."""
        self._share_of = share_of
        pools: dict[tuple[str, float | None], int] = {("", None): 0}
        keys = (key if key[1] is not None else ("", None) for key in map(share_of, self.names))
        self._pools = np.array([pools.setdefault(key, len(pools)) for key in keys], np.int64)
        self._pool_shares = np.array([share or 0.0 for _, share in pools])

    def queue(self, name: str) -> int:
        if name not in self.names:
            self._lay_out([*self._contents(), (self._slots[:0], np.zeros(0))])
            self.names[name] = len(self.names)
            self.share(self._share_of)
        return self.names[name]

    def slots(self, queue: int) -> np.ndarray:
        """Oldest first."""
        return self._slots[self._positions(queue, np.arange(self.sizes[queue]))]

    def append(self, queue: int, slot: int) -> None:
        if self.sizes[queue] == self._lengths[queue]:
            self._lay_out(self._contents())
        position = self._positions(queue, self.sizes[queue])
        self._slots[position] = slot
        self.sizes[queue] += 1
        if self._priorities is not None:
            self.prioritize(position, self._highest)

    def pop_from_largest(self, spared: np.ndarray) -> int:
        """Take the oldest slot of the queue that holds most, and is not `spared` unless all others are empty."""
        others = self.sizes * ~spared
        queue = (others if others.any() else self.sizes).argmax()
        position = self._positions(queue, 0)
        self._heads[queue] += 1
        self.sizes[queue] -= 1
        if self._priorities is not None:
            self.prioritize(position, 0.0)
        return int(self._slots[position])

    def remove(self, slots: np.ndarray) -> None:
        contents = self._contents()
        kept = [~np.isin(held, slots) for held, _ in contents]
        self._lay_out([(held[keep], priorities[keep]) for (held, priorities), keep in zip(contents, kept, strict=True)])

    def prioritize(self, positions: np.ndarray, priorities: np.ndarray | float) -> None:
        """Positions come from a draw, and hold until a slot is added or removed."""
        assert self._priorities is not None
        self._priorities[positions] = priorities
        self._highest = max(self._highest, float(np.max(priorities)))
        blocks = positions // _BLOCK
        self._block_sums[blocks] = self._priorities.reshape(-1, _BLOCK)[blocks].sum(axis=-1)

    def weights(self, amounts: np.ndarray | None = None) -> np.ndarray:
        """Each queue's fraction of a batch: a pool's share is split by `amounts`; the first pool gets the rest."""
        amounts = self.sizes if amounts is None else amounts
        held = np.bincount(self._pools, amounts, len(self._pool_shares))
        shares = self._pool_shares * (held > 0)
        shares[0] = max(0.0, 1 - shares.sum())
        weights = amounts * (shares / np.where(held > 0, held, 1))[self._pools]
        return weights / weights.sum() if weights.any() else weights

    def draw(self, batches: int, size: int, random: np.random.Generator) -> Draw:
        """Queues are chosen at evenly spaced points, so each batch holds each share to within one sample."""
        amounts = None if self._priorities is None else np.add.reduceat(self._block_sums, self._starts // _BLOCK)
        weights = self.weights(amounts)
        edges = np.cumsum(weights)
        points = ((np.arange(size) + random.random((batches, 1))) / size).ravel()
        queues = np.minimum(np.searchsorted(edges, points * edges[-1], "right"), np.flatnonzero(weights)[-1])
        where = random.random(len(queues))
        if amounts is None or self._priorities is None:
            positions = self._positions(queues, (where * self.sizes[queues]).astype(np.int64))
            return Draw(self._slots[positions], positions, None)
        sums = np.concatenate([[0], np.cumsum(self._block_sums)])
        # The margin keeps rounding from reaching a neighbouring queue.
        targets = sums[self._starts[queues] // _BLOCK] + (1e-6 + where * (1 - 2e-6)) * amounts[queues]
        blocks = np.searchsorted(sums, targets, "right") - 1
        within = np.cumsum(self._priorities.reshape(-1, _BLOCK)[blocks], axis=1)
        positions = blocks * _BLOCK + (within <= random.random((len(queues), 1)) * within[:, -1:]).sum(axis=1)
        chances = weights[queues] * self._priorities[positions] / amounts[queues]
        return Draw(self._slots[positions], positions, chances * self.sizes[queues] / self.weights()[queues])

    def _positions(self, queues: np.ndarray | np.integer | int, ages: np.ndarray | int) -> np.ndarray:
        return self._starts[queues] + (self._heads[queues] + ages) % self._lengths[queues]

    def _contents(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The slots and priorities of each queue, oldest first."""
        positions = [self._positions(queue, np.arange(size)) for queue, size in enumerate(self.sizes)]
        return [
            (self._slots[p], np.zeros(len(p)) if self._priorities is None else self._priorities[p]) for p in positions
        ]

    def _lay_out(self, contents: list[tuple[np.ndarray, np.ndarray]]) -> None:
        """Give every queue room to double."""
        self.sizes = np.array([len(slots) for slots, _ in contents], np.int64)
        self._heads = np.zeros_like(self.sizes)
        self._lengths = (2 * self.sizes // _BLOCK + 1) * _BLOCK
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._slots = np.zeros(self._lengths.sum(), np.int32)
        for start, (slots, _) in zip(self._starts, contents, strict=True):
            self._slots[start : start + len(slots)] = slots
        if self._priorities is not None:
            self._priorities = np.zeros(len(self._slots))
            for start, (_, priorities) in zip(self._starts, contents, strict=True):
                self._priorities[start : start + len(priorities)] = priorities
            self._block_sums = self._priorities.reshape(-1, _BLOCK).sum(axis=1)
