"""`edits.jsonl`: what people have changed about a run's episodes, a line for each command. The journal stays as it was.

Each edit holds all that then differs from the recorded episode, so a reader needs only the latest, and an undo is the
one before it. A line counts once it is whole.
"""

import contextlib
import dataclasses
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.files import refuse_newer
from ros_offpolicy.core.outcomes import Episode, Key
from ros_offpolicy.data.episodes import recorded
from ros_offpolicy.data.journal import Arrival, Journal

FORMAT = 1
_VERDICT = t.ENDED | t.JUDGED | t.SUCCESS | t.BY_CLASSIFIER | t.TRIVIAL


class End(NamedTuple):
    """The step at which an episode now ends. With a mark it terminates there, and without one it is cut off."""

    step: int
    marked: bool
    success: bool | None
    reward: float
    total_reward: float
    steps: int
    overridden: int


class Edit(NamedTuple):
    discarded: bool | None = None
    """None leaves the robot's own word."""
    end: End | None = None


class Edits:
    """Any number of processes may read and append at once."""

    def __init__(self, run_dir: Path) -> None:
        self.path, self._size = run_dir / "edits.jsonl", 0
        self._stamp: tuple[int, int] | None = None
        self.history: dict[Key, list[Edit]] = {}
        self.refresh()

    def refresh(self) -> list[Key]:
        """Returns the episodes whose edit has changed."""
        stamp = ((found := self.path.stat()).st_size, found.st_mtime_ns) if self.path.exists() else None
        if stamp == self._stamp:
            return []
        whole, newline, _ = (self.path.read_bytes() if stamp else b"").rpartition(b"\n")
        history: dict[Key, list[Edit]] = {}
        for number, line in enumerate(whole.splitlines(), 1):
            try:
                self._take(json.loads(line), history) if line.strip() else None
            except (ValueError, LookupError, TypeError) as error:
                raise Failure(f"cannot read {self.path}: line {number} is damaged; mend or remove it") from error
        before = {key: self.of(key) for key in self.history | history}
        self._stamp, self._size, self.history = stamp, len(whole + newline), history
        return [key for key, edit in before.items() if edit != self.of(key)]

    def of(self, key: Key) -> Edit:
        return next(reversed(self.history.get(key, ())), Edit())

    @contextlib.contextmanager
    def appending(self) -> Iterator[dict[Key, Edit | None]]:
        """Inside, these edits are the latest. What is put into the dict is stored as one; None stands for an undo."""
        changes: dict[Key, Edit | None] = {}
        try:
            with self.path.open("ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                self.refresh()
                yield changes
                edits = [{"episode": key, "edit": edit and _plain(edit)} for key, edit in changes.items()]
                file.truncate(self._size)  # what an editor that was killed has left of its line
                file.write(json.dumps({"format": FORMAT, "time": time.time(), "edits": edits}).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise Failure(f"cannot write {self.path}: {error.strerror}") from error
        self.refresh()

    def view(self, episode: Episode) -> Episode:
        """The episode as it is now."""
        discarded, end = self.of(episode.key)
        if end:
            now: dict[str, Any] = {"last_step": end.step, "cut": not end.marked, "ended": True, "stopped": False}
            now |= {name: getattr(end, name) for name in ("success", "total_reward", "steps", "overridden")}
            episode = dataclasses.replace(episode, **now)
            if end.marked:
                episode.mark(end.success, end.total_reward)
        return episode if discarded is None else dataclasses.replace(episode, discarded=discarded)

    def apply(self, arrival: Arrival) -> Arrival:
        """The records that the robot would have sent, had the person said all that at the time."""
        rows, ticks = arrival.transitions.rows, arrival.transitions.ticks
        edited = {key[1:]: edits[-1] for key, edits in self.history.items() if edits and key[0] == arrival.session}
        if not edited or not np.isin(rows["episode"], [number for _, number in edited]).any():
            return arrival
        order, special, asked = list[int](), dict[int, tuple[int, End | None]](), set()
        for i, (agent, number, step, flags) in enumerate(rows[["agent", "episode", "step", "flags"]].tolist()):
            discarded, end = edited.get((agent, number), Edit())
            if flags & t.DISCARD:
                order += [i] * (discarded is None)
                continue
            if end and (flags & t.AMENDMENT or step > end.step):
                continue
            added: list[tuple[int, End | None]] = [(flags, None)]
            if end and step == end.step:
                verdict = t.JUDGED | bool(end.success) * t.SUCCESS
                marked = [(flags & ~_VERDICT | verdict | t.TERMINATED | t.BY_PERSON, end), (t.AMENDMENT | verdict, end)]
                added = [*marked] if end.marked else [(flags | t.TRUNCATED, end)]
            if discarded and (agent, number) not in asked:
                asked.add((agent, number))
                added.append((t.DISCARD, None))
            special |= dict(enumerate(added, len(order))) if added != [(flags, None)] else {}
            order += [i] * len(added)
        rows, ticks = rows[order], {place: ticks[i] for place, i in enumerate(order) if i in ticks}
        for place, (flags, end) in special.items():
            rows["flags"][place] = flags
            if end:
                if place in ticks:
                    ticks[place] = np.append(ticks[place][:-1], ticks[place][-1] + end.reward - rows["reward"][place])
                rows["reward"][place], rows["episode_return"][place] = end.reward, end.total_reward
        return arrival._replace(
            transitions=t.Transitions(rows, ticks), ids=arrival.ids[order], times=arrival.times[order]
        )

    def _take(self, line: dict[str, Any], history: dict[Key, list[Edit]]) -> None:
        refuse_newer(self.path, line["format"], FORMAT)
        for entry in line["edits"]:
            edits, edit = history.setdefault(tuple(entry["episode"]), []), entry["edit"]  # type: ignore[arg-type]
            if edit is None:
                edits.pop()
            else:
                edits.append(Edit(edit["discarded"], edit["end"] and End(**edit["end"])))


def _plain(edit: Edit) -> dict[str, Any]:
    return {"discarded": edit.discarded, "end": edit.end and edit.end._asdict()}


def read_edited(journal: Journal, until: int | None = None, images: bool = True) -> Iterator[Arrival]:
    """A run's records, with its edits."""
    edits = Edits(journal.path.parent)
    return (arrival for arrival in map(edits.apply, journal.read(until, images=images)) if len(arrival.ids))


def edited_episodes(journal: Journal) -> list[Episode]:
    return list(map(Edits(journal.path.parent).view, recorded(journal)))
