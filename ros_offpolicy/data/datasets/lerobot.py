"""A LeRobot dataset of version 2 or 3: Parquet and video files. LeRobot's own reader would bring torch."""

import io
import itertools
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import PIL.Image
from pyarrow import parquet

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.data.datasets import Episode

_USUAL = {
    "action": "action",
    "reward": "next.reward",
    "terminated": "next.done",
    "truncated": "next.truncated",
    "success": "next.success",
}
_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")


class LeRobot:
    def __init__(self, path: Path, mapped: dict[str, list[str]]) -> None:
        self._path, self._info = path, json.loads((path / "meta/info.json").read_bytes())
        if (version := self._info["codebase_version"])[:2] not in ("v2", "v3"):
            raise SettingsError(f"{path} is a LeRobot dataset of {version}; this release reads v2 and v3")
        self._features = features = self._info["features"]
        self.sources = {key: name for key, name in _USUAL.items() if name in features}
        self.sources |= {key: ",".join(names) for key, names in mapped.items() if key in _USUAL}
        self._own = {key: names.split(",") for key, names in ({"action": "action"} | self.sources).items()}
        taken = [name for names in self._own.values() for name in names]
        if missing := [name for name in taken if name not in features]:
            raise SettingsError(
                f"{path} has no column {missing[0]}, only {', '.join(features)}; name one with --column"
            )
        self.columns = {
            name: tuple(feature["shape"])
            for name, feature in features.items()
            if name not in (*_BOOKKEEPING, *taken) and feature["dtype"] != "string"
        }
        self.images = {name for name in self.columns if features[name]["dtype"] in ("image", "video")}
        self.rate: float | None = float(self._info["fps"])
        self.episodes = int(self._info["total_episodes"])

    def read(self, columns: Collection[str]) -> Iterator[Episode]:
        videos = [name for name in columns if self._features[name]["dtype"] == "video"]
        places = self._places(videos)
        stored = {"episode_index", *columns, *itertools.chain(*self._own.values())} - set(videos)
        for number, group in itertools.groupby(self._rows(sorted(stored)), lambda row: row["episode_index"]):
            rows = list(group)
            own = {
                key: np.concatenate([np.reshape([row[name] for row in rows], (len(rows), -1)) for name in names], 1)
                for key, names in self._own.items()
            }
            flags = {key: own[key][:, 0] > 0 for key in ("terminated", "truncated", "success") if key in own}
            each = [
                self._video(name, number, places, len(rows)) if name in videos else self._values(name, rows)
                for name in columns
            ]
            yield Episode(
                (dict(zip(columns, row, strict=True)) for row in zip(*each, strict=True)),
                own["action"],
                own["reward"][:, 0] if "reward" in own else None,
                flags.get("terminated", np.zeros(len(rows), bool)),
                flags.get("truncated", np.zeros(len(rows), bool)),
                flags.get("success"),
            )

    def _rows(self, columns: list[str]) -> Iterator[dict[str, Any]]:
        for path in sorted(self._path.glob("data/*/*.parquet")):
            with path.open("rb") as file:
                for batch in parquet.ParquetFile(file).iter_batches(256, columns=columns):
                    yield from batch.to_pylist()

    def _values(self, name: str, rows: list[dict[str, Any]]) -> Iterator[np.ndarray]:
        for row in rows:
            if name in self.images:
                yield np.asarray(PIL.Image.open(io.BytesIO(row[name]["bytes"])).convert("RGB"))
            else:
                yield np.asarray(row[name])

    def _places(self, videos: list[str]) -> dict[int, dict[str, Any]]:
        """In version 3, a video file holds many episodes."""
        names = [f"videos/{name}/{key}" for name in videos for key in ("chunk_index", "file_index", "from_timestamp")]
        tables = (
            parquet.ParquetFile(path).read(["episode_index", *names])
            for path in self._path.glob("meta/episodes/*/*.parquet")
        )
        return {row["episode_index"]: row for table in tables for row in table.to_pylist()} if videos else {}

    def _video(self, name: str, episode: int, places: dict[int, Any], count: int) -> Iterator[np.ndarray]:
        if places:
            chunk, number, start = (
                places[episode][f"videos/{name}/{key}"] for key in ("chunk_index", "file_index", "from_timestamp")
            )
            file = f"{name}/chunk-{chunk:03d}/file-{number:03d}.mp4"
        else:
            file, start = f"chunk-{episode // self._info['chunks_size']:03d}/{name}/episode_{episode:06d}.mp4", 0.0
        assert self.rate
        with (self._path / "videos" / file).open("rb") as opened, av.open(opened, "r", "mp4") as video:
            video.seek(round(start * av.time_base))
            frames = (frame for frame in video.decode(video=0) if frame.time > start - 0.5 / self.rate)
            for done in range(count):
                if (frame := next(frames, None)) is None:
                    raise SettingsError(f"videos/{file} ends after {done} of the {count} frames of episode {episode}")
                yield frame.to_ndarray(format="rgb24")
