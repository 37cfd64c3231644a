"""A LeRobot dataset of version 2 or 3: Parquet and video files. LeRobot's own reader would bring torch."""

import io
import json
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import PIL.Image
from pyarrow import parquet

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.data.datasets import ROLES, Column, Episode
from ros_offpolicy.data.importing.files import reading

_NAMES = ("action", "next.reward", "next.done", "next.truncated", "next.success", "intervention", "next.duration")
USUAL = dict(zip(ROLES, _NAMES, strict=True))
AFTER = "next."
"""Our exports have each observed column again under this prefix, and one more frame after each episode's."""
_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_DEPTH_CODES = 4095
Row = dict[str, Any]


class LeRobot:
    def __init__(self, file: Path) -> None:
        self._folder = file.parents[1]
        with reading(file):
            info = json.loads(file.read_bytes())
            if not isinstance(info, dict) or "codebase_version" not in info:
                raise ValueError("it has no codebase_version, so LeRobot did not write it")
            self._version, self._features = str(info["codebase_version"])[:2], info["features"]
            if self._version not in ("v2", "v3"):
                raise ValueError(f"it is of LeRobot's format {info['codebase_version']}; convert it to v2 or v3")
            self.episodes, self._fps = int(info["total_episodes"]), float(info["fps"])
            if not 0 < self._fps < math.inf:
                raise ValueError(f"its fps is {self._fps:g}")
            self.columns = {
                name: _column(feature)
                for name, feature in self._features.items()
                if name not in _BOOKKEEPING and feature["dtype"] != "string"
            }
            self.exported = info.get("ros_offpolicy")
            self._after = {name for name in self.columns if AFTER + name in self.columns}
            self.columns = {
                name: column
                for name, column in self.columns.items()
                if name not in {AFTER + own for own in self._after}
            }
        self.rate: float | None = self._fps
        self.roles = {role: name for role, name in USUAL.items() if name in self.columns}

    def read(self, numbers: Collection[str], frames: Collection[str]) -> Iterator[Episode]:
        videos = [name for name in frames if self._features[name]["dtype"] == "video"]
        stored = {"episode_index", "timestamp", *numbers, *frames} - set(videos)
        # LeRobot's tools drop our mark, and may drop the frame after each episode's last.
        after = self._after if self.exported or not frames else set()
        stored |= {AFTER + name for name in after & stored}
        spans, shown = self._spans(videos), set()
        if not (files := sorted(self._folder.glob("data/*/*.parquet"))):
            raise SettingsError(f"{self._folder} has no data/*/*.parquet; were its files downloaded?")
        for file in files:
            with reading(file):
                for rows in _episodes(file, stored):
                    number, seconds = rows[0]["episode_index"], self._numbers("timestamp", rows)[:, 0]
                    if not (rising := np.diff(seconds) > 0).all():
                        raise ValueError(f"the timestamps of episode {number} do not rise after row {rising.argmin()}")
                    pictures = {name: self._images(file, name, rows) for name in frames}
                    for name in videos:
                        if (span := self._span(file, number, name, spans)) in shown:
                            raise ValueError(f"two episodes are numbered {number}, so their videos are not known")
                        shown.add(span)
                        more = [seconds[-1] + 1 / self._fps] * bool(self.exported)
                        pictures[name] = self._video(
                            name, span[0], span[1], span[2] + len(more) / self._fps, np.append(seconds, more)
                        )
                    last = {name: rows[-1].get(AFTER + name) for name in numbers}
                    found = {name: self._numbers(name, rows + [last] * (name in after)) for name in numbers}
                    yield Episode(f"{file}, episode {number}", found, pictures, seconds, _doubts(rows, bool(videos)))

    def _numbers(self, name: str, rows: list[Row]) -> np.ndarray:
        size = math.prod(self.columns[name].shape) if name in self.columns else 1
        values = [np.full(size, np.nan) if row[name] is None else np.ravel(row[name]) for row in rows]
        if sizes := {len(row) for row in values} - {size}:
            raise ValueError(f"a row of {name} has {min(sizes)} values, but meta/info.json says {size}")
        return np.array(values, float)

    def _info(self, name: str) -> dict[str, Any]:
        feature = self._features[name]
        info = (feature.get("video_info") or {}) | (feature.get("info") or {})
        return {key.removeprefix("video."): value for key, value in info.items()}

    def _images(self, file: Path, name: str, rows: list[Row]) -> Iterator[np.ndarray | None]:
        unit = {"mm": 1e-3, "m": 1.0}.get(self._info(name).get("depth_unit", ""))
        with reading(file):
            for cell in (row[name] for row in rows):
                if cell is None:
                    yield None
                    continue
                if not self.columns[name].encoded:
                    pixels = np.array(cell, self._features[name]["dtype"]).reshape(self.columns[name].shape)
                elif not cell["bytes"]:
                    raise ValueError(f"{name} holds only the paths of its images, such as {cell['path']}")
                else:
                    image = PIL.Image.open(io.BytesIO(cell["bytes"]))
                    pixels = np.asarray(image if image.mode[0] in "IF" else image.convert("RGB"))
                yield np.float32(unit) * pixels if unit and pixels.dtype != np.uint8 else pixels

    def _spans(self, videos: list[str]) -> dict[int, list[Row]]:
        """In version 3, a video file holds many episodes. These say where, by the episode's number."""
        spans: dict[int, list[Row]] = {}
        for file in self._folder.glob("meta/episodes/*/*.parquet") if videos else ():
            with reading(file), parquet.ParquetFile(file) as table:
                wanted = [key for key in table.schema_arrow.names if key.startswith(("episode_", "data/", "videos/"))]
                for row in table.read(wanted).to_pylist():
                    spans.setdefault(row["episode_index"], []).append(row)
        return spans

    def _span(self, data: Path, number: int, name: str, spans: dict[int, list[Row]]) -> tuple[Path, float, float]:
        """An episode's video, and the seconds in it at which the episode begins and ends."""
        if self._version == "v2":
            return self._folder / "videos" / data.parent.name / name / f"{data.stem}.mp4", 0.0, math.inf
        rows = spans.get(number, [])
        rows = [row for row in rows if len(rows) == 1 or data.match(f"{_chunk_and_file(row, 'data')}.parquet")]
        if len(rows) != 1:
            raise ValueError(f"meta/episodes has {len(rows)} entries for episode {number}, so its video is not known")
        start, end = (rows[0].get(f"videos/{name}/{side}_timestamp", math.inf) for side in ("from", "to"))
        return self._folder / f"videos/{name}/{_chunk_and_file(rows[0], f'videos/{name}')}.mp4", start, end

    def _video(self, name: str, file: Path, start: float, end: float, seconds: Any) -> Iterator[np.ndarray | None]:
        half, info = 0.5 / self._fps, self._info(name)
        # With its format given, since FFmpeg would follow a playlist to other files and hosts.
        with reading(file), file.open("rb") as opened, av.open(opened, "r", "mp4") as video:
            if (video.duration or math.inf) / av.time_base < end + 3 * half:
                end = math.inf  # no episode follows, and some writers give the last frame's time as the end
            video.seek(round(start * av.time_base))
            frames = (frame for frame in video.decode(video=0) if frame.time > start - half)
            frame = next(frames, None)
            for at in start + seconds:
                while frame is not None and frame.time < at - half:
                    frame = next(frames, None)
                if frame is None or frame.time >= min(at + half, end - half / 2):
                    yield None
                else:
                    yield _metres(frame, info) if info.get("is_depth_map") else frame.to_ndarray(format="rgb24")


