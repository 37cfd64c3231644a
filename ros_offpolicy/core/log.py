"""The package's logger, and warnings that may repeat many times a second."""

import logging
import time

log = logging.getLogger("ros_offpolicy")
_QUIET_SECONDS = 10.0


class Throttle:
    """Logs each kind of warning at most once in ten seconds."""

    def __init__(self) -> None:
        self._last: dict[str, float] = {}

    def warn(self, kind: str, text: str) -> None:
        now = time.monotonic()
        if now - self._last.get(kind, -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._last = {key: when for key, when in self._last.items() if now - when < _QUIET_SECONDS} | {kind: now}
            log.warning(text)
