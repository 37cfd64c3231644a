"""Updates are tied to the transitions stored, and simulators to the updates done."""

import math

import numpy as np

_LEAD_UPDATES = 128
_LEAST_WINDOW, _MOST_LEAD = 8, 4096
_FEW, _ROOMY_WINDOW = 4, 24
"""A simulator asks for more at half of its window. In a fleet, fewer messages are worth up to thrice the lead."""


class Pacing:
    """Intake counts `transitions`, and the training thread counts `updates`."""

    def __init__(self, ratio: float, learning_starts: int, total: int) -> None:
        self.learning_starts, self.total = learning_starts, total
        self.transitions = 0
        self.updates = 0
        self.starved = False
        """Updates are owed but replay has nothing to sample, so pausing robots would never end."""
        self.terms = (ratio, 0, 0)
        """The ratio, and the transitions and the budget at which it came into force."""
        self.changes: list[list[int]] = []
        """That budget and those transitions for each change so far."""
        self.robots_can_wait = True

    @property
    def ratio(self) -> float:
        return self.terms[0]

    def change_ratio(self, ratio: float) -> None:
        """Transitions already stored keep the ratio at which they came."""
        self.terms = (ratio, self.transitions, self.budget())
        self.changes = [*self.changes, [self.terms[2], max(self.transitions, self.learning_starts)]]

    def budget(self) -> int:
        ratio, since, earned = self.terms
        return earned + int(ratio * max(0, self.transitions - max(since, self.learning_starts)) + 1e-9)

    def owed(self) -> int:
        return max(0, self.budget() - self.updates)

    def behind(self) -> bool:
        """Whether the learner is what limits the simulators."""
        return self.owed() > _LEAD_UPDATES / 2

    def robots_rest(self) -> bool:
        """Whether all robots are paused, and will be for some updates yet."""
        return self.robots_can_wait and self.owed() > 1.25 * _LEAD_UPDATES and not self.starved

    def learned_from(self) -> float:
        """The transitions that a learner in lock-step would have seen at this many updates: the clock of schedules."""
        ratio, since, earned = self.terms
        if self.updates < earned:  # still owed at an earlier ratio
            budgets, transitions = zip((0, self.learning_starts), *self.changes, (earned, since), strict=True)
            return float(np.interp(self.updates, budgets, transitions))
        if ratio == 0:
            return self.transitions
        return max(0, max(since, self.learning_starts) + (self.updates - earned) / ratio)

    def window(self, simulators: int, kept_back: int = 0) -> int:
        """How many transitions each simulator may make beyond those it has delivered. 0 pauses them.

        All get the same window at the same moments, and unused credit takes nothing from the others:
        fast robots share the learner evenly, and a slow one neither waits nor holds anyone back.
        The last `kept_back` transitions of the run are left for robots that have yet to join.
        """
        if self.owed() > _LEAD_UPDATES and not self.starved:
            return 0
        lead = min(_MOST_LEAD, _LEAD_UPDATES / self.ratio) if self.ratio else _MOST_LEAD
        end = self.learning_starts if self.transitions < self.learning_starts else self.total
        to_go = math.ceil((min(end, self.total - kept_back) - self.transitions) / simulators)
        share = lead / simulators
        roomy = min(3 * share, _ROOMY_WINDOW) if simulators > _FEW else 0
        return max(0, min(to_go, int(max(_LEAST_WINDOW, share, roomy))))
