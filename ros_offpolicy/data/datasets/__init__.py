"""Other libraries' datasets, an episode at a time. Nothing in one is evaluated or imported."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np


class Episode(NamedTuple):
    observations: Iterator[dict[str, Any]]
    """By column. One more than there are actions, unless the dataset lacks what the last action led to."""
    actions: np.ndarray
    rewards: np.ndarray | None
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray | None


class Dataset(Protocol):
    columns: dict[str, tuple[int, ...]]
    """The shape of each that may be observed."""
    images: set[str]
    rate: float | None
    episodes: int
    sources: dict[str, str]
    """The column of the action, the reward and so on."""

    def read(self, columns: Collection[str]) -> Iterator[Episode]: ...
