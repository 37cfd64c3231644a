"""Stopping, disarming, arming or releasing every commander of a run, and learning who did."""

import re
import time
from typing import Any, NamedTuple

from std_srvs.srv import Trigger

from ros_offpolicy.core import wire
from ros_offpolicy.ros import topics
from ros_offpolicy.ros.distributions import count_servers
from ros_offpolicy.ros.remote import Remote

_LISTEN_SECONDS, _SETTLE_SECONDS, _ANSWER_SECONDS = 2.0, 1.5, 10.0
_RETRY_SECONDS = 0.7
"""An answer is lost if the node has not discovered this process yet. Only stopping is asked for again."""


class _Service(NamedTuple):
    name: str
    process: str = ""
    """Empty for the plain name, which is all that a node of the first release offers."""
    guard: str = ""


class Switching:
    def __init__(self, remote: Remote, action: str, names: list[str]) -> None:
        self._remote, self._action, self._names = remote, action, names
        self._stopping = action in ("stop", "disarm")
        self._pattern = re.compile(rf"/{remote.namespace}(?:/([a-zA-Z]\w*))?(/_commander_\w+)?(/guard_\w+)?/{action}")
        self._calls: dict[_Service, list[Any]] = {}
        self._called_at: dict[_Service, float] = {}
        self._shared_names: set[str] = set()
        self._learner = remote.listen(topics.STATUS, wire.Status) if self._stopping else []
        self._started = self._found_at = time.monotonic()

    def run(self) -> dict[str, str]:
        """Each commander's reason for not having done it, or an empty string."""
        self._remote.wait(self._over, float("inf"))
        if not (results := self._results()):
            raise self._remote.absent(f"no node offers '{self._action}'")
        return {name: _silent(self._action) if reason is None else reason for name, reason in results.items()}

    def _over(self) -> bool:
        self._call_those_known()
        now, results = time.monotonic(), self._results()
        if results and None not in results.values() and all(map(self._answer, self._calls)):
            return now >= max(self._started + _LISTEN_SECONDS, self._found_at + _SETTLE_SECONDS)
        return now >= self._found_at + _ANSWER_SECONDS

    def _call_those_known(self) -> None:
        matches = (self._pattern.fullmatch(path) for path, _ in self._remote.node.get_service_names_and_types())
        found = {_Service(*match.groups("")): match[0] for match in matches if match and (match[1] or match[2])}
        now = time.monotonic()
        self._shared_names.clear()  # a node that was half discovered a moment ago looked like an old one
        for service, path in found.items():
            if (self._names and service.name not in self._names) or (service.guard and not service.process):
                continue
            processes = {other.process for other in found if other.name == service.name and other.process}
            if (
                not service.process
                and self._stopping
                and count_servers(self._remote.node, path) > max(1, len(processes))
            ):
                self._shared_names.add(service.name)
            shared = not service.process and service.name in self._shared_names
            if service not in self._calls and (service.process or shared or not processes):
                self._calls[service], self._found_at = [], now
            elif not (self._stopping and service in self._calls and now - self._called_at[service] > _RETRY_SECONDS):
                continue
            if shared or not self._answer(service):
                relative = path.removeprefix(f"/{self._remote.namespace}/")
                self._calls[service].append(self._remote.call(relative, Trigger, Trigger.Request()))
                self._called_at[service] = now

    def _answer(self, service: _Service) -> Any:
        return next((call.result() for call in self._calls.get(service, ()) if call.done()), None)

    def _results(self) -> dict[str, str | None]:
        """None for a commander that is known, and has not answered."""
        robots = self._learner[-1].robots if self._learner and not self._names else {}
        # A robot that is frozen or cut off cannot be discovered, but its learner remembers it.
        expected = [n for n, r in robots.items() if r.real_time and (r.connected or "silent for" in r.waiting_for)]
        results: dict[str, str | None] = {}
        for name in sorted({*self._names, *expected, *(service.name for service in self._calls)}):
            processes = sorted({s.process for s in self._calls if s.name == name and s.process}) or [""]
            for number, process in enumerate(processes, 1):
                label = (name or self._remote.namespace) + f" ({number} of {len(processes)})" * (len(processes) > 1)
                answer = self._answer(_Service(name, process))
                guards = [self._answer(s) for s in self._calls if s.process == process and s.guard]
                results[label] = answer and ("" if answer.success else answer.message)
                if not answer and guards and all(guard and guard.success for guard in guards) and self._overdue():
                    results[label] = "no answer, though its guard has sent the stop"
        for name in self._shared_names:
            results[f"{name} (first release)"] = "asked too, but it cannot confirm under a shared name; upgrade it"
        return results

    def _overdue(self) -> bool:
        return time.monotonic() >= self._found_at + _ANSWER_SECONDS


def _silent(action: str) -> str:
    return "no answer, so it may still be moving" if action in ("stop", "disarm") else "no answer"
