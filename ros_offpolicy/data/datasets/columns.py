"""Which of a dataset's columns make each part of an observation."""

import math
import re
from typing import Any

from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.core.spaces import is_image
from ros_offpolicy.data.datasets import Dataset


def match_columns(dataset: Dataset, inputs: dict[str, Any], mapped: dict[str, list[str]]) -> dict[str, list[str]]:
    """By hand, then by name, then by shape where that leaves no choice. Several columns follow each other."""
    if unknown := [key for key in mapped if key not in inputs and dataset.sources.get(key) != ",".join(mapped[key])]:
        raise SettingsError(f"--column: '{unknown[0]}' is not one of {', '.join(inputs)}{suggest(unknown[0], inputs)}")
    found = {key: names for key, names in mapped.items() if key in inputs}

    def fit(names: list[str], space: Any) -> bool:
        if not names or not set(names) <= dataset.columns.keys():
            return False
        if is_image(space):
            return len(names) == 1 and names[0] in dataset.images
        return sum(math.prod(dataset.columns[name]) for name in names) == math.prod(space.shape)

    def free() -> list[str]:
        return [name for name in dataset.columns if not any(name in names for names in found.values())]

    for alike in (str.__eq__, lambda key, name: _last_word(key) == _last_word(name), lambda key, name: True):
        pairs = [(k, n) for k in inputs if k not in found for n in free() if alike(k, n) and fit([n], inputs[k])]
        found |= {key: [name] for key, name in pairs if sum(key == k or name == n for k, n in pairs) == 1}
    for key, space in inputs.items():
        if not fit(found.get(key, []), space):
            columns = ", ".join(f"{name} {shape}" for name, shape in dataset.columns.items())
            problem = f"{', '.join(found[key])} cannot give" if key in found else "no column is clearly"
            raise SettingsError(
                f"{problem} '{key}', of the shape {space.shape}. The dataset has {columns}. "
                f"Name the right ones with --column {key}=COLUMN[,COLUMN...]"
            )
    return {key: found[key] for key in inputs}


def _last_word(name: str) -> str:
    return re.split(r"[./]", name)[-1]
