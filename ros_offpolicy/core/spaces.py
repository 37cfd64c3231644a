"""What a robot observes and does, in a form that can be sent, stored and compared."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.core.nested import flat_space, part

MAX_VALUES = 16_000_000
_LARGEST_ACTION = 1e37
"""Scaling an action between wider bounds overflows float32."""
ANGLE_TOLERANCE = 0.05
"""Radians. Some lidars begin each scan at another angle."""
FRAMES, BASE_ACTION = " frames", "base_action"
BASE_PLAN, PLANNED_STEPS = "base_plan", 7
"""An input of a policy that chooses among its own chunks and its base's: the actions that follow `base_action`."""
CAMERAS = " cameras"
"""Among a base policy's inputs: for each ROS camera, a function from a height and a width to its frame."""
Arrays = dict[str, np.ndarray]
"""Observations by input name: the keys of a Dict space, else just `observation`."""


class Misfit(SettingsError, ValueError):
    """An observation is not what its space says."""


def _bound(values: np.ndarray) -> Any:
    flat = values.ravel()[:1] if (values == values.flat[0]).all() else values.ravel()
    listed = [value if math.isfinite(value) else str(value) for value in flat.astype(float).tolist()]
    return listed[0] if len(listed) == 1 else listed


def _describe(space: Space, nested: bool = False) -> dict[str, Any]:
    if isinstance(space, spaces.Box):
        with np.errstate(over="ignore"):
            low, high = _bound(space.low.astype(np.float32)), _bound(space.high.astype(np.float32))
        dtype = "uint8" if space.dtype == np.uint8 else "float32"
        return {"type": "Box", "shape": list(space.shape), "dtype": dtype, "low": low, "high": high}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "n": space.nvec.ravel().tolist(), "start": space.start.ravel().tolist()}
    if isinstance(space, spaces.MultiBinary):
        return _describe(spaces.Box(0, 1, space.shape))
    if isinstance(space, spaces.Dict) and not nested:
        return {"type": "Dict", "spaces": [[str(key), _describe(inner, True)] for key, inner in space.spaces.items()]}
    raise SettingsError(
        f"the space {space} is not supported: use Box, Discrete, MultiDiscrete or MultiBinary, in Dicts and Tuples. "
        "The env_wrapper gymnasium.wrappers.FilterObservation leaves a part out"
    )


def _build(description: Any, nested: bool = False) -> Space:
    kind = description["type"]
    if kind == "Dict" and not nested and 0 < len(description["spaces"]) <= 256:
        return spaces.Dict([(str(key), _build(inner, True)) for key, inner in description["spaces"]])
    if kind == "Discrete" and description["n"] <= MAX_VALUES:
        return spaces.Discrete(description["n"], start=description["start"])
    if kind == "MultiDiscrete" and 0 < sum(description["n"]) <= MAX_VALUES:
        return spaces.MultiDiscrete(description["n"], start=description["start"])
    if kind != "Box":
        raise ValueError(f"unsupported space {str(description)[:80]}")
    shape = tuple(int(size) for size in description["shape"])
    if not 0 < math.prod(shape) <= MAX_VALUES:
        raise ValueError(f"a Box must hold from 1 to {MAX_VALUES} values, not {shape}")
    dtype: Any = {"uint8": np.uint8, "float32": np.float32}[description["dtype"]]
    low, high = (np.asarray(description[side], np.float32).astype(dtype) for side in ("low", "high"))
    return spaces.Box(np.resize(low, shape), np.resize(high, shape), dtype=dtype)


