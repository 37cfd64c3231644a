"""Which of a dataset's values fill each number of an observation and of an action."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.data.datasets import ROLES, Dataset, Episode

_QUANTITIES = {
    **dict.fromkeys(("pos", "position", "positions", "qpos", "rad", "deg"), "position"),
    **dict.fromkeys(("vel", "velocity", "velocities", "qvel"), "velocity"),
    **dict.fromkeys(("effort", "torque"), "effort"),
}


class Part(NamedTuple):
    """Numbers that belong together: an entry of `observations` or `action`, or else a whole array."""

    size: int
    names: Sequence[str] = ()
    quantities: Collection[str] = ()
    """For joints: what they may be. An empty word allows values whose names do not say."""
    optional: bool = False


class Value(NamedTuple):
    column: str
    place: int
    name: str = ""
    chosen: bool = False
    """The user has put it in its place."""


class Columns:
    """`wanted` has the parts of each key of the observation, none for an image, and those of the action."""

    def __init__(self, dataset: Dataset, mapped: Mapping[str, list[str]], wanted: Mapping[str, list[Part]]) -> None:
        self._dataset = dataset
        self.assumed: list[str] = []
        self.frames: dict[str, str] = {}
        self.values: dict[str, list[Value]] = {}
        for key in mapped.keys() - {*wanted, *ROLES}:
            keys = list(dict.fromkeys([*wanted, *ROLES]))
            raise SettingsError(f"--column: '{key}' is not one of {', '.join(keys)}{suggest(key, keys)}")
        given = {role: [name] for role, name in dataset.roles.items()} | dict(mapped)
        if "action" not in given:
            raise self._refusal("action", wanted["action"], None)
        wanted = {**wanted, **{role: [Part(1)] for role in ROLES[1:] if role in given}}
        pools = {key: [value for word in words for value in self._named(word)] for key, words in given.items()}
        taken = {*dataset.roles.values(), *(value.column for pool in pools.values() for value in pool)}
        free = [value for name in dataset.columns if name not in taken for value in self._named(name)]
        measured = [value for value in free if not re.search("action|command|target|leader", value.column)]
        joints = {key: _joints(parts, pools.get(key, measured), key in pools) for key, parts in wanted.items()}
        used = {value for found in joints.values() for value in found.values()}
        pools = {key: [value for value in pool if value not in joints[key].values()] for key, pool in pools.items()}
        sizes = {key: _open_sizes(parts, len(joints[key])) for key, parts in wanted.items()}
        unknown = {key: size for key, size in sizes.items() if key not in pools and 0 not in size}
        pools |= self._choose(unknown, [value for value in free if value not in used])
        for key, parts in wanted.items():
            pool = [] if 0 in sizes[key] and len(pools.get(key, ())) not in sizes[key] else pools.get(key, [])
            if not self._fits(pool, sizes[key]):
                raise self._refusal(key, parts, given.get(key))
            if parts:
                self.values[key] = self._fill(key, parts, joints[key], pool, len(pool) == max(sizes[key]))
            else:
                self.frames[key] = pool[0].column
        self.numbers = {value.column for values in self.values.values() for value in values}
        self._places = {key: _by_column(values) for key, values in self.values.items()}

    def take(self, episode: Episode) -> dict[str, np.ndarray]:
        """A row for each of the episode's, by key."""
        taken = {}
        for key, places in self._places.items():
            rows = min(len(episode.numbers[column]) for column in places) if places else 0
            taken[key] = np.empty((rows, len(self.values[key])))
            for column, (ours, theirs) in places.items() if rows else ():
                taken[key][:, ours] = episode.numbers[column][:rows].reshape(rows, -1)[:, theirs]
        return taken

    def pictures(self, episode: Episode) -> Iterator[dict[str, np.ndarray | None]]:
        """Each row's frames, by key. One column may serve several."""
        rows = zip(*episode.frames.values(), strict=False) if self.frames else itertools.repeat(())
        places = {key: list(episode.frames).index(name) for key, name in self.frames.items()}
        return ({key: row[place] for key, place in places.items()} for row in rows)

    def describe(self, key: str) -> str:
        """As `--column` would take it."""
        if key in self.frames:
            return self.frames[key]
        values, columns = self.values[key], list(self._places[key])
        if [value[:2] for value in values] == [value[:2] for name in columns for value in self._named(name)]:
            return ", ".join(columns)
        return ", ".join(f"{value.column}:{value.name or value.place}" for value in values)

    def _named(self, word: str) -> list[Value]:
        """The values of `COLUMN`, `COLUMN:NAME`, `COLUMN:3` or `COLUMN:0-5`. One value stands for all of a picture."""
        columns = self._dataset.columns
        name, _, pick = (word, "", "") if word in columns else word.partition(":")
        if name not in columns:
            raise SettingsError(f"--column: the dataset has no '{name}', only {self._listed()}{suggest(name, columns)}")
        column = columns[name]
        names = column.names or [""] * (1 if column.encoded else math.prod(column.shape))
        places: Sequence[int] = [i for i, label in enumerate(names) if pick in ("", label)]
        if not places and (span := re.fullmatch(r"(\d+)(?:-(\d+))?", pick)):
            places = range(int(span[1]), int(span[2] or span[1]) + 1)
        if not places or places[-1] >= len(names):
            known = ", ".join([*column.names, f"0-{len(names) - 1}"])
            raise SettingsError(f"--column: {name} has no value '{pick}', only {known}")
        return [Value(name, i, names[i], bool(pick)) for i in places]

    def _fits(self, pool: list[Value], sizes: set[int]) -> bool:
        """No size stands for an image."""
        columns = [self._dataset.columns[name] for name in {value.column for value in pool}]
        if not sizes:
            return len(columns) == 1 and (columns[0].encoded or len(columns[0].shape) in (2, 3))
        return len(pool) in sizes and not any(column.encoded for column in columns)

    def _choose(self, sizes: dict[str, set[int]], free: list[Value]) -> dict[str, list[Value]]:
        """By name, then by the last word of the name, then by shape where that leaves no choice."""
        columns: dict[str, list[Value]] = {}
        for value in free:
            columns.setdefault(value.column, []).append(value)
        found: dict[str, list[Value]] = {}
        for alike in (str.__eq__, lambda key, name: _last_word(key) == _last_word(name), None):
            keys = [key for key in sizes if key not in found]
            pairs = [(k, n) for k in keys for n in columns if self._fits(columns[n], sizes[k])]
            pairs = [pair for pair in pairs if not alike or alike(*pair)]
            for key, name in pairs:
                if sum(key == k or name == n for k, n in pairs) == 1:
                    found[key] = columns.pop(name)
                    self.assumed += (
                        [] if alike else [f"assumed that {name} gives '{key}', since no other column has its shape"]
                    )
        return found

    def _fill(
        self, key: str, parts: list[Part], joints: dict[int, Value], pool: list[Value], full: bool
    ) -> list[Value]:
        """What was not found by name follows in the dataset's order. Optional parts are there if it is `full`."""
        rest, values, start = iter(pool), list[Value](), 0
        for part in parts:
            places, start = range(start, start + part.size), start + part.size
            if part.optional and not full:
                continue
            found = [joints.get(i) or next(rest) for i in places]
            guessed = [value for i, value in zip(places, found, strict=True) if i not in joints and not value.chosen]
            ours, theirs = _axes(part.names), _axes([value.name for value in guessed])
            if part.quantities and any(value.name for value in guessed):
                raise self._refusal(key, parts, None)
            if len(set(ours)) == part.size and sorted(ours) == sorted(theirs):
                found = [guessed[theirs.index(axis)] for axis in ours]
            elif len(guessed) > 1 and (part.quantities or (part.names and any(theirs))):
                names = ", ".join(value.name or f"{value.column}:{value.place}" for value in guessed)
                self.assumed.append(f"assumed that {names} are {', '.join(part.names)}, in that order")
            values += found
        return values

    def _refusal(self, key: str, parts: list[Part], given: list[str] | None) -> SettingsError:
        names = ", ".join(name for part in parts for name in part.names)
        what = f"of the shape ({sum(part.size for part in parts if not part.optional)},)" if parts else "an image"
        problem = f"{', '.join(given)} cannot give" if given else "no column is clearly"
        return SettingsError(
            f"{problem} '{key}', {what}{f', with {names}' if names else ''}. The dataset has {self._listed()}. "
            f"Name the right ones with --column {key}=COLUMN[,COLUMN...]; single values, as in COLUMN:NAME or "
            "COLUMN:0-5, are taken in the order given"
        )

    def _listed(self) -> str:
        columns = self._dataset.columns.items()
        return ", ".join(f"{name} {column.shape} {list(column.names) or ''}".rstrip() for name, column in columns)


