"""A bag's files, whole or cut off. A recorder that was killed leaves no metadata.yaml, so nothing here needs one."""

import contextlib
import io
import re
import sqlite3
import struct
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lz4.frame
from rosbags.rosbag2.storage_mcap import McapReader

from ros_offpolicy.core.errors import SettingsError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Raw = tuple[str, int, bytes]
"""A topic, the nanoseconds at which it was received, and the message."""
_NAME = re.compile(r"[^.].*\.(mcap|db3)(\.zstd)?")
_MAGIC, _ZSTD_MAGIC = b"\x89MCAP0\r\n", b"\x28\xb5\x2f\xfd"
_RECORD, _CHUNK, _DATA_END = struct.Struct("<BQ"), 0x06, 0x0F
_FOOTER = _RECORD.pack(0x02, 20) + bytes(20) + _MAGIC


def bag_files(path: Path) -> list[Path]:
    found = [file for file in (path.iterdir() if path.is_dir() else [path]) if _NAME.fullmatch(file.name)]
    found = [file for file in found if file.suffix != ".zstd" or file.with_suffix("") not in found]
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.name))


class Bag:
    """Files that are compressed as a whole are unpacked into `scratch`."""

    def __init__(self, path: Path, scratch: Path, cleanup: contextlib.ExitStack) -> None:
        self.notes: list[str] = []
        self._files: list[tuple[str, _Mcap | _Sqlite]] = []
        for file in bag_files(path):
            try:
                plain = self._unpacked(file, scratch) if file.suffix == ".zstd" else file
                opened = (_Mcap if plain.suffix == ".mcap" else _Sqlite)(plain)
            except Exception as error:  # each library has its own for a damaged file
                self.notes.append(f"{file.name} cannot be read: {error}")
                continue
            cleanup.callback(opened.close)
            self._files.append((file.name, opened))
            self.notes += [f"{file.name} was cut off; what is readable is used"] * opened.cut
        if not self._files:
            raise SettingsError(f"{path}: {'; '.join(self.notes)}")
        self.topics = {topic: kind for _, file in self._files for topic, kind in file.topics.items()}
        self.definitions = {kind: text for _, file in self._files for kind, text in file.definitions.items() if text}
        self.done = 0.0
        """The share of it that `messages` has gone through."""

    def messages(self, topics: Collection[str]) -> Iterator[Raw]:
        for number, (name, file) in enumerate(self._files):
            first, last = file.span
            try:
                for topic, time, data in file.messages(topics):
                    self.done = (number + min(1, max(0, time - first) / max(1, last - first))) / len(self._files)
                    yield topic, time, zstd.decompress(data) if data[:4] == _ZSTD_MAGIC else data
            except Exception as error:
                self.notes.append(f"{name} is damaged ({error}); what came before that is used")

    def _unpacked(self, file: Path, scratch: Path) -> Path:
        with zstd.open(file) as packed, (scratch / file.stem).open("wb") as plain, contextlib.suppress(EOFError):
            while block := packed.read1(2**20):
                plain.write(block)
        return scratch / file.stem


class _Mcap:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            if file.read(8) != _MAGIC:
                raise ValueError("it is no MCAP file")
            file.seek(-8, io.SEEK_END)
            self.cut = file.read() != _MAGIC
        mended: Any = SimpleNamespace(open=lambda mode: io.BufferedReader(_Mended(path)))
        self._reader = reader = McapReader(mended if self.cut else path)
        reader.open()
        self.topics = {own.topic: own.msgtype for own in reader.connections}
        self.definitions = {own.msgtype: own.msgdef.data for own in reader.connections}
        self.span, self.close = (reader.metadata.start_time, reader.metadata.end_time), reader.close

    def messages(self, topics: Collection[str]) -> Iterator[Raw]:
        reader = self._reader
        wanted = [own for own in reader.connections if own.topic in topics]
        for connection, time, data in (reader.messages if reader.chunks else reader.messages_scan)(wanted):
            yield connection.topic, time, data


class _Mended(io.RawIOBase):
    """An MCAP file's whole records, then those of its last chunk that are whole, then a footer."""

    def __init__(self, path: Path) -> None:
        self._file, self._at = path.open("rb"), 0
        self._whole, tail = _whole_records(self._file, len(_MAGIC)), io.BytesIO()
        self._file.seek(self._whole)
        if self._file.read(1) == bytes([_CHUNK]):
            with contextlib.suppress(struct.error, KeyError, RuntimeError, zstd.ZstdError):
                how = self._file.read(struct.unpack("<36xI", self._file.read(40))[0])
                unpackers = {b"zstd": zstd.ZstdDecompressor(), b"lz4": lz4.frame.LZ4FrameDecompressor()}
                packed = self._file.read()[8:]
                tail = io.BytesIO(unpackers[how].decompress(packed) if how else packed)
        self._tail = tail.getvalue()[: _whole_records(tail, 0)] + _FOOTER

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._whole + len(self._tail))[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._at)
        left = self._whole - self._at
        data = self._file.read(min(len(buffer), left)) if left > 0 else self._tail[-left : len(buffer) - left]
        buffer[: len(data)], self._at = data, self._at + len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()


def _whole_records(file: Any, start: int) -> int:
    """Where they end."""
    size = file.seek(0, io.SEEK_END)
    while file.seek(start) + _RECORD.size <= size:
        kind, length = _RECORD.unpack(file.read(_RECORD.size))
        if kind in (0, _DATA_END) or start + _RECORD.size + length > size:
            break
        start += _RECORD.size + length
    return start


class _Sqlite:
    """rosbags opens these so that a killed recorder's write-ahead log is missed, and a short file is refused."""

    def __init__(self, path: Path) -> None:
        logged = path.with_name(f"{path.name}-wal").exists()
        self._db = db = sqlite3.connect(f"{path.resolve().as_uri()}?{'mode=ro' if logged else 'immutable=1'}", uri=True)
        try:
            self.cut = not db.execute("SELECT 1 FROM sqlite_master").fetchall()
        except sqlite3.DatabaseError:
            self.cut = True
            db.execute("PRAGMA writable_schema = ON")  # which also lets a file be shorter than its header says
        rows = db.execute("SELECT id, name, type FROM topics").fetchall()
        self._names, self.topics = {number: name for number, name, _ in rows}, {name: kind for _, name, kind in rows}
        self.definitions: dict[str, str] = {}
        self.span, self.close = (0, 0), db.close
        with contextlib.suppress(sqlite3.DatabaseError):  # Humble stores none
            self.definitions = dict(
                db.execute("SELECT topic_type, encoded_message_definition FROM message_definitions")
            )
        if not self.cut:
            first, last = (db.execute(f"SELECT {end}(timestamp) FROM messages").fetchone() for end in ("min", "max"))
            self.span = first[0] or 0, last[0] or 0

    def messages(self, topics: Collection[str]) -> Iterator[Raw]:
        wanted = [number for number, name in self._names.items() if name in topics]
        sql = f"SELECT topic_id, timestamp, data FROM messages WHERE +topic_id IN ({', '.join('?' * len(wanted))})"
        for number, time, data in self._db.execute(f"{sql} ORDER BY {'id' if self.cut else 'timestamp'}", wanted):
            yield self._names[number], time, data
