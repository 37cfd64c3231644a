"""The journals of earlier runs, to start a new one with."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ros_offpolicy.core.algorithms import ALGORITHMS, learns_to_see, misfit_of
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.core.loading import read_config
from ros_offpolicy.core.log import log
from ros_offpolicy.core.options import DEMONSTRATIONS
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces, same_angles
from ros_offpolicy.data.corrections import Corrections
from ros_offpolicy.data.edits import read_edited
from ros_offpolicy.data.episodes import make_listing
from ros_offpolicy.data.journal import Arrival, Journal


class Copy:
    """A run's own copy of one of its `demonstrations.runs`. It follows the original for as long as that is there."""

    def __init__(self, settings: Settings, run: str) -> None:
        self._folder = folder = _place_of_copy(settings, run)
        held, origin = _identity(folder), folder / "origin"
        self._original = Path(run).expanduser().resolve()
        if held and _identity(self._original)[:1] != held[:1]:  # a relative path means another folder elsewhere
            self._original = Path(os.fsdecode(origin.read_bytes()))
        there, self._run = _identity(self._original), run
        if held and there[:1] != held[:1]:
            log.info(f"{run} has been moved or replaced, so the run learns from its own copy of it")
        elif there != held:
            self._copy()
        self._id, self._edits = _identity(folder)[:1], b""
        self._follow_edits()
        self._corrections = Corrections(folder)

    def corrected(self) -> list[Arrival]:
        self._follow_edits()
        return [as_demonstration(arrival, self._run) for arrival in self._corrections.take()]

    def _copy(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / "origin", os.fsencode(self._original))
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(self._original / "config.yaml", self._folder / "config.yaml")
        with Journal.of_run(self._original) as original, contextlib.closing(original.copy(self._folder)) as journal:
            make_listing(journal)

    def _follow_edits(self) -> None:
        with contextlib.suppress(OSError):
            edits = (self._original / "edits.jsonl").read_bytes()
            if edits != self._edits and _identity(self._original)[:1] == self._id:
                write_atomically(self._folder / "edits.jsonl", edits)
            self._edits = edits


def _place_of_copy(settings: Settings, run: str) -> Path:
    name = hashlib.sha256(os.fsencode(os.path.normpath(run))).hexdigest()[:12]
    return Path(settings.run_dir or "").expanduser() / "demonstrations" / name


def _identity(folder: Path) -> tuple[Any, ...]:
    """Its run's id and its last record's, or nothing."""
    with contextlib.suppress(Failure), Journal.of_run(folder) as journal:
        return (journal.get("run"), journal.last_id()) if journal.last_id() else ()
    return ()


def located(settings: Settings) -> dict[str, str]:
    """Where each of `demonstrations.runs` is read: in the run's own copy, once it has one."""
    copies = {run: _place_of_copy(settings, run) for run in settings.demonstrations.runs}
    return {run: str(copy) if settings.run_dir and _identity(copy) else run for run, copy in copies.items()}


def as_demonstration(arrival: Arrival, run: str) -> Arrival:
    return arrival._replace(robot=DEMONSTRATIONS, session=(run, arrival.session))


def count_demonstrations(settings: Settings) -> int:
    count = 0
    for run in located(settings).values():
        with Journal.of_run(run) as journal:
            count += journal.get("transitions", 0)
    return count


def demonstrated_spaces(run: str, folder: str, ours: Spaces) -> Spaces:
    with Journal.of_run(folder) as journal:
        try:
            require_alike(ours, theirs := journal.spaces(), run)
        except SettingsError as error:
            raise SettingsError(f"demonstrations.runs: {error}") from error
    return theirs or ours


def read_demonstrations(run: str, folder: str) -> Iterator[Arrival]:
    with Journal.of_run(folder) as journal:
        yield from (as_demonstration(arrival, run) for arrival in read_edited(journal, images=False))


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
            values = read_config(str(stored)) if stored.is_file() else {}
            taught = {
                "demonstrations.runs": values.get("demonstrations", {}).get("runs"),
                "base_policy": values.get("base_policy"),
            }
            taught = {key: value for key, value in taught.items() if value}
            teaches = taught or settings.demonstrations.runs or settings.base_policy
            return (
                taught | {"algorithm": algorithm, "pretrain_updates": values.get("pretrain_updates", 0)}
                if teaches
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
    misfit = spaces and misfit_of(settings.algorithm, spaces, learns_to_see(settings, spaces))
    return {"algorithm": "sac"} if zipped or misfit else {}
