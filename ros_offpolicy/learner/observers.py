"""The user's `observers`. They are called on the training thread, so a slow one never holds up intake."""

import copy
from collections import deque
from typing import Any

from ros_offpolicy.core.errors import blame
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.log import log


class Observers:
    def __init__(self, names: list[str]) -> None:
        self._makers = [(name, resolve(name, "observers")) for name in names]
        self._observers: list[tuple[str, Any]] = []
        self._events: deque[tuple[str, dict[str, Any]]] = deque()

    def start(self) -> None:
        for name, make in self._makers:
            try:
                self._observers.append((name, make()))
            except Exception as error:
                log.error(f"the observer {name} is dropped, because making it raised {blame(error)}")

    def tell(self, method: str, values: dict[str, Any]) -> None:
        """From any thread."""
        if self._makers:
            self._events.append((method, values))

    def deliver(self) -> None:
        for _ in range(len(self._events)):
            method, values = self._events.popleft()
            for name, observer in list(self._observers):
                try:
                    getattr(observer, method, bool)(copy.deepcopy(values))
                except Exception as error:
                    self._observers = [entry for entry in self._observers if entry[1] is not observer]
                    log.error(f"the observer {name} is dropped, because its {method} raised {blame(error)}")
