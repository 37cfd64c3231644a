"""The acting process's end: starting a guard, talking to it, and noticing its end."""

import contextlib
import ctypes
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgpack

from ros_offpolicy.ros.distributions import profile_for_guard
from ros_offpolicy.ros.guard.channel import DYING, FROZEN, Process, Setup, Shared

_POLL_SECONDS = 0.05
_STUCK_POLLS = 100
"""Polls, not seconds, so that a pause of the whole machine does not count."""
_EXIT_SECONDS = 3.0


class GuardClient:
    """`hear` gets the guard's messages on a thread of its own, and last `("died", why)` unless it ended well."""

    def __init__(self, setup: Setup, domain: int, hear: Callable[..., None]) -> None:
        self._hear, self._sent, self._closing = hear, 0, False
        self._channel, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  A file never blocks its writer, as a terminal can.
        with theirs, tempfile.TemporaryFile(dir="/dev/shm") as memory:
            memory.truncate(ctypes.sizeof(Shared))
            self.shared = Shared.of(memory.fileno())
            descriptors = {"channel": theirs.fileno(), "shared": memory.fileno()}
            # Message packages may have been found through a changed `sys.path`.
            path = [entry for entry in sys.path if isinstance(entry, str) and entry not in ("", os.getcwd())]
            variables = {"PYTHONPATH": os.pathsep.join(path), "ROS_DOMAIN_ID": str(domain), "OPENBLAS_NUM_THREADS": "1"}
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    str(Path(__file__).with_name("__main__.py")),
                    json.dumps({"setup": setup, "parent": os.getpid(), **descriptors}),
                ],
                env={**os.environ, **profile_for_guard(), **variables},
                pass_fds=list(descriptors.values()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C, Ctrl-Z and hang-up
            )
        self._thread = threading.Thread(target=self._listen, name="guard", daemon=True)
        self._thread.start()

    def send(self, *message: Any) -> None:
        """One thread at a time."""
        self._sent += 1
        with contextlib.suppress(OSError):  # `_listen` reports its death
            self._channel.sendall(msgpack.packb(message), socket.MSG_NOSIGNAL)

    def caught_up(self) -> bool:
        return self.shared.handled >= self._sent

    def close(self) -> None:
        """A guard that is still cancelling a goal after a moment is left to end by itself."""
        self._closing = True
        if not self.shared.turns:
            self._process.kill()  # it has commanded nothing
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        self._thread.join(_EXIT_SECONDS)

    def _listen(self) -> None:
        unpacker, turns, stuck, state = msgpack.Unpacker(), 0, 0, ""
        process = Process(self._process.pid)
        while state != FROZEN:
            if select.select([self._channel], [], [], 0 if state else _POLL_SECONDS)[0]:
                try:
                    unpacker.feed(data := self._channel.recv(2**16))
                except ConnectionResetError:
                    break
                if not data:
                    break
                for message in unpacker:
                    self._hear(*message)
            elif state == DYING:
                break
            stuck, turns = (stuck + 1) * (0 < turns == self.shared.turns), self.shared.turns
            state = FROZEN if stuck > _STUCK_POLLS else process.state()
        if why := "it stopped running" * (state == FROZEN):
            self._process.kill()  # or it might wake up and send an old command
        if not self._closing or (self.shared.turns and not self.caught_up()):
            self._errors.seek(0)
            self._hear("died", why or self._errors.read().decode(errors="replace").strip().rpartition("\n")[2])
        self._process.wait()
        process.close()
        self._channel.close()
        self._errors.close()
