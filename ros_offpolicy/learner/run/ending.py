"""Why a run ends, and how far its ending has come."""

import math

from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.learner.intake.roster import Member

_LEAST_PATIENCE, _LONGEST_ACTIONS = 20.0, 3
"""A last action may take so many seconds, or so many times the run's longest action or reset."""
_LAST_WORD_SECONDS = 10.0
"""For a person to mark or discard the last of `total_episodes`, unless the next episode begins sooner."""


class Ending:
    def __init__(self, settings: Settings, started: float) -> None:
        self.reason = ""
        self.collected = False
        """No more transitions will come that count."""
        self.trained = False
        """Set by the training thread after its last policy."""
        self.finished = False
        self._settings, self._started, self._since = settings, started, 0.0
        self._longest = 0.0
        self._stuck: set[str] = set()
        self._counted: tuple[float, int] | None = None
        """The time and the transitions at which `total_episodes` was reached."""

    def follow(self, now: float, robots: dict[str, Member], transitions: int, episodes: int, reached: float) -> None:
        """`reached` is the return that counts towards `target_return`."""
        self._longest = max([self._longest, *(robot.longest_action for robot in robots.values())])
        recorded = self._recorded(now, transitions, episodes, any(r.hello.real_time for r in robots.values()))
        if not self.reason and (reason := self._reason(now, transitions, recorded, reached)):
            self.reason, self._since = reason, now
            log.info(f"reached {reason}; finishing")
        if not self.reason:
            return
        patience = max(_LEAST_PATIENCE, _LONGEST_ACTIONS * self._longest)
        stuck = {name for name, robot in robots.items() if now - max(self._since, robot.active_at) > patience}
        for name in sorted(stuck - self._stuck):
            log.warning(f"{name} has been inside its environment for over {patience:.0f} s; ending without it")
        self._stuck = stuck
        awaited = [robot for name, robot in robots.items() if name not in self._stuck]
        self.collected = all(robot.hello.role == "evaluator" for robot in awaited)
        self.finished = self.trained and not awaited

    def _recorded(self, now: float, transitions: int, episodes: int, attended: bool) -> bool:
        enough = episodes >= (self._settings.total_episodes or math.inf)
        self._counted = counted = (self._counted or (now, transitions)) if enough else None
        return bool(counted and (not attended or now - counted[0] >= _LAST_WORD_SECONDS or transitions > counted[1]))

    def _reason(self, now: float, transitions: int, recorded: bool, reached: float) -> str:
        settings = self._settings
        if settings.target_return is not None and reached >= settings.target_return:
            return "target_return"
        if settings.time_limit and now - self._started >= settings.time_limit:
            return "time_limit"
        if recorded:
            return "total_episodes"
        return "total_transitions" if transitions >= settings.total_transitions else ""
