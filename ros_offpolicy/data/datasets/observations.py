"""A dataset's rows as the observations that a live robot would have made of them."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import channel_axis, is_image
from ros_offpolicy.data.datasets.columns import Part
from ros_offpolicy.data.importing.bounds import require_near
from ros_offpolicy.data.importing.target import Target
from ros_offpolicy.task import fields
from ros_offpolicy.task.observe import images, lidar
from ros_offpolicy.task.observe.reader import ObservationSpec, Reader

UNITS = "convert them with --scale COLUMN=FACTOR, or add --trust-units if they are right"


class Observations:
    def __init__(self, target: Target, trust_units: bool, ours: bool) -> None:
        """A dataset that is `ours` has frames that are cropped already."""
        self._ours = ours
        self._keyed, self._trusted, self._encoders = target.bare.keyed, trust_units, target.playback.offpolicy_encoders
        self._spaces = target.bare.inputs | {key: encoder.frame_space for key, encoder in self._encoders.items()}
        self._readers = target.task.observer.parts() if target.task else {}
        self._action_size = math.prod(target.bare.action.shape)
        self.parts: dict[str, list[Part]] = {}
        for key, space in self._spaces.items():
            parts = [] if is_image(space) else [self._part(reader) for reader in self._readers.get(key, ())]
            self.parts[key] = parts if parts or is_image(space) else [Part(math.prod(space.shape))]

    def measured(self, values: dict[str, np.ndarray], place: str) -> dict[Reader, np.ndarray]:
        """Each reader's rows, before it clips them."""
        found = {}
        for key in self._readers.keys() & values.keys():
            start, full = 0, values[key].shape[1] == self._spaces[key].shape[0]
            for reader, part in zip(self._readers[key], self.parts[key], strict=True):
                if reader:
                    found[reader] = values[key][:, start : start + part.size]
                    self._check(found[reader], reader.space, f"{place}: '{reader.name}'")
                start += part.size if reader or full else 0
        return found

    def rows(self, values: dict[str, np.ndarray], pictures: Iterator[Any], previous: Any, place: str) -> Iterator[Any]:
        """For each row what `observe` takes, or else the reason why it cannot be used."""
        measured, vectors = self.measured(values, place), dict[str, Any]()
        for key in filter(self.parts.get, self._spaces):
            if key in self._readers:
                parts = [_read(reader, measured[reader]) if reader else previous for reader in self._readers[key]]
                vectors[key] = map(np.concatenate, zip(*parts, strict=False))
            else:
                vectors[key] = values[key].reshape(-1, *self._spaces[key].shape)
                self._check(vectors[key], self._spaces[key], f"{place}: '{key}'")
        for frames, *numbers in zip(pictures, *vectors.values(), strict=False):
            row = dict(zip(vectors, numbers, strict=True))
            if missing := [key for key, frame in frames.items() if frame is None]:
                yield f"the dataset has no frame for '{missing[0]}' at their time"
            elif unknown := [key for key, vector in row.items() if not np.isfinite(vector).all()]:
                yield f"'{unknown[0]}' is not finite"
            else:
                yield row | frames

    def observe(self, row: dict[str, np.ndarray]) -> Any:
        """Just before it is recorded, since an encoder keeps only its latest frame."""
        parts = {}
        for key, space in self._spaces.items():
            parts[key] = self._picture(key, row[key]) if is_image(space) else row[key]
            parts[key] = self._encoders[key](parts[key]) if key in self._encoders else parts[key]
        return parts if self._keyed else parts["observation"]

    def _part(self, reader: Reader | None) -> Part:
        if not reader:
            return Part(self._action_size, optional=True)
        size, spec = reader.space.shape[0], reader.spec
        if spec.joints and not spec.function:
            return Part(size, spec.joints, (reader.field, "") if reader.field == "position" else (reader.field,))
        unnamed = spec.function or any(map(str.isdigit, fields.parts(reader.field)))
        names = [] if unnamed else _leaves(fields.read(reader.kind(), reader.field))
        return Part(size, names if len(names) == size > 1 else ())

    def _check(self, rows: np.ndarray, space: Any, what: str) -> None:
        if not self._trusted:
            require_near(rows, space, what, f"if these are other units, {UNITS}")

    def _picture(self, key: str, pixels: np.ndarray) -> np.ndarray:
        """As from a camera's message."""
        space, (reader, *_) = self._spaces[key], self._readers.get(key, [None])
        spec = reader.spec if reader else ObservationSpec.model_construct()
        if np.isfinite(spec.high).all() and pixels.dtype == np.uint8:
            raise SettingsError(
                f"'{key}' is a depth image, but the dataset's has 8 bits, which stand for unknown depths"
            )
        if pixels.shape == space.shape and pixels.dtype == np.uint8 and (self._ours or not spec.crop):
            return pixels
        pixels, first = np.atleast_3d(pixels), channel_axis(space) == 0 and not reader
        pixels = pixels if pixels.shape[2] in (1, 3, 4) else np.moveaxis(pixels, 0, -1)
        encodings = {1: "mono8", 3: "rgb8", 4: "rgba8"}
        if pixels.dtype != np.uint8:
            pixels = pixels.astype("<f4") if pixels.dtype.kind == "f" else pixels.clip(0, 65535).astype("<u2")
            encodings = {1: "32FC1" if pixels.dtype.kind == "f" else "16UC1"}
        height, width, channels = pixels.shape
        message = SimpleNamespace(height=height, width=width, is_bigendian=False, data=pixels.tobytes())
        message.encoding = encodings.get(channels, f"{channels} channels of {pixels.dtype}")
        try:
            shape = (*space.shape[1:], space.shape[0]) if first else space.shape
            picture = reader.frame(message) if reader else images.picture(message, shape, spec)
        except (ValueError, SettingsError) as error:
            raise SettingsError(f"the dataset's frames for '{key}': {error}") from error
        return np.moveaxis(picture, -1, 0) if first else picture


def _read(reader: Reader, rows: np.ndarray) -> Iterator[np.ndarray]:
    if reader.field == "ranges" and not reader.spec.function:
        bounds = reader.space.low, reader.space.high
        rows = np.array([lidar.pool_ranges(row, *bounds, reader.spec.no_return) for row in rows])
    return map(reader.bounded, rows.astype(np.float32))


def _leaves(message: Any, path: str = "") -> list[str]:
    """The paths of a message's numbers, in the order of `fields.numbers`."""
    if not hasattr(message, "get_fields_and_field_types"):
        return [] if isinstance(message, str) else [path.lstrip(".")]
    names = [name for name in message.get_fields_and_field_types() if name != "header"]
    return [leaf for name in names for leaf in _leaves(getattr(message, name), f"{path}.{name}")]
