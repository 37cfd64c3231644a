"""What the acting process and its guard share. They also exchange `[method, *arguments]` in MessagePack on a socket."""

import ctypes
import mmap
import os
import signal
from typing import NamedTuple

# Why the guard stopped the robot by itself. The first three are also its services.
STOP, DISARM, PAUSE, BUTTON, HUNG, FROZEN = "stop", "disarm", "pause", "button", "hung", "frozen"
DYING = "dying"
_PF_EXITING, _PF_SIGNALED = 0x4, 0x400


class Setup(NamedTuple):
    namespace: str
    owner: str
    """The acting process, in words for whoever else wants its topics."""
    token: str
    """The same for all its environments, and for no other process anywhere."""
    prefix: str
    """Of its services."""
    emergency_topics: list[str]
    clock_topic: str | None
    command_timeout: float | None
    services: list[str]


class Shared(ctypes.Structure):
    """In memory that both map. Writing it wakes nobody, and it can be read while the writer is frozen."""

    _fields_ = (
        ("pulse", ctypes.c_double),  # when the acting code last showed life; infinity while it may take its time
        ("turns", ctypes.c_int64),  # of the guard's loop
        ("handled", ctypes.c_int64),  # the messages that the guard has carried out
        ("epoch", ctypes.c_int64),  # the times that it stopped the robot by itself
        ("listeners", ctypes.c_int64),  # the subscriptions that its publishers have matched
        ("informed", ctypes.c_bool),  # those know of it, and it has heard the clock and the joints that its stops need
    )

    @classmethod
    def of(cls, descriptor: int) -> "Shared":
        return cls.from_buffer(mmap.mmap(descriptor, ctypes.sizeof(cls)))


class Process:
    def __init__(self, pid: int) -> None:
        self._stat = open(f"/proc/{pid}/task/{pid}/stat", "rb", buffering=0)  # noqa: SIM115  It is read 100 times a second.

    def state(self) -> str:
        """FROZEN by SIGSTOP, Ctrl-Z or a debugger; DYING; or nothing.

        A killed process closes its sockets only once each of its threads has had the CPU, and its memory is freed.
        """
        try:
            values = os.pread(self._stat.fileno(), 1024, 0).rpartition(b") ")[2].split()
        except ProcessLookupError:
            return DYING
        state, flags, pending = values[0], int(values[6]), int(values[28])
        if flags & (_PF_EXITING | _PF_SIGNALED) or pending >> (signal.SIGKILL - 1) & 1:
            return DYING
        return FROZEN if state in (b"T", b"t") else ""

    def close(self) -> None:
        self._stat.close()
