"""A LeRobot dataset of version 3. LeRobot's own writer would bring torch."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import parquet

from ros_offpolicy.core.calibration import Motors, per_value
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import FRAMES, Spaces, as_rgb, is_image
from ros_offpolicy.data.catalog import Episodes
from ros_offpolicy.data.datasets.lerobot import AFTER, USUAL
from ros_offpolicy.data.exporting import MARK, frames, signals
from ros_offpolicy.data.exporting.statistics import Statistics
from ros_offpolicy.data.exporting.videos import CODEC, FILE, PIXELS, Film, is_film, place
from ros_offpolicy.data.names import action_names, observation_names

_FILE_BYTES, _GROUP_BYTES, _DEFAULT_FPS = 100 * 2**20, 4 * 2**20, 10
_SAMPLED_FRAMES = 100
"""Of an episode, for its statistics."""


class Tables:
    """Rows in a series of Parquet files. An episode never spans two."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._waiting = folder, list[Any]()
        self._writer: Any = None
        self._number = self._bytes = self._waiting_bytes = 0

    def place(self) -> dict[str, int]:
        """Of the file that the next rows go to."""
        return place(self._number)

    def add(self, table: Any) -> None:
        self._waiting.append(table)
        self._bytes, self._waiting_bytes = self._bytes + table.nbytes, self._waiting_bytes + table.nbytes
        if self._bytes > _FILE_BYTES:
            self.close()
        elif self._waiting_bytes > _GROUP_BYTES or len(self._waiting) >= 200:
            self._flush()

    def close(self) -> None:
        self._flush()
        if self._writer:
            self._writer.close()
            self._writer, self._number, self._bytes = None, self._number + 1, 0

    def _flush(self) -> None:
        if self._waiting:
            path = self._folder / f"{FILE.format(**self.place())}.parquet"
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = self._writer or parquet.ParquetWriter(path, self._waiting[0].schema)
            self._writer.write_table(pyarrow.concat_tables(self._waiting))
        self._waiting, self._waiting_bytes = [], 0


