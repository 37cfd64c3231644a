"""A run's episodes as another library's dataset, one episode at a time. Its rows have the ids of their frames."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.data.catalog import Episodes

MARK = "ros_offpolicy"
"""The key under which a dataset's metadata has its run's spaces, and the columns that hold each part."""


def stretches(episodes: Episodes) -> Iterator[np.ndarray]:
    """The records of each episode that is not discarded. A step that was interrupted or lost splits one in two."""
    for episode in episodes.all():
        rows = episodes.rows(episode.id, images=False).rows if not episode.discarded else np.zeros(0, t.HEADER_TYPE)
        rows = rows[rows["flags"] & t.INTERRUPTED == 0]
        for part in np.split(rows, np.flatnonzero(np.diff(rows["step"].astype(int)) != 1) + 1) if len(rows) else ():
            part["flags"][-1] |= 0 if part["flags"][-1] & t.ENDED else t.TRUNCATED
            yield part


def frames(episodes: Episodes, rows: np.ndarray, key: str) -> Iterator[np.ndarray]:
    """One camera's, a few at a time: that before each step, and the one after the last."""
    yield from episodes.frames(key, np.append(rows["observation"][key], rows["next_observation"][key][-1]))


def signals(rows: np.ndarray) -> dict[str, np.ndarray]:
    """Each step's values, by their roles in `datasets.ROLES`."""
    flags = {"terminated": t.TERMINATED, "truncated": t.TRUNCATED, "success": t.SUCCESS, "override": t.OVERRIDE}
    return {name: rows[name].copy() for name in ("reward", "duration")} | {
        name: rows["flags"] & flag > 0 for name, flag in flags.items()
    }


@contextlib.contextmanager
def new_folder(output: Path) -> Iterator[Path]:
    """It appears whole, or not at all."""
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise SettingsError(f"{output} exists already; choose another --output")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(".partial", f".{output.name}.", output.parent))
        try:
            (scratch / "dataset").mkdir()
            yield scratch / "dataset"
            (scratch / "dataset").replace(output.resolve())
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise Failure(f"cannot write {output}: {error.strerror or error}") from error
