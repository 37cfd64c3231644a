"""What a policy's or a classifier's cameras saw in training, and whether they still see that.

Views are compared by their edges, which light hardly changes. Those of things that are placed anew in each episode
average out.
"""

import base64
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgpack
import numpy as np

from ros_offpolicy.core.spaces import FRAMES, Arrays, Spaces, as_rgb, is_image

_SIDE = 64
"""Of a thumbnail, at most."""
_SMALLEST = 24
_DARK = 16.0
"""Levels that are added before the logarithm, which would magnify the noise in shadows."""
_FAINT_EDGE = 0.1
"""A smaller relative step in brightness counts for less than a full edge."""
_LEAST_SHIFT = 1 / 32
"""Of the width."""
_CLEARLY_BETTER = 1.15
_LEAST_AGREEMENT = 0.3
"""Views that agree less among themselves say nothing about the next."""
_UNLIKE = 0.5
"""A view has changed if it agrees by under this share of the least that was seen in training."""
_COVERED = 0.3
"""Likewise, for its contrast."""
_AT_START = 0.15
"""A number is at its start if it is no further beyond all starts than this share of its spread."""
_FROZEN = 3.0
"""A camera is frozen once the robot has gone so many times as far as it ever went unseen, and by a whole spread."""


class Sample(NamedTuple):
    """One moment: each camera's frame in RGB, and the observation's other numbers."""

    frames: Arrays
    numbers: np.ndarray

    @classmethod
    def of(cls, parts: Any, spaces: Spaces) -> "Sample":
        """`parts` has the keys of `spaces.recorded`, with no batch."""
        frames = {name: as_rgb(parts[key], spaces.recorded[key]) for name, key in cameras(spaces).items()}
        return cls(frames, cls.numbers_of(parts, spaces))

    @staticmethod
    def numbers_of(parts: Any, spaces: Spaces) -> np.ndarray:
        """An encoder's features are none, since they change with the view."""
        keys = [key for key, own in spaces.inputs.items() if own.dtype == np.float32 and not _is_encoded(key, spaces)]
        return np.concatenate([np.zeros(0), *(np.ravel(parts[key]) for key in keys)])


class Template(NamedTuple):
    edges: np.ndarray
    agreement: float
    """The least with which a frame matched the others. It is 0 if they did not match in place."""
    contrast: float

    @classmethod
    def of(cls, pictures: Sequence[np.ndarray]) -> "Template":
        edges = np.array(list(map(_edges, pictures)))
        total, contrast = edges.sum(0), min(map(_contrast, pictures))
        matches = [_match(total - own, own) for own in edges] if len(edges) > 1 else [(1.0, 0.0)]
        agreement = min(here for here, _ in matches)
        steady = agreement >= _LEAST_AGREEMENT and not any(shift for _, shift in matches)
        return cls((total / len(edges)).astype(np.float16), agreement * steady, contrast)

    def change(self, picture: np.ndarray, strict: bool) -> str:
        """Unless it is `strict`, something may be in the way, so only a shift or a blank counts."""
        if (self.agreement or strict) and _contrast(picture) < _COVERED * self.contrast:
            return "is covered or dark"
        if not self.agreement:
            return ""
        here, shift = _match(self.edges.astype(np.float32), _edges(picture))
        if shift:
            return f"has moved by about {shift:.0%} of its view"
        return "sees something else" if strict and here < _UNLIKE * self.agreement else ""


class Camera(NamedTuple):
    picture: np.ndarray
    """A thumbnail of its usual view at a start."""
    at_start: Template
    anytime: Template
    """For a camera that moves with the robot, this has no agreement."""


