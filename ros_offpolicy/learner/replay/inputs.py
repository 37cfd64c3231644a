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
    """The learner never runs a base policy. In records that are `without_base`, a recorded action stands in for its."""

    def __init__(self, view: View, without_base: bool = False) -> None:
        self._view, self._without_base, self._dtype = view, without_base, t.record_type(view.seen)
        self._streams: dict[tuple[Hashable, int], tuple[int, int, Memory]] = {}
        """Each agent's episode, its next step, and its memory."""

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
        episode, expected, memory = self._streams.get(stream, (-1, 0, None))
        if memory is None or episode != number:
            memory = Memory(self._view, row["observation"])
        elif step != expected:  # a demonstrator had let go, or a step was lost
            memory.advance(None, row["observation"])
        before = self._inputs(memory, row, "observation")
        memory.advance(row["action"], row["next_observation"])
        self._streams[stream] = number, step + 1, memory
        return before, self._inputs(memory, row, "next_observation")

    def _inputs(self, memory: Memory, row: Any, side: str) -> dict[str, Any]:
        if not self._view.spaces.base:
            return memory.inputs
        return memory.inputs | {BASE_ACTION: (row["action"] if self._without_base else row[side][BASE_ACTION])[None]}
