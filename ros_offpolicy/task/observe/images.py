"""Image and CompressedImage messages as pixels. Plain colour, grey and depth need only NumPy, and the rest OpenCV."""

import re
import struct
from typing import Any

import numpy as np

from ros_offpolicy.core.imports import require

_METRES = {"16UC1": 1e-3, "32FC1": 1.0, "64FC1": 1.0}  # by REP 118
_TYPES = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "16UC3": "bgr16", "16UC4": "bgra16"}
_PACKED = {"yuv422": "UYVY", "uyvy": "UYVY", "yuv422_yuy2": "YUY2", "yuyv": "YUY2"}
_BAYER = {"rggb": "BG", "bggr": "RG", "gbrg": "GR", "grbg": "GB"}  # OpenCV names a pattern by its second row
_DEPTH_HEADER = struct.Struct("<iff")


def decode(message: Any) -> tuple[np.ndarray, str]:
    """Rows, columns and channels, and the encoding that they now have. Raises ValueError with the cause."""
    pixels, encoding = _decompressed(message) if hasattr(message, "format") else _raw(message)
    if mosaic := re.fullmatch(r"bayer_(rggb|bggr|gbrg|grbg)(8|16)", encoding):
        return _convert(pixels, f"Bayer{_BAYER[mosaic[1]]}2RGB"), f"rgb{mosaic[2]}"
    if encoding in _PACKED:
        return _convert(pixels, f"YUV2RGB_{_PACKED[encoding]}"), "rgb8"
    return pixels, encoding


def picture(message: Any, shape: tuple[int, ...], spec: Any) -> np.ndarray:
    """RGB or grey bytes of that shape. `spec` is an entry of `observations`."""
    pixels, encoding = _cropped(message, spec.crop)
    low, high, averaged = np.asarray(spec.low), np.asarray(spec.high), spec.resize == "area"
    if not averaged:
        rows, columns = (
            ((np.arange(n) + 0.5) * old / n).astype(int) for n, old in zip(shape[:2], pixels.shape[:2], strict=True)
        )
        pixels = pixels[rows][:, columns]
    order = [0, 0, 0] if pixels.shape[2] == 1 else [2, 1, 0] if encoding.startswith("bgr") else [0, 1, 2]
    values, bounded = pixels.astype(np.float32), np.isfinite(high - low).all()
    if metres := _depth_unit(encoding, spec):
        if not bounded:
            raise ValueError("a depth image needs `low` and `high`, in metres")
        values = 255 * np.clip(np.nan_to_num((values * metres - low) / (high - low)), 0, 1)
    elif pixels.itemsize == 2:
        values /= 257
    if averaged:
        cv2 = _opencv()
        values = cv2.resize(values, shape[1::-1], interpolation=cv2.INTER_AREA).reshape(*shape[:2], -1)
    values = values[:, :, order]
    return (values if shape[2] == 3 else values.mean(axis=2, keepdims=True)).round().astype(np.uint8)


def require_depth_unit(message: Any, spec: Any) -> bool:
    """Raises ValueError if the depths seem to be in another unit. Returns whether this frame could tell."""
    pixels, encoding = _cropped(message, spec.crop)
    high, metres = float(np.max(spec.high)), _depth_unit(encoding, spec)
    if spec.depth_unit or not (metres and np.isfinite(high)):
        return True
    if not len(depths := metres * pixels[np.isfinite(pixels) & (pixels > 0)]):
        return False
    if (nearest := np.percentile(depths, 1)) > high:
        name, unit = ("millimetres", 0.001) if metres == 1 else ("tenths of a millimetre", 0.0001)
        raise ValueError(
            f"its nearest depth is {nearest:.3g} m, beyond `high`, so every pixel would be 255. If the camera gives "
            f"{name}, add depth_unit: {unit}; if that depth is right, add depth_unit: {metres:g}"
        )
    return True


def invalid_pixels(message: Any) -> np.ndarray:
    """Where a depth camera measured nothing."""
    pixels, encoding = decode(message)
    return np.isnan(pixels) | (pixels == 0) if encoding in _METRES else np.zeros(1, bool)


def _depth_unit(encoding: str, spec: Any) -> float | None:
    """In metres. None if it is no depth image."""
    usual = _METRES.get(
        "16UC1" if encoding == "mono16" and np.isfinite(np.subtract(spec.high, spec.low)).all() else encoding
    )
    return usual and (spec.depth_unit or usual)


