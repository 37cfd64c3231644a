"""The learner's side of delivery: admit robots, commit what they send, and only then acknowledge it.

All of it runs on one thread, which never waits for an update. Training takes the transitions from the `Inbox`.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from ros_offpolicy.core import wire
from ros_offpolicy.core.log import Throttle
from ros_offpolicy.data.corrections import Corrections
from ros_offpolicy.data.demonstrations import Copy
from ros_offpolicy.data.episodes import Changes
from ros_offpolicy.data.journal import Arrival, Journal
from ros_offpolicy.data.storing import Store
from ros_offpolicy.learner.intake.roster import Refusal, Roster

_MOST_LIDARS = 256


class Inbox:
    """From the intake thread to the training thread. Its steps have the ids of frames in place of images."""

    def __init__(self, journal: Journal, demonstrations: list[Copy]) -> None:
        self.arrivals: deque[Arrival] = deque()
        self.points: deque[tuple[dict[str, float], int]] = deque()
        """For the curves, each with the run's transitions."""
        self.news = threading.Event()
        """Set when the training thread may have something to do."""
        self.resumed_until, self._path = journal.last_id(), journal.path
        self._taken_until = self.resumed_until
        self._own, self._demonstrations = Corrections(journal.path.parent), demonstrations

    def earlier(self) -> Iterator[Arrival]:
        """All that was stored before this learner started, with the edits."""
        with contextlib.closing(Journal(self._path)) as journal:
            yield from self._edited(journal.read(self.resumed_until, images=False))

    def take(self) -> Iterator[Arrival]:
        while self.arrivals:
            self._taken_until = int((stored := self.arrivals.popleft()).ids[-1])
            yield from self._edited([stored])

    def corrected(self) -> list[Arrival]:
        """Each episode of the run or of its demonstrations that has been edited since it was taken."""
        shown = [arrival for copy in self._demonstrations for arrival in copy.corrected()]
        return [*shown, *self._own.take(self._taken_until)]

    def _edited(self, arrivals: Iterable[Arrival]) -> Iterator[Arrival]:
        return (arrival for arrival in map(self._own.edits.apply, arrivals) if len(arrival.ids))


class Intake:
    def __init__(self, journal: Journal, roster: Roster, store: Store, send: Callable[[str, bytes], None]) -> None:
        self.malformed = 0
        self._journal, self._roster, self._store, self._send = journal, roster, store, send
        self._run: str = journal.get("run")
        self._to_answer: dict[str, set[str]] = {}
        self._starts: dict[str, int] = {}
        self._kept: tuple[int, int] | None = None
        self._throttle = Throttle()

    def receive(self, payload: bytes, now: float) -> None:
        roster, store = self._roster, self._store
        try:
            report = wire.decode(wire.Report, payload)
        except wire.WireError as error:
            self.malformed += 1
            self._throttle.warn("malformed", f"ignored a malformed message ({self.malformed} so far): {error}")
            return
        before = roster.members.get(report.robot)
        try:
            member = roster.admit(report, now)
        except Refusal as refusal:
            self._throttle.warn(f"refused {report.robot}", f"refused {report.robot}: {refusal}")
            self._send(
                report.robot, wire.encode(wire.Reply(run=self._run, session=report.session, refusal=str(refusal)))
            )
            return
        if member is None:
            return
        self._keep_task(report)
        if member is not before:
            # Only the difference between the two clocks is used, so they need not agree.
            store.change(store.session(report.robot, report.session)).clock_offset = now - report.clock
            self._starts[report.robot] = store.starts(report.robot, report.session)
        for key, count in report.dropped.items():
            session = store.sessions.get((report.robot, key))
            if session and count > session.dropped:
                store.change(session).dropped = count
        sessions = self._to_answer.setdefault(report.robot, {report.session})
        if report.batch:
            store.accept(report.robot, report.batch)
            sessions.add(report.batch.session)

    def commit(self, now: float) -> list[tuple[Arrival, Changes]]:
        if not (self._store.pending() and self._roster.spaces):
            return []
        with self._journal.transaction():
            self._journal.set("seconds", now)
            arrivals = self._store.write(self._roster.spaces)
        for arrival, _ in arrivals:
            self._roster.members[arrival.robot].note(arrival.transitions, now)
        return arrivals

    def acknowledge(self, also: list[str]) -> Iterator[tuple[str, wire.Reply]]:
        """A reply for each robot that has reported since the last time, and those in `also`. Call it after `commit`."""
        for name in {*self._to_answer, *also}:
            session = self._roster.members[name].report.session
            below = {key: self._store.sessions[name, key].next_sequence for key in self._to_answer.pop(name, {session})}
            angles, starts = dict(self._roster.spaces.angles if self._roster.spaces else {}), self._starts[name]
            reply = wire.Reply(run=self._run, session=session, acknowledged=below, starts=starts, angles=angles)
            reply.episode_ids = self._store.latest_ids.get(self._store.sessions[name, session].id, {})
            yield name, reply

    def _keep_task(self, report: wire.Report) -> None:
        spaces = self._roster.spaces
        assert spaces
        for name in list(report.angles)[: max(0, _MOST_LIDARS - len(spaces.angles))]:
            spaces.angles.setdefault(name, report.angles[name])
        if self._kept != (sizes := (len(spaces.angles), len(self._roster.code))):
            self._kept = sizes
            with self._journal.transaction():
                self._journal.set("spaces", spaces.describe())
                self._journal.set("code", self._roster.code)
