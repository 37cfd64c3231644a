"""Replay: one pool of slots for the fleet, in which each robot keeps its own order and episodes."""

import contextlib
import math
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.hyperparameters import Hyperparameters
from ros_offpolicy.core.options import DEMONSTRATIONS
from ros_offpolicy.core.outcomes import Key
from ros_offpolicy.core.spaces import Arrays, Spaces, is_image
from ros_offpolicy.learner.replay.frames import Frames, Pool, make_frames, shared_parts
from ros_offpolicy.learner.replay.shares import Shares

OVERRIDES = "/overrides"
"""Ends the name of the queue that holds the transitions in which a person overrode that robot."""
_BOOKKEEPING_BYTES = 64
_ENDED_WELL = t.TERMINATED | t.SUCCESS
_SPEED_STEPS = 3
"""The speed at an episode's end is the mean of so many."""


@dataclass
class Samples:
    """The target of a sample is `rewards + discounts * (1 - terminated) * V(next_observations)`."""

    observations: Arrays
    actions: np.ndarray
    next_observations: Arrays
    rewards: np.ndarray
    discounts: np.ndarray
    terminated: np.ndarray
    succeeded: np.ndarray
    ended: np.ndarray
    """Also by a time limit."""


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _observation_bytes(spaces: Spaces) -> int:
    return sum(math.prod(space.shape) * space.dtype.itemsize for space in spaces.inputs.values())


def replay_bytes(spaces: Spaces, capacity: int, stack: int = 1) -> tuple[int, int]:
    """The memory that a full replay needs, and this machine's. Raises SettingsError if it does not fit."""
    needed, memory = capacity * _slot_bytes(spaces, stack), memory_bytes()
    if needed > 0.9 * memory:
        raise SettingsError(
            f"replay needs {needed / 1e9:.1f} GB for a buffer_size of {capacity}, "
            f"and this machine has {memory / 1e9:.1f} GB; "
            f"lower hyperparameters.buffer_size to {int(capacity * memory / needed / 2)}, or use smaller observations"
        )
    return needed, memory


def buffer_size(given: Hyperparameters, spaces: Spaces) -> int:
    """The default gives way where images would not fit, so that cameras can be recorded with no setting."""
    slot, memory = _slot_bytes(spaces, given.frame_stack or 1), memory_bytes()
    is_free = given.buffer_size == Hyperparameters().buffer_size and any(map(is_image, spaces.inputs.values()))
    return memory // slot // 2 if is_free and given.buffer_size * slot > 0.9 * memory else given.buffer_size


def _slot_bytes(spaces: Spaces, stack: int) -> int:
    frame = _observation_bytes(spaces) // shared_parts(spaces, stack)
    return frame + t.record_type(spaces)["action"].itemsize + _BOOKKEEPING_BYTES


