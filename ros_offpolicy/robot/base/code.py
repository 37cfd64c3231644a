"""A base policy that is Python: a function from an observation to an action, or a class whose instance is one."""

import queue
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import Failure, Interrupted, SettingsError, blame
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.core.spaces import FRAMES, Arrays
from ros_offpolicy.core.view import View
from ros_offpolicy.robot.base.actions import as_actions
from ros_offpolicy.task.calls import timed


class CodeBase:
    """All calls are made on one thread of its own, so that one which hangs can be left behind."""

    def __init__(self, spec: BasePolicy, label: str, closing: Callable[[], bool]) -> None:
        self.label, self._spec, self._closing = label, spec, closing
        self._named = resolve(spec.source, "base_policy")
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._instances: dict[int, tuple[Any, Callable[[Any], Any]]] = {}
        self._planned: dict[int, deque[np.ndarray]] = defaultdict(deque)
        threading.Thread(target=self._work, name="base policy", daemon=True).start()
        self._instance(0)

    def begin(self, agent: int) -> None:
        self.replan(agent)
        if reset := getattr(self._instance(agent)[0], "reset", None):
            self._call(reset, self._spec.timeout)

    def replan(self, agent: int) -> None:
        self._planned[agent].clear()

    def act(self, agent: int, view: View, inputs: Arrays) -> np.ndarray:
        if not self._planned[agent]:
            parts = {key: view.newest(key, inputs[key])[0].copy() for key in view.spaces.inputs}
            parts |= {key: frames[0].copy() for key, frames in inputs.items() if key.endswith(FRAMES)}
            observation = parts if view.spaces.keyed or len(parts) > 1 else parts["observation"]
            function = self._instance(agent)[1]
            returned = self._call(lambda: function(observation), self._spec.timeout)
            self._planned[agent].extend(as_actions(returned, view.spaces, self._spec.source, chunks=True))
        return self._planned[agent].popleft()

    def _instance(self, agent: int) -> tuple[Any, Callable[[Any], Any]]:
        """Making one may load a large model, so that has no time-out."""
        if agent not in self._instances:
            made = self._call(self._named, float("inf")) if isinstance(self._named, type) else self._named
            if not callable(made):
                raise SettingsError(
                    f"base_policy: {self._spec.source} is neither a function nor a class with __call__(observation)"
                )
            self._instances[agent] = made, timed(made)
        return self._instances[agent]

    def _call(self, job: Callable[[], Any], seconds: float) -> Any:
        future, end = Future[Any](), time.monotonic() + seconds
        self._jobs.put((future, job))
        while not wait([future], 0.1).done:
            if self._closing():
                raise Interrupted("the node's exit")
            if time.monotonic() > end:
                raise Failure(
                    f"the base policy {self._spec.source} has not returned after {seconds:g} s; "
                    "if it is only slow, raise base_policy.timeout"
                )
        if error := future.exception():
            raise Failure(f"the base policy {self._spec.source} raised {blame(error)}") from error
        return future.result()

    def _work(self) -> None:
        while True:
            future, job = self._jobs.get()
            try:
                future.set_result(job())
            except BaseException as error:  # also a script's sys.exit()
                future.set_exception(error)
