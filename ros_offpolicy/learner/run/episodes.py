"""Episodes as they end, and which of them say something about the policy."""

import math
import statistics
from collections import deque
from collections.abc import Callable
from typing import Any

from ros_offpolicy.core import transition as t
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.learner.policies.versions import Versions

_WINDOW = 20


class Episodes:
    """An episode is the policy's own if every step of it arrived, and none was interrupted, overridden or discarded."""

    def __init__(self, versions: Versions, has_evaluator: bool, tell: Callable[[str, dict[str, Any]], None]) -> None:
        self._versions, self._has_evaluator, self._tell = versions, has_evaluator, tell
        self._next_step: dict[tuple[int, int], tuple[int, int]] = {}
        """For each session and agent whose episode is the policy's own so far: that episode, and its next step."""
        self._returns: deque[tuple[tuple[int, int, int], float]] = deque(maxlen=_WINDOW)

    def reached(self) -> float:
        """The best evaluation's return; or with no evaluator, the mean of the policy's own latest episodes."""
        best = self._versions.best[0] if self._versions.best else -math.inf
        if self._has_evaluator or len(self._returns) < _WINDOW:
            return best
        return max(best, statistics.fmean(total for _, total in self._returns))

    def follow(self, arrival: Arrival, role: str, transitions: int, now: float) -> None:
        rows = arrival.transitions.rows
        for i, (agent, number, step, flags) in enumerate(rows[["agent", "episode", "step", "flags"]].tolist()):
            stream = arrival.session, agent
            if flags & t.DISCARD:
                self._discard(stream, number, role)
                continue
            if flags & t.AMENDMENT:
                key, total = (*stream, number), float(rows["episode_return"][i])
                self._returns = deque(((own, total if own == key else old) for own, old in self._returns), _WINDOW)
                continue
            expected = self._next_step.pop(stream, None)
            own = (step == 0 or expected == (number, step)) and not flags & (t.OVERRIDE | t.INTERRUPTED)
            if flags & t.EVALUATION and not own:
                self._versions.disqualify(int(rows["policy"][i]))
            if flags & t.ENDED:
                self._end(arrival.robot, (*stream, number), rows[i], own, transitions, now)
            elif own:
                self._next_step[stream] = number, step + 1

    def _end(self, robot: str, key: tuple[int, int, int], row: Any, own: bool, transitions: int, now: float) -> None:
        flags, total, policy = int(row["flags"]), float(row["episode_return"]), int(row["policy"])
        episode = {"robot": robot, "return": total, "steps": int(row["step"]) + 1, "success": t.success(flags)}
        episode |= {"policy": policy, "evaluation": bool(flags & t.EVALUATION), "disturbed": not own}
        self._tell("on_episode", episode | {"transitions": transitions})
        if own and flags & t.EVALUATION:
            self._versions.score(policy, total, now)
        elif own:
            self._returns.append((key, total))

    def _discard(self, stream: tuple[int, int], number: int, role: str) -> None:
        if self._next_step.get(stream, (None,))[0] == number:
            del self._next_step[stream]
        self._returns = deque((entry for entry in self._returns if entry[0] != (*stream, number)), _WINDOW)
        if role == "evaluator" and self._versions.candidate:
            self._versions.disqualify(self._versions.candidate.version)