def _open_sizes(parts: list[Part], found: int) -> set[int]:
    """How many more values are needed, with and without the optional ones."""
    sizes = sum(part.size for part in parts), sum(part.size for part in parts if not part.optional)
    return {size - found for size in sizes} if parts else set()


def _joints(parts: list[Part], pool: list[Value], given: bool) -> dict[int, Value]:
    """By their place among the parts' numbers. In columns that were `given`, a name need not say its quantity."""
    named = [(value, *_joint(value.name, value.column)) for value in pool if value.name and not value.chosen]
    found, start = dict[int, Value](), 0
    for part in parts:
        allowed = {*part.quantities, ""} if given else part.quantities
        for place, name in enumerate(part.names if part.quantities else (), start):
            words = _joint(name)[0]
            fitting = [(value, said) for value, joint, said in named if joint == words and said in allowed]
            fitting = [pair for pair in fitting if not (given and pair[0] in found.values())] or fitting
            if len(fitting) > 1:
                ranks = [(_last_word(value.column) != "state", not said) for value, said in fitting]
                fitting = [pair for pair, rank in zip(fitting, ranks, strict=True) if rank == min(ranks)]
            if len(fitting) == 1:
                found[place] = fitting[0][0]
        start += part.size
    return found


def _joint(name: str, column: str = "") -> tuple[list[str], str]:
    """Its words, and the quantity. `elbow_joint`, `main_elbow` and `elbow.pos` are all the elbow."""
    words = re.findall(r"[^\W\d_]+|\d+", name.lower())
    said = words.pop() if len(words) > 1 and words[-1] in _QUANTITIES else _last_word(column).rpartition("_")[2]
    return [word for word in words if word not in ("joint", "main")], _QUANTITIES.get(said, "")


def _axes(names: Sequence[str]) -> list[str]:
    """Names such as `position.x`, `ee_x` and `qw` by their letter; where letters repeat, also by whether they turn."""
    found = [re.search(r"(?<![a-z])[qv]?([xyzw])(?![a-z])", name.lower()) for name in names]
    axes = [axis[1] if axis else name.lower() for axis, name in zip(found, names, strict=True)]
    turns = [len(set(axes)) < len(axes) and re.search(r"orient|quat|angular|rot|q[xyzw]", name) for name in names]
    return [f"turn {axis}" if turn else axis for axis, turn in zip(axes, turns, strict=True)]


def _by_column(values: list[Value]) -> dict[str, tuple[list[int], list[int]]]:
    """Each column's places among these values, and in the column."""
    places: dict[str, tuple[list[int], list[int]]] = {}
    for i, value in enumerate(values):
        ours, theirs = places.setdefault(value.column, ([], []))
        ours.append(i)
        theirs.append(value.place)
    return places


def _last_word(name: str) -> str:
    return re.split(r"[./]", name)[-1]
