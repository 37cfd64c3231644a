"""The journals of earlier runs, to start a new one with."""

from collections.abc import Iterator

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.options import DEMONSTRATIONS
from ros_offpolicy.core.spaces import Spaces, same_angles
from ros_offpolicy.data.episodes import Episode
from ros_offpolicy.data.journal import Arrival, Journal


def count_demonstrations(runs: list[str]) -> int:
    count = 0
    for run in runs:
        with Journal.of_run(run) as journal:
            count += journal.get("transitions", 0)
    return count


def read_demonstrations(run: str, spaces: Spaces) -> Iterator[Arrival]:
    with Journal.of_run(run) as journal:
        try:
            require_alike(spaces, journal.spaces(), run)
        except SettingsError as error:
            raise SettingsError(f"demonstrations.runs: {error}") from error
        for arrival in journal.read():
            yield arrival._replace(robot=DEMONSTRATIONS, session=(run, arrival.session))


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


def best_episodes(episodes: list[Episode]) -> list[Episode]:
    """Those worth imitating: the successes; or with none, those in the upper half of the range of returns."""
    episodes = [episode for episode in episodes if not episode.evaluation]
    totals = [episode.total_reward for episode in episodes] or [0]
    middle, successes = (min(totals) + max(totals)) / 2, [episode for episode in episodes if episode.success]
    return successes or [episode for episode in episodes if episode.total_reward >= middle]
