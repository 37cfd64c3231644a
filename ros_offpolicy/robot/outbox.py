"""A robot's transitions that the learner has not acknowledged yet, in a file that outlives the process."""

import hashlib
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.files import refuse_newer, ros_home
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.transition import record_type
from ros_offpolicy.core.wire import Batch

FORMAT = 1
_BATCH_BYTES = 256 * 1024
_SCHEMA = f"""
BEGIN;
CREATE TABLE records (id INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT, sequence INTEGER, record BLOB,
                      UNIQUE (session, sequence));
CREATE TABLE dropped (session TEXT PRIMARY KEY, count INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def outbox_folder(folder: str | None) -> Path:
    return Path(folder).expanduser() if folder else ros_home() / "outbox"


def outbox_path(folder: str | None, run: str, robot: str) -> Path:
    """One file for each run and robot, so that nothing is ever delivered into another run."""
    return outbox_folder(folder) / f"{hashlib.sha256(f'{run}/{robot}'.encode()).hexdigest()[:24]}.db"


def require_room(limit_mb: float, spaces: Spaces) -> None:
    if (size := record_type(spaces).itemsize) > limit_mb * 1e6:
        raise SettingsError(f"outbox_limit_mb is {limit_mb:g}, but one transition takes {size / 1e6:g} MB; raise it")


def explain(error: Exception, path: Path) -> Failure:
    """SQLite raises OperationalError for the disk's faults, and for a table that is not there."""
    if isinstance(error, OSError | sqlite3.OperationalError) and "no such" not in str(error):
        return Failure(f"cannot write the outbox {path}: {error}; free some space, or set outbox_dir")
    return SettingsError(
        f"the outbox {path} is damaged ({error}). Move it and its -wal file away, and start the robot again; "
        "only what it had not yet delivered is in them"
    )


class Outbox:
    """With `durable`, what was added survives a power cut too, not only a crash of the process."""

    def __init__(self, path: Path, session: str, limit_bytes: float, durable: bool) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._session = session
        self._limit = limit_bytes
        self._next = 0
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = {'FULL' if durable else 'NORMAL'};")
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        refuse_newer(path, version, FORMAT)
        if version == 0:
            self._db.executescript(_SCHEMA)
        self.count, self._bytes = self._db.execute("SELECT count(*), total(length(record)) FROM records").fetchone()
        self.dropped: dict[str, int] = dict(self._db.execute("SELECT session, count FROM dropped"))

    def add(self, records: Sequence[bytes]) -> None:
        """Number and store the records. Those that do not fit are counted as dropped."""
        rows = []
        for record in records:
            if self._bytes + len(record) <= self._limit:
                rows.append((self._session, self._next, record))
                self._next += 1
                self._bytes += len(record)
        with self._db:
            self._db.executemany("INSERT INTO records (session, sequence, record) VALUES (?, ?, ?)", rows)
            if lost := len(records) - len(rows):
                self.dropped[self._session] = self.dropped.get(self._session, 0) + lost
                self._db.execute("REPLACE INTO dropped VALUES (?, ?)", (self._session, self.dropped[self._session]))
        self.count += len(rows)

    def fills_a_batch(self) -> bool:
        return self._bytes >= _BATCH_BYTES

    def batch_after(self, position: int) -> tuple[Batch, int] | None:
        """The next consecutive records after `position`, and the position of their last."""
        rows = self._db.execute(
            "SELECT id, session, sequence, record FROM records WHERE id > ? ORDER BY id", (position,)
        )
        batch, size = None, 0
        for row, session, sequence, record in rows:
            batch = batch or Batch(session=session, first=sequence, records=[])
            if session != batch.session or size >= _BATCH_BYTES:
                break
            batch.records.append(record)
            position, size = row, size + len(record)
        rows.close()
        if batch is None:
            return None
        batch.oldest = self._db.execute(
            "SELECT min(sequence) FROM records WHERE session = ?", (batch.session,)
        ).fetchone()[0]
        return batch, position

    def acknowledge(self, session: str, below: int) -> int:
        """Forget the session's records with a lower number. Returns how many there were."""
        where = "FROM records WHERE session = ? AND sequence < ?"
        count, size = self._db.execute(f"SELECT count(*), total(length(record)) {where}", (session, below)).fetchone()
        if count:
            with self._db:
                self._db.execute(f"DELETE {where}", (session, below))
            self.count -= count
            self._bytes -= size
        return count

    def close(self, remove_if_empty: bool = False) -> None:
        self._db.close()
        if remove_if_empty and self.count == 0:
            self.path.unlink(missing_ok=True)
