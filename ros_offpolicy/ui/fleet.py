"""The page's line to live runs. It can stop robots and mark episodes, and has no way to start a motion."""

import asyncio
import contextlib
import threading
import time
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, Field

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import blame
from ros_offpolicy.core.imports import installed
from ros_offpolicy.ui.runs import Runs

if TYPE_CHECKING:
    from ros_offpolicy.ros.control.operator import Operator

_ANSWER_SECONDS, _SEARCH_SECONDS = 2.0, 2.0


class Mark(BaseModel):
    """With what the browser showed as it was clicked."""

    word: Literal["success", "failure", "discard"]
    episode: Annotated[int, Field(gt=0, lt=2**48)]
    robot: str
    namespace: str
    run: str
    folder: str


class Fleet:
    """It watches one namespace, and that of each run in the folder that is being written."""

    def __init__(self, runs: Runs, namespace: str) -> None:
        self.available = installed("ros")
        self.problem = "" if self.available else "ROS is not installed here, so this page shows only stored runs."
        self.operators: dict[str, Operator] = {}
        self.marked_at: dict[tuple[str, str], float] = {}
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
            robots.setdefault((space, address.name), []).append((address, _result(future)))
        several = len({space for space, _ in robots}) > 1
        lines = [verdict(f"{space}/" * several + name, answers) for (space, name), answers in sorted(robots.items())]
        return lines or [(False, "NO ROBOT WAS FOUND, so nothing was stopped.")]

    async def mark(self, mark: Mark) -> tuple[bool, str]:
        """Through the robot, which ends an episode that is under way; or as an edit, if it no longer holds that one."""
        from ros_offpolicy.ros.services import outcome

        self.marked_at[mark.namespace, mark.robot] = time.monotonic()
        status, why, done = (
            self.learners().get(mark.namespace),
            "its run is not heard",
            f"{mark.robot}, episode {mark.episode}: {mark.word}: done",
        )
        if status and status.run == mark.run:
            asked = self.operators[mark.namespace].ask(mark.robot, mark.word, named=True, episode=mark.episode)
            await _answers([] if isinstance(asked, str) else asked)
            why = asked if isinstance(asked, str) else outcome(_result(asked[0]))
        if why.startswith("done") or not mark.folder:
            return why.startswith("done"), done if why.startswith("done") else why
        try:
            notes = await asyncio.to_thread(
                lambda: self._runs.open(mark.folder).edit({mark.word: [mark.episode]}, mark.run)
            )
        except Exception as error:
            return False, blame(error)
        return True, "; ".join([done, *notes])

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


def verdict(robot: str, answers: list[tuple[Any, Any]]) -> tuple[bool, str]:
    from ros_offpolicy.ros.control.addresses import stop_outcome

    if (why := stop_outcome(answers)) != "done":
        return False, f"{robot}: STOP NOT CONFIRMED ({why}). Use its emergency stop."
    return True, f"{robot}: stopped, confirmed by its {'guard' if any(a.guard for a, _ in answers) else 'node'}."


async def _answers(futures: list[Any]) -> None:
    end = time.monotonic() + _ANSWER_SECONDS
    while not all(future.done() for future in futures) and time.monotonic() < end:
        await asyncio.sleep(0.005)


def _result(future: Any) -> Any:
    return future.result() if future.done() else None
