"""The journals of earlier runs, to start a new one with."""

from collections.abc import Iterator
from pathlib import Path

from ros_offpolicy.core.algorithms import APPRENTICE, accepting, misfit_of
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.options import DEMONSTRATIONS
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces, same_angles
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


def algorithm_for(settings: Settings) -> str:
    """For settings with demonstrations that name none: the apprentice, unless they rule it out."""
    given, earlier = settings.hyperparameters, settings.run_dir if settings.resume else settings.initial_run()
    if earlier and (Path(earlier).expanduser() / "journal.db").is_file():
        with Journal.of_run(earlier) as journal:
            if journal.last_policy():  # its networks are taken over
                return APPRENTICE if journal.get("fixed_settings")["algorithm"] == APPRENTICE else settings.algorithm
    with Journal.of_run(settings.demonstrations.runs[0]) as journal:
        spaces = journal.spaces()
    if spaces and spaces.discrete:
        return "dqn"
    needs_sac = (
        any(APPRENTICE not in accepting(key) for key in given.model_dump(exclude_defaults=True))
        or (given.policy_kwargs or {}).keys() - {"net_arch", "n_critics"}
        or given.replay_buffer_class
        or given.policy == "CnnPolicy"
        or (spaces and misfit_of(APPRENTICE, spaces))
    )
    return (
        APPRENTICE if settings.pretrain_updates and not (needs_sac or settings.initial_policy) else settings.algorithm
    )
