"""One entry of `observations`: from a message to an array of a fixed shape."""

import contextlib
import math
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ros_offpolicy.core.encoder import Encoder
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import require, resolve
from ros_offpolicy.core.model import Model
from ros_offpolicy.core.settings import EncoderSpec
from ros_offpolicy.task import fields
from ros_offpolicy.task.calls import timed
from ros_offpolicy.task.observe import images, lidar

_MOST_VALUES = 16_000_000
_OF_A_TRANSFORM = {"": "pose", "translation": "pose.position", "rotation": "pose.orientation"}


class ObservationSpec(Model):
    topic: str = Field(
        "", description="Relative names resolve in `topic_namespace`. For a `transform`, `/tf` by default."
    )
    type: str = Field("", description="The message type, such as `sensor_msgs/msg/LaserScan`.")
    transform: str | None = Field(
        None, description="In place of `type`: a frame of TF. `field` is `translation`, `rotation`, or none for both."
    )
    frame: str | None = Field(None, description="The frame in which a `transform` is given.")
    previous: Literal["action"] | None = Field(
        None,
        description="In place of a topic: the last executed action, for a robot with latency or limited changes.",
    )
    key: str | None = Field(
        None,
        description="Puts it under this key of a Dict, such as `desired_goal`, and the other entries under `state`.",
    )
    field: str = Field(
        "", description="A dotted path to a number, an array or a message of numbers. Quaternions have `yaw`."
    )
    function: str | None = Field(
        None, description="In place of `field`: `module:function`, from the message to `size` numbers."
    )
    joints: list[str] | None = Field(None, description="For JointState: the joints to take, by name, in this order.")
    size: PositiveInt | list[PositiveInt] | None = Field(
        None, description="Of an array. For an image, `[height, width]`."
    )
    low: float | list[float] = Field(-math.inf, description="Values are clipped to these bounds.")
    high: float | list[float] = Field(
        math.inf, description="For a depth image, they are the metres that become 0 and 255."
    )
    channels: int = Field(3, description="Of an image: 3 for colour, 1 for grey or depth.")
    crop: tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt] | None = Field(
        None, description="Of an image: `[top, left, height, width]`, in the camera's pixels. It comes before `size`."
    )
    depth_unit: PositiveFloat | None = Field(
        None, description="Of a depth image, in metres. By default 0.001 for whole numbers, and 1 for floats."
    )
    resize: Literal["nearest", "area"] = Field(
        "nearest",
        description="Of an image. `area` averages, so that thin things do not flicker; it needs the extra `images`.",
    )
    encoder: EncoderSpec | None = Field(
        None, description="Of an image: a frozen network. The policy sees its features."
    )
    keep_frames: bool = Field(False, description="Also journal the frames that it saw, to try another encoder later.")
    no_return: Literal["low", "high"] = Field(
        "low", description="Of a lidar: what a bin without any return becomes. Set `high` where that means open space."
    )
    latched: bool = Field(False, description="It is published rarely, as a goal or map is. The last message is kept.")
    name: str | None = Field(None, description="What a policy knows this by. By default, the topic's last part.")

    model_config = Model.model_config | {"allow_inf_nan": True}

    @model_validator(mode="after")
    def _one_source(self) -> "ObservationSpec":
        if self.previous and self.model_fields_set - {"previous", "key"}:
            raise ValueError("`previous` takes only a `key`")
        if math.prod(self.size if isinstance(self.size, list) else [self.size or 1]) > _MOST_VALUES:
            raise ValueError(f"`size` is {self.size}, but an observation holds at most {_MOST_VALUES} values")
        if self.keep_frames and not self.encoder:
            raise ValueError("`keep_frames` does nothing without an `encoder`")
        if bool(self.transform) != bool(self.frame) or (self.transform and (self.type or self.latched)):
            raise ValueError("a `transform` needs a `frame`, and takes neither `type` nor `latched`")
        if not (self.previous or self.transform or (self.topic and self.type)):
            raise ValueError("give `topic` and `type`, a `transform`, or `previous: action`")
        return self


