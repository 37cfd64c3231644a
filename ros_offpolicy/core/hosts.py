"""Telling this host from the others that discovery reaches."""

import functools
import hashlib
import os
from pathlib import Path


@functools.cache
def host_id() -> str:
    """Equal for processes that share a kernel and a network stack. Host names repeat among cloned robots."""
    boot, network = Path("/proc/sys/kernel/random/boot_id").read_text(), os.stat("/proc/self/ns/net").st_ino
    return hashlib.sha256(f"{boot}/{network}".encode()).hexdigest()[:8]
