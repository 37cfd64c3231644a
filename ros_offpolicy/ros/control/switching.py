"""Calling a service of a run's nodes, and learning who did it."""

import time
from typing import Any

from std_srvs.srv import Trigger

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.ros import topics
from ros_offpolicy.ros.control.addresses import Address, discover, reachable, stop_outcome
from ros_offpolicy.ros.control.remote import SETTLE_SECONDS, Remote
from ros_offpolicy.ros.services import WORDS, correction, outcome

_LISTEN_SECONDS, _ANSWER_SECONDS = 2.0, 10.0
_RETRY_SECONDS = 0.7
"""An answer is lost if the node has not discovered this process yet. Only stopping is asked for again."""
_UNANSWERED = "no answer, so it may still be moving"
_FOR_ONE_ROBOT = ("confirm_reset", "success", "failure", "take_over", "hand_back")
"""Hands may be on another robot."""

Results = dict[str, str]
"""Each node's answer, which begins with `done` if it has."""


def switch(remote: Remote, action: str, names: list[str], episode: int = 0, given_at: float | None = None) -> Results:
    """A mark or a discard is for that `episode`, or else for the one at `given_at`, since discovery takes seconds."""
    if action in ("stop", "disarm", "pause"):
        return _Stopping(remote, action, names).run()
    learner = remote.listen(topics.STATUS, wire.Status)
    service = "correct" if action in WORDS else action
    reached = reachable(remote.settled(service, names), service, names, learner[-1] if learner else None)
    chosen = {name: reached.get(name, f"it does not offer '{action}', or was not found") for name in names or reached}
    ours = {name: addresses for name, addresses in chosen.items() if not isinstance(addresses, str)}
    results = {name: reason for name, reason in chosen.items() if isinstance(reason, str)}
    if ours and not names:
        if len(ours) > 1 and action in _FOR_ONE_ROBOT and not episode:
            raise SettingsError(f"say which robot: one of {', '.join(ours)}")
        for name in list(results):
            log.warning(f"{name} was left alone: {results.pop(name)}")
    request = (
        correction(action, episode, time.monotonic() - given_at if given_at else 0.0)
        if action in WORDS
        else Trigger.Request()
    )
    calls = {
        _label(remote, name, number, len(addresses)): remote.call(address.path, address.kind, request)
        for name, addresses in ours.items()
        for number, address in enumerate(addresses, 1)
    }
    remote.wait(lambda: all(call.done() for call in calls.values()))
    return results | {label: outcome(call.result() if call.done() else None) for label, call in calls.items()}


def attempt(remote: Remote, names: list[str]) -> Any:
    """The policy node's answer, however long that takes. Ctrl-C cancels the attempt."""
    found = remote.settled("attempt", names)
    reached = reachable(found, "attempt", names, None).get("policy", "no policy node offers attempts")
    if isinstance(reached, str) or len(reached) > 1:
        raise Failure(
            reached if isinstance(reached, str) else "several policy nodes answer; give each its own namespace"
        )
    (address,) = reached
    call = remote.call(address.path, Trigger, Trigger.Request())
    try:
        while not remote.wait(call.done, 1.0):
            if address not in discover(remote.node, remote.namespace, "attempt") and not remote.wait(call.done, 1.0):
                raise Failure("the policy node ended before it had answered")
    except KeyboardInterrupt:
        if not call.done():
            remote.wait(remote.call(f"{address.path.rpartition('/')[0]}/cancel", Trigger, Trigger.Request()).done)
        raise
    return call.result()


def require_one_host(remote: Remote, name: str, names: list[str]) -> None:
    """Before a parameter is set, which reaches every node of that name."""
    found = remote.settled("arm", [name])
    reached = reachable(found, "arm", names, None).get(name, [])
    if isinstance(reached, str):
        raise Failure(f"{name}: {reached}")
    if len({address.host for address in found if address.name == name and address.process}) > 1:
        raise Failure(f"several hosts have a node called {name}; give each run its own namespace")


class _Stopping:
    """Each process and each guard is called as soon as it is discovered, on whatever host."""

    def __init__(self, remote: Remote, action: str, names: list[str]) -> None:
        self._remote, self._action, self._names = remote, action, names
        self._calls: dict[Address, list[Any]] = {}
        self._called_at: dict[Address, float] = {}
        self._learner = remote.listen(topics.STATUS, wire.Status)
        self._started = self._found_at = time.monotonic()

    def run(self) -> Results:
        self._remote.wait(self._over, float("inf"))
        if not (results := self._results()):
            raise self._remote.absent(f"no node offers '{self._action}'")
        return {name: _UNANSWERED if why in (None, "no answer") else why for name, why in results.items()}

    def _over(self) -> bool:
        self._call_those_known()
        now, results = time.monotonic(), self._results()
        if results and None not in results.values():
            return now >= max(self._started + _LISTEN_SECONDS, self._found_at + SETTLE_SECONDS)
        return self._overdue()

    def _call_those_known(self) -> None:
        found = discover(self._remote.node, self._remote.namespace, self._action)
        now, hidden = time.monotonic(), {address.name for address in found if address.process}
        for address in found:
            if self._names and address.name not in self._names:
                continue
            if address not in self._calls and (address.process or address.name not in hidden):
                self._calls[address], self._called_at[address], self._found_at = [], -_RETRY_SECONDS, now
            if address in self._calls and now - self._called_at[address] > _RETRY_SECONDS and not self._answer(address):
                self._calls[address].append(self._remote.call(address.path, Trigger, Trigger.Request()))
                self._called_at[address] = now

    def _answer(self, address: Address) -> Any:
        return next((call.result() for call in self._calls[address] if call.done()), None)

    def _results(self) -> dict[str, str | None]:
        """None for a node that is known, and has not answered."""
        robots = self._learner[-1].robots if self._learner and not self._names else {}
        expected = [name for name, robot in robots.items() if robot.may_be_moving()]
        results: dict[str, str | None] = {}
        for name in sorted({*self._names, *expected, *(address.name for address in self._calls)}):
            processes = sorted({a.process for a in self._calls if a.name == name and a.process}) or [""]
            for number, process in enumerate(processes, 1):
                answers = [(a, self._answer(a)) for a in self._calls if (a.name, a.process) == (name, process)]
                answered = all(answer for _, answer in answers) and not all(address.guard for address, _ in answers)
                decided = answers and (answered or self._overdue())
                results[_label(self._remote, name, number, len(processes))] = stop_outcome(answers) if decided else None
        return results

    def _overdue(self) -> bool:
        return time.monotonic() >= self._found_at + _ANSWER_SECONDS


def _label(remote: Remote, name: str, number: int, count: int) -> str:
    return (name or remote.namespace) + (f" ({number} of {count})" if count > 1 else "")
