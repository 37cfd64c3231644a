"""The journals of earlier runs, to start a new one with."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import Spaces, same_angles
from ros_offpolicy.data.journal import Arrival, Journal


def count_demonstrations(runs: list[str]) -> int:
    count = 0
    for run in runs:
        with _open(run) as journal:
            count += journal.get("transitions", 0)
    return count


def read_demonstrations(run: str, spaces: Spaces) -> Iterator[Arrival]:
    with _open(run) as journal:
        try:
            require_alike(spaces, journal.spaces(), run)
        except SettingsError as error:
            raise SettingsError(f"demonstrations.runs: {error}") from error
        yield from journal.read()


def require_alike(spaces: Spaces, theirs: Spaces | None, run: str) -> None:
    """Where this run's lidars have no angles yet, they get the other's."""
    if reason := spaces.mismatch(theirs, "this run", run) if theirs else f"{run} holds no transitions":
        raise SettingsError(reason)
    for name, angles in theirs.angles.items() if theirs else ():
        if not same_angles(angles, ours := spaces.angles.setdefault(name, angles)):
            raise SettingsError(
                f"the bins of '{name}' cover {angles[0]:.2f} to {angles[1]:.2f} rad in {run}, "
                f"but {ours[0]:.2f} to {ours[1]:.2f} in this run"
            )


def best_episodes(runs: list[str]) -> list[tuple[tuple[str, int], int, int]]:
    """Those worth imitating: the successes; or with none, those in the upper half of the range of returns."""
    episodes: list[Any] = []
    for run in runs:
        with _open(run) as journal:
            rows = journal.query("SELECT session, agent, episode, success, total_reward FROM episodes")
            episodes += [(((run, session), agent, number), *rest) for session, agent, number, *rest in rows]
    totals = [total for *_, total in episodes] or [0]
    middle, successes = (min(totals) + max(totals)) / 2, [key for key, success, _ in episodes if success]
    return successes or [key for key, _, total in episodes if total >= middle]


def _open(run: str) -> contextlib.closing[Journal]:
    return contextlib.closing(Journal(Path(run).expanduser() / "journal.db"))
