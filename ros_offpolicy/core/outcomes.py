"""Who played an episode, and how it went. Every rate, curve and choice of a policy counts episodes by these rules."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ros_offpolicy.core import transition as t

RECENT = 20
"""So many episodes make a rate."""
Key = tuple[Hashable, int, int]
"""An episode's session, agent and number."""
_Z = 1.959964
MARKABLE = 8
"""So many of its latest episodes take a word at the robot. Older ones are corrected by an edit."""


class Player(IntEnum):
    POLICY = 1
    BASE = 2
    PROBE = 3
    EVALUATION = 4
    PERSON = 5
    IMPORTED = 6


@dataclass(slots=True)
class Episode:
    """The journal's table `listing` has a column for each field after `key`, so their names are part of its format."""

    robot: str
    key: Key
    steps: int = 0
    overridden: int = 0
    """The steps that a person chose."""
    total_reward: float = 0.0
    success: bool | None = None
    policy: int = 0
    evaluation: bool = False
    disturbed: bool = False
    """A step was interrupted, overridden or lost."""
    ended: bool = False
    cut: bool = False
    """It has ended without terminating, so it might have gone on."""
    stopped: bool = False
    """It was cut by an interruption."""
    discarded: bool = False
    by_classifier: bool = False
    by_person: bool = False
    """A person ended it, with a mark or with a stop."""
    trivial: bool = False
    """Its success held before anything was done."""
    trial: int = 0
    """The flag BASE, PROBE or GREEDY."""
    last_step: int = -1
    time: float = 0.0
    transitions: int = 0
    """The run's count at its last step."""
    id: int = 0
    """From 1, in the order of the first steps."""
    first_row: int = 0
    last_row: int = 0
    """Its records, and the requests about it, lie between these two ids."""

    def add_step(self, step: int, flags: int, policy: int, total_reward: float) -> None:
        self.evaluation = bool(flags & t.EVALUATION)
        self.trial = t.BASE if flags & t.BASE else flags & (t.PROBE | t.GREEDY)
        self.disturbed |= step != self.last_step + 1 or bool(flags & (t.OVERRIDE | t.INTERRUPTED))
        self.steps += 1
        self.overridden += bool(flags & t.OVERRIDE)
        self.last_step, self.total_reward, self.policy = step, total_reward, policy
        if flags & t.ENDED:
            self.ended, self.success, self.cut = True, t.success(flags), not flags & t.TERMINATED
            self.stopped = self.cut and bool(flags & t.INTERRUPTED)
            self.by_classifier = bool(flags & t.BY_CLASSIFIER)
            self.by_person = bool(flags & t.BY_PERSON)
            self.trivial = bool(flags & t.TRIVIAL)

    def mark(self, success: bool | None, total_reward: float) -> None:
        self.success, self.total_reward, self.by_person = success, total_reward, True
        self.cut = self.stopped = self.by_classifier = self.trivial = False

    def is_demonstrated(self) -> bool:
        """Whether a person did all of it. They may have let go before its last step."""
        return self.overridden >= max(1, self.steps - 1)

    def player(self) -> Player:
        if self.is_demonstrated():
            return Player.PERSON
        if not self.policy:
            return Player.IMPORTED
        trials = {t.BASE: Player.BASE, t.PROBE: Player.PROBE}
        return Player.EVALUATION if self.evaluation else trials.get(self.trial, Player.POLICY)

    def outcome(self) -> bool | None:
        """Success, failure, or None for no outcome.

        People stop and help a robot as soon as it goes wrong. Without those episodes, any policy would look perfect.
        """
        if not self.ended or self.discarded or self.trivial:
            return None
        if self.stopped:
            given_up = self.by_person or self.overridden
            return False if given_up and self.steps > 1 and not self.is_demonstrated() else None
        return bool(self.success) and (self.is_demonstrated() or not self.overridden)

    def is_kept(self) -> bool:
        """Whether it counts towards `total_episodes`."""
        return self.outcome() is not None and not (self.evaluation or self.stopped)


class Score(NamedTuple):
    """The rates of success are None for a task that has none."""

    episodes: int = 0
    successes: int = 0
    success_rate: float | None = None
    success_interval: list[float] | None = None
    assisted_success_rate: float | None = None
    intervention_rate: float | None = None
    mean_return: float | None = None
    mean_steps: float | None = None

    def __str__(self) -> str:
        if self.success_interval is None:
            return (
                f"a mean return of {self.mean_return:.4g} in {self.episodes} episodes"
                if self.episodes
                else "no episode"
            )
        low, high = self.success_interval
        counts = f"{self.successes} of {self.episodes} episodes"
        return f"{self.success_rate:.0%} success in {counts} (95% interval: {low:.0%} to {high:.0%})"