class Scene(NamedTuple):
    """One placement of the cameras."""

    cameras: dict[str, Camera]
    start: np.ndarray
    """The lowest and the highest of each number at a start."""
    extent: np.ndarray
    """Likewise, at any time."""
    spread: np.ndarray
    unseen: dict[str, float]
    """For each camera: how far the numbers went, in spreads, while its frames stayed the same."""

    @classmethod
    def of(cls, starts: Sequence[Sample], others: Sequence[Sample], unseen: dict[str, float]) -> "Scene":
        found = {}
        for name in starts[0].frames:
            first, later = ([thumbnail(sample.frames[name]) for sample in part] for part in (starts, others))
            usual = np.median(first, 0).astype(np.uint8)
            found[name] = Camera(usual, Template.of(first), Template.of([*first[:1], *later]))
        numbers = np.array([sample.numbers for sample in starts])
        anytime = np.array([sample.numbers for sample in (*starts, *others)])
        spread = anytime.std(0)
        margin = _AT_START * spread + np.ptp(numbers, 0) + 1e-6
        return cls(found, _range(numbers, margin), _range(anytime, _AT_START * spread + 1e-6), spread, unseen)

    def changes(self, sample: Sample, starting: bool) -> dict[str, str]:
        """What has happened to each camera whose view is not as it was."""
        at_start = starting and _is_within(sample.numbers, self.start)
        pictures = {name: thumbnail(sample.frames[name]) for name in self.cameras if name in sample.frames}
        found: dict[str, str] = {}
        templates = {
            name: own.at_start if at_start else own.anytime for name, own in self.cameras.items() if name in pictures
        }
        for name, picture in pictures.items():
            change = templates[name].change(picture, starting)
            for other, theirs in templates.items() if starting and (change or not templates[name].agreement) else ():
                fits = theirs.agreement and theirs.edges.shape[1:] == picture.shape[:2]
                if other != name and fits and not theirs.change(picture, True) and theirs.change(pictures[other], True):
                    change = f"shows what '{other}' did, so they may be swapped"
            found |= {name: change} if change else {}
        return found

    def is_frozen(self, name: str, moved: np.ndarray, now: Sample) -> bool:
        """For a camera whose frame stayed as it was while the numbers `moved` so far. The robot may be out of sight
        where it has never been.
        """
        far = travel(moved, self.spread) > max(1.0, _FROZEN * self.unseen[name])
        return far and _is_within(now.numbers, self.extent)

    def uncompared(self) -> list[str]:
        """The cameras whose starts had too little in common to tell a shift."""
        return [name for name, own in self.cameras.items() if not (own.at_start.agreement or own.anytime.agreement)]

    def only(self, names: Sequence[str]) -> "Scene":
        cameras = {name: own for name, own in self.cameras.items() if name in names}
        return self._replace(cameras=cameras, unseen={name: self.unseen[name] for name in cameras})

    def moved_to(self, sample: Sample, names: Iterable[str]) -> "Scene":
        """The same task, with those cameras as they are now."""
        found = dict(self.cameras)
        for name in names:
            now, before = Template.of([picture := thumbnail(sample.frames[name])]), self.cameras[name][1:]
            found[name] = Camera(picture, *(now._replace(agreement=_UNLIKE * old.agreement) for old in before))
        return self._replace(cameras=found)


def cameras(spaces: Spaces) -> dict[str, str]:
    """Each one's name, and its key in a record."""
    images = {key: space for key, space in spaces.recorded.items() if is_image(space)}
    return {key.removesuffix(FRAMES): key for key, space in images.items() if sorted(space.shape)[1] >= _SMALLEST}


def changes(scenes: Sequence[Scene], sample: Sample, starting: bool) -> dict[str, str]:
    """Against the placement that fits best. Empty if any does."""
    found: list[dict[str, str]] = []
    for scene in reversed(scenes):
        if not (own := scene.changes(sample, starting)):
            return {}
        found.append(own)
    return min(found, key=len, default={})


def in_words(found: dict[str, str]) -> str:
    return " and ".join(f"the camera '{name}' {change}" for name, change in found.items())


def travel(moved: np.ndarray, spread: np.ndarray) -> float:
    varying = spread > 0.05 * spread.max(initial=0)
    return float((np.abs(moved)[varying] / spread[varying]).max(initial=0))


