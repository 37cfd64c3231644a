"""Calling a service of a run's nodes, and learning who did it."""

import time
from typing import Any

from std_srvs.srv import Trigger

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.ros import topics
from ros_offpolicy.ros.control.addresses import Address, discover, reachable
from ros_offpolicy.ros.control.remote import SETTLE_SECONDS, Remote

_LISTEN_SECONDS, _ANSWER_SECONDS = 2.0, 10.0
_RETRY_SECONDS = 0.7
"""An answer is lost if the node has not discovered this process yet. Only stopping is asked for again."""
_FOR_ONE_ROBOT = ("confirm_reset", "success", "failure", "take_over", "hand_back")
"""Hands may be on another robot."""

Results = dict[str, str]
"""Each node's reason for not having done it, or an empty string."""


def switch(remote: Remote, action: str, names: list[str]) -> Results:
    if action in ("stop", "disarm", "pause"):
        return _Stopping(remote, action, names).run()
    learner = remote.listen(topics.STATUS, wire.Status)
    reached = reachable(remote.settled(action, names), action, names, learner[-1] if learner else None)
    chosen = {name: reached.get(name, f"it does not offer '{action}', or was not found") for name in names or reached}
    ours = {name: addresses for name, addresses in chosen.items() if not isinstance(addresses, str)}
    results = {name: reason for name, reason in chosen.items() if isinstance(reason, str)}
    if ours and not names:
        if len(ours) > 1 and action in _FOR_ONE_ROBOT:
            raise SettingsError(f"say which robot: one of {', '.join(ours)}")
        for name in list(results):
            log.warning(f"{name} was left alone: {results.pop(name)}")
    calls = {
        _label(remote, name, number, len(addresses)): remote.call(address.path, Trigger, Trigger.Request())
        for name, addresses in ours.items()
        for number, address in enumerate(addresses, 1)
    }
    remote.wait(lambda: all(call.done() for call in calls.values()))
    return results | {label: _reason(call.result()) if call.done() else "no answer" for label, call in calls.items()}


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
        return {name: "no answer, so it may still be moving" if why is None else why for name, why in results.items()}

    def _over(self) -> bool:
        self._call_those_known()
        now, results = time.monotonic(), self._results()
        if results and None not in results.values() and all(map(self._answer, self._calls)):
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
                called = [a for a in self._calls if (a.name, a.process) == (name, process)]
                answer = next((self._answer(address) for address in called if not address.guard), None)
                guards = [self._answer(address) for address in called if address.guard]
                results[label := _label(self._remote, name, number, len(processes))] = answer and _reason(answer)
                if not answer and guards and all(guard and guard.success for guard in guards) and self._overdue():
                    results[label] = "no answer, though its guard has sent the stop"
        return results

    def _overdue(self) -> bool:
        return time.monotonic() >= self._found_at + _ANSWER_SECONDS


def _label(remote: Remote, name: str, number: int, count: int) -> str:
    return (name or remote.namespace) + (f" ({number} of {count})" if count > 1 else "")


def _reason(answer: Any) -> str:
    return "" if answer.success else answer.message
