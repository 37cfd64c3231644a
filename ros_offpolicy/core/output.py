"""Output that never holds a robot up. What a terminal after Ctrl-S, or a full pipe, does not take is dropped."""

import contextlib
import io
import os
import select
import stat
import sys
from collections.abc import Iterator
from typing import Any

_PATIENCE = 0.05
"""Seconds, once for each stoppage: a reader that is only a little slow loses nothing."""
_blocking: dict[int, int] = {}


class _Dropping(io.FileIO):
    _stalled = False

    def write(self, data: Any) -> int:
        left = memoryview(data)
        with contextlib.suppress(OSError):
            while left and select.select([], [self], [], 0 if self._stalled else _PATIENCE)[1]:
                if not (written := super().write(left[: select.PIPE_BUF])):
                    break
                left = left[written:]
        self._stalled = bool(left)
        return len(data)


@contextlib.contextmanager
def dropping_output() -> Iterator[None]:
    """For C libraries too. Pipes and terminals are opened anew, since others share the inherited ones' flags."""
    streams = sys.stdout, sys.stderr
    for number, stream in zip((1, 2), streams, strict=True):
        with contextlib.suppress(OSError):
            stream.flush()
            if os.isatty(number) or stat.S_ISFIFO(os.fstat(number).st_mode):
                own = os.open(f"/proc/self/fd/{number}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
                _blocking[number] = os.dup(number)
                os.dup2(own, number)
                os.close(own)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Dropping(number, "w", False), stream.encoding, "backslashreplace", line_buffering=True)
        for number, stream in zip((1, 2), streams, strict=True)
    )
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        sys.stdout, sys.stderr = streams
        for number in list(_blocking):
            os.dup2(_blocking[number], number)
            os.close(_blocking.pop(number))


def for_children(number: int) -> int:
    """Standard output or error as it was inherited. Other programs do not expect a write to fail."""
    return _blocking.get(number, number)
