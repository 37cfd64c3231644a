"""One camera's frames as LeRobot's video files. They are lossless, so a policy sees what the robot's did."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from ros_offpolicy.core.spaces import channel_axis

FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
CODEC, PIXELS = "hevc", "gbrp"
"""Of the codecs with which LeRobot encodes an edited dataset again, only this one takes RGB."""
_LEAST_SIDE = 16
_FILE_BYTES, _FILE_SECONDS = 200 * 2**20, 600
"""LeRobot finds a frame by a float32 time, to within 0.1 ms, so a file must not be much longer."""


def is_film(space: Any) -> bool:
    return space.shape[channel_axis(space)] in (1, 3) and sorted(space.shape)[1] >= _LEAST_SIDE


def place(number: int) -> dict[str, int]:
    """LeRobot keeps a thousand files in each folder."""
    return {"chunk_index": number // 1000, "file_index": number % 1000}


class Film:
    def __init__(self, folder: Path, fps: float) -> None:
        self._folder, self._fps = folder, Fraction(fps).limit_denominator(1000)
        self._files = self._frames = self._bytes = 0
        self._video: Any = None

    def add(self, frames: Iterable[np.ndarray]) -> dict[str, Any]:
        """An episode's frames, and one more: what its last action led to. Returns where the episode lies."""
        if self._bytes > _FILE_BYTES or self._frames > _FILE_SECONDS * self._fps:
            self.close()
        start = self._frames
        for pixels in frames:
            if not self._video:
                self._open(*pixels.shape[:2])
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, self._frames = self._frames, self._frames + 1
            self._write(frame)
        times = {"from_timestamp": start / self._fps, "to_timestamp": (self._frames - 1) / self._fps}
        return place(self._files - 1) | {key: float(time) for key, time in times.items()}

    def close(self) -> None:
        if self._video:
            self._write(None)
            self._video.close()
        self._video, self._frames, self._bytes = None, 0, 0

    def _open(self, height: int, width: int) -> None:
        path = self._folder / f"{FILE.format(**place(self._files))}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        self._video, self._files = av.open(str(path), "w"), self._files + 1
        # Trainers read single frames at random, so each few are a key frame.
        options = {"preset": "ultrafast", "x265-params": "lossless=1:keyint=4:bframes=0:ctu=16:log-level=none"}
        self._stream = self._video.add_stream("libx265", self._fps, options)
        self._stream.height, self._stream.width, self._stream.pix_fmt = height, width, PIXELS

    def _write(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            self._bytes += packet.size
            self._video.mux(packet)
