"""`journal.db`: every transition, episode, policy and evaluation of a run."""

import contextlib
import itertools
import json
import os
import sqlite3
import struct
import zlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.files import refuse_newer
from ros_offpolicy.core.spaces import Spaces, channel_axis
from ros_offpolicy.core.transition import HEADER_TYPE, SIDES, Transitions, record_type
from ros_offpolicy.data.codec import compress, decompress
from ros_offpolicy.data.pictures import Pictures, planes_of
from ros_offpolicy.data.stacked import Stacked

FORMAT = 4
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE sessions (id INTEGER PRIMARY KEY, robot TEXT, key TEXT, clock_offset REAL, next_sequence INTEGER,
                       transitions INTEGER, episodes INTEGER, dropped INTEGER, lost INTEGER, rejected INTEGER);
CREATE TABLE transitions (id INTEGER PRIMARY KEY, session INTEGER, sequence INTEGER, time REAL, record BLOB,
                          UNIQUE (session, sequence));
CREATE TABLE episodes (session INTEGER, agent INTEGER, episode INTEGER, time REAL, transitions INTEGER, steps INTEGER,
                       total_reward REAL, success INTEGER, policy INTEGER, evaluation INTEGER);
CREATE TABLE policies (version INTEGER PRIMARY KEY, time REAL, transitions INTEGER, updates INTEGER);
CREATE TABLE evaluations (policy INTEGER, time REAL, transitions INTEGER, mean_return REAL, passed INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_CHUNK_BYTES = 8 * 2**20


@dataclass
class Session:
    """One process start of one robot. The robot counts `dropped`; `lost` is what it no longer had when asked."""

    id: int
    robot: str
    key: str
    clock_offset: float = 0.0
    next_sequence: int = 0
    transitions: int = 0
    episodes: int = 0
    dropped: int = 0
    lost: int = 0
    rejected: int = 0


def totals(sessions: Iterable[Session], expected: Iterable[str]) -> dict[str, dict[str, int]]:
    """Each robot's counts over all its starts, with zeros for an expected one that has not started."""
    robots: dict[str, list[Session]] = {name: [] for name in expected}
    for session in sessions:
        robots.setdefault(session.robot, []).append(session)
    return {
        name: {
            "transitions": sum(session.transitions for session in starts),
            "episodes": sum(session.episodes for session in starts),
            "dropped": sum(session.dropped + session.lost for session in starts),
            "rejected": sum(session.rejected for session in starts),
        }
        for name, starts in robots.items()
    }


class Arrival(NamedTuple):
    """Stored transitions of one session, in order, with their row ids and the run's time at which each ended."""

    robot: str
    session: Hashable
    transitions: Transitions
    ids: np.ndarray
    times: np.ndarray

    def select(self, mask: np.ndarray) -> "Arrival":
        times = self.times if self.times is None else self.times[mask]
        return self._replace(transitions=self.transitions.select(mask), ids=self.ids[mask], times=times)


class Journal:
    """A connection to a journal, for one thread at a time."""

    def __init__(self, path: Path, writable: bool = False, limit_bytes: float | None = None) -> None:
        self.path, self._writable, self._limited = path, writable, limit_bytes is not None
        if not writable and not path.is_file():
            raise SettingsError(f"{path.parent} holds no run: there is no {path.name} in it")
        with self._errors():
            uri = f"{path.resolve().as_uri()}?mode={'rwc' if writable else 'ro'}"
            self._db = sqlite3.connect(uri, uri=True, check_same_thread=False)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            refuse_newer(path, version, FORMAT)
            if writable:
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
                if version == 0:
                    self._db.executescript(_SCHEMA)
                if limit_bytes is not None:
                    page = self._db.execute("PRAGMA page_size").fetchone()[0]
                    self._db.execute(f"PRAGMA max_page_count = {int(limit_bytes // page) + 1}")
        self._blank = version == 0 and not writable
        self._pictures: Pictures | None = None

    @classmethod
    def of_run(cls, run_dir: str | os.PathLike[str]) -> contextlib.closing["Journal"]:
        """For reading, in a `with`."""
        return contextlib.closing(cls(Path(run_dir).expanduser() / "journal.db"))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """What is written inside is on disk afterwards, or none of it is."""
        with self._errors(), self._db:
            yield

    def query(self, sql: str, *values: Any) -> list[Any]:
        with self._errors():
            return [] if self._blank else self._db.execute(sql, values).fetchall()

    def insert(self, table: str, rows: Iterable[tuple[Any, ...]], replace: bool = False) -> None:
        if rows := list(rows):
            self._db.executemany(
                f"{'REPLACE' if replace else 'INSERT'} INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows
            )

    def get(self, key: str, default: Any = None) -> Any:
        rows = self.query("SELECT value FROM meta WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else default

    def set(self, key: str, value: Any) -> None:
        self._db.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def spaces(self) -> Spaces | None:
        if self._format() < 3 and (stacked := self.stacked()):
            return stacked.view.spaces
        description = self.get("spaces")
        return Spaces.parse(description) if description else None

    def stacked(self) -> Stacked | None:
        """If it has records that hold a whole `frame_stack`."""
        stacked = self._stacked()
        return Stacked.parse(*stacked) if stacked else None

    def upgrade(self) -> None:
        """Inside a transaction, before anything is added. No record is rewritten."""
        if self._format() < 3 and (spaces := self.spaces()):
            self.set("stacked", self._stacked())
            self.set("spaces", spaces.describe())
        self.query(f"PRAGMA user_version = {FORMAT}")

    def copy(self, folder: Path) -> "Journal":
        """As it is at this moment, even while it is being written. The copy is open for writing."""
        copy = Journal(folder / self.path.name, writable=True)
        with copy._errors():
            self._db.backup(copy._db)
        return copy

    def sessions(self) -> list[Session]:
        return [Session(*row) for row in self.query("SELECT * FROM sessions ORDER BY id")]

    def save_sessions(self, sessions: Iterable[Session]) -> None:
        self._db.executemany("REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", map(astuple, sessions))

    def last_id(self) -> int:
        return self._largest("SELECT max(id) FROM transitions")

    def last_policy(self) -> int:
        return self._largest("SELECT max(version) FROM policies")

    def pack(self, spaces: Spaces, transitions: Transitions, lossless: bool) -> Transitions:
        """Store the images of the next transitions, and give those with the frames' ids."""

        def store(planes: np.ndarray) -> int:
            return self._db.execute("INSERT INTO frames VALUES (NULL, ?)", (compress(planes, lossless),)).lastrowid or 0

        if self._pictures is None:
            self._pictures = Pictures(spaces)
            if self._pictures.counts and not self.get("frames"):
                self.set("frames", {"after": self.last_id(), "stack": 1})  # earlier records stay as they are
                self.query("CREATE TABLE IF NOT EXISTS frames (id INTEGER PRIMARY KEY, pixels BLOB)")
        return self._pictures.pack(transitions, store) if self._pictures.counts else transitions

    def with_images(self, transitions: Transitions, spaces: Spaces) -> Transitions:
        """Those that were read without."""
        pictures = Pictures(spaces)
        return pictures.unpack(transitions, self._frame) if pictures.counts else transitions

    def image(self, key: str, number: int, space: Any) -> np.ndarray:
        """The frame with that id, which that part of an observation gave."""
        return np.moveaxis(self._frame(key, number, planes_of(space.low, space).shape), 0, channel_axis(space))

    def read(
        self, until: int | None = None, after: int = 0, stacks: bool = False, images: bool = True
    ) -> Iterator[Arrival]:
        """The stored transitions with ids above `after` and up to `until`, in the order in which they were stored.

        With `stacks`, those that hold a whole `frame_stack` are left so. Without `images`, each is its frame's id.
        """
        yield from self._read(after, self.last_id() if until is None else until, stacks, images)

    def read_episode(
        self, key: tuple[Any, int, int], first: int, last: int, images: bool = True, step: int | None = None
    ) -> Arrival:
        """The records of one session, agent and episode between those ids."""
        start = struct.pack("<II", *key[1:]) + (b"" if step is None else struct.pack("<I", step))
        where = f"AND +session = ? AND substr(record, 1, {len(start)}) = ?", key[0], start
        parts = list(self._read(first - 1, last, False, images, where))
        starts = np.cumsum([0, *(len(part.ids) for part in parts)]).tolist()
        ticks = {
            at + i: own for at, part in zip(starts, parts, strict=False) for i, own in part.transitions.ticks.items()
        }
        ids, times = (np.concatenate(column) for column in zip(*(part[3:] for part in parts), strict=True))
        rows = np.concatenate([part.transitions.rows for part in parts])
        return parts[0]._replace(transitions=Transitions(rows, ticks), ids=ids, times=times)

    def headers(self, until: int | None = None) -> tuple[np.ndarray, ...]:
        """Each transition's id, session, time and header."""
        kinds = np.dtype([("id", int), ("session", int), ("time", float), ("header", f"V{HEADER_TYPE.itemsize}")])
        sql = f"SELECT id, session, time, substr(record, 1, {HEADER_TYPE.itemsize}) FROM transitions WHERE id <= ?"
        with self._errors():
            rows = np.fromiter(() if self._blank else self._db.execute(sql, [until or self.last_id()]), kinds)
        return rows["id"], rows["session"], rows["time"], rows["header"].view(HEADER_TYPE)

    def close(self) -> None:
        if self._writable:
            # Back to a single file, which opens in a read-only folder too. A reader or a full disk may prevent that.
            with contextlib.suppress(sqlite3.Error):
                self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")
        self._db.close()

    def _read(self, after: int, until: int, stacks: bool, images: bool = True, where: Any = ("",)) -> Iterator[Arrival]:
        if not (spaces := self.spaces()):
            return
        frames, stacked = self.get("frames", {"after": until, "stack": 1}), self.stacked()
        robots, old = {session.id: session.robot for session in self.sessions()}, stacked.until if stacked else 0
        layouts = [(stacked.spaces, frames["stack"], after, min(old, until))] if stacked else []
        for layout, stack, first, last in (*layouts, (spaces, 1, max(after, old), until)):
            dtype, pictures = record_type(layout), Pictures(layout, stack)
            referring = Pictures(spaces) if pictures.counts and not images else None
            by_id = referring and layout is spaces and first >= frames["after"]
            step = _CHUNK_BYTES // (pictures.packed if by_id else dtype).itemsize + 1
            for start in range(first, last, step):
                sql = (
                    f"SELECT id, session, time, record FROM transitions WHERE id > ? AND id <= ? {where[0]} ORDER BY id"
                )
                if not (rows := self.query(sql, start, min(start + step, last), *where[1:])):
                    continue
                ids, sessions, times, records = zip(*rows, strict=True)
                packed = np.array(ids) > frames["after"]
                edges = [0, *(np.flatnonzero(np.diff(sessions) | np.diff(packed)) + 1).tolist(), len(rows)]
                for a, b in itertools.pairwise(edges):
                    found, own = Transitions.unpack(records[a:b], pictures.packed if packed[a] else dtype), ids[a:b]
                    if not (packed[a] and referring and layout is spaces):
                        found = pictures.unpack(found, self._frame) if packed[a] else found
                        found = stacked.newest(found) if stacked and layout is not spaces and not stacks else found
                        found = referring.refer(found, np.array(own)) if referring else found
                    yield Arrival(robots[sessions[a]], sessions[a], found, np.array(own), np.array(times[a:b]))

    def _frame(self, key: str, number: int, shape: tuple[int, ...]) -> np.ndarray:
        try:
            if number > 0:
                return decompress(self.query("SELECT pixels FROM frames WHERE id = ?", number)[0][0], shape)
            record, later = divmod(-number, 2)
            spaces: Any = self.spaces()
            (arrival,) = self.read(record, record - 1)
            return planes_of(arrival.transitions.rows[SIDES[later]][key][0], spaces.recorded[key])
        except (IndexError, ValueError, OSError, zlib.error) as error:
            raise Failure(f"cannot read {self.path}: one of its frames is missing or damaged ({error})") from error

    def _format(self) -> int:
        return self._largest("PRAGMA user_version")

    def _stacked(self) -> list[Any] | None:
        if self._format() >= 3:
            return self.get("stacked")
        stack, spaces = self.get("fixed_settings", {}).get("hyperparameters.frame_stack", 1), self.get("spaces")
        return [spaces, stack, self.last_id(), len(self.sessions())] if spaces and stack > 1 else None

    def _largest(self, sql: str) -> int:
        return next((row[0] for row in self.query(sql)), 0) or 0

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            remedy = ""
            if self._writable and isinstance(error, sqlite3.OperationalError):
                room = "Raise journal_limit_mb or free some space" if self._limited else "Free some space"
                remedy = f". Robots keep what was not stored. {room}, then go on with resume:=true"
            raise Failure(f"cannot {'write' if self._writable else 'read'} {self.path}: {error}{remedy}") from error
