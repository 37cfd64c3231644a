"""A user's code that fails on request, inside the acting process. Requests come through the pipe named in SABOTEUR."""

import ctypes
import os
import threading
import time
from pathlib import Path

PIPE = Path(os.environ["SABOTEUR"])
SECONDS = float(os.environ["SABOTEUR_SECONDS"])
_wanted = []


def observe(message):
    if _wanted:
        _begin(FAULTS[_wanted.pop()])
    return [0.0]


def _begin(fault):
    PIPE.with_suffix(".began").write_text(str(time.monotonic()))
    fault()
    PIPE.with_suffix(".ended").touch()


def sleep():
    time.sleep(SECONDS)


def loop():
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        pass


def hold_gil():
    ctypes.PyDLL(None).usleep(round(SECONDS * 1e6))


def fork():
    """A worker that keeps all of this process's sockets open."""
    if not os.fork():
        time.sleep(SECONDS + 5)
        os._exit(0)


def flood():
    for _ in range(200):
        print("x" * 1000)


FAULTS = {fault.__name__: fault for fault in (sleep, loop, hold_gil, fork, flood)} | {"raise": lambda: 1 / 0}


def _listen():
    with os.fdopen(os.open(PIPE, os.O_RDWR)) as requests:
        for name in map(str.strip, requests):
            _begin(FAULTS[name]) if name in ("hold_gil", "fork") else _wanted.append(name)


threading.Thread(target=_listen, daemon=True).start()