class Replay:
    """Two slots follow each other only if they share an observation.

    With `goals`, an episode's slots join their queues only when it is over, since its goals come from its future.
    """

    def __init__(
        self,
        spaces: Spaces,
        capacity: int,
        gamma: float,
        prioritized: bool = False,
        goals: bool = False,
        stack: int = 1,
        frames: Frames | None = None,
        detects_success: bool = True,
    ) -> None:
        needed, memory = replay_bytes(spaces, capacity, stack)
        self.gamma, self.shares = gamma, Shares(prioritized)
        self.observation_bytes = _observation_bytes(spaces)
        self.frames = frames or make_frames(spaces, capacity, stack, 0.9 * memory / needed)
        self.frame, self.next_frame, self._successor, self.tick_counts = (
            np.zeros(capacity, np.int32) for _ in range(4)
        )
        self.durations = np.zeros(capacity, np.float32)
        self.stretches: Any = np.empty(capacity, object) if goals else None
        """For relabelling: each slot's unbroken stretch of steps as a list of slots, and its place in that list."""
        self.spaces, self._capacity, self._slot_pool = spaces, capacity, Pool(capacity)
        self.actions = np.empty((capacity, int(np.prod(spaces.action.shape))), spaces.action.dtype)
        self._rewards, self._discounts, self._terminated = (np.zeros(capacity, np.float32) for _ in range(3))
        self._episode, self._step = np.zeros(capacity, np.int64), np.full(capacity, -1, np.int32)
        self.overridden, self._succeeded, self._ended = (np.zeros(capacity, bool) for _ in range(3))
        self._detects_success = detects_success
        self._detected = np.zeros(capacity, bool)
        """A success that the task noticed with no person's mark, so that it would end a deployed episode too."""
        self.evictions = self._used = 0
        self._latest: dict[tuple[Hashable, int], int] = {}
        self._unfinished: dict[tuple[str, int], tuple[int, list[tuple[int, int]]]] = {}
        """For each robot and agent: its episode, with the queue and slot of each step."""
        self._spared: Any = ((), ())

    def __len__(self) -> int:
        return self._capacity - self._slot_pool.left

    def add(self, robot: str, session: Hashable, transitions: t.Transitions) -> None:
        """Add one session's next steps."""
        rows, robots_queue = transitions.rows, self.shares.queue(robot)
        before, after = (
            {key: rows[side][key] for key in self.spaces.inputs} for side in ("observation", "next_observation")
        )
        kept: dict[int, int] = {}
        for i, (agent, number, step, flags) in enumerate(rows[["agent", "episode", "step", "flags"]].tolist()):
            episode = hash((session, agent, number))
            if self._unfinished and self._unfinished.get((robot, agent), (episode,))[0] != episode:
                self._finish(robot, agent)  # it was given up, or its robot restarted
            if not flags & (t.EVALUATION | t.INTERRUPTED):
                while not (self._slot_pool.left and self.frames.has_room()):
                    self._evict()
                previous = self._latest.pop((session, agent), -1)
                follows = (
                    previous >= 0
                    and step > 0
                    and self._step[previous] == step - 1
                    and self._episode[previous] == episode
                )
                kept[slot := self._slot_pool.take()] = i
                self._link(slot, previous if follows else None, before, after, i)
                self._episode[slot], self._step[slot] = episode, step % 2**31
                self.tick_counts[slot] = len(transitions.ticks.get(i, ()))
                queue = self.shares.queue(robot + OVERRIDES) if flags & t.OVERRIDE else robots_queue
                if self.stretches is None:
                    self.shares.append(queue, slot)
                else:
                    self._hold_back(robot, agent, episode, queue, slot)
                if not flags & t.ENDED:
                    self._latest[session, agent] = slot
            if flags & t.ENDED:
                self._finish(robot, agent)
        slots, taken = list(kept), list(kept.values())
        self.actions[slots] = self.spaces.to_unit(rows["action"][taken]).reshape(len(slots), self.actions.shape[1])
        self._rewards[slots] = transitions.discounted_rewards(self.gamma)[taken]
        self._discounts[slots] = self.gamma ** rows["duration"][taken]
        self._terminated[slots] = transitions.flagged(t.TERMINATED)[taken]
        self.overridden[slots] = transitions.flagged(t.OVERRIDE)[taken]
        self._succeeded[slots] = transitions.flagged(t.SUCCESS)[taken]
        unmarked = rows["flags"][taken] & (_ENDED_WELL | t.BY_PERSON) == _ENDED_WELL
        self._detected[slots] = unmarked & self._detects_success
        self._ended[slots] = transitions.flagged(t.ENDED)[taken]
        self.durations[slots] = rows["duration"][taken]
        self._used = max(self._used, len(self))

    def terminate(self, episode: Key, step: int, reward: float, success: bool) -> None:
        slots = np.flatnonzero((self._episode == hash(episode)) & (self._step == step))
        self._rewards[slots], self._terminated[slots], self._succeeded[slots] = reward, True, success
        self._detected[slots] = False

    def remove(self, episodes: Sequence[Key]) -> None:
        slots, gone = self.slots_of(episodes), set(map(hash, episodes))
        self._unfinished = {key: held for key, held in self._unfinished.items() if held[0] not in gone}
        if len(slots):
            self.shares.remove(slots)
        for slot in slots.tolist():
            self._free(slot)

    @contextlib.contextmanager
    def out_of_turn(self) -> Iterator[None]:
        """Around adding a past episode, which must not break those that are under way."""
        latest, unfinished, self._latest, self._unfinished = self._latest, self._unfinished, {}, {}
        yield
        self.finish_episodes()
        self._latest, self._unfinished = self._latest | latest, unfinished

    def finish_episodes(self) -> None:
        """Those under way will get no more steps."""
        for robot, agent in list(self._unfinished):
            self._finish(robot, agent)

    def slots_of(self, episodes: Sequence[Key] | None) -> np.ndarray:
        """With None, all slots."""
        chosen = True if episodes is None else np.isin(self._episode[: self._used], list(map(hash, episodes)))
        return np.flatnonzero(chosen & (self._step[: self._used] >= 0))

    def stretches_of(self, episodes: Sequence[Key]) -> list[np.ndarray]:
        """The slots of each of those episodes that is here, in the order of its steps."""
        slots = self.slots_of(episodes)
        slots = slots[np.lexsort((self._step[slots], self._episode[slots]))]
        parts = np.split(slots, np.flatnonzero(self._episode[slots][1:] != self._episode[slots][:-1]) + 1)
        return sorted((part for part in parts if len(part)), key=lambda part: part[0])

    def max_nonterminal_return(self) -> float:
        """The value of earning for ever the highest reward that any step here got without ending its episode."""
        slots = self.slots_of(None)
        slots = slots[self._terminated[slots] == 0]
        return float((self._rewards[slots] / np.maximum(1 - self._discounts[slots], 1e-3)).max(initial=0))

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
            self.frames.take(first_frames),
            self.actions.take(slots, axis=0),
            self.frames.take(last_frames),
            rewards,
            discounts,
            self._terminated[last],
            self._succeeded[last],
            self._ended[last],
        )

    def actions_from(self, slots: np.ndarray, steps: int, coasting: np.ndarray | None = None) -> np.ndarray:
        """As (slots, steps, numbers). The last is repeated at an episode's end, a break, and where a person lets go.

        After a detected success, each number keeps its share in `coasting` of its speed from step to step.
        """
        chain = [slots]
        for _ in range(steps - 1):
            last, following = chain[-1], self._successor[chain[-1]]
            goes_on = self.frame[following] == self.next_frame[last]
            chain.append(np.where(goes_on & (self.overridden[following] >= self.overridden[last]), following, last))
        chains = np.stack(chain, 1)
        actions = self.actions.take(chains, axis=0)
        if coasting is not None and coasting.any():
            rows = np.flatnonzero(self._detected[chain[-1]])
            ends = (chains[rows] != chains[rows, -1:]).sum(1)
            back = np.minimum(ends, _SPEED_STEPS)
            speeds = (actions[rows, ends] - actions[rows, ends - back]) / np.maximum(back, 1)[:, None]
            beyond = np.maximum(np.arange(steps) - ends[:, None], 0)[..., None]
            coasted = speeds[:, None] * coasting * (1 - coasting**beyond) / (1 - coasting)
            actions[rows] = np.clip(actions[rows] + coasted, -1, 1)
        return actions

    def _hold_back(self, robot: str, agent: int, episode: int, queue: int, slot: int) -> None:
        held = self._unfinished.setdefault((robot, agent), (episode, []))[1]
        held.append((queue, slot))
        if 2 * len(held) >= self._capacity:  # it may never end
            self._finish(robot, agent)

    def _finish(self, robot: str, agent: int) -> None:
        for queue, slot in self._unfinished.pop((robot, agent), (0, ()))[1]:
            self.shares.append(queue, slot)

    def _evict(self) -> None:
        """Demonstrations stay while they fill at most half of replay, and overrides with them if there is room."""
        shares = self.shares
        if len(self._spared[0]) != len(shares.names):
            given = np.array([name.removesuffix(OVERRIDES) == DEMONSTRATIONS for name in shares.names])
            self._spared = given, given | [name.endswith(OVERRIDES) for name in shares.names]
        given, shown = self._spared
        spared = next(kept for kept in (shown, given, given & False) if 2 * (shares.sizes @ kept) <= self._capacity)
        if self._unfinished and not shares.sizes[~spared].any():
            self.finish_episodes()  # together they fill replay
        self._free(shares.pop_from_largest(spared))
        self.evictions += 1

    def _link(self, slot: int, previous: int | None, before: Arrays, after: Arrays, row: int) -> None:
        if previous is None:
            self.frame[slot] = self.frames.add(before, row)
        else:
            self._successor[previous] = slot
            self.frame[slot] = self.frames.pool.share(self.next_frame[previous])
        self.next_frame[slot] = self.frames.add(after, row, self.frame[slot])
        self._successor[slot] = slot
        if self.stretches is not None:
            stretch = [] if previous is None else self.stretches[previous][0]
            self.stretches[slot] = (stretch, len(stretch))
            stretch.append(slot)

    def _free(self, slot: int) -> None:
        self.frames.drop(int(self.frame[slot]))
        self.frames.drop(int(self.next_frame[slot]))
        self.frame[slot] = self._step[slot] = -1
        if self.stretches is not None:
            self.stretches[slot] = (None, 0)
        self._slot_pool.give(slot)
