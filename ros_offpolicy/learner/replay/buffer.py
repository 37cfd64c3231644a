"""Replay: one pool of slots for the fleet, in which each robot keeps its own order and episodes."""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import Arrays, Spaces
from ros_offpolicy.learner.replay.shares import Shares

OVERRIDES = "/overrides"
"""Ends the name of the queue that holds the transitions in which a person overrode that robot."""
_BOOKKEEPING_BYTES = 64


@dataclass
class Samples:
    """The target of a sample is `rewards + discounts * (1 - terminated) * V(next_observations)`."""

    observations: Arrays
    actions: np.ndarray
    next_observations: Arrays
    rewards: np.ndarray
    discounts: np.ndarray
    terminated: np.ndarray


def replay_bytes(spaces: Spaces, capacity: int) -> tuple[int, int]:
    """The memory that a full replay needs, and this machine's. Raises SettingsError if it does not fit."""
    dtype = t.record_type(spaces)
    needed = capacity * (dtype["observation"].itemsize + dtype["action"].itemsize + _BOOKKEEPING_BYTES)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > 0.9 * memory:
        raise SettingsError(
            f"replay needs {needed / 1e9:.1f} GB for a buffer_size of {capacity}, "
            f"and this machine has {memory / 1e9:.1f} GB; "
            f"lower hyperparameters.buffer_size to {int(capacity * memory / needed / 2)}, or use smaller observations"
        )
    return needed, memory


class Pool:
    """Hands out the numbers below `size`, freed ones first, so that memory is touched only as far as it is needed."""

    def __init__(self, size: int) -> None:
        self.left = self._size = size
        self._freed: list[int] = []

    def take(self) -> int:
        self.left -= 1
        return self._freed.pop() if self._freed else self._size - self.left - 1

    def give(self, number: int) -> None:
        self.left += 1
        self._freed.append(number)


