"""How episodes went: their success, and how much a person did in them."""

from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from ros_offpolicy.core import transition as t

RECENT = 20


@dataclass
class Outcome:
    key: Hashable
    steps: int = 0
    overridden: int = 0
    success: bool | None = None
    ended_at: int = 0
    """The steps that had been followed by then."""


def rates(episodes: Iterable[Outcome]) -> dict[str, float | None]:
    """The shares of all episodes that succeeded without help and with it, and of steps that a person chose.

    Among only the episodes without help, success would look perfect: a person helps as soon as one goes wrong.
    """
    episodes = list(episodes)
    judged = [own for own in episodes if own.success is not None]
    alone, helped = ([bool(own.success) for own in judged if bool(own.overridden) == was] for was in (False, True))
    steps = sum(own.steps for own in episodes)
    return {
        "success_rate": sum(alone) / len(judged) if judged else None,
        "assisted_success_rate": sum(helped) / len(judged) if helped else None,
        "intervention_rate": sum(own.overridden for own in episodes) / steps if steps else None,
    }


class Outcomes:
    """The latest episodes that have ended and were not discarded."""

    def __init__(self, count: int | None = RECENT) -> None:
        self.episodes: deque[Outcome] = deque(maxlen=count)
        self._running: dict[Hashable, Outcome] = {}
        self._discarded: set[Hashable] = set()
        self._steps = 0

    def follow(self, session: Hashable, headers: np.ndarray) -> None:
        for agent, number, flags in headers[["agent", "episode", "flags"]].tolist():
            key = session, agent, number
            if flags & t.NO_STEP:
                self._change(key, flags)
                continue
            own = self._running.get(key[:2])
            if own is None or own.key != key:
                own = self._running[key[:2]] = Outcome(key)
            self._steps, own.steps = self._steps + 1, own.steps + 1
            own.overridden += bool(flags & t.OVERRIDE)
            if flags & t.ENDED and key not in self._discarded:
                own.success, own.ended_at = t.success(flags), self._steps
                self.episodes.append(own)

    def _change(self, key: Hashable, flags: int) -> None:
        own = next((own for own in reversed(self.episodes) if own.key == key), None)
        if flags & t.DISCARD:
            self._discarded.add(key)
        if own and flags & t.DISCARD:
            self.episodes.remove(own)
        elif own:
            own.success = t.success(flags)
