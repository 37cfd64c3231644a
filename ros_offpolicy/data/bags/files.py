"""A bag's files, whole or cut off. A recorder that was killed leaves no metadata.yaml, so none is needed."""

import contextlib
import io
import re
import sqlite3
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import lz4.frame
import yaml
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, Footer, Message, MessageIndex, Schema
from mcap.stream_reader import StreamReader

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.data.importing.files import reading
from ros_offpolicy.data.importing.job import Job

Raw = tuple[str, int, bytes]
"""A topic, the nanoseconds at which it was received, and the message."""
_NAME = re.compile(r"[^.].*\.(mcap|db3)(\.zstd)?")
_MAGIC, _ZSTD_MAGIC = b"\x89MCAP0\r\n", b"\x28\xb5\x2f\xfd"
_RECORD_HEADER = 9
_UNREADABLE = McapError, struct.error, UnicodeDecodeError, RuntimeError, zstandard.ZstdError
_REWIND = 10**8
"""Where a topic's times go back by more nanoseconds, they are those of a simulator that was reset. Sorting such a
file by time would shuffle its episodes together."""


def bag_files(path: Path) -> list[Path]:
    """With those that its metadata lists but that are missing, unless they were only renamed."""
    inside = path.iterdir() if path.is_dir() else [path]
    found = {file for file in inside if _NAME.fullmatch(file.name) and not file.is_dir()}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
        metadata = yaml.safe_load((path / "metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
        if len(listed := metadata["relative_file_paths"]) > len(found):
            found |= {path / Path(name).name for name in listed}
    files = [file for file in found if file.suffix != ".zstd" or file.with_suffix("") not in found]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.name))


class Bag:
    """Files that are compressed as a whole are unpacked into the run's scratch folder."""

    def __init__(self, path: Path, job: Job, cleanup: contextlib.ExitStack) -> None:
        self._job, unread = job, []
        self._files: list[tuple[Path, _Mcap | _Sqlite]] = []
        self.whole = False
        """Whether it ends where its recorder was stopped, and not at a cut or at damage."""
        for file in bag_files(path):
            self.whole = False
            try:
                with reading(file):
                    plain = _unpacked(file, job.run.scratch) if file.suffix == ".zstd" else file
                    opened = (_Mcap if plain.suffix == ".mcap" else _Sqlite)(plain, cleanup)
            except SettingsError as error:
                unread.append(str(error))
                continue
            self._files.append((file, opened))
            self.whole = not opened.cut
            if opened.cut:
                job.doubts.add(f"{file} was cut off; what is readable is used")
        job.doubts.update(unread)
        self.topics = {_absolute(topic): kind for _, file in self._files for topic, kind in file.topics.items()}
        self.definitions = {kind: text for _, file in self._files for kind, text in file.definitions.items() if text}
        if not self.topics:
            raise SettingsError("; ".join(unread) or f"{path} holds no messages")

    def messages(self, topics: Collection[str]) -> Iterator[Raw]:
        for number, (path, file) in enumerate(self._files):
            (first, last), shown = file.span, 0.0
            wanted = {topic: _absolute(topic) for topic in file.topics if _absolute(topic) in topics}
            try:
                for topic, time, data in file.messages(wanted):
                    if (done := min(1, (time - first) / max(1, last - first))) > shown + 0.01:
                        self._job.show((number + done) / len(self._files))
                        shown = done
                    yield wanted[topic], time, _unzstd(data) if data[:4] == _ZSTD_MAGIC else data
            except Exception as error:
                cause = str(error) or type(error).__name__
                self._job.doubts.add(f"{path} is damaged ({cause}); what came before that is used")
                self.whole &= number + 1 < len(self._files)


def _absolute(topic: str) -> str:
    return f"/{topic.lstrip('/')}"


def _unzstd(data: bytes) -> bytes:
    return zstandard.ZstdDecompressor().decompressobj().decompress(data)


def _unpacked(file: Path, scratch: Path) -> Path:
    with file.open("rb") as packed, (scratch / file.stem).open("wb") as plain:
        zstandard.ZstdDecompressor().copy_stream(packed, plain)
    return scratch / file.stem