class Replay:
    """Observations are frames, which consecutive steps share. Two slots follow each other only if they share one."""

    def __init__(
        self, spaces: Spaces, capacity: int, gamma: float, prioritized: bool = False, goals: bool = False
    ) -> None:
        needed, memory = replay_bytes(spaces, capacity)
        frames = int(capacity * min(2, 0.9 * memory / needed)) + 2  # each unbroken stretch of steps needs one more
        self.gamma, self.shares = gamma, Shares(prioritized)
        self.episodes_ended = 0
        self.frames = {key: np.empty((frames, *space.shape), space.dtype) for key, space in spaces.inputs.items()}
        self.frame, self.next_frame, self._successor, self.ticks = (np.zeros(capacity, np.int32) for _ in range(4))
        self.stretches: Any = np.empty(capacity, object) if goals else None
        """For relabelling: each slot's unbroken stretch of steps as a list of slots, and its place in that list."""
        self._spaces = spaces
        self._slot_pool, self._frame_pool = Pool(capacity), Pool(frames)
        self._frame_users = np.zeros(frames, np.int8)
        self._actions = np.empty((capacity, int(np.prod(spaces.action.shape))), spaces.action.dtype)
        self._rewards, self._discounts, self._terminated = (np.zeros(capacity, np.float32) for _ in range(3))
        self._episode, self._step = np.zeros(capacity, np.int64), np.full(capacity, -1, np.int32)
        self._latest: dict[tuple[Hashable, int], int] = {}
        self._discarded: set[int] = set()

    def __len__(self) -> int:
        return int(self.shares.sizes.sum())

    def add(self, robot: str, session: Hashable, transitions: t.Transitions) -> None:
        """Add one session's next transitions, and carry out its requests to discard."""
        rows, own = transitions.rows, self.shares.queue(robot)
        before, after = (
            [(self.frames[key], rows[side][key]) for key in self.frames] for side in ("observation", "next_observation")
        )
        kept: dict[int, int] = {}
        for i, (agent, number, step, flags) in enumerate(rows[["agent", "episode", "step", "flags"]].tolist()):
            episode = hash((session, agent, number))
            if flags & t.DISCARD:
                self._discard(episode)
            elif not flags & (t.EVALUATION | t.INTERRUPTED) and episode not in self._discarded:
                while not self._slot_pool.left or self._frame_pool.left < 2:
                    self._free(self.shares.pop_from_largest())
                previous = self._latest.pop((session, agent), -1)
                follows = (
                    previous >= 0
                    and step > 0
                    and self._step[previous] == step - 1
                    and self._episode[previous] == episode
                )
                slot = self._slot_pool.take()
                self._link(slot, previous if follows else None, before, after, i)
                self._episode[slot], self._step[slot] = episode, step % 2**31
                self.ticks[slot] = len(transitions.ticks.get(i, ()))
                self.shares.append(self.shares.queue(robot + OVERRIDES) if flags & t.OVERRIDE else own, slot)
                kept[slot] = i
                if flags & t.ENDED:
                    self.episodes_ended += 1
                else:
                    self._latest[session, agent] = slot
        slots, taken = list(kept), list(kept.values())
        self._actions[slots] = self._spaces.to_unit(rows["action"][taken]).reshape(len(slots), self._actions.shape[1])
        self._rewards[slots] = transitions.discounted_rewards(self.gamma)[taken]
        self._discounts[slots] = self.gamma ** rows["duration"][taken]
        self._terminated[slots] = transitions.flagged(t.TERMINATED)[taken]

    def samples(self, slots: np.ndarray, n_steps: int = 1) -> Samples:
        """The returns of up to `n_steps` transitions from each slot on: fewer at an episode's end or a break."""
        last, rewards, discounts = slots, self._rewards[slots], self._discounts[slots]
        for _ in range(n_steps - 1):
            following = self._successor[last]
            goes_on = self.frame[following] == self.next_frame[last]
            rewards += np.where(goes_on, discounts * self._rewards[following], 0)
            discounts *= np.where(goes_on, self._discounts[following], 1)
            last = np.where(goes_on, following, last)
        first_frames, last_frames = self.frame[slots], self.next_frame[last]
        return Samples(
            {key: frames.take(first_frames, axis=0) for key, frames in self.frames.items()},
            self._actions.take(slots, axis=0),
            {key: frames.take(last_frames, axis=0) for key, frames in self.frames.items()},
            rewards,
            discounts,
            self._terminated[last],
        )

    def _link(self, slot: int, previous: int | None, before: list[Any], after: list[Any], row: int) -> None:
        if previous is None:
            self.frame[slot] = self._new_frame(before, row)
        else:
            self._successor[previous] = slot
            self.frame[slot] = shared = self.next_frame[previous]
            self._frame_users[shared] += 1
        self.next_frame[slot] = self._new_frame(after, row)
        self._successor[slot] = slot
        if self.stretches is not None:
            stretch = [] if previous is None else self.stretches[previous][0]
            self.stretches[slot] = (stretch, len(stretch))
            stretch.append(slot)

    def _new_frame(self, columns: list[Any], row: int) -> int:
        frame = self._frame_pool.take()
        self._frame_users[frame] = 1
        for frames, values in columns:
            frames[frame] = values[row]
        return frame

    def _free(self, slot: int) -> None:
        for frame in (int(self.frame[slot]), int(self.next_frame[slot])):
            self._frame_users[frame] -= 1
            if not self._frame_users[frame]:
                self._frame_pool.give(frame)
        self.frame[slot] = self._step[slot] = -1
        if self.stretches is not None:
            self.stretches[slot] = (None, 0)
        self._slot_pool.give(slot)

    def _discard(self, episode: int) -> None:
        self._discarded.add(episode)
        slots = np.flatnonzero((self._episode == episode) & (self._step >= 0))
        self.shares.remove(slots)
        for slot in slots.tolist():
            self._free(slot)
