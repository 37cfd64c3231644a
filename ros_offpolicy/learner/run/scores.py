"""What episodes say about the policy. Only its own count: those that were neither disturbed nor discarded."""

import math
import statistics
from collections import deque
from collections.abc import Callable
from typing import Any

from ros_offpolicy.data.episodes import RECENT, Changes, Episode
from ros_offpolicy.learner.policies.versions import Versions


class Scores:
    def __init__(self, versions: Versions, has_evaluator: bool, tell: Callable[[str, dict[str, Any]], None]) -> None:
        self._versions, self._has_evaluator, self._tell = versions, has_evaluator, tell
        self._latest: deque[Episode] = deque(maxlen=2 * RECENT)

    def reached(self, view: Callable[[Episode], Episode]) -> float:
        """The best evaluation's return; or with no evaluator, the mean of the policy's own latest episodes."""
        best = self._versions.best[0] if self._versions.best else -math.inf
        returns = [episode.total_reward for episode in map(view, self._latest) if not episode.discarded][-RECENT:]
        return best if self._has_evaluator or len(returns) < RECENT else max(best, statistics.fmean(returns))

    def follow(self, changes: Changes, transitions: int, now: float) -> None:
        for episode in (*changes.stepped.values(), *changes.discarded):
            if episode.evaluation and (episode.disturbed or episode.discarded):
                self._versions.disqualify(episode.policy)
        for episode in changes.ended:
            spoilt = episode.disturbed or episode.discarded
            told = {"robot": episode.robot, "return": episode.total_reward, "steps": episode.last_step + 1}
            told |= {"success": episode.success, "policy": episode.policy, "evaluation": episode.evaluation}
            self._tell("on_episode", told | {"disturbed": spoilt, "transitions": transitions})
            if not spoilt and episode.evaluation:
                self._versions.score(episode.policy, episode.total_reward, now)
            elif not spoilt:
                self._latest.append(episode)
