"""Telling this host from the others that discovery reaches."""

import errno
import functools
import hashlib
import os
import socket
import uuid
from pathlib import Path

_WITH_SOCKET = "s"
"""The ids of older releases, which have no such socket, have a hexadecimal digit here."""


@functools.cache
def host_id() -> str:
    """Equal for processes that share a kernel and a network stack. Host names repeat among cloned robots."""
    boot, network = Path("/proc/sys/kernel/random/boot_id").read_text(), os.stat("/proc/self/ns/net").st_ino
    return hashlib.sha256(f"{boot}/{network}".encode()).hexdigest()[:8]


def living_id() -> tuple[str, socket.socket]:
    """A new id that begins with the host's. It counts as ended once the socket is closed, however its process dies."""
    name, sign = f"{host_id()}{_WITH_SOCKET}{uuid.uuid4().hex[:7]}", socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    sign.bind(f"\0ros_offpolicy/{name}")
    return name, sign


def has_ended(name: str) -> bool:
    """For an id of this host."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return name[-8:-7] == _WITH_SOCKET and probe.connect_ex(f"\0ros_offpolicy/{name[:90]}") == errno.ECONNREFUSED
