"""A journal's images: each frame once, compressed without loss. A record holds their ids in their place."""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ros_offpolicy.core.spaces import Spaces, channel_axis, is_image
from ros_offpolicy.core.transition import HEADER_TYPE, Transitions, record_type

_SIDES = ("observation", "next_observation")
_REMEMBERED = 2**14
"""Frames. One comes again within a few transitions of its agent."""


def as_rgb(images: np.ndarray, space: Any) -> np.ndarray:
    """With three channels last. Of a stack of frames, that is the newest."""
    images = np.moveaxis(images, -3, -1) if channel_axis(space) == 0 else images
    return images[..., -1:].repeat(3, -1) if images.shape[-1] % 3 else images[..., -3:]


def compress(planes: np.ndarray) -> bytes:
    """Neighbouring pixels and channels are alike, so their differences are mostly near 0."""
    for axis in (0, 2):
        planes = np.diff(planes, axis=axis, prepend=np.uint8(0))
    coder = zlib.compressobj(strategy=zlib.Z_RLE)
    return coder.compress(planes.tobytes()) + coder.flush()


def decompress(stored: bytes, shape: tuple[int, ...]) -> np.ndarray:
    planes = np.frombuffer(zlib.decompress(stored), np.uint8).reshape(shape).cumsum(2, np.uint8)
    for channel in range(1, len(planes)):
        planes[channel] += planes[channel - 1]
    return planes


class Pictures:
    """An image that was stored with its `frame_stack` is `stack` frames along its channels."""

    def __init__(self, spaces: Spaces, stack: int) -> None:
        self._whole, self._parts = record_type(spaces), spaces.recorded
        self.counts = {
            key: 1 if key not in spaces.inputs or space.shape[channel_axis(space)] % stack else stack
            for key, space in self._parts.items()
            if is_image(space)
        }
        """Of each image's frames."""
        side = [
            (key, "<i8", (self.counts[key],)) if key in self.counts else (key, space.dtype, space.shape)
            for key, space in self._parts.items()
        ]
        self._packed = np.dtype(
            [*HEADER_TYPE.descr, (_SIDES[0], side), ("action", self._whole["action"]), (_SIDES[1], side)]
        )
        self._ids: dict[bytes, int] = {}

    def pack(self, transitions: Transitions, store: Callable[[bytes], int]) -> list[bytes]:
        """`store` keeps a new frame, and gives its id."""
        rows = self._convert(transitions.rows, self._packed)
        for i, row in enumerate(transitions.rows):
            for side, key in ((side, key) for side in _SIDES for key in self.counts):
                frames = np.split(self._planes(row[side][key], key), self.counts[key])
                rows[side][key][i] = [self._id(np.ascontiguousarray(frame), store) for frame in frames]
        return Transitions(rows, transitions.ticks).records()

    def unpack(self, records: Sequence[bytes], fetch: Callable[[int], bytes] | None) -> Transitions:
        packed = Transitions.unpack(records, self._packed)
        rows, known = self._convert(packed.rows, self._whole), {}
        if not fetch:
            return Transitions(rows, packed.ticks)
        for side, key in ((side, key) for side in _SIDES for key in self.counts):
            for image, ids in zip(rows[side][key], packed.rows[side][key].tolist(), strict=True):
                for frame, number in zip(np.split(self._planes(image, key), len(ids)), ids, strict=True):
                    if number not in known:
                        known[number] = decompress(fetch(number), frame.shape)
                    frame[:] = known[number]
        return Transitions(rows, packed.ticks)

    def _planes(self, image: np.ndarray, key: str) -> np.ndarray:
        return np.moveaxis(image, channel_axis(self._parts[key]), 0)

    def _id(self, planes: Any, store: Callable[[bytes], int]) -> int:
        digest = hashlib.sha256(planes).digest() + repr(planes.shape).encode()
        self._ids[digest] = self._ids.pop(digest, 0) or store(compress(planes))
        if len(self._ids) > _REMEMBERED:
            del self._ids[next(iter(self._ids))]
        return self._ids[digest]

    def _convert(self, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """All but the images."""
        converted = np.zeros(len(rows), dtype)
        for name in (*(HEADER_TYPE.names or ()), "action"):
            converted[name] = rows[name]
        for side, key in ((side, key) for side in _SIDES for key in self._parts.keys() - self.counts):
            converted[side][key] = rows[side][key]
        return converted
