"""A transition as it is sent and stored: a packed little-endian record, then the reward of each tick."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ros_offpolicy.core.spaces import Spaces

TERMINATED = 1
TRUNCATED = 2
OVERRIDE = 4  # a person chose the action
EVALUATION = 8  # from an evaluator: never in replay
INTERRUPTED = 16  # the next observation is not the action's result: never in replay
SUCCESS = 32
JUDGED = 64  # the environment said whether the episode was a success
DISCARD = 128  # no transition, but the request to discard the episode that the header names
AMENDMENT = 256  # no transition, but a new reward and success for the step that the header names, which now terminates
BASE = 512  # of an episode that the base policy played alone
PROBE = 1024  # of an episode with noise that is held for many steps
BY_CLASSIFIER = 2048  # a classifier said whether it was a success
BY_PERSON = 4096  # a person ended the episode here, with a mark or with a stop
TRIVIAL = 8192  # the success held before the episode's first action
GREEDY = 16384  # of an episode that the policy played without exploring
BASE_CHUNK = 32768  # the base policy gives chunks of actions
ENDED = TERMINATED | TRUNCATED
NO_STEP = DISCARD | AMENDMENT
SIDES = ("observation", "next_observation")
_LARGEST_REWARD = 1e15
"""Adam squares gradients, and float32 ends at 3e38."""

_HEADER_FIELDS = [
    ("agent", "I"),
    ("episode", "I"),
    ("step", "I"),
    ("policy", "I"),
    ("flags", "I"),
    ("seconds", "f"),
    ("ended_at", "d"),
    ("duration", "d"),
    ("reward", "d"),
    ("episode_return", "d"),
]
HEADER = struct.Struct("<" + "".join(code for _, code in _HEADER_FIELDS))
HEADER_TYPE = np.dtype([(name, f"<{code}") for name, code in _HEADER_FIELDS])


def record_type(spaces: Spaces) -> np.dtype:
    observation = [(key, space.dtype, space.shape) for key, space in spaces.recorded.items()]
    return np.dtype(
        [
            *HEADER_TYPE.descr,
            ("observation", observation),
            ("action", spaces.action.dtype, spaces.action.shape),
            ("next_observation", observation),
        ]
    )


def success(flags: int) -> bool | None:
    return bool(flags & SUCCESS) if flags & JUDGED else None


def well_formed(record: bytes, dtype: np.dtype) -> bool:
    return len(record) >= dtype.itemsize and (len(record) - dtype.itemsize) % 8 == 0


@dataclass
class Transitions:
    """Records side by side. `ticks` holds the tick rewards of those that have them, by row."""

    rows: np.ndarray
    ticks: dict[int, np.ndarray]

    @classmethod
    def unpack(cls, records: Sequence[bytes], dtype: np.dtype) -> "Transitions":
        size = dtype.itemsize
        ticks = {i: np.frombuffer(record, "<f8", offset=size) for i, record in enumerate(records) if len(record) > size}
        return cls(np.frombuffer(b"".join([record[:size] for record in records] if ticks else records), dtype), ticks)

    def records(self) -> list[bytes]:
        return [
            row.tobytes() + (self.ticks[i].tobytes() if i in self.ticks else b"") for i, row in enumerate(self.rows)
        ]

    def select(self, mask: np.ndarray) -> "Transitions":
        if mask.all():
            return self
        places = np.cumsum(mask) - 1
        return Transitions(self.rows[mask], {int(places[i]): ticks for i, ticks in self.ticks.items() if mask[i]})

    def flagged(self, flags: int) -> np.ndarray:
        return (self.rows["flags"] & flags) != 0

    def discounted_rewards(self, gamma: float) -> np.ndarray:
        rewards = self.rows["reward"].copy()
        for i, ticks in self.ticks.items():
            rewards[i] = ticks @ gamma ** np.arange(len(ticks))
        return rewards

    def faults(self, spaces: Spaces) -> dict[int, str]:
        """The rows that must not be learned from, each with the reason."""
        rows, no_step = self.rows, self.flagged(NO_STEP)
        checks = {
            "the reward is not finite": _finite(rows["reward"]),
            f"the reward is beyond {_LARGEST_REWARD:g}, which no optimiser survives": abs(rows["reward"])
            <= _LARGEST_REWARD,
            "the duration is not a finite number above 0": _finite(rows["duration"]) & (rows["duration"] > 0),
            "the action is not finite or not in its space": _usable(rows["action"], spaces.action) | no_step,
            "its times or its episode's return are not finite": _finite(
                np.stack([rows["ended_at"], rows["seconds"], rows["episode_return"]], 1)
            ),
        }
        for key, space in spaces.recorded.items():
            both = _usable(rows["observation"][key], space) & _usable(rows["next_observation"][key], space)
            checks[f"'{key}' is not finite or not in its space"] = both | no_step
        faults = {
            i: "the tick rewards are not finite, or disagree with the duration"
            for i, ticks in self.ticks.items()
            if len(ticks) != rows["duration"][i] or not (abs(ticks) <= _LARGEST_REWARD).all()
        }
        for reason, fine in reversed(checks.items()):
            faults.update(dict.fromkeys(np.flatnonzero(~fine).tolist(), reason))
        return faults


def _finite(values: np.ndarray) -> np.ndarray:
    """Finite as float32, which is what the networks compute in."""
    return (np.abs(values) <= np.finfo(np.float32).max).reshape(len(values), -1).all(axis=1)


def _usable(values: np.ndarray, space: Any) -> np.ndarray:
    if values.dtype == np.uint8:
        return np.ones(len(values), bool)
    if values.dtype == np.int64:
        inside = (values >= space.start) & (values < space.start + (space.nvec if space.shape else space.n))
        return inside.reshape(len(values), -1).all(axis=1)
    return _finite(values)
