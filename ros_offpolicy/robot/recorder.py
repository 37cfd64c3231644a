"""Steps of an environment as records, numbered by episode and step."""

import math
from collections.abc import Callable

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.robot.agents import Step
from ros_offpolicy.robot.marks import Amend

_FLAGS = {"override": t.OVERRIDE, "interrupted": t.INTERRUPTED, "by_person": t.BY_PERSON, "trivial": t.TRIVIAL}


class Recorder:
    def __init__(self, spaces: Spaces, agents: int, evaluating: bool = False) -> None:
        self._action = spaces.action
        self._size = t.record_type(spaces).itemsize
        self._flags = t.EVALUATION if evaluating else 0
        self._episodes = [0] * agents
        self._steps = [0] * agents
        self._returns = [0.0] * agents

    def record(self, step: Step, policy: int, ended_at: float, seconds: float) -> bytes:
        agent, info = step.agent, step.info
        flags, action, reward, duration, ticks = self._flags | flags_of(step), step.action, step.reward, 1.0, b""
        if info:
            if info.get("executed_action") is not None:
                action = self._executed(info["executed_action"])
            reward, duration, ticks = horizon(step)
        if math.isfinite(reward):
            self._returns[agent] += reward
        place = agent, self._episodes[agent], self._steps[agent]
        header = t.HEADER.pack(*place, policy, flags, seconds, ended_at, duration, reward, self._returns[agent])
        self._steps[agent] += 1
        if flags & t.ENDED:
            self.end_episode(agent)
        return b"".join((header, step.observation, action.tobytes(), step.next_observation, ticks))

    def amender(self, last: bytes, final: bytes, hand_over: Callable[[bytes], None]) -> Amend:
        """For an episode that has ended with the record `final`. `last` is its last step that was not interrupted."""
        total = t.HEADER.unpack_from(final)[-1]
        *place, policy, _, _, ended_at, duration, reward, _ = t.HEADER.unpack_from(last)
        ticks, added = np.frombuffer(last, "<f8", offset=self._size), 0.0

        def amend(success: bool, more: float) -> None:
            nonlocal added
            added += more
            flags = t.AMENDMENT | t.JUDGED | success * t.SUCCESS
            header = t.HEADER.pack(*place, policy, flags, 0, ended_at, duration, reward + added, total + added)
            hand_over(header.ljust(self._size, b"\0") + np.append(ticks[:-1], ticks[-1:] + added).tobytes())

        return amend

    def end_episode(self, agent: int) -> None:
        if self._steps[agent]:
            self._episodes[agent] += 1
            self._steps[agent], self._returns[agent] = 0, 0.0

    def episode(self, agent: int = 0) -> tuple[int, bool]:
        """The number of the one that is under way or begins next, and whether it is under way."""
        return self._episodes[agent], self._steps[agent] > 0

    def discard(self, agent: int, episode: int) -> bytes:
        """The record that asks the learner for that."""
        return t.HEADER.pack(agent, episode, 0, 0, t.DISCARD, 0, 0, 1, 0, 0).ljust(self._size, b"\0")

    def _executed(self, action: object) -> np.ndarray:
        executed = np.asarray(action, self._action.dtype)
        if executed.size != math.prod(self._action.shape):
            raise Failure(
                f"info['executed_action'] has the shape {executed.shape}, but actions have {self._action.shape}"
            )
        return executed


def flags_of(step: Step) -> int:
    flags, info = step.trial | step.terminated * t.TERMINATED | step.truncated * t.TRUNCATED, step.info
    for key, flag in _FLAGS.items() if info else ():
        flags |= bool(info.get(key)) * flag
    if info.get("is_success") is not None:
        flags |= t.JUDGED | bool(info["is_success"]) * t.SUCCESS | bool(info.get("by_classifier")) * t.BY_CLASSIFIER
    return flags


def horizon(step: Step) -> tuple[float, float, bytes]:
    """A step's undiscounted reward, its duration, and its packed tick rewards."""
    duration = step.info.get("duration")
    if step.info.get("tick_rewards") is None:
        return step.reward, 1.0 if duration is None else float(duration), b""
    ticks = np.asarray(step.info["tick_rewards"], "<f8").ravel()
    if duration is not None and math.isfinite(duration) and duration != len(ticks):
        raise Failure(f"info['duration'] is {duration}, but info['tick_rewards'] holds {len(ticks)} rewards")
    return float(ticks.sum()), len(ticks) if duration is None else float(duration), ticks.tobytes()
