"""Ending a process with its own status, even if DDS hangs on the way out.

The Fast DDS of the wheels spins for ever if it deletes its participant just as it hears of another one. `start_ros`
therefore keeps the participant until Python is finalised, when all work is done and only the status is left to lose.
"""

import atexit
import ctypes
import functools
import struct
import time
from collections.abc import Callable
from typing import Any

_SECONDS = 5
_SIGEV_THREAD = 2


def ends_surely(main: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(main)
    def run(*arguments: Any) -> int:
        status = 1
        atexit.register(lambda: _exit_soon(status))  # runs after those that users' code registers later
        status = main(*arguments)
        return status

    return run


def _exit_soon(status: int) -> None:
    """By a timer of the C library, because the hang holds the GIL."""
    library, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    leave = ctypes.cast(ctypes.CDLL(None)._exit, ctypes.c_void_p).value
    event = struct.pack("liiP40x", status, 0, _SIGEV_THREAD, leave)
    library.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer))
    library.timer_settime(timer, 0, struct.pack("4l", 0, 0, _SECONDS, 0), None)
