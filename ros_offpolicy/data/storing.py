"""Storing each transition exactly once, and counting those that cannot be stored."""

from functools import partial

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core import wire
from ros_offpolicy.core.log import Throttle
from ros_offpolicy.core.outcomes import MARKABLE, Episode, Outcomes
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.edits import Edits
from ros_offpolicy.data.episodes import Changes, Ledger, listed_by_key, make_listing, save_listing
from ros_offpolicy.data.journal import Arrival, Journal, Session


class Store:
    """Batches are written in `write`, which must run inside one of the journal's transactions.

    What that returns has the ids of frames in place of images.
    """

    def __init__(self, journal: Journal, lossless_frames: bool = False) -> None:
        self._lossless = lossless_frames
        self.sessions = {(session.robot, session.key): session for session in journal.sessions()}
        self._recall = partial(listed_by_key, journal)
        self.episodes, self.edits = Ledger(MARKABLE, self._recall), Edits(journal.path.parent)
        earlier = make_listing(journal)
        self.episodes.transitions, self.episodes.last_id = journal.get("transitions", 0), len(earlier)
        self.outcomes = Outcomes(map(self.edits.view, earlier))
        self.latest_ids: dict[int, dict[str, int]] = {}
        """Of each session's latest episodes, by their numbers."""
        self.last_id = journal.last_id()
        self._journal, self._stacked = journal, journal.stacked()
        self._changed: dict[int, Session] = {}
        self._waiting: list[tuple[Session, int, list[bytes]]] = []
        self._throttle = Throttle()

    @property
    def transitions(self) -> int:
        return self.episodes.transitions

    def take_edits(self) -> list[Episode]:
        """Returns the episodes that they have changed."""
        episodes = [self.edits.view(episode) for episode in map(self._recall, self.edits.refresh()) if episode]
        self.outcomes.note(episodes)
        return episodes

    def session(self, robot: str, key: str) -> Session:
        if (robot, key) not in self.sessions:
            self.sessions[robot, key] = self.change(Session(len(self.sessions) + 1, robot, key))
        return self.sessions[robot, key]

    def change(self, session: Session) -> Session:
        return self._changed.setdefault(session.id, session)

    def starts(self, robot: str, key: str) -> int:
        """How often the robot had started before this session."""
        number = self.sessions[robot, key].id
        return sum(session.robot == robot and session.id < number for session in self.sessions.values())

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

    def write(self, spaces: Spaces) -> list[tuple[Arrival, Changes]]:
        dtype = t.record_type(spaces)
        stored = []
        for session, first, records in self._waiting:
            if (stacked := self._stacked) and session.id <= stacked.sessions:
                records = stacked.newest(t.Transitions.unpack(records, t.record_type(stacked.spaces))).records()
            if arrival := self._store_batch(spaces, dtype, session, first, records):
                stored.append((arrival, self._count(session, arrival)))
        self._journal.save_sessions(self._changed.values())
        self._journal.set("transitions", self.transitions)
        self._waiting, self._changed = [], {}
        return stored

    def _lift_edits(self, changes: Changes) -> None:
        """The latest word counts, so an edit must not hide what a person has said at the robot since."""
        ended = [*(e for e in changes.ended if e.by_person and not e.cut), *(a.episode for a in changes.amended)]
        marked = [episode.key for episode in ended if self.edits.of(episode.key).end]
        discarded = [episode.key for episode in changes.discarded if self.edits.of(episode.key).discarded is False]
        if marked or discarded:
            with Edits(self._journal.path.parent).appending() as lifted:
                lifted |= {key: self.edits.of(key)._replace(end=None) for key in marked}
                lifted |= {key: (lifted.get(key) or self.edits.of(key))._replace(discarded=None) for key in discarded}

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
        packed = self._journal.pack(spaces, transitions, self._lossless)
        stored = [records[i] for i in places] if packed is transitions else packed.records()
        rows = zip(ids.tolist(), places, times.tolist(), stored, strict=True)
        self._journal.insert("transitions", ((n, session.id, first + i, at, record) for n, i, at, record in rows))
        self.last_id += len(places)
        return Arrival(session.robot, session.id, packed, ids, times)

    def _count(self, session: Session, arrival: Arrival) -> Changes:
        changes = self.episodes.follow(arrival)
        save_listing(self._journal, changes.episodes())
        self._lift_edits(changes)
        self.outcomes.note(self.edits.view(episode) for episode in changes.decided() if episode.id)
        ids = self.latest_ids.get(session.id, {}) | {
            str(e.key[2]): e.id for e in changes.stepped.values() if not e.key[1]
        }
        self.latest_ids[session.id] = dict(list(ids.items())[-MARKABLE:])
        session.transitions += int((~arrival.transitions.flagged(t.NO_STEP)).sum())
        session.episodes += len(changes.ended)
        rows = [
            (*e.key, e.time, e.transitions, e.last_step + 1, e.total_reward, e.success, e.policy, e.evaluation)
            for e in changes.ended
        ]
        self._journal.insert("episodes", rows)
        for episode, *_ in changes.amended:
            self._journal.query(
                "UPDATE episodes SET total_reward = ?, success = ? WHERE session = ? AND agent = ? AND episode = ?",
                *(episode.total_reward, episode.success, *episode.key),
            )
        return changes
