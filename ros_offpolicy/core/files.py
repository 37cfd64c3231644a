"""Stored files: where a host's own go, which formats open, and writing one so that no crash leaves half of it."""

import contextlib
import os
from pathlib import Path

from ros_offpolicy.core.errors import Failure, SettingsError

POLICY_FORMAT = 1


def ros_home() -> Path:
    return Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser() / "ros_offpolicy"


def refuse_newer(path: Path, found: int, known: int) -> None:
    if found > known:
        raise SettingsError(f"{path} has format {found}, and this release reads {known}; upgrade ros_offpolicy")


def write_atomically(path: Path, content: bytes) -> None:
    """Whoever reads `path`, after whatever crash, finds the old content or the new."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise Failure(f"cannot write {path}: {error.strerror}") from error
