"""Nested observations as one flat Dict. A part's key is its path, joined by `/`; a Tuple's entries count from 0."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import Space, spaces

from ros_offpolicy.core.errors import SettingsError


def flat_space(space: Space) -> Space:
    parts = list(_parts(space, ()))
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return parts[0][1]
    keys = [key for key, _ in parts]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise SettingsError(f"two parts of the observation would both be called '{twice[0]}'; rename one")
    return spaces.Dict(parts)


def part(observation: Any, key: str) -> Any:
    """Of a nested observation, or of one that is flat already. Raises LookupError if there is none."""
    if isinstance(observation, Mapping) and key in observation:
        return observation[key]
    if isinstance(observation, Mapping | tuple | list):
        for name, inner in observation.items() if isinstance(observation, Mapping) else enumerate(observation):
            if key == str(name):
                return inner
            if key.startswith(f"{name}/"):
                try:
                    return part(inner, key.removeprefix(f"{name}/"))
                except LookupError:
                    continue
        raise KeyError(key)
    return observation[int(key) if key.isdigit() else key]


def _parts(space: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, inner in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _parts(inner, (*path, str(name)))
    elif isinstance(space, spaces.Box) and not space.shape:
        yield "/".join(path), spaces.Box(space.low[None], space.high[None], dtype=space.low.dtype.type)
    else:
        yield "/".join(path), space