def thumbnail(frame: np.ndarray) -> np.ndarray:
    """Each pixel is the mean of those that it covers."""
    scale = min(1, _SIDE / max(frame.shape[:2]))
    rows, columns = (_averaging(old, max(1, round(old * scale))) for old in frame.shape[:2])
    return np.moveaxis(rows @ np.moveaxis(frame, -1, 0).astype(np.float32) @ columns.T, 0, -1)


def dump(scenes: Sequence[Scene]) -> str:
    """For a file's metadata. It is empty if there are none."""
    packed = msgpack.packb(list(scenes), default=lambda array: {"": [array.dtype.str, array.shape, array.tobytes()]})
    return base64.b64encode(packed).decode() if scenes else ""


@functools.lru_cache(maxsize=2)
def parse(text: str) -> tuple[Scene, ...]:
    def array(found: dict[str, Any]) -> Any:
        return np.frombuffer(found[""][2], found[""][0]).reshape(found[""][1]) if "" in found else found

    return tuple(
        Scene({name: Camera(own[0], Template(*own[1]), Template(*own[2])) for name, own in found.items()}, *rest)
        for found, *rest in (msgpack.unpackb(base64.b64decode(text), object_hook=array) if text else ())
    )


def _is_encoded(key: str, spaces: Spaces) -> bool:
    labels = [label for label in spaces.interface.get("observations", ()) if label.startswith((f"{key}:", f"{key}="))]
    return key in {*spaces.frames, *spaces.interface.get("encoders", ())} or any(":encoder " in own for own in labels)


def _range(rows: np.ndarray, margin: np.ndarray) -> np.ndarray:
    return np.array([rows.min(0) - margin, rows.max(0) + margin])


def _is_within(numbers: np.ndarray, bounds: np.ndarray) -> bool:
    return bool(((bounds[0] <= numbers) & (numbers <= bounds[1])).all())


@functools.cache
def _averaging(old: int, new: int) -> np.ndarray:
    edges, pixels = np.linspace(0, old, new + 1)[:, None], np.arange(old)
    overlap = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)).clip(0)
    return (overlap * new / old).astype(np.float32)


def _brightness(picture: np.ndarray) -> np.ndarray:
    """As a logarithm, and smoothed."""
    grey = np.pad(np.log(picture.mean(2) + _DARK), 1, "edge")
    grey = grey[:-2] + 2 * grey[1:-1] + grey[2:]
    return (grey[:, :-2] + 2 * grey[:, 1:-1] + grey[:, 2:]) / 16


def _edges(picture: np.ndarray) -> np.ndarray:
    slopes = 2 * np.array(np.gradient(_brightness(picture)))
    return slopes / np.sqrt(np.square(slopes).sum(0) + _FAINT_EDGE**2)


def _contrast(picture: np.ndarray) -> float:
    return float(_brightness(picture).std())


def _match(template: np.ndarray, edges: np.ndarray) -> tuple[float, float]:
    """Their correlation in place; and as a share of the width, the shift at which it is clearly better, or else 0."""
    shape = [side + side // 2 for side in edges.shape[1:]]
    product = np.fft.rfft2(template, shape).conj() * np.fft.rfft2(edges, shape)
    scores = np.fft.irfft2(product.sum(0), shape) / (np.linalg.norm(template) * np.linalg.norm(edges) + 1e-9)
    shifts = np.hypot(*np.meshgrid(*(np.fft.fftfreq(side, 1 / side) for side in shape), indexing="ij")) / edges.shape[2]
    here, best = float(scores[shifts < _LEAST_SHIFT].max()), np.argmax(scores)
    clear = scores.flat[best] > max(_CLEARLY_BETTER * scores[0, 0], _LEAST_AGREEMENT) and scores.flat[best] > here
    return here, float(shifts.flat[best]) * bool(clear)
