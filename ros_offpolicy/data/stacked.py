"""Release 0.1 stored observations with their `frame_stack`. Records now hold one frame, so those are read as that."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.view import View


class Stacked(NamedTuple):
    """Such are the journal's records up to the id `until`, and what sessions up to that number still deliver."""

    spaces: Spaces
    view: View
    until: int
    sessions: int

    @classmethod
    def parse(cls, spaces: Any, frame_stack: int, until: int, sessions: int) -> "Stacked":
        stored = Spaces.parse(spaces)
        box = stored.observation
        for axis in (axis for axis in (-1, 0) if box.shape[axis] % frame_stack == 0):
            low, high = (np.split(side, frame_stack, axis)[0] for side in (box.low, box.high))
            one = Box(low, high, dtype=box.dtype)
            view = View(dataclasses.replace(stored, observation=one), frame_stack=frame_stack)
            if view.inputs["observation"].shape == box.shape:
                return cls(stored, view, until, sessions)
        raise ValueError(f"{box} is no stack of {frame_stack} frames")

    def newest(self, transitions: t.Transitions) -> t.Transitions:
        old, rows = transitions.rows, np.zeros(len(transitions.rows), t.record_type(self.view.spaces))
        for name in (*(t.HEADER_TYPE.names or ()), "action"):
            rows[name] = old[name]
        for side in ("observation", "next_observation"):
            for key in self.spaces.recorded:
                rows[side][key] = self.view.newest(key, old[side][key])
        return t.Transitions(rows, transitions.ticks)
