"""A run's folder for transitions that come from elsewhere. It appears whole, or not at all."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.folder import RunFolder
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.data.storing import Store

BATCH_BYTES = 4 * 2**20


class NewRun:
    def __init__(self, journal: Journal, scratch: Path, lossless_frames: bool) -> None:
        self.store, self.scratch, self._journal = Store(journal, lossless_frames), scratch, journal
        self.summary: dict[str, Any] = {}
        """Once it is finished."""

    def add(self, robot: str, session: str, spaces: Spaces, records: list[bytes]) -> None:
        first = self.store.session(robot, session).next_sequence
        self.store.accept(robot, wire.Batch(session=session, first=first, records=records))
        with self._journal.transaction():
            self._journal.set("spaces", spaces.describe())
            self.store.write(spaces)


@contextlib.contextmanager
def new_run(settings: Settings, run_dir: Path) -> Iterator[NewRun]:
    try:
        if run_dir.exists() and any(run_dir.iterdir()):
            raise SettingsError(f"{run_dir} is not empty; choose another run_dir")
        run_dir.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(".partial", f".{run_dir.name}.", run_dir.parent))
    except OSError as error:
        raise SettingsError(f"run_dir: cannot use {run_dir}: {error.strerror}") from error
    partial = settings.model_copy(update={"run_dir": str(scratch / "run"), "resume": False})
    try:
        folder = RunFolder(partial)
        partial.run_dir = str(run_dir)  # for config.yaml
        with contextlib.closing(folder.open()) as journal, contextlib.ExitStack() as cleanup:
            cleanup.callback(folder.release)
            # Nothing has trained here, so a run that starts from these settings chooses for itself.
            folder.write_config(without={"algorithm"} - settings.model_fields_set)
            yield (run := NewRun(journal, scratch, settings.lossless_frames))
            run.summary = folder.write_summary(journal, 0, 0, "imported", expected=[])
        folder.path.replace(run_dir.resolve())
    except Failure as error:
        if not str(error).startswith(f"cannot write {scratch}"):
            raise
        # The journal's advice is for a learner, whose robots keep what was not stored.
        room = "Raise journal_limit_mb, free some space" if settings.journal_limit_mb else "Free some space"
        raise Failure(
            f"cannot write {run_dir}: {error.__cause__}. Nothing was kept. {room}, or choose another run_dir"
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