@dataclass(frozen=True)
class Spaces:
    """A robot's spaces. `interface` says what their entries mean, where the environment knows."""

    observation: Any
    action: Any
    interface: dict[str, Any]
    angles: dict[str, list[float]] = field(default_factory=dict, compare=False)
    """Where each lidar's first bin begins and its last ends. Only a scan shows that, so these are added later."""
    frames: dict[str, Any] = field(default_factory=dict)
    """The space of each encoded input's images, where records hold those too. No policy sees them."""
    base: str = ""
    """The label of the base policy, where records hold its action for each observation."""
    positions: tuple[int, ...] = field(default=(), compare=False)
    """The numbers of the action that are absolute positions which the observation measures."""

    @classmethod
    def of(cls, observation: Space, action: Space, interface: dict[str, Any] | None = None) -> "Spaces":
        bounded = isinstance(action, spaces.Box) and action.is_bounded() and bool((action.low < action.high).all())
        if not (isinstance(action, spaces.Discrete) or (bounded and np.issubdtype(action.dtype, np.floating))):
            raise SettingsError(
                f"the action space must be Discrete, or a Box of floats with finite low < high, not {action}"
            )
        if isinstance(action, spaces.Box) and float(np.abs([action.low, action.high]).max()) > _LARGEST_ACTION:
            raise SettingsError(
                f"the bounds of the action space {action} stand for none, but a policy explores the whole range; "
                "give low and high the limits of the real actuators"
            )
        sides = {"observation": _describe(flat_space(observation)), "action": _describe(action)}
        try:
            return cls.parse(sides | {"interface": interface or {}})
        except ValueError as error:
            raise SettingsError(str(error)) from error

    @classmethod
    def parse(cls, description: Any) -> "Spaces":
        """The inverse of `describe`. Raises ValueError for anything else."""
        try:
            interface = dict(json.loads(json.dumps(description["interface"])))
            angles = {str(name): [float(a), float(b)] for name, (a, b) in dict(description.get("angles", {})).items()}
            if (action := _build(description["action"], True)).__class__ is spaces.MultiDiscrete:
                raise ValueError("actions cannot be MultiDiscrete")
            base = str(description.get("base", ""))
            frames = {str(key): _build(inner, True) for key, inner in description.get("frames", [])}
            if not all(map(is_image, frames.values())):
                raise ValueError("kept frames must be images")
            positions = tuple(map(int, description.get("positions", ())))
            if not all(0 <= i < math.prod(action.shape or [0]) for i in positions):
                raise ValueError("`positions` must count numbers of the action")
            return cls(_build(description["observation"]), action, interface, angles, frames, base, positions)
        except (KeyError, TypeError, ValueError, AssertionError, OverflowError) as error:
            raise ValueError(f"unusable spaces: {error}") from error

    def describe(self) -> dict[str, Any]:
        sides = {"observation": _describe(self.observation), "action": _describe(self.action)}
        optional: dict[str, Any] = {
            "angles": dict(self.angles),
            "frames": [[key, _describe(box)] for key, box in self.frames.items()],
        }
        optional |= {"base": self.base, "positions": list(self.positions)}
        return sides | {"interface": self.interface} | {key: value for key, value in optional.items() if value}

    @cached_property
    def keyed(self) -> bool:
        return isinstance(self.observation, spaces.Dict)

    @cached_property
    def discrete(self) -> bool:
        return isinstance(self.action, spaces.Discrete)

    @cached_property
    def may_be_real(self) -> bool:
        """Only a ROS environment describes itself."""
        return bool(self.interface.keys() - {"encoders"})

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """The space of each network input."""
        return dict(self.observation.spaces) if self.keyed else {"observation": self.observation}

    @cached_property
    def recorded(self) -> dict[str, Any]:
        """The space of each part of an observation in a record."""
        frames = {key + FRAMES: space for key, space in self.frames.items()}
        return self.inputs | frames | ({BASE_ACTION: self.action} if self.base else {})

    def copy_observation(self, observation: Any, batch: int | None = None) -> Arrays:
        """An observation (or `batch` of them) as new arrays, batch first: environments may reuse their own."""
        arrays = {}
        for key, space in self.inputs.items():
            try:
                given = np.asarray(part(observation, key) if self.keyed else observation)
                if given.dtype != space.dtype != np.float32:
                    self._require_whole(given, key)
                value = np.array(given, space.dtype, order="C")
            except (LookupError, TypeError, ValueError) as error:
                cause = "it is missing" if isinstance(error, LookupError) else error
                raise Misfit(f"the observation's '{key}' is no {space}: {cause}") from error
            shape = value.shape if batch is None else value.shape[1:]
            if shape != space.shape and not _reshapes(shape, space):
                raise Misfit(f"'{key}' has the shape {shape}, but its space says {space.shape}")
            arrays[key] = value.reshape(batch or 1, *space.shape)
        return arrays

    def to_unit(self, actions: np.ndarray) -> np.ndarray:
        """Actions as the networks see them: in [-1, 1], or counted from 0."""
        if self.discrete:
            return actions - self.action.start
        return np.clip(2 * (actions - self.action.low) / (self.action.high - self.action.low) - 1, -1, 1)

    def mismatch(self, other: "Spaces", mine: str, theirs: str) -> str | None:
        """Why a policy for these spaces cannot serve `other`, or None if it can."""
        ours, others = self.describe(), other.describe()
        for key in sorted({*self.interface, *other.interface}):
            a, b = self.interface.get(key), other.interface.get(key)
            if a != b and ((self.interface and other.interface) or key == "encoders"):
                return f"{key} is {a} for {mine} but {b} for {theirs}{self._shapes(other)}"
        for key in ("observation", "action"):
            if ours[key] != others[key]:
                return f"the {key} space is {getattr(self, key)} for {mine} but {getattr(other, key)} for {theirs}"
        return None

    def _require_whole(self, values: np.ndarray, key: str) -> None:
        """The cast would wrap them round, or cut them down to 0."""
        least, most, of_bytes = values.min(), values.max(), self.inputs[key].dtype == np.uint8
        cut = values.dtype.kind == "f" and not (values == np.trunc(values)).all()
        if (of_bytes and not 0 <= least <= most < 256) or (cut and not (of_bytes and most > 1)):
            raise ValueError(
                f"it holds {values.dtype} values from {least:g} to {most:g}; "
                "return whole numbers within the space, or give the space a dtype of float32"
            )
        if cut and key not in self._cut:
            self._cut.add(key)
            log.warning(f"the observation's '{key}' holds floats, but its space is uint8; their fractions are lost")

    @cached_property
    def _cut(self) -> set[str]:
        return set()

    def _shapes(self, other: "Spaces") -> str:
        pairs = [(self.observation.shape, other.observation.shape), (self.action.shape, other.action.shape)]
        return "".join(f" (shapes {a} and {b})" for a, b in pairs if a != b)


def _reshapes(shape: tuple[int, ...], space: Any) -> bool:
    """A single number is kept as an array of one, and a MultiDiscrete as one row."""
    return space.shape == (math.prod(shape),) and (not shape or isinstance(space, spaces.MultiDiscrete))


def same_angles(ours: list[float], theirs: list[float]) -> bool:
    return all(abs(a - b) <= ANGLE_TOLERANCE for a, b in zip(ours, theirs, strict=True))


def is_image(space: Any) -> bool:
    """Whether Stable-Baselines3 takes the space for an image."""
    return len(space.shape) == 3 and space.dtype == np.uint8 and space.low.max() == 0 and space.high.min() == 255


def channel_axis(space: Any) -> int:
    """Stable-Baselines3's rule: an image has its channels first if that is its shortest side, else last."""
    return 0 if is_image(space) and np.argmin(space.shape) == 0 else -1


def as_rgb(images: np.ndarray, space: Any) -> np.ndarray:
    """With three channels last. Of a stack of frames, that is the newest."""
    images = np.moveaxis(images, -3, -1) if channel_axis(space) == 0 else images
    return images[..., -1:].repeat(3, -1) if images.shape[-1] % 3 else images[..., -3:]
