"""The page's line to live runs. It can stop robots and mark episodes, and has no way to start a motion."""

import asyncio
import contextlib
import threading
import time
from typing import TYPE_CHECKING, Any, Literal

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import blame
from ros_offpolicy.core.imports import installed
from ros_offpolicy.ui.runs import Runs

if TYPE_CHECKING:
    from ros_offpolicy.ros.control.operator import Operator

_ANSWER_SECONDS, _SEARCH_SECONDS = 2.0, 2.0


class Fleet:
    """It watches one namespace, and that of each run in the folder that is being written."""

    def __init__(self, runs: Runs, namespace: str) -> None:
        self.available = installed("ros")
        self.problem = "" if self.available else "ROS is not installed here, so this page shows only stored runs."
        self.operators: dict[str, Operator] = {}
        self._runs, self._namespace, self._closing = runs, namespace, threading.Event()
        self._search = threading.Thread(target=self._watch, name="search for live runs", daemon=True)
        self._search.start()

    def close(self) -> None:
        self._closing.set()
        self._search.join()
        for operator in self.operators.values():
            operator.close()

    def learners(self) -> dict[str, wire.Status]:
        """By namespace, unless they have fallen silent."""
        heard = ((name, status) for name, operator in self.operators.items() for status in operator.statuses())
        return {name: status for name, status in heard if isinstance(status, wire.Status)}

    async def stop(self) -> list[tuple[bool, str]]:
        """For each robot, whether its stop is confirmed, and a sentence that says so."""
        operators = self.operators
        calls = {
            (space, address): future for space, op in operators.items() for address, future in op.stop_all().items()
        }
        await _answers(list(calls.values()))
        robots: dict[tuple[str, str], list[Any]] = {}
        with contextlib.suppress(Exception):  # the stops are out, and their answers matter more
            for space, status in self.learners().items():
                robots |= {(space, name): [] for name, robot in status.robots.items() if robot.may_be_moving()}
        for (space, address), future in calls.items():
            robots.setdefault((space, address.name), []).append((address, _outcome(future)))
        several = len({space for space, _ in robots}) > 1
        lines = [verdict(f"{space}/" * several + name, answers) for (space, name), answers in sorted(robots.items())]
        return lines or [(False, "NO ROBOT WAS FOUND, so nothing was stopped.")]

    async def mark(self, namespace: str, robot: str, mark: Literal["success", "failure", "discard"]) -> str:
        """For the robot's current episode. Returns "done", or why not."""
        asked = self.operators[namespace].ask(robot, mark, named=True)
        if isinstance(asked, str):
            return asked
        await _answers(asked)
        return next((outcome for outcome in map(_outcome, asked) if outcome != "done"), "done")

    def _watch(self) -> None:
        while self.available and not self._closing.is_set():
            namespaces = {self._namespace}
            for name, path in self._runs.paths().items():
                with contextlib.suppress(Exception):  # the list of runs says what is wrong with one
                    if (path / "journal.db-wal").exists():  # its learner is running, or was killed
                        namespaces.add(str(self._runs.open(name).settings()["namespace"]))
            for namespace in namespaces - self.operators.keys():
                try:
                    from ros_offpolicy.ros.control.operator import Operator

                    self.operators = self.operators | {namespace: Operator(namespace)}
                except Exception as error:
                    self.problem = f"The namespace {namespace} cannot be watched: {blame(error)}"
            self._closing.wait(_SEARCH_SECONDS)


def verdict(robot: str, answers: list[tuple[Any, str]]) -> tuple[bool, str]:
    """From each address's outcome. A guard's word is not enough, since an environment may also command past it."""
    answers = [answer for answer in answers if answer[0].process] or answers
    guards = [outcome == "done" for address, outcome in answers if address.guard]
    why = next((outcome for _, outcome in answers if outcome != "done"), "" if answers else "it was not reached")
    if not why:
        return True, f"{robot}: stopped, confirmed by its {'guard' if guards else 'node'}."
    why += ", though its guard has sent the stop" * (bool(guards) and all(guards))
    return False, f"{robot}: STOP NOT CONFIRMED ({why}). Use its emergency stop."


async def _answers(futures: list[Any]) -> None:
    end = time.monotonic() + _ANSWER_SECONDS
    while not all(future.done() for future in futures) and time.monotonic() < end:
        await asyncio.sleep(0.005)


def _outcome(future: Any) -> str:
    answer = future.result() if future.done() else None
    return "no answer" if answer is None else "done" if answer.success else answer.message
