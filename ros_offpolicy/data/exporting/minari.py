"""A Minari dataset, through Minari."""

import errno
import itertools
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium.spaces import Dict
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import DATASET_ID_RE
from minari.dataset.minari_storage import MinariStorage

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import FRAMES, is_image
from ros_offpolicy.core.transition import record_type
from ros_offpolicy.data.catalog import Episodes
from ros_offpolicy.data.exporting import MARK, frames, signals
from ros_offpolicy.data.names import action_names, observation_names

_AT_ONCE_BYTES = 8 * 2**20
_OVERHEAD_BYTES = 2**16
"""Of an episode's groups and chunks, at most."""


def identifier_of(output: Path) -> str:
    """Minari lists a dataset only if its id is its path from the root of all datasets, and ends with a version."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()
    listed = output.resolve().is_relative_to(root)
    path = (output.resolve().relative_to(root) if listed else output).as_posix()
    if not path.startswith("/") and (parts := DATASET_ID_RE.fullmatch(path)) and parts["version"]:
        return path
    if listed:
        raise SettingsError(f"'{path}' would break Minari's list; give it a name such as lab/lift-v0, with a version")
    name = re.sub(r"[^\w-]", "_", output.resolve().name)
    return name if re.search(r"-v\d+$", name) else f"{name}-v0"


def write(folder: Path, run: Episodes, episodes: Iterable[np.ndarray], task: str, identifier: str) -> None:
    """Kept frames are a part of the observation, `KEY_frames`. Minari would take a `/` in a key for a level."""
    spaces = run.spaces()
    parts = spaces.inputs | {key + FRAMES: space for key, space in spaces.frames.items()}
    keys = {key: re.sub(r"[/ ]", "_", key) for key in parts}
    keyed = spaces.keyed or len(parts) > 1
    observation = Dict([(keys[key], space) for key, space in parts.items()]) if keyed else spaces.observation
    storage = MinariStorage.new(folder.absolute() / "data", observation, spaces.action, jpeg_encoding=False)

    def column(rows: np.ndarray, key: str) -> np.ndarray:
        if not is_image(parts[key]):
            return np.concatenate([rows["observation"][key], rows["next_observation"][key][-1:]])
        images = itertools.chain.from_iterable(frames(run, rows, key))
        return np.fromiter(images, (np.uint8, parts[key].shape), len(rows) + 1)

    def buffer(number: int, rows: np.ndarray) -> EpisodeBuffer:
        seen = {keys[key]: column(rows, key) for key in keys}
        values = signals(rows)
        infos = {key: np.append(values[key].dtype.type(0), values[key]) for key in ("success", "override", "duration")}
        return EpisodeBuffer(
            id=number,
            observations=seen if keyed else seen["observation"],
            actions=rows["action"].copy(),
            rewards=values["reward"],  # type: ignore[arg-type]
            terminations=values["terminated"],  # type: ignore[arg-type]
            truncations=values["truncated"],  # type: ignore[arg-type]
            infos=infos,
        )

    waiting: list[Any] = []
    size = 0
    for number, rows in zip(itertools.count(), episodes, strict=False):
        waiting.append(buffer(number, rows))
        if (
            size := size + len(rows) * record_type(spaces).itemsize
        ) > _AT_ONCE_BYTES:  # each call opens the file and rewrites the metadata
            _write(storage, waiting, size)
            waiting, size = [], 0
    _write(storage, waiting, size)
    columns = {key: keys.get(key + FRAMES, keys[key]) for key in spaces.inputs}
    names = {keys[key]: observation_names(spaces, key) for key, space in spaces.inputs.items() if len(space.shape) == 1}
    ours = {"spaces": spaces.describe(), "columns": columns, "names": names | {"action": action_names(spaces)}}
    storage.update_metadata(
        {"dataset_id": identifier, "description": task, "minari_version": minari.__version__, MARK: ours}
    )


def _write(storage: MinariStorage, episodes: list[Any], size: int) -> None:
    """HDF5 crashes the process if the disk fills up under it."""
    if shutil.disk_usage(storage.data_path).free < 2 * size + _OVERHEAD_BYTES * (len(episodes) + 1):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    storage.update_episodes(episodes)
