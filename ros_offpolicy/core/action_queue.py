"""Playing chunks of actions one step at a time, and asking for the next in time."""

import math
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from concurrent import futures
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.spaces import Arrays

Answer = futures.Future[np.ndarray]

_QUICK = 0.25
"""Of a tick. A proposer that answers within this is simply waited for."""
_REMEMBERED = 15
_JOIN_SPEED = 0.3
"""The gap between two chunks closes in each tick by this share of their largest step."""


class Proposer(Protocol):
    """Our own policy, a file, Python code or a server."""

    name: str
    timeout: float

    def ask(self, agent: int, inputs: Arrays) -> Answer:
        """A chunk of one or more actions, of which the first is for now. `inputs` are a batch of one."""


class Pace(Protocol):
    """How a robot spends the time in which it has no action."""

    real_time: bool

    def is_steered(self) -> bool:
        """Whether a person acts in the next step, so that it needs no action."""

    def wait(self, answer: Answer, until: float, hold_after: float) -> bool:
        """It holds still after so many seconds. Returns false if the next step needs no action after all."""


@dataclass
class _Plan:
    actions: deque[np.ndarray] = field(default_factory=deque)
    last: np.ndarray | None = None
    answer: Answer | None = None
    asked_at: float = 0.0
    played_since: int = 0
    is_outdated: bool = False


def lead(delay: float, tick: float) -> int:
    """How many actions must be left when the next chunk is asked for. A delay may be twice any that was seen."""
    return math.ceil(2 * delay / tick) + 2


def is_quick(delay: float, tick: float) -> bool:
    return delay < _QUICK * tick


class ActionQueue:
    """The rest of each agent's chunk. Without a real-time `pace` each is played whole, whatever the clock says."""

    def __init__(self, pace: Pace | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        self.chunk_length = 0
        """That of the latest answer."""
        self._pace, self._clock = pace, clock
        self._plans: defaultdict[int, _Plan] = defaultdict(_Plan)
        self._delays: deque[float] = deque(maxlen=_REMEMBERED)
        self._ticks: deque[float] = deque(maxlen=_REMEMBERED)
        self._played_at: float | None = None

    def next(self, proposer: Proposer, agent: int, inputs: Arrays) -> np.ndarray | None:
        """None if a person or a stop came before an action did."""
        plan = self._plans[agent]
        self._note_tick(agent)
        if plan.answer:
            self._take(proposer, plan)
        while not plan.actions:
            if not self._wait(proposer, agent, inputs, plan):
                return None
            self._take(proposer, plan)
        if not plan.answer and self._is_due(plan):
            self._ask(proposer, agent, inputs, plan)
        plan.last, plan.played_since = plan.actions.popleft(), plan.played_since + 1
        return plan.last

    def planned(self, agent: int) -> deque[np.ndarray]:
        return self._plans[agent].actions

    def renew(self, agent: int) -> None:
        """The robot has left this plan. A slow proposer's stands until its next answer, which is asked for now."""
        if self._is_slow():
            self._plans[agent].is_outdated = True
        else:
            self.keep(self._plans.keys() - {agent})

    def keep(self, agents: Collection[int]) -> None:
        """What any other had planned or asked for is stale."""
        for agent in self._plans.keys() - set(agents):
            if answer := self._plans.pop(agent).answer:
                answer.cancel()

    def _note_tick(self, agent: int) -> None:
        """Ticks are measured, since a simulator's clock has its own speed, and not every robot states a rate."""
        if self._pace and agent == 0:
            now = self._clock()
            self._ticks.extend([now - self._played_at] if self._played_at is not None else [])
            self._played_at = now

    def _tick(self) -> float:
        return max(1e-3, statistics.median_low(self._ticks) if self._ticks else 1 / 30)

    def _is_slow(self) -> bool:
        if not (self._pace and self._pace.real_time):
            return False
        return not (self._delays and is_quick(statistics.median_low(self._delays.copy()), self._tick()))

    def _is_due(self, plan: _Plan) -> bool:
        if self.chunk_length < 2 or not self._is_slow():
            return False
        delay = max(self._delays.copy(), default=0.0)
        return plan.is_outdated or len(plan.actions) <= max(self.chunk_length // 2, lead(delay, self._tick()))

    def _ask(self, proposer: Proposer, agent: int, inputs: Arrays, plan: _Plan) -> Answer:
        plan.asked_at = asked_at = self._clock()
        plan.answer, plan.played_since, plan.is_outdated = proposer.ask(agent, inputs), 0, False
        plan.answer.add_done_callback(
            lambda own: self._delays.extend([self._clock() - asked_at] * (not own.cancelled()))
        )
        return plan.answer

    def _wait(self, proposer: Proposer, agent: int, inputs: Arrays, plan: _Plan) -> bool:
        pace = self._pace
        if pace and self._delays and self._is_slow() and pace.is_steered():
            return False
        answer = plan.answer or self._ask(proposer, agent, inputs, plan)
        if not pace or futures.wait([answer], _QUICK * self._tick()).done:
            return True
        # A proposer of single actions is always waited for, and its steps simply last longer.
        hold_after = self._tick() if self.chunk_length > 1 else math.inf
        answered = pace.wait(answer, plan.asked_at + proposer.timeout, hold_after)
        self._played_at = None
        return answered

    def _take(self, proposer: Proposer, plan: _Plan) -> None:
        assert plan.answer
        if not plan.answer.done():
            if self._clock() >= plan.asked_at + proposer.timeout:
                raise Failure(
                    f"the base policy {proposer.name} has not returned after {proposer.timeout:g} s; "
                    "if it is only slow, raise base_policy.timeout"
                )
            return
        answer, plan.answer = plan.answer, None
        self.chunk_length = len(chunk := answer.result())
        if len(chunk) > plan.played_since:
            joins = plan.played_since and plan.last is not None and chunk.dtype.kind == "f"
            before = np.array(plan.actions or [plan.last])
            plan.actions = deque(_joined(before, chunk, plan.played_since) if joins else chunk[plan.played_since :])


def _joined(before: np.ndarray, chunk: np.ndarray, passed: int) -> np.ndarray:
    """The chunk without its actions that have `passed`. It begins where the plan `before` is, and fades to its own."""
    rest, gap = chunk[passed:], before[0] - chunk[passed]
    step = np.abs(np.concatenate([np.diff(chunk, axis=0), np.diff(before, axis=0)])).max(0)
    ticks = np.clip(np.abs(gap) / (_JOIN_SPEED * step + 1e-12), 1, max(1, len(rest) // 2))
    elapsed = np.arange(1, len(rest) + 1).reshape(-1, *[1] * gap.ndim)
    faded = rest + gap * np.maximum(0, 1 - elapsed / ticks)
    return np.clip(faded, np.minimum(rest.min(0), before[0]), np.maximum(rest.max(0), before[0])).astype(chunk.dtype)
