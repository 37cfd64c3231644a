"""A frozen ONNX network that turns a camera's frames into the features that a policy sees."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from gymnasium.spaces import Box

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.options import EncoderSpec
from ros_offpolicy.core.spaces import channel_axis

_MOST_FEATURES = 2**16


@functools.cache
def _session(path: Path, modified: int) -> tuple[Any, bytes]:
    """Cameras that share a file share its weights."""
    model, options = path.read_bytes(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session, hashlib.sha256(model).digest()


class Encoder:
    """For one camera, whose frames are in `frame_space`. With `keep`, they are journaled beside their features."""

    def __init__(self, spec: EncoderSpec, frame_space: Any, keep: bool) -> None:
        self.frame_space, self.keep, self._spec = frame_space, keep, spec
        self.frame: Any = None
        """The latest one."""
        self._channels_first = channel_axis(frame_space) == 0
        try:
            path = Path(spec.file).expanduser().resolve()
            self._session, digest = _session(path, path.stat().st_mtime_ns)
            self._read_input()
            self._output = spec.output or self._session.get_outputs()[0].name
            size = len(self(np.zeros(frame_space.shape, np.uint8)))
        except OSError as error:
            raise SettingsError(
                f"cannot read the encoder {spec.file}: {error.strerror}; `ros-offpolicy encoder` makes one"
            ) from error
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            cause = " ".join(str(error).split())
            raise SettingsError(f"the encoder {spec.file} cannot take {frame_space.shape} images: {cause}") from error
        if size > _MOST_FEATURES:
            raise SettingsError(f"the encoder {spec.file} gives {size} numbers; choose a smaller `output`, or pool it")
        self.space = Box(-np.inf, np.inf, (size,))
        used = repr((spec.mean, spec.std, self._output, frame_space.shape)).encode()
        self.label = f"encoder {hashlib.sha256(digest + used).hexdigest()[:16]}"
        """Equal only where the features mean the same."""

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        if self.frame is None or not np.array_equal(frame, self.frame):
            self._features = self._run(frame)
            self.frame = np.array(frame, np.uint8, order="C")
        return self._features.copy()

    def _read_input(self) -> None:
        if len(inputs := self._session.get_inputs()) != 1 or len(shape := inputs[0].shape) != 4:
            raise ValueError("it must have one input, a batch of images")
        self._input, self._bytes = inputs[0].name, inputs[0].type == "tensor(uint8)"
        self._wants_first = shape[3] not in (1, 3) and isinstance(shape[1], int)
        self._channels = shape[1 if self._wants_first else 3]
        if self._bytes and self._spec.mean is not None:
            raise ValueError("it takes bytes, so its preprocessing is inside; leave out `mean` and `std`")
        if not self._bytes and self._spec.mean is None:
            raise ValueError(
                "it takes floats, so say how pixels from 0 to 1 are normalised for it. For ImageNet's: "
                f"encoder: {{file: {self._spec.file}, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}"
            )

    def _run(self, frame: np.ndarray) -> np.ndarray:
        pixels = np.asarray(np.moveaxis(frame, 0, -1) if self._channels_first else frame, np.uint8)
        if pixels.shape[2] == 1 and self._channels == 3:
            pixels = pixels.repeat(3, axis=2)
        if not self._bytes:
            pixels = ((pixels / 255 - np.array(self._spec.mean)) / np.array(self._spec.std)).astype(np.float32)
        batch = np.ascontiguousarray(np.moveaxis(pixels, -1, 0) if self._wants_first else pixels)[None]
        return self._session.run([self._output], {self._input: batch})[0].astype(np.float32).ravel()
