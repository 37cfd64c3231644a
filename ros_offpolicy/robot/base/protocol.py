"""openpi's protocol: the server speaks first, and each call is then one msgpack map each way, over a WebSocket."""

from typing import Any

import msgpack
import numpy as np

KEY_VARIABLE = "ROS_OFFPOLICY_API_KEY"
"""The key is no setting, since settings are stored with each run and shown as ROS parameters."""
OURS = "ros_offpolicy"
"""Under this key `serve` describes its source, and our client tells it that an episode has begun."""
MOST_REPLY_BYTES = 4 * 2**20
MOST_REQUEST_BYTES = 64 * 2**20


def authorization(key: str) -> str:
    return f"Api-Key {key}"


def pack(values: dict[str, Any]) -> bytes:
    return msgpack.packb(values, default=_from_numpy)


def unpack(message: bytes | str) -> dict[Any, Any]:
    """Raises ValueError for anything but a map."""
    if isinstance(message, str):
        raise ValueError("it is text")
    try:
        values = msgpack.unpackb(message, object_hook=_to_numpy)
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        raise ValueError(f"it is no msgpack with NumPy arrays: {error!r:.200}") from error
    if not isinstance(values, dict):
        raise ValueError(f"it is a {type(values).__name__}, not a map")
    return values


def _from_numpy(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{value!r:.80} is no array of numbers")
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _to_numpy(fields: dict[Any, Any]) -> Any:
    """`frombuffer` refuses Python objects, which would be pointers."""
    if b"__ndarray__" in fields:
        return np.frombuffer(fields[b"data"], fields[b"dtype"]).reshape(fields[b"shape"]).copy()
    return fields[b"data"] if b"__npgeneric__" in fields else fields
