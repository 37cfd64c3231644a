"""The steps in replay that are worth imitating, and whether the robots still need to imitate them."""

from collections import deque
from statistics import fmean

import numpy as np

from ros_offpolicy.core.log import log
from ros_offpolicy.core.outcomes import RECENT, Episode, Player
from ros_offpolicy.data.episodes import Changes
from ros_offpolicy.learner.replay.buffer import Replay

_MOST_OWN = 1000
_FEW = 5
"""The robots' own good episodes get their full share once they are so many."""
_RELIABLE, _ROUNDING = 0.9, 1e-6
_FALL, _RISE, _SPENT = 0.9, 1.5, 0.02
"""What each episode multiplies the need by, and where it ends."""


class Examples:
    """The good demonstrations, a person's corrections, and the robots' own latest good episodes.

    An episode is good if it succeeded. If the demonstrations were paid but none is marked as a success, one is also
    good if its return is at least their mean.
    """

    def __init__(self, replay: Replay, demonstrations: list[Episode], played: list[Episode]) -> None:
        """`played` are a base policy's first episodes. They give way to the robots' own, as those do to later ones."""
        self.own_episodes = 30
        """So many of the robots' latest good episodes are imitated."""
        self.need = 1.0
        """Falls to 0 while the robots do as well as the demonstrations without help, and rises when they do not."""
        self.failure_rate = 0.5 * bool(played)
        """The share of the robots' latest episodes that were not good, or needed help."""
        self._replay, self._of_a_base = replay, bool(played)
        shown = [episode for episode in demonstrations + played if not episode.evaluation]
        self._longest = max((episode.steps for episode in shown), default=1)
        marked, paid = any(e.success for e in shown), any(e.total_reward for e in shown)
        self._bar = None
        if paid and not marked:
            self._bar = float(np.average([self._worth(e) for e in shown], weights=[e.steps for e in shown]))
        if not (marked or paid):
            what = "episode so far" if played else "demonstration"
            log.warning(f"no {what} has a success or a reward, so all their steps are imitated")
        alone = {e.key: e for e in played if not (e.overridden or e.evaluation)}
        self._taught = [e for e in shown if e.key not in alone and (e.overridden or self._good(e))]
        longest = max((episode.steps for episode in alone.values() if self._good(episode)), default=0)
        openings = [slots[:longest] for slots in replay.stretches_of(list(alone))]
        self.openings = np.concatenate([np.zeros(0, int), *openings])
        """The slots of all `played` episodes, up to the length of a success. Most that fail also begin well."""
        self._shown, self._unjudged = {episode.key: episode for episode in shown}, not (marked or paid)
        self._own: deque[Episode] = deque(filter(self._good, alone.values()), maxlen=_MOST_OWN)
        self.base_success = len(self._own) / max(1, len(played))
        """The share of the `played` episodes that were good without help."""
        self._latest: deque[Episode] = deque(maxlen=RECENT)
        self._slots: tuple[np.ndarray, np.ndarray] | None = None
        self._own_share, self._evictions = 0.0, 0

    def follow(self, changes: Changes) -> None:
        """An episode is judged when it is drawn from, so a late mark or a discard counts."""
        for episode in changes.ended:
            if not episode.evaluation:
                self._add(episode)
        for episode, *_ in changes.amended:
            if not (episode.overridden or episode.evaluation or episode in self._own):
                self._own.append(episode)
        if changes.ended or changes.amended or changes.discarded:
            self._slots = None

    def replace(self, episode: Episode, taught: bool) -> None:
        """Take this for the episode with its key, which has been corrected. `taught` says it is a demonstration."""
        self._taught = [other for other in self._taught if other.key != episode.key]
        self._own = deque((other for other in self._own if other.key != episode.key), self._own.maxlen)
        self._latest = deque((episode if other.key == episode.key else other for other in self._latest), RECENT)
        if episode.ended and not episode.evaluation and (episode.overridden or self._good(episode)):
            (self._taught if taught or episode.overridden else self._own).append(episode)
        if taught:
            self._shown[episode.key] = episode
        self._slots = None

    def has_successes(self) -> bool:
        """Whether there are enough to clone."""
        return sum(bool(episode.success) for episode in (*self._taught, *self._own)) >= _FEW

    def has_teacher(self) -> bool:
        """Whether a demonstration or a takeover has ended well."""
        return any(map(self._good, self._taught))

    def demonstrations(self) -> list[np.ndarray]:
        """The slots of each good episode that was taught, in order. If none has ended, they are all one."""
        found = self._replay.stretches_of(
            [episode.key for episode in (*self._taught, *self._own) if self._good(episode)]
        )
        shown = self._replay.stretches_of(list(self._shown)) if self._unjudged else []
        return found or shown or [self._replay.slots_of(None)]

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Slots of replay. Half are the robots' own, and nine tenths once the demonstrations are no longer needed."""
        if self._slots is None or self._replay.evictions > self._evictions:
            self._find_slots()
        assert self._slots
        taught, own = self._slots
        of_own = int(count * self._own_share)
        return np.concatenate([random.choice(own, of_own), random.choice(taught, count - of_own)])

    def _add(self, episode: Episode) -> None:
        if episode.overridden:
            self._taught.append(episode)
        elif self._good(episode):
            self._own.append(episode)
        if episode.player() not in (Player.POLICY, Player.IMPORTED) or episode.outcome() is None:
            return  # it says nothing about the policy
        self._latest.append(episode)
        latest = [episode for episode in self._latest if not episode.discarded]
        self.failure_rate = sum(bool(e.overridden) or not self._good(e) for e in latest) / RECENT
        self.failure_rate += 0.5 * self._of_a_base * (1 - len(self._latest) / RECENT)
        earned = len(self._latest) == RECENT and self._reliable(latest)
        self.need = min(1.0, self.need * _FALL if earned else max(self.need, _SPENT) * _RISE)
        self.need *= self.need >= _SPENT

    def _reliable(self, episodes: list[Episode]) -> bool:
        alone = [episode for episode in episodes if not episode.overridden]
        if self._bar is None:
            return sum(map(self._good, alone)) >= _RELIABLE * RECENT
        return len(alone) >= _RELIABLE * RECENT and fmean(map(self._worth, alone)) >= self._bar

    def _good(self, episode: Episode) -> bool:
        paid = self._bar is not None and not episode.stopped and self._worth(episode) >= self._bar - _ROUNDING
        return bool(episode.success or paid) and not (episode.discarded or episode.trivial)

    def _worth(self, episode: Episode) -> float:
        """One that was cut short counts as if it had gone on alike, or a few steps of costs would be the best."""
        return episode.total_reward * (max(1, self._longest / episode.steps) if episode.cut else 1)

    def _find_slots(self) -> None:
        """Where a person took over from the policy, only the person's steps count, however the episode ended."""
        replay = self._replay
        corrected = [e.key for e in self._taught if e.overridden and not e.is_demonstrated()]
        whole = [e.key for e in self._taught if self._good(e) and (e.is_demonstrated() or not e.overridden)]
        own = [episode.key for episode in self._own if self._good(episode)][-self.own_episodes :]
        corrections = replay.slots_of(corrected)
        taught = np.concatenate([replay.slots_of(whole), corrections[replay.overridden[corrections]]])
        owned = replay.slots_of(own)
        if (self._unjudged and not (self._of_a_base and len(owned))) or not len(taught) + len(owned):
            taught = np.concatenate([taught, replay.slots_of(list(self._shown))])
        if not len(taught) + len(owned):  # none has ended, or all are discarded
            taught = replay.slots_of(None)
        self._slots = taught, owned
        self._own_share = (0.9 - 0.4 * self.need) * min(1, len(own) / _FEW) if len(owned) else 0.0
        self._own_share = self._own_share if len(taught) else 1.0
        self._evictions = replay.evictions + len(replay) // 1000  # a slot that is used anew holds another step