class _Mcap:
    def __init__(self, path: Path, cleanup: contextlib.ExitStack) -> None:
        self._file = file = cleanup.enter_context(path.open("rb"))
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("it is no MCAP file")
        file.seek(-len(_MAGIC), io.SEEK_END)
        self.cut = file.read() != _MAGIC
        file.seek(0)
        self._reader = SeekingReader(file, validate_crcs=True)
        summary = None if self.cut else self._reader.get_summary()
        self._chunks = summary.chunk_indexes if summary and summary.channels else []
        if summary and self._chunks:
            schemas, self._channels = summary.schemas, summary.channels
        else:
            listed = [record for record in self._scan() if isinstance(record, Schema | Channel | Footer)]
            self.cut |= not any(isinstance(record, Footer) for record in listed)
            schemas = {record.id: record for record in listed if isinstance(record, Schema)}
            self._channels = {record.id: record for record in listed if isinstance(record, Channel)}
        self.topics = {c.topic: schemas[c.schema_id].name for c in self._channels.values() if c.schema_id in schemas}
        known = [schema for schema in schemas.values() if schema.encoding in ("ros2msg", "ros2idl")]
        self.definitions = {schema.name: schema.data.decode(errors="replace") for schema in known}
        times = [time for chunk in self._chunks for time in (chunk.message_start_time, chunk.message_end_time)]
        self.span = min(times, default=0), max(times, default=0)

    def messages(self, topics: Collection[str]) -> Iterator[Raw]:
        wanted = {number: channel.topic for number, channel in self._channels.items() if channel.topic in topics}
        records = self._scan()
        if self._chunks:
            by_time = True
            with contextlib.suppress(*_UNREADABLE):  # damage is reported where the messages reach it
                by_time = not any(map(self._rewinds, wanted))
            records = (message for _, _, message in self._reader.iter_messages(topics, log_time_order=by_time))
        for record in records:
            if isinstance(record, Message) and record.channel_id in wanted:
                yield wanted[record.channel_id], record.log_time, record.data

    def _rewinds(self, channel: int) -> bool:
        latest = 0
        for offset in filter(None, (chunk.message_index_offsets.get(channel) for chunk in self._chunks)):
            self._file.seek(offset + _RECORD_HEADER)
            for time, _ in sorted(MessageIndex.read(ReadDataStream(self._file)).records, key=lambda entry: entry[1]):
                if time < latest - _REWIND:
                    return True
                latest = time
        return False

    def _scan(self) -> Iterator[Any]:
        """All whole records, in the file's order."""
        self._file.seek(start := len(_MAGIC))
        for record in _whole_records(self._file):
            start = self._file.tell()
            yield record
        # The library drops a chunk that is cut off, which may be all of a short recording.
        self._file.seek(start)
        with contextlib.suppress(*_UNREADABLE):
            if self._file.read(_RECORD_HEADER)[:1] == bytes([Opcode.CHUNK]):
                chunk = Chunk.read(ReadDataStream(self._file))
                unpack = {"zstd": _unzstd, "lz4": lz4.frame.LZ4FrameDecompressor().decompress}
                yield from _whole_records(io.BytesIO(unpack.get(chunk.compression, bytes)(chunk.data)))


def _whole_records(file: IO[bytes]) -> Iterator[Any]:
    with contextlib.suppress(*_UNREADABLE):
        yield from StreamReader(file, skip_magic=True).records


class _Sqlite:
    """rosbags opens these so that a killed recorder's write-ahead log is missed, and a short file is refused."""

    def __init__(self, path: Path, cleanup: contextlib.ExitStack) -> None:
        log = path.with_name(f"{path.name}-wal")
        self.cut = log.exists() and log.stat().st_size > 0
        uri = f"{path.resolve().as_uri()}?{'mode=ro' if self.cut else 'immutable=1'}"
        self._db = db = cleanup.enter_context(contextlib.closing(sqlite3.connect(uri, uri=True)))
        try:
            db.execute("SELECT 1 FROM sqlite_master").fetchall()
        except sqlite3.DatabaseError:
            self.cut = True
            db.execute("PRAGMA writable_schema = ON")  # which also lets a file be shorter than its header says
        rows = db.execute("SELECT id, name, type FROM topics").fetchall()
        self._names, self.topics = {number: name for number, name, _ in rows}, {name: kind for _, name, kind in rows}
        self.definitions: dict[str, str] = {}
        self.span = 0, 0
        with contextlib.suppress(sqlite3.DatabaseError):  # Humble stores none
            self.definitions = dict(
                db.execute("SELECT topic_type, encoded_message_definition FROM message_definitions")
            )
        if not self.cut:
            first, last = (db.execute(f"SELECT {end}(timestamp) FROM messages").fetchone() for end in ("min", "max"))
            self.span = first[0] or 0, last[0] or 0

    def messages(self, topics: Collection[str]) -> Iterator[Raw]:
        wanted = ", ".join(str(int(number)) for number, name in self._names.items() if name in topics)
        rows = f"FROM messages WHERE +topic_id IN ({wanted})"
        steps = f"SELECT timestamp - lag(timestamp) OVER (PARTITION BY topic_id ORDER BY id) AS step {rows}"
        order = "id"
        with contextlib.suppress(sqlite3.DatabaseError):  # damage is reported where the messages reach it
            if not (self.cut or self._db.execute(f"SELECT 1 FROM ({steps}) WHERE step < {-_REWIND}").fetchone()):
                order = "timestamp"
        for number, time, data in self._db.execute(f"SELECT topic_id, timestamp, data {rows} ORDER BY {order}"):
            yield self._names[number], time, data
