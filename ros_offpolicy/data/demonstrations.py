"""The journals of earlier runs, to start a new one with."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ros_offpolicy.core.algorithms import ALGORITHMS, misfit_of
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.loading import read_config
from ros_offpolicy.core.options import DEMONSTRATIONS
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces, same_angles
from ros_offpolicy.data.edits import read_edited
from ros_offpolicy.data.journal import Arrival, Journal


def count_demonstrations(runs: list[str]) -> int:
    count = 0
    for run in runs:
        with Journal.of_run(run) as journal:
            count += journal.get("transitions", 0)
    return count


def demonstrated_spaces(run: str, ours: Spaces) -> Spaces:
    with Journal.of_run(run) as journal:
        try:
            require_alike(ours, theirs := journal.spaces(), run)
        except SettingsError as error:
            raise SettingsError(f"demonstrations.runs: {error}") from error
    return theirs or ours


def read_demonstrations(run: str, spaces: Spaces) -> Iterator[Arrival]:
    demonstrated_spaces(run, spaces)
    with Journal.of_run(run) as journal:
        for arrival in read_edited(journal):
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


def chosen_by_data(settings: Settings) -> dict[str, Any]:
    """The defaults that follow from the run which these settings go on from, or from their demonstrations' spaces."""
    earlier = settings.run_dir if settings.resume else settings.initial_run()
    if earlier and (Path(earlier).expanduser() / "journal.db").is_file():
        with Journal.of_run(earlier) as journal:
            algorithm = journal.get("fixed_settings", {}).get("algorithm") if journal.last_policy() else None
        if algorithm in ALGORITHMS and settings.resume:  # release 0.1 left a `pretrain_updates` of 0 out
            stored = journal.path.with_name("config.yaml")
            pretrained = read_config(str(stored)).get("pretrain_updates", 0) if stored.is_file() else 0
            return (
                {"algorithm": algorithm, "pretrain_updates": pretrained}
                if settings.demonstrations.runs or settings.base_policy
                else {}
            )
        if algorithm in ALGORITHMS:
            return {"algorithm": algorithm}
    if not settings.demonstrations.runs:
        return {}
    with Journal.of_run(settings.demonstrations.runs[0]) as journal:
        spaces = journal.spaces()
    if spaces and spaces.discrete:
        return {"algorithm": "dqn"}
    zipped = settings.initial_policy and not settings.initial_run()
    return {"algorithm": "sac"} if zipped or (spaces and misfit_of(settings.algorithm, spaces)) else {}