def _cropped(message: Any, crop: list[int] | None) -> tuple[np.ndarray, str]:
    pixels, encoding = decode(message)
    top, left, height, width = crop or (0, 0, *pixels.shape[:2])
    if top + height > pixels.shape[0] or left + width > pixels.shape[1]:
        raise ValueError(
            f"`crop` is [top, left, height, width], and {crop} does not fit a frame "
            f"that is {pixels.shape[0]} high and {pixels.shape[1]} wide"
        )
    return pixels[top : top + height, left : left + width], encoding


def _raw(image: Any) -> tuple[np.ndarray, str]:
    encoding, height, width = _TYPES.get(image.encoding, image.encoding), image.height, image.width
    colour = re.fullmatch(r"(mono|rgba?|bgra?|bayer_(?:rggb|bggr|gbrg|grbg))(8|16)", encoding)
    if colour:
        dtype, channels = f"u{int(colour[2]) // 8}", len(colour[1]) if colour[1][:3] in ("rgb", "bgr") else 1
    elif encoding in _METRES:
        dtype, channels = {"16UC1": "u2", "32FC1": "f4", "64FC1": "f8"}[encoding], 1
    elif encoding in _PACKED or encoding in ("nv12", "nv21", "nv24"):
        dtype, channels = "u1", 2 if encoding in _PACKED else 1
    else:
        raise ValueError(f"the image encoding '{encoding}' is not supported; read it with a `function`")
    rows = {"nv12": height * 3 // 2, "nv21": height * 3 // 2, "nv24": height * 3}.get(encoding, height)
    try:
        stored = np.frombuffer(image.data, f"{'>' if image.is_bigendian else '<'}{dtype}").reshape(rows, -1)
        pixels = stored[:, : width * channels].reshape(rows, width, channels)  # rows may be padded
    except ValueError as error:
        raise ValueError(f"its {len(image.data)} bytes are no {width}x{height} image in {encoding}") from error
    if encoding == "nv24":  # OpenCV has no code for it, so each pixel becomes a pair of YUY2
        luma, chroma = pixels[:height, :, 0], stored[height:].reshape(height, -1)[:, : 2 * width]
        pairs = np.stack([luma.repeat(2, axis=1), chroma], axis=2)
        return _convert(pairs, "YUV2RGB_YUY2")[:, ::2], "rgb8"
    return (_convert(pixels, f"YUV2RGB_{encoding.upper()}"), "rgb8") if rows != height else (pixels, encoding)


def _decompressed(image: Any) -> tuple[np.ndarray, str]:
    """image_transport's `format` is the original encoding, then `; jpeg compressed bgr8` or the like."""
    cv2, (original, _, how) = _opencv(), image.format.partition(";")
    data = np.frombuffer(image.data, np.uint8)[_DEPTH_HEADER.size * ("compressedDepth" in how) :]
    pixels = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if len(data) else None
    if pixels is None:
        raise ValueError(f"a frame in the format '{image.format}' cannot be decoded; publish JPEG or PNG")
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if original == "32FC1" and "compressedDepth" in how:  # inverse depths, where 0 is none
        _, scale, shift = _DEPTH_HEADER.unpack_from(image.data)
        return scale / (np.where(pixels, pixels, np.nan) - shift), original
    if pixels.shape[2] == 1:
        as_it_was = original in _METRES or original.startswith("bayer_")
        return pixels, original if as_it_was else f"mono{8 * pixels.itemsize}"
    unswapped = original.startswith("rgb") and "compressed" in how and "compressed bgr" not in how
    return pixels, f"{'rgb' if unswapped else 'bgr'}{8 * pixels.itemsize}"


def _convert(pixels: np.ndarray, code: str) -> np.ndarray:
    cv2 = _opencv()
    try:
        return cv2.cvtColor(pixels.astype(pixels.dtype.newbyteorder("=")), getattr(cv2, f"COLOR_{code}"))
    except cv2.error as error:
        raise ValueError(f"a frame of {pixels.shape[1]}x{pixels.shape[0]} cannot be converted by {code}") from error


def _opencv() -> Any:
    require("images")
    import cv2

    return cv2