def _column(feature: dict[str, Any]) -> Column:
    names, shape = feature.get("names") or [], tuple(int(size) for size in feature["shape"])
    groups = names.values() if isinstance(names, dict) else names  # such as {"motors": [...]}, or [[...]]
    if isinstance(names, dict) and all(isinstance(place, int) for place in groups):
        groups = sorted(names, key=names.__getitem__)
    names = [str(name) for group in groups for name in (group if isinstance(group, list) else [group])]
    return Column(shape, names if shape == (len(names),) else (), feature["dtype"] in ("image", "video"))


def _episodes(file: Path, columns: set[str]) -> Iterator[list[Row]]:
    """An episode never spans files. Where datasets were joined by hand, only its clock may show where it begins."""
    rows: list[Row] = []
    with parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
        if missing := columns - set(table.schema_arrow.names):
            raise ValueError(f"it has no column {min(missing)}")
        for batch in table.iter_batches(64, columns=sorted({*columns, "frame_index"}), use_threads=False):
            for row in batch.to_pylist():
                anew = rows and row["timestamp"] <= rows[0]["timestamp"] < rows[-1]["timestamp"]
                if rows and (anew or row["episode_index"] != rows[0]["episode_index"] or row.get("frame_index") == 0):
                    yield rows
                    rows = []
                rows.append(row)
    if rows:
        yield rows


def _doubts(rows: list[Row], filmed: bool) -> list[str]:
    first, last = (row.get("frame_index", 0) for row in (rows[0], rows[-1]))
    doubts = (
        ["lack some rows, during which the action before is taken to have lasted"] if last - first >= len(rows) else []
    )
    if filmed and not first and rows[0]["timestamp"]:
        doubts.append("begin after the time 0, and their timestamps are taken to be their videos'")
    return doubts


def _chunk_and_file(row: Row, prefix: str) -> str:
    return f"chunk-{row[f'{prefix}/chunk_index']:03d}/file-{row[f'{prefix}/file_index']:03d}"


def _metres(frame: Any, info: dict[str, Any]) -> np.ndarray:
    """LeRobot stores depth as codes of 12 bits, whose meaning is in meta/info.json."""
    if not {"depth_min", "depth_max", "shift", "use_log"} <= info.keys():
        raise ValueError("meta/info.json does not say which depths this video's values stand for")
    share, shift = frame.to_ndarray(format="gray12le") / _DEPTH_CODES, info["shift"]
    near, far = info["depth_min"] + shift, info["depth_max"] + shift
    return (near * (far / near) ** share if info["use_log"] else near + (far - near) * share) - shift