class Reader:
    def __init__(self, spec: ObservationSpec, angles: dict[str, list[float]] | None = None) -> None:
        self.spec, self.kind = spec, fields.interface_type(spec.type or "geometry_msgs/PoseStamped")
        self.name = spec.name or spec.transform or spec.topic.rpartition("/")[2]
        self.source = self.name if spec.transform else spec.topic
        self.hemisphere: np.ndarray | None = None
        """A quaternion and its negative are one rotation. If this is set, the one nearer to it is observed."""
        self.image = (
            self.kind.__name__ in ("Image", "CompressedImage") and spec.field in ("", "data") and not spec.function
        )
        self._function = spec.function and timed(resolve(spec.function, "observations.function"))
        self.field = spec.field or {"LaserScan": "ranges", "JointState": "position"}.get(self.kind.__name__, "")
        if spec.transform:
            first, dot, rest = spec.field.partition(".")
            if first not in _OF_A_TRANSFORM:
                raise SettingsError(f"{self.source}: the `field` of a transform begins with translation or rotation")
            self.field = f"{_OF_A_TRANSFORM[first]}{dot}{rest}"
        self._lidar = self.field == "ranges" and not self._function
        self._scan = self._lidar and self.kind.__name__ == "LaserScan"
        self._aligned = lidar.Aligner(spec.topic, self.name, {} if angles is None else angles)
        if self.kind.__name__ == "JointState" and not (spec.joints or spec.function):
            raise SettingsError(f"{spec.topic}: list the `joints` by name, because JointState has no fixed order")
        self.raw_space = self._image_space() if self.image else self._vector_space()
        for key in (key for key in ("encoder", "crop", "depth_unit") if getattr(spec, key) and not self.image):
            raise SettingsError(
                f"{self.source}: {'an' if key == 'encoder' else 'a'} `{key}` is for an Image or a CompressedImage"
            )
        self._unit_is_known = False
        self.encoder = Encoder(spec.encoder, self.raw_space, spec.keep_frames) if spec.encoder else None
        self.space = self.encoder.space if self.encoder else self.raw_space

    def labels(self) -> list[str]:
        """What each part of the array means, for the policy's metadata."""
        if self.spec.transform:
            return [f"{self.name}:{self.spec.transform} in {self.spec.frame}:{self.spec.function or self.field}"]
        if self.spec.joints:
            return [f"{self.name}:{self.field}:{joint}" for joint in self.spec.joints]
        depth = f":{self.spec.low}:{self.spec.high}" if self.image and np.isfinite(self.spec.high).all() else ""
        averaged = ":area" * (self.image and self.spec.resize == "area")
        cropped = f":crop {','.join(map(str, self.spec.crop))}" if self.spec.crop else ""
        more = f"{depth}{cropped}{averaged}{f':{self.encoder.label}' if self.encoder else ''}"
        return [f"{self.name}:{self.spec.function or ('image' if self.image else self.field)}{more}"]

    def __call__(self, message: Any) -> np.ndarray:
        if self.image:
            return self.encoder(self.frame(message)) if self.encoder else self.frame(message)
        return self.bounded(self.values(message))

    def frame(self, message: Any) -> np.ndarray:
        try:
            self._unit_is_known = self._unit_is_known or images.require_depth_unit(message, self.spec)
            return images.picture(message, self.raw_space.shape, self.spec)
        except ValueError as error:
            raise SettingsError(f"{self.spec.topic}: {error}") from error

    def frame_at(self, message: Any, height: int, width: int) -> np.ndarray:
        """For a base policy. One that takes the camera's own size was trained on whole frames, and gets no crop."""
        whole = self.spec.crop and images.decode(message)[0].shape[:2] == (height, width)
        spec = self.spec.model_copy(update={"crop": None}) if whole else self.spec
        return images.picture(message, (height, width, self.raw_space.shape[2]), spec)

    def bounded(self, values: np.ndarray) -> np.ndarray:
        if self.hemisphere is not None and len(values) in (4, 7) and values[-4:] @ self.hemisphere < 0:
            values[-4:] *= -1
        return np.clip(values, self.space.low, self.space.high)

    def values(self, message: Any) -> np.ndarray:
        """Not clipped."""
        spec, space = self.spec, self.space
        values = self._aligned(message) if self._scan else self._values(message)
        if self._lidar:
            values = lidar.pool_ranges(values, space.low, space.high, spec.no_return)
        if values.shape != space.shape:
            raise SettingsError(f"{self.source} gave {len(values)} values, but its `size` is {space.shape[0]}")
        return values

    def pose_path(self) -> str:
        """Of the Pose that holds what is observed."""
        path = fields.parts(self.field)
        for tried in [*(path[:n] for n in range(len(path), -1, -1)), [*path, "pose"]]:
            with contextlib.suppress(SettingsError, IndexError):
                if type(fields.read(self.kind(), ".".join(tried))).__name__ == "Pose":
                    return ".".join(tried)
        raise SettingsError(f"a step in a pose must be relative to a transform or a Pose, which '{self.name}' is not")

    def invalid(self, message: Any) -> np.ndarray:
        """A mask over the values that the observation is made from."""
        observation = self(message)
        if self.image:
            return images.invalid_pixels(message)
        return np.isnan(lidar.valid_ranges(message)) if self._scan else ~np.isfinite(observation)

    def _values(self, message: Any) -> np.ndarray:
        spec = self.spec
        if self._function:
            values: Any = np.asarray(self._function(message), np.float32).ravel()
        elif spec.joints:
            named = dict(zip(message.name, getattr(message, self.field), strict=False))
            if not set(spec.joints) <= set(named):
                raise SettingsError(
                    f"{spec.topic} has no {self.field} for all of {spec.joints}; its joints are {message.name}"
                )
            values = np.array([named[joint] for joint in spec.joints], np.float32)
        else:
            try:
                values = fields.numbers(fields.read(message, self.field))
            except IndexError as error:
                raise SettingsError(f"{spec.topic}: the message is too short for the field '{self.field}'") from error
        return values

    def _vector_space(self) -> spaces.Box:
        spec = self.spec
        size = spec.size or len(spec.joints or ())
        if not self._function:
            try:
                found = len(fields.numbers(fields.read(self.kind(), self.field)))
            except IndexError:
                found = 1  # inside a list, which is empty until a message comes
            size = size or found
        if not size or isinstance(size, list):
            raise SettingsError(f"{spec.topic}: give `size`, the number of values")
        if self._lidar and not (np.isfinite(spec.low).all() and np.isfinite(spec.high).all()):
            raise SettingsError(f"{spec.topic}: give `low` and `high`, which stand in for ranges that are not finite")
        return box(spec.low, spec.high, size, self.source)

    def _image_space(self) -> spaces.Box:
        size, channels = self.spec.size, self.spec.channels
        if not isinstance(size, list) or len(size) != 2 or channels not in (1, 3):
            raise SettingsError(f"{self.spec.topic}: an image needs `size: [height, width]`, and `channels` of 1 or 3")
        if self.spec.resize == "area" or self.kind.__name__ == "CompressedImage":
            require("images")
        return spaces.Box(0, 255, (*size, channels), np.uint8)


def box(low: Any, high: Any, size: int, where: str) -> spaces.Box:
    bounds = [np.asarray(bound, np.float32) for bound in (low, high)]
    if any(bound.shape not in ((), (size,)) for bound in bounds) or not np.all(bounds[0] < bounds[1]):
        raise SettingsError(f"{where}: `low` and `high` must each be one number or {size}, with low below high")
    return spaces.Box(np.resize(bounds[0], size), np.resize(bounds[1], size))
