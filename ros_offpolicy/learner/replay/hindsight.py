"""Hindsight experience replay (Andrychowicz et al., 2017): pretend that a goal which was reached was the one wanted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.hyperparameters import Hindsight
from ros_offpolicy.learner.replay.buffer import Replay, Samples

_WELL_EXPLAINED = 0.8


class Relabeller:
    def __init__(self, options: Hindsight, reward: Callable[..., Any], replay: Replay) -> None:
        self._options, self._reward, self._replay = options, reward, replay
        self._uneven, self._moments = False, np.zeros((3, 3))

    def relabel(self, slots: np.ndarray, samples: Samples, random: np.random.Generator) -> None:
        replay, wanted = self._replay, self._options.n_sampled_goal
        rows = np.flatnonzero(random.random(len(slots)) < wanted / (wanted + 1))
        if not len(rows):
            return
        sources = [
            self._source(slot, u)
            for slot, u in zip(slots[rows].tolist(), random.random(len(rows)).tolist(), strict=True)
        ]
        goals = replay.frames.columns["achieved_goal"][replay.next_frame[sources]]
        original = samples.next_observations["desired_goal"][rows]
        changed = (goals != original).reshape(len(rows), -1).any(axis=1)
        samples.observations["desired_goal"][rows] = samples.next_observations["desired_goal"][rows] = goals
        rewards = self._rewards(samples.next_observations["achieved_goal"][rows], goals)
        # Where the robot was between the ends of an action is not known, so until its last tick it counts as unmoved.
        earlier = np.maximum(replay.tick_counts[slots[rows]] - 1, 0)
        if earlier.any():
            gamma = replay.gamma
            waiting = earlier if gamma == 1 else (1 - gamma**earlier) / (1 - gamma)
            rewards = (
                waiting * self._rewards(samples.observations["achieved_goal"][rows], goals) + gamma**earlier * rewards
            )
        lumps, durations = replay.tick_counts[slots[rows]] == 0, replay.durations[slots[rows]]
        self._uneven = self._uneven or bool((durations[lumps] != 1).any())
        if self._uneven and lumps.any():
            unscaled = self._rewards(samples.next_observations["achieved_goal"][rows[lumps]], original[lumps])
            rewards[lumps] *= self._scale(durations[lumps], unscaled, samples.rewards[rows[lumps]])
        samples.rewards[rows[changed]] = rewards[changed]

    def _scale(self, durations: np.ndarray, unscaled: np.ndarray, real: np.ndarray) -> np.ndarray | float:
        """An environment may pay once for an action, or for each tick or second of it. Its own rewards tell which.

        So they are fitted as (a + b * duration) times the function's, over all the samples so far.
        """
        columns = np.stack([unscaled, unscaled * durations, real], 1).astype(float)
        self._moments += columns.T @ columns
        inputs, targets, total = self._moments[:2, :2], self._moments[:2, 2], self._moments[2, 2]
        a, b = fit = np.linalg.lstsq(inputs, targets, rcond=1e-9)[0]
        if inputs.any() and total and fit @ targets >= _WELL_EXPLAINED * total:
            return a + b * durations
        return 1.0

    def _source(self, slot: int, u: float) -> int:
        """A slot of the same unbroken stretch, whose next observation gives the goal."""
        stretch, place = self._replay.stretches[slot]
        first = {"future": place, "final": len(stretch) - 1, "episode": 0}[self._options.goal_selection_strategy]
        source = stretch[first + int(u * (len(stretch) - first))]
        return source if self._replay.stretches[source][0] is stretch else slot  # it may have been evicted

    def _rewards(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        function = self._options.reward_function
        name = f"the reward_function {function}" if function else "the environment's compute_reward"
        try:
            rewards = np.array(self._reward(achieved, goals, np.full(len(goals), {})), np.float32)
        except Exception as error:
            raise SettingsError(f"{name} failed on (achieved_goal, desired_goal, info): {error!r}") from error
        if rewards.size != len(goals):
            raise SettingsError(f"{name} gave {rewards.size} rewards for a batch of {len(goals)} goals")
        return rewards.ravel()
