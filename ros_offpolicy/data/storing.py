"""Storing each transition exactly once, and counting those that cannot be stored."""

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core import wire
from ros_offpolicy.core.log import Throttle
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.journal import Arrival, Journal, Session


class Store:
    """Batches are written in `write`, which must run inside one of the journal's transactions."""

    def __init__(self, journal: Journal) -> None:
        self.sessions = {(session.robot, session.key): session for session in journal.sessions()}
        self.transitions: int = journal.get("transitions", 0)
        """Those that count towards the run: an evaluator's do not."""
        self.last_id = journal.last_id()
        self._journal = journal
        self._changed: dict[int, Session] = {}
        self._waiting: list[tuple[Session, int, list[bytes]]] = []
        self._throttle = Throttle()

    def session(self, robot: str, key: str) -> Session:
        if (robot, key) not in self.sessions:
            self.sessions[robot, key] = self.change(Session(len(self.sessions) + 1, robot, key))
        return self.sessions[robot, key]

    def change(self, session: Session) -> Session:
        return self._changed.setdefault(session.id, session)

    def starts(self, robot: str, key: str) -> int:
        """How often the robot had started before this session."""
        own = self.sessions[robot, key].id
        return sum(session.robot == robot and session.id < own for session in self.sessions.values())

    def accept(self, robot: str, batch: wire.Batch) -> None:
        """Keep what continues the session's sequence. Repeats are skipped, and what follows a gap comes again."""
        session = self.session(robot, batch.session)
        if (missing := min(batch.oldest, batch.first) - session.next_sequence) > 0:
            self._throttle.warn(
                robot, f"{robot} no longer has {missing} transitions; was the journal restored from a backup?"
            )
            self.change(session).lost += missing
            session.next_sequence += missing
        skip = session.next_sequence - batch.first
        if 0 <= skip < len(batch.records):
            self._waiting.append((session, session.next_sequence, batch.records[skip:]))
            self.change(session).next_sequence = batch.first + len(batch.records)

    def pending(self) -> bool:
        return bool(self._changed)

    def write(self, spaces: Spaces) -> list[Arrival]:
        dtype = t.record_type(spaces)
        stored = [self._store_batch(spaces, dtype, *waiting) for waiting in self._waiting]
        self._journal.save_sessions(self._changed.values())
        self._journal.set("transitions", self.transitions)
        self._waiting, self._changed = [], {}
        return [arrival for arrival in stored if arrival]

    def _store_batch(
        self, spaces: Spaces, dtype: np.dtype, session: Session, first: int, records: list[bytes]
    ) -> Arrival | None:
        places = [i for i, record in enumerate(records) if t.well_formed(record, dtype)]
        reasons = ["its size does not fit the spaces"] * (len(records) - len(places))
        transitions = t.Transitions.unpack([records[i] for i in places], dtype)
        if places and (faults := transitions.faults(spaces)):
            reasons += faults.values()
            transitions = transitions.select(~np.isin(np.arange(len(places)), list(faults)))
            places = [place for row, place in enumerate(places) if row not in faults]
        if reasons:
            session.rejected += len(reasons)
            self._throttle.warn(session.robot, f"rejected a transition of {session.robot}: {reasons[0]}")
        if not places:
            return None
        ids = np.arange(len(places)) + self.last_id + 1
        times = transitions.rows["ended_at"] + session.clock_offset
        stored = self._journal.pack(spaces, transitions) or [records[i] for i in places]
        rows = zip(ids.tolist(), places, times.tolist(), stored, strict=True)
        self._journal.insert("transitions", ((n, session.id, first + i, at, record) for n, i, at, record in rows))
        self.last_id += len(places)
        self._count(session, transitions, times)
        return Arrival(session.robot, session.id, transitions, ids, times)

    def _count(self, session: Session, transitions: t.Transitions, times: np.ndarray) -> None:
        episodes, amended = [], []
        for i, flags in enumerate(transitions.rows["flags"].tolist()):
            if flags & t.AMENDMENT:
                amended.append(transitions.rows[i])
            if flags & t.NO_STEP:
                continue
            session.transitions += 1
            self.transitions += not flags & t.EVALUATION
            if flags & t.ENDED:
                row = transitions.rows[i]
                total, success = float(row["episode_return"]), t.success(flags)
                place = session.id, int(row["agent"]), int(row["episode"]), float(times[i]), self.transitions
                episodes.append(
                    (*place, int(row["step"]) + 1, total, success, int(row["policy"]), bool(flags & t.EVALUATION))
                )
        session.episodes += len(episodes)
        self._journal.insert("episodes", episodes)
        for row in amended:
            self._journal.query(
                "UPDATE episodes SET total_reward = ?, success = ? WHERE session = ? AND agent = ? AND episode = ?",
                *(float(row["episode_return"]), t.success(int(row["flags"]))),
                *(session.id, int(row["agent"]), int(row["episode"])),
            )
