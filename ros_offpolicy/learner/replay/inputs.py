"""Stored steps as the networks see them: the learner's side of `history`, `frame_stack` and `base_policy`."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.spaces import BASE_ACTION
from ros_offpolicy.core.view import Memory, View
from ros_offpolicy.data.journal import Arrival

_BYTES_AT_ONCE = 16 * 2**20


class ReplayInputs:
    """`base` is asked for its actions in records that lack them, or have those of another base policy."""

    def __init__(self, view: View, base: Any = None) -> None:
        self._view, self.base, self._dtype = view, base, t.record_type(view.seen)
        self._streams: dict[tuple[Hashable, int], tuple[int, int, Memory, Any]] = {}
        """Each agent's episode, its next step, its memory, and the base's action there."""

    def __call__(self, arrival: Arrival) -> Iterator[Arrival]:
        if self._view.plain:
            yield arrival
            return
        count, size = len(arrival.ids), _BYTES_AT_ONCE // self._dtype.itemsize + 1
        for start in range(0, count, size):
            part = arrival.select(np.arange(count) // size == start // size)
            rows = self._rows(arrival.session, part.transitions.rows)
            yield part._replace(transitions=t.Transitions(rows, part.transitions.ticks))

    def _rows(self, session: Hashable, stored: np.ndarray) -> np.ndarray:
        view, rows = self._view, np.zeros(len(stored), self._dtype)
        for name in (*(t.HEADER_TYPE.names or ()), "action"):
            rows[name] = stored[name]
        steps = np.flatnonzero(stored["flags"] & t.NO_STEP == 0)
        for side, inputs in zip(
            t.SIDES, zip(*(self._step(session, stored[i]) for i in steps), strict=True), strict=False
        ):
            batch = {key: np.concatenate([one[key] for one in inputs]) for key in inputs[0]}
            if view.spaces.base:
                batch[BASE_ACTION] = view.as_inputs(batch[BASE_ACTION])
            for key, values in view.join(batch, np.concatenate).items():
                rows[side][key][steps] = values
        return rows

    def _step(self, session: Hashable, row: Any) -> tuple[Any, Any]:
        stream, number, step = (session, int(row["agent"])), row["episode"], row["step"]
        episode, expected, memory, proposed = self._streams.get(stream, (-1, 0, None, None))
        if memory is None or episode != number:
            memory, proposed = Memory(self._view, row["observation"]), None
            if self.base:
                self.base.begin(stream[1])
        elif step != expected:  # a demonstrator had let go, or a step was lost
            memory.advance(None, row["observation"])
            proposed = None
        before = self._inputs(memory, row, "observation", proposed)
        memory.advance(row["action"], row["next_observation"])
        after = self._inputs(
            memory, row, "next_observation", before.get(BASE_ACTION) if row["flags"] & t.ENDED else None
        )
        self._streams[stream] = number, step + 1, memory, after.get(BASE_ACTION)
        return before, after

    def _inputs(self, memory: Memory, row: Any, side: str, known: Any) -> dict[str, Any]:
        if not self._view.spaces.base:
            return memory.inputs
        if not self.base:
            known = row[side][BASE_ACTION][None]
        elif known is None:
            frames = {key: row[side][key][None] for key in row[side].dtype.names if key not in self._view.inputs}
            self.base.replan(int(row["agent"]))  # the demonstrator did not follow its plan
            known = self.base.act(int(row["agent"]), self._view, frames | memory.inputs)[None]
        return memory.inputs | {BASE_ACTION: known}
