"""One frame as bytes. Planes are (channels, height, width)."""

import io
import zlib

import numpy as np

from ros_offpolicy.core.imports import installed, require

_JPEG = b"\xff\xd8"
_SMALLEST_PHOTO = 64
_GOOD_RATIO = 6
"""A frame that shrinks so far without loss is stored so."""
_QUALITY = 85
_MOST_ERROR = 6.0
"""As a root mean square, in levels of 255. That is about a camera's own noise."""
_MOST_RELATIVE_ERROR = 0.2
"""Of the frame's contrast. Bytes that are no picture, such as a map of small codes, must come back as they were."""


def compress(planes: np.ndarray, lossless: bool) -> bytes:
    """A camera's noise halves at best without loss, so its colour frames are JPEGs."""
    exact = _deflate(planes)
    coloured = len(planes) == 3 and not np.array_equal(planes[0], planes[1])
    photo = coloured and min(planes.shape[1:]) >= _SMALLEST_PHOTO and len(exact) * _GOOD_RATIO > planes.size
    if lossless or not (photo and installed("jpeg")):
        return exact
    from PIL import Image

    Image.fromarray(np.moveaxis(planes, 0, -1)).save(file := io.BytesIO(), "JPEG", quality=_QUALITY, subsampling=0)
    error = np.square(decompress(file.getvalue(), planes.shape) - planes.astype(np.float32)).mean() ** 0.5
    faithful = error <= min(_MOST_ERROR, _MOST_RELATIVE_ERROR * planes[:, ::4, ::4].std())
    return file.getvalue() if faithful else exact


def decompress(stored: bytes, shape: tuple[int, ...]) -> np.ndarray:
    if stored.startswith(_JPEG):
        require("jpeg")
        from PIL import Image

        return np.moveaxis(np.asarray(Image.open(io.BytesIO(stored), formats=["JPEG"])), -1, 0).reshape(shape)
    planes = np.frombuffer(zlib.decompress(stored), np.uint8).reshape(shape).cumsum(2, np.uint8)
    for channel in range(1, len(planes)):
        planes[channel] += planes[channel - 1]
    return planes


def _deflate(planes: np.ndarray) -> bytes:
    """Neighbouring pixels and channels are alike, so their differences are mostly near 0."""
    for axis in (0, 2):
        planes = np.diff(planes, axis=axis, prepend=np.uint8(0))
    coder = zlib.compressobj(strategy=zlib.Z_RLE)
    return coder.compress(planes.tobytes()) + coder.flush()
