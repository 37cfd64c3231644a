"""Other libraries' datasets, an episode at a time. Nothing in one is evaluated or imported.

To add a format, write a `Dataset` in a module of this folder, and list it in `FORMATS`.
"""

import pkgutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ros_offpolicy.core.imports import require

FORMATS = {
    "lerobot:LeRobot": ("meta/info.json",),
    "minari:Minari": ("data/metadata.json", "data/main_data.hdf5", "metadata.json"),
}
"""Each reader, and the files by which its datasets are known. It is made from the path of the first that exists."""
ROLES = ("action", "reward", "terminated", "truncated", "success", "override", "duration")


class Column(NamedTuple):
    shape: tuple[int, ...]
    names: Sequence[str] = ()
    """Of each value, if the dataset has them."""
    encoded: bool = False
    """It holds pictures that are read only as frames."""


class Episode(NamedTuple):
    """An observed column has one row more than there are actions, unless the last action's result is missing."""

    place: str
    """Its file and number, for errors."""
    numbers: dict[str, np.ndarray]
    frames: dict[str, Iterator[np.ndarray | None]]
    """None for a row that has no frame. Bytes are colour or grey, other integers millimetres, and floats metres."""
    seconds: np.ndarray | None = None
    """The time of each row, rising."""
    doubts: Sequence[str] = ()
    """What is taken on trust, each to follow the words `3 episodes`."""


class Dataset(Protocol):
    columns: dict[str, Column]
    roles: dict[str, str]
    """The column in which the format keeps each of `ROLES`, if this dataset has it."""
    rate: float | None
    episodes: int
    exported: Any
    """If `export` wrote it: the run's `spaces`, and the `columns` that hold each key."""

    def read(self, numbers: Collection[str], frames: Collection[str]) -> Iterator[Episode]: ...


def open_dataset(path: Path) -> Dataset | None:
    for reader, signs in FORMATS.items():
        for file in filter(Path.is_file, (path / sign for sign in signs)):
            require("data")
            return pkgutil.resolve_name(f"{__name__}.{reader}")(file)
    return None
