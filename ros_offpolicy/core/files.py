"""Stored files: where a host's own go, which formats open, and writing one so that no crash leaves half of it."""

import contextlib
import os
import re
from pathlib import Path

from ros_offpolicy.core.errors import Failure, SettingsError

POLICY_FORMAT = 4
"""A policy is written in the lowest format that holds it; docs/formats.md says what each adds."""
_MOUNTS = Path("/proc/self/mounts")
_NETWORKED = re.compile(r"nfs4?|cifs|smb\w*|afs|ceph|lustre|gpfs|beegfs|(fuse\.)?(sshfs|glusterfs|rclone|s3fs|gcsfuse)")


def ros_home() -> Path:
    return Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser() / "ros_offpolicy"


def require_local_disk(path: Path, setting: str) -> None:
    """SQLite's write-ahead log needs shared memory and locks, which network file systems do not keep right."""
    lines = _MOUNTS.read_text(errors="replace").splitlines() if _MOUNTS.exists() else []
    kinds = {Path(place.replace("\\040", " ")): kind for _, place, kind, *_ in map(str.split, lines)}
    path = path.expanduser().resolve()
    kind = next((kinds[place] for place in (path, *path.parents) if place in kinds), "")
    if _NETWORKED.fullmatch(kind):
        raise SettingsError(
            f"{setting}: {path} is on a network file system ({kind}), where its database can be corrupted; "
            f"set {setting} to a folder on a local disk, and move there what this one holds"
        )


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
