"""A journal's images. Each frame is stored once, and a record holds its id in its place."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ros_offpolicy.core.spaces import Spaces, channel_axis, is_image
from ros_offpolicy.core.transition import HEADER_TYPE, SIDES, Transitions, record_type

_REMEMBERED = 2**14
"""Frames. One comes again within a few transitions of its agent."""


def planes_of(image: np.ndarray, space: Any) -> np.ndarray:
    """A view with its channels first."""
    return np.moveaxis(image, channel_axis(space), 0)


class Pictures:
    """An image that was stored with its `frame_stack` is `stack` frames along its channels."""

    def __init__(self, spaces: Spaces, stack: int = 1) -> None:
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
        self.packed = np.dtype(
            [*HEADER_TYPE.descr, (SIDES[0], side), ("action", self._whole["action"]), (SIDES[1], side)]
        )
        self._ids: dict[bytes, int] = {}

    def pack(self, transitions: Transitions, store: Callable[[np.ndarray], int]) -> Transitions:
        """`store` keeps a new frame's planes, and gives its id."""
        rows = self._convert(transitions.rows, self.packed)
        for i, row in enumerate(transitions.rows):
            for side, key in ((side, key) for side in SIDES for key in self.counts):
                frames = np.split(planes_of(row[side][key], self._parts[key]), self.counts[key])
                rows[side][key][i] = [self._id(np.ascontiguousarray(frame), store) for frame in frames]
        return Transitions(rows, transitions.ticks)

    def refer(self, transitions: Transitions, ids: np.ndarray) -> Transitions:
        """For records with those ids that hold their own images. A frame's id is then minus twice its record's, and
        one less in the next observation.
        """
        rows = self._convert(transitions.rows, self.packed)
        for later, key in ((later, key) for later in (0, 1) for key in self.counts):
            rows[SIDES[later]][key] = -(2 * ids[:, None] + later)
        return Transitions(rows, transitions.ticks)

    def unpack(self, packed: Transitions, fetch: Callable[[str, int, Any], np.ndarray]) -> Transitions:
        """`fetch` gives the planes for a key, an id and their shape."""
        rows, known = self._convert(packed.rows, self._whole), {}
        for side, key in ((side, key) for side in SIDES for key in self.counts):
            for image, ids in zip(rows[side][key], packed.rows[side][key].tolist(), strict=True):
                for frame, number in zip(np.split(planes_of(image, self._parts[key]), len(ids)), ids, strict=True):
                    if (key, number) not in known:
                        known[key, number] = fetch(key, number, frame.shape)
                    frame[:] = known[key, number]
        return Transitions(rows, packed.ticks)

    def _id(self, planes: Any, store: Callable[[np.ndarray], int]) -> int:
        digest = hashlib.sha256(planes).digest() + repr(planes.shape).encode()
        self._ids[digest] = self._ids.pop(digest, 0) or store(planes)
        if len(self._ids) > _REMEMBERED:
            del self._ids[next(iter(self._ids))]
        return self._ids[digest]

    def _convert(self, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """All but the images."""
        converted = np.zeros(len(rows), dtype)
        for name in (*(HEADER_TYPE.names or ()), "action"):
            converted[name] = rows[name]
        for side, key in ((side, key) for side in SIDES for key in self._parts.keys() - self.counts):
            converted[side][key] = rows[side][key]
        return converted
