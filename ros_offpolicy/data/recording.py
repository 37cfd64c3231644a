"""A deployment's attempts, stored as a run. A thread of its own writes them, so that no step waits for the disk."""

import contextlib
import queue
import threading
import uuid
from concurrent.futures import Future
from pathlib import Path

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.folder import RunFolder
from ros_offpolicy.data.importing.new_run import NewRun
from ros_offpolicy.data.journal import Journal

OUTCOME = "recorded"
_OF_THE_TASK = ("env", "env_kwargs", "encoder", "keep_frames", "success", "lossless_frames", "same_task_despite")


class Recording:
    """A folder that holds earlier attempts at the same task gets these too."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        self._robot, self._spaces = settings.robot or "robot_0", spaces
        self._records: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._opened, self._ended = Future[None](), Future[None]()
        threading.Thread(target=self._work, args=[_of_the_task(settings)], name="recording", daemon=True).start()
        self._opened.result()

    def add(self, record: bytes) -> None:
        """Raises the Failure of an earlier write."""
        if self._ended.done():
            self._ended.result()
        self._records.put(record)

    def close(self) -> None:
        self._records.put(None)
        self._ended.result()

    def _work(self, settings: Settings) -> None:
        try:
            folder = RunFolder(settings)
            with contextlib.closing(folder.open()) as journal, contextlib.ExitStack() as cleanup:
                cleanup.callback(folder.release)
                if reason := (known := journal.spaces()) and known.mismatch(
                    self._spaces, str(folder.path), "this robot"
                ):
                    raise SettingsError(f"record_dir: {reason}")
                with journal.transaction():
                    journal.set(OUTCOME, True)
                folder.write_config(without={"algorithm"})
                run, session = NewRun(journal, folder.path, settings.lossless_frames), uuid.uuid4().hex[:16]
                folder.write_summary(journal, 0, 0, OUTCOME, expected=[])
                self._opened.set_result(None)
                while (records := self._take()) and records[0]:
                    run.add(self._robot, session, self._spaces, [record for record in records if record])
                    if not records[-1]:
                        break
                folder.write_summary(journal, 0, 0, OUTCOME, expected=[])
            self._ended.set_result(None)
        except Exception as error:
            failure = error if isinstance(error, Failure) else Failure(f"cannot record in {settings.run_dir}: {error}")
            (self._ended if self._opened.done() else self._opened).set_exception(failure)

    def _take(self) -> list[bytes | None]:
        """All that are waiting, up to the None that ends them."""
        records = [self._records.get()]
        while records[-1] and not self._records.empty():
            records.append(self._records.get())
        return records


def _of_the_task(settings: Settings) -> Settings:
    """Without those of the training run that a deployment's settings come from."""
    options, folder = settings.options(settings.robot), Path(settings.record_dir or "").expanduser()
    if (folder / "journal.db").is_file():
        with Journal.of_run(folder) as journal:
            if not journal.get(OUTCOME):
                raise SettingsError(f"record_dir: {folder} holds a run that is no record of attempts; choose another")
    values = settings.model_dump(include=set(_OF_THE_TASK), exclude_none=True)
    values |= {"env": options.env, "env_kwargs": settings.env_kwargs_of(settings.robot), "run_dir": str(folder)}
    values["hyperparameters"] = settings.hyperparameters.model_dump(include={"env_wrapper"}, exclude_none=True)
    if options.topic_namespace is not None:
        values["topic_namespace"] = f"/{options.topic_namespace}"
    return Settings(**values, resume=(folder / "journal.db").is_file())