def write(folder: Path, run: Episodes, episodes: Iterable[np.ndarray], task: str, motors: Motors | None = None) -> None:
    """With `motors`, their positions are written in LeRobot's units."""
    spaces = run.spaces()
    rate = spaces.interface.get("rate", _DEFAULT_FPS)
    fps = int(rate) if rate == int(rate) else rate
    columns = {key: _column(spaces, key) for key in spaces.recorded if key in spaces.inputs or key.endswith(FRAMES)}
    filmed = {key for key, column in columns.items() if column.startswith("observation.images.")}
    names = {
        prefix + columns[key]: observation_names(spaces, key)
        for key in spaces.inputs
        for prefix in ("", AFTER)
        if key not in filmed
    } | {"action": action_names(spaces)}
    if motors and not any(name.removesuffix(".pos") in motors for name in names["action"] if name.endswith(".pos")):
        raise SettingsError(f"--calibration has the motors {list(motors)}, but the action has {names['action']}")
    data, listing, totals = Tables(folder / "data"), Tables(folder / "meta/episodes"), dict[str, Statistics]()
    films = {key: Film(folder / "videos" / columns[key], fps) for key in filmed}
    features, count, total = dict[str, Any](), 0, 0
    with contextlib.ExitStack() as closing:
        part: Any
        for part in (data, listing, *films.values()):
            closing.callback(part.close)
        for count, rows in enumerate(episodes, 1):
            values = _values(
                run, rows, {key: columns[key] for key in columns if key not in filmed}, count - 1, total, fps
            )
            for key in names if motors else ():
                scale, offset = per_value(motors or {}, names[key])
                values[key] = ((values[key] - offset) / scale).astype(values[key].dtype)
            entry: dict[str, Any] = {"episode_index": count - 1, "tasks": [task], "length": len(rows)}
            entry |= {f"data/{key}": index for key, index in data.place().items()}
            entry |= {"dataset_from_index": total, "dataset_to_index": (total := total + len(rows))}
            data.add(pyarrow.table({key: _arrow(column) for key, column in values.items()}))
            for key in sorted(filmed):
                parts = (as_rgb(part, spaces.recorded[key]) for part in frames(run, rows, key))
                where = films[key].add(itertools.chain.from_iterable(parts))
                entry |= {f"videos/{columns[key]}/{name}": value for name, value in where.items()}
                sampled = run.frames(key, rows["observation"][key][:: len(rows) // _SAMPLED_FRAMES + 1])
                values[columns[key]] = as_rgb(np.concatenate(list(sampled)), spaces.recorded[key])
            for key, column in values.items():
                entry |= {
                    f"stats/{key}/{name}": value
                    for name, value in totals.setdefault(key, Statistics()).add(column, len(rows)).items()
                }
            entry |= {f"meta/episodes/{key}": index for key, index in listing.place().items()}
            listing.add(pyarrow.Table.from_pylist([entry]))
            features = features or {key: _feature(column, fps) for key, column in values.items()}
    for key in names if features else ():
        features[key]["names"] = names[key]
    ours = {
        "spaces": spaces.describe(),
        "columns": {key: columns.get(key + FRAMES, columns[key]) for key in spaces.inputs},
    }
    info: dict[str, Any] = {
        "codebase_version": "v3.0",
        "robot_type": None,
        "total_episodes": count,
        "total_frames": total,
        "total_tasks": 1,
    }
    info |= {"chunks_size": 1000, "data_files_size_in_mb": 100, "video_files_size_in_mb": 200, "fps": fps}
    info |= {"splits": {"train": f"0:{count}"}, "data_path": f"data/{FILE}.parquet"}
    info |= {"video_path": f"videos/{{video_key}}/{FILE}.mp4" if films else None, "features": features}
    info |= {} if motors else {MARK: ours}
    (folder / "meta").mkdir(exist_ok=True)
    (folder / "meta/info.json").write_text(json.dumps(info, indent=2))
    (folder / "meta/stats.json").write_text(json.dumps({key: own.total() for key, own in totals.items()}, indent=2))
    parquet.write_table(_tasks(task), folder / "meta/tasks.parquet")


def _column(spaces: Spaces, key: str) -> str:
    """LeRobot's policies take each column that begins with `observation`, so an encoder's features get another name."""
    space, name = spaces.recorded[key], re.sub(r"\W", "_", key.removesuffix(FRAMES))
    if is_image(space) and is_film(space):
        return f"observation.images.{'camera' if name == 'observation' else name}"
    return f"features.{name}" if key in spaces.frames else f"observation.{'state' if name == 'observation' else name}"


def _values(
    run: Episodes, rows: np.ndarray, columns: dict[str, str], number: int, first: int, fps: float
) -> dict[str, np.ndarray]:
    steps, images = np.arange(len(rows)), [key for key in columns if rows["observation"][key].dtype == np.int64]
    images = [key for key in images if is_image(run.spaces().recorded[key])]
    values = {"action": rows["action"].reshape(len(rows), -1)}
    for prefix, side in (("", "observation"), (AFTER, "next_observation")):
        for key, column in columns.items():
            numbers = np.concatenate(list(run.frames(key, rows[side][key]))) if key in images else rows[side][key]
            values[prefix + column] = numbers.reshape(len(rows), -1)
    values |= {USUAL[role]: column for role, column in signals(rows).items()}
    values |= {"timestamp": (steps / fps).astype(np.float32), "frame_index": steps}
    return values | {"episode_index": np.full_like(steps, number), "index": first + steps, "task_index": 0 * steps}


def _arrow(column: np.ndarray) -> Any:
    """LeRobot stores a column of one number as scalars."""
    flat = pyarrow.array(np.ascontiguousarray(column).ravel())
    return flat if column.size == len(column) else pyarrow.FixedSizeListArray.from_arrays(flat, column.shape[1])


def _feature(column: np.ndarray, fps: float) -> dict[str, Any]:
    if column.ndim < 4:
        return {"dtype": column.dtype.name, "shape": [column.size // len(column)], "names": None}
    height, width, channels = column.shape[1:]
    info = {"height": height, "width": width, "channels": channels, "codec": CODEC, "pix_fmt": PIXELS, "fps": fps}
    info = {f"video.{key}": value for key, value in (info | {"is_depth_map": False}).items()} | {"has_audio": False}
    return {
        "dtype": "video",
        "shape": [height, width, channels],
        "names": ["height", "width", "channels"],
        "info": info,
    }


def _tasks(task: str) -> Any:
    """LeRobot reads it with pandas, and expects the text as the index."""
    types = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, (kind, dtype) in types.items()
    ]
    about = {"index_columns": ["task"], "column_indexes": [], "columns": columns, "pandas_version": "2.0.0"}
    return pyarrow.table({"task_index": [0], "task": [task]}, metadata={"pandas": json.dumps(about)})
