"""The journals of earlier runs, to start a new one with."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import Spaces, same_angles
from ros_offpolicy.learner.storage.journal import Arrival, Journal


def count_demonstrations(runs: list[str]) -> int:
    count = 0
    for run in runs:
        with _open(run) as journal:
            count += journal.get("transitions", 0)
    return count


def read_demonstrations(run: str, spaces: Spaces) -> Iterator[Arrival]:
    with _open(run) as journal:
        theirs = journal.spaces()
        if reason := spaces.mismatch(theirs, "this run", run) if theirs else f"{run} holds no transitions":
            raise SettingsError(f"demonstrations.runs: {reason}")
        for name, angles in theirs.angles.items() if theirs else ():
            if not same_angles(angles, ours := spaces.angles.setdefault(name, angles)):
                raise SettingsError(
                    f"demonstrations.runs: the bins of '{name}' cover {angles[0]:.2f} to {angles[1]:.2f} rad in {run}, "
                    f"but {ours[0]:.2f} to {ours[1]:.2f} in this run"
                )
        yield from journal.read()


def _open(run: str) -> contextlib.closing[Journal]:
    return contextlib.closing(Journal(Path(run).expanduser() / "journal.db"))
