"""Errors that name a file from elsewhere, and the cause."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ros_offpolicy.core.errors import Failure, SettingsError


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    """Names the file in whatever its library raises."""
    try:
        with file.open("rb") as opened:
            start = opened.read(32)
        if start.startswith(b"version https://git-lfs"):
            raise SettingsError(f"{file} is only a Git LFS pointer; fetch the file itself with `git lfs pull`")
        if not start:
            raise ValueError("it is empty")
        yield
    except Failure:
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        raise SettingsError(f"cannot read {file}: {cause}") from error