_ROW = np.dtype(
    [("player", "i1")]  # 0 for an episode with no outcome
    + [(name, bool) for name in ("success", "assisted", "unaided", "disturbed", "greedy", "trivial", "kept", "ended")]
    + [(name, "i8") for name in ("policy", "transitions", "steps", "overridden")]
    + [(name, float) for name in ("time", "return")]
)


class Outcomes:
    """Those of a run, as rows of an array, since a simulator may play a million episodes."""

    def __init__(self, episodes: Iterable[Episode] = ()) -> None:
        self.judged = False
        """Whether the task has a success. An episode that does not say so has then failed."""
        self.revision = 0
        self.kept: Counter[str] = Counter()
        """Each robot's count of the episodes that are kept."""
        self._rows = np.zeros(0, _ROW)
        self._ended: dict[str | None, list[int]] = defaultdict(list)
        """The ids of each robot's episodes, and under None those of all."""
        self.note(sorted(episodes, key=lambda episode: episode.transitions))

    def note(self, episodes: Iterable[Episode]) -> None:
        """Episodes that have ended or changed."""
        for e in episodes:
            if e.id >= len(self._rows):
                self._rows = np.append(self._rows, np.zeros(e.id + 1, _ROW))
            before = self._rows[e.id]
            self.kept[e.robot] += e.is_kept() - int(before["kept"])
            if e.ended and not before["ended"]:
                self._ended[e.robot].append(e.id)
                self._ended[None].append(e.id)
            outcome, greedy = e.outcome(), e.evaluation or e.trial == t.GREEDY
            unaided, ended = not (e.stopped or e.overridden), e.ended or before["ended"]
            kinds = outcome, e.success and not outcome, unaided, e.disturbed, greedy, e.trivial, e.is_kept(), ended
            counts = e.policy, e.transitions, e.steps, e.overridden, e.time, e.total_reward
            self._rows[e.id] = (0 if outcome is None else e.player(), *map(bool, kinds), *counts)
            self.judged |= e.success is not None
            self.revision += 1

    def of(self, *players: Player, robot: str | None = None, among: int | None = None) -> np.ndarray:
        """The rows of those players, in the order of their ends. `among` looks only at so many of the latest."""
        rows = self._rows[self._ended[robot][-among if among else 0 :]]
        return rows[np.isin(rows["player"], players)]

    def own(self, robot: str | None = None, among: int | None = None) -> np.ndarray:
        """Those that rates and curves show: the policy's in training; or else an evaluator's; or else a person's."""
        for players in ((Player.POLICY, Player.IMPORTED), (Player.EVALUATION,), (Player.PERSON,)):
            if len(rows := self.of(*players, robot=robot, among=among)):
                break
        return rows

    def recent(self, robot: str | None = None) -> Score:
        return self.score(self.own(robot, among=20 * RECENT)[-RECENT:])

    def curve(self, rows: np.ndarray, points: int = 100) -> dict[int, Score]:
        """By the run's transitions. Each point is of the RECENT episodes before it, as in `status`."""
        ends = np.unique(np.linspace(1, len(rows), points).astype(int)) if len(rows) else ()
        return {int(rows["transitions"][end - 1]): self.score(rows[max(0, end - RECENT) : end]) for end in ends}

    def trivial(self) -> int:
        """How many of the latest episodes succeeded before anything was done."""
        return int(self._rows["trivial"][self._ended[None][-RECENT:]].sum())

    def score(self, rows: np.ndarray) -> Score:
        if not (count := len(rows)):
            return Score()
        wins = int(rows["success"].sum())
        return Score(
            episodes=count,
            successes=wins,
            success_rate=wins / count if self.judged else None,
            success_interval=wilson_interval(wins, count) if self.judged else None,
            assisted_success_rate=float(rows["assisted"].mean()) if self.judged and rows["overridden"].any() else None,
            intervention_rate=float(rows["overridden"].sum() / rows["steps"].sum()),
            mean_return=float(rows["return"].mean()),
            mean_steps=float(rows["steps"].mean()),
        )


def earned_returns(rows: np.ndarray) -> np.ndarray:
    """To compare policies by. An episode that a person stopped or helped counts as the worst one, and as at most 0."""
    return np.where(rows["unaided"], rows["return"], rows["return"].min(initial=0))


def wilson_interval(wins: int, count: int) -> list[float]:
    """It holds the true rate in 95% of evaluations, also near 0 and 1."""
    middle, half = wins + _Z**2 / 2, _Z * math.sqrt(wins * (count - wins) / count + _Z**2 / 4)
    return [max(0.0, (middle - half) / (count + _Z**2)), min(1.0, (middle + half) / (count + _Z**2))]
