"""Which part of an observation each of a base policy's inputs gets, and in which shape."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.core.spaces import FRAMES
from ros_offpolicy.core.view import HISTORY

Shape = Sequence[int | None]


class Part(NamedTuple):
    key: str
    shape: tuple[int, ...]
    is_image: bool = False
    stacked: bool = False
    """It has the earlier frames too."""


def squeezed(shape: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(size for size in shape if size != 1)


def fitted(stated: Shape, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape in which an input takes one observation. A size that is None is the batch, or may be any."""
    batched = (1, *shape)
    if not stated or (
        len(stated) == len(batched) and all(a in (None, b) for a, b in zip(stated, batched, strict=True))
    ):
        return batched
    fixed = tuple(size or 1 for size in stated)
    return fixed if squeezed(fixed) == squeezed(shape) else None


def as_stated(values: np.ndarray, stated: Shape) -> np.ndarray:
    """An image's channels are moved if they must be."""
    moved = [np.moveaxis(values, -1, 0), np.moveaxis(values, 0, -1)] if values.ndim == 3 else []
    for layout in (values, *moved):
        if shape := fitted(stated, layout.shape):
            return layout.reshape(shape)
    raise SettingsError(f"an input of the shape {tuple(stated)} was given {values.shape}")


def image_size(stated: Shape, part: Part) -> tuple[int, int] | None:
    """The height and width at which an input takes that image, if it states them."""
    last = list(stated[-3:])
    if not part.is_image or part.stacked or len(last) < 3 or squeezed(size or 1 for size in stated[:-3]):
        return None
    channels = min(part.shape[0], part.shape[2])
    height, width = last[1:] if last[0] == channels else last[:2] if last[2] == channels else (None, None)
    return (height, width) if height and width else None


def match(takes: Mapping[str, Shape], parts: Sequence[Part], given: Mapping[str, str], name: str) -> dict[str, Part]:
    """Each input gets the part that is `given` for it, or that has its name, or else the only other one that fits."""
    require_known(given, takes, parts)

    def fitting(own: str, among: Iterable[Part]) -> list[Part]:
        found = [part for part in among if _fits(takes[own], part)]
        return found or [part for part in among if image_size(takes[own], part)]

    named = {own: [part for part in parts if _is_called(part, given.get(own, own), own in given)] for own in takes}
    named = {
        own: [part for part in found if part.key.removesuffix(FRAMES) == own] or found for own, found in named.items()
    }
    taken = {part.key.removesuffix(FRAMES) for found in named.values() for part in found}
    free = [part for part in parts if part.key.removesuffix(FRAMES) not in (*taken, HISTORY)]
    found = {own: fitting(own, named[own] or free) for own in takes}
    guessed = [fits[0].key for own, fits in found.items() if fits and own not in given]
    if any(len({part.key for part in fits}) != 1 for fits in found.values()) or len(set(guessed)) < len(guessed):
        wanted = ", ".join(f"'{own}' {tuple(shape)}" for own, shape in takes.items())
        observed = ", ".join(f"'{part.key}' {part.shape}" for part in parts if not part.stacked)
        raise SettingsError(
            f"{name} takes {wanted}, but the robot observes {observed}. Each input must fit one part of that, by its "
            "name or by a shape that no other part has; or say which with base_policy.inputs, as {its name: our key}"
        )
    return {own: fits[0] for own, fits in found.items()}


def require_known(given: Mapping[str, str], takes: Mapping[str, Shape] | None, parts: Sequence[Part]) -> None:
    keys = list(dict.fromkeys(part.key for part in parts))
    for own, key in given.items():
        if key not in keys:
            raise SettingsError(f"base_policy.inputs: the robot observes {keys}, not '{key}'{suggest(key, keys)}")
        if takes is not None and own not in takes:
            raise SettingsError(f"base_policy.inputs: the base takes {list(takes)}, not '{own}'{suggest(own, takes)}")


def _fits(stated: Shape, part: Part) -> bool:
    first, *middle, last = part.shape if part.is_image else (0, 0)
    layouts = [part.shape, *([(last, first, *middle), (*middle, last, first)] if part.is_image else [])]
    return any(fitted(stated, layout) for layout in layouts)


def _is_called(part: Part, name: str, exactly: bool) -> bool:
    """LeRobot's `observation.images.front` and openpi's `observation/front` are both our `front`."""
    key = part.key.removesuffix(FRAMES)
    theirs, ours = (re.sub(r"\W", "_", re.split(r"[./]", own)[-1]) for own in (name, key))
    return name in (part.key, key) or (not exactly and theirs in (ours, re.sub(r"\W", "_", key)))
