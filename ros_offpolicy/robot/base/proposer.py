"""A base policy as a Proposer for one robot."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from ros_offpolicy.core.action_queue import Answer
from ros_offpolicy.core.errors import Failure, Interrupted, SettingsError, blame
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.view import View
from ros_offpolicy.robot.base import label_for, open_source
from ros_offpolicy.robot.base.actions import Actions
from ros_offpolicy.robot.base.feeds import Feeds
from ros_offpolicy.robot.base.onnx_file import OnnxFile
from ros_offpolicy.robot.base.python import PythonCode


class Base:
    """Its source runs on a thread of its own, so that the robot goes on meanwhile, and a hang can be left behind.

    `frames` has the space of each camera that is behind an encoder. Loading is given up once `closing` is true.
    """

    def __init__(
        self, spec: BasePolicy, view: View, frames: dict[str, Any] | None = None, closing: Callable[[], bool] = bool
    ) -> None:
        self.name, self.timeout, self._closing = spec.source, spec.timeout, closing
        self._source = source = open_source(spec, probe=not spec.units)
        self.label, self.is_code = label_for(spec, source.description.label), source.description.is_code
        if source.description.spaces:
            _require_alike(source, view, spec.source)
        self._actions = Actions(spec, view.spaces, source.description)
        self._feeds = Feeds(spec, view, frames or {}, source.description, self._actions)
        self._actions.require_fit()
        if isinstance(source, PythonCode):
            source.keyed = view.spaces.keyed
        elif isinstance(source, OnnxFile):
            for name in (name for name, part in self._feeds.parts.items() if part.is_image):
                source.divisor(name)
        self._opened: set[int] = set()
        self._begun: set[int] = set()
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="base policy", daemon=True).start()
        self.begin(0)

    def begin(self, agent: int) -> None:
        """An episode begins. An agent's first may load a large model, so that has no time-out."""
        if agent not in self._opened:
            opening = self._submit(lambda: self._source.open(agent))
            while not wait([opening], 0.1).done:
                if self._closing():
                    raise Interrupted("the node's exit")
            opening.result()
            self._opened.add(agent)
        self._submit(lambda: self._begun.add(agent))

    def ask(self, agent: int, inputs: dict[str, Any]) -> Answer:
        def propose() -> np.ndarray:
            first = agent in self._begun
            self._begun.discard(agent)
            return self._actions(self._source(agent, self._feeds(inputs), first))

        return self._submit(propose)

    def _submit(self, job: Callable[[], Any]) -> Future[Any]:
        self._jobs.put((future := Future[Any](), job))
        return future

    def _work(self) -> None:
        while True:
            future, job = self._jobs.get()
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result(job())
            except Failure as error:
                future.set_exception(error)
            except BaseException as error:  # also a script's sys.exit()
                future.set_exception(Failure(f"the base policy {self.name} raised {blame(error)}"))


def _require_alike(source: Any, view: View, name: str) -> None:
    """For a policy of ours, here or on a server."""
    if not isinstance(source, OnnxFile) or not (policy := source.ours):
        if reason := Spaces.parse(source.description.spaces).mismatch(view.spaces, name, "the robot"):
            raise SettingsError(f"the policy does not fit this robot: {reason}")
        return
    policy.attach(view.spaces, view.frame_stack)
    for key, usual in (("history", 0), ("frame_stack", 1)):
        if (value := getattr(policy.view, key)) not in (usual, getattr(view, key)):
            raise SettingsError(f"{name} was trained with a {key} of {value}; to build on it, set the same")
