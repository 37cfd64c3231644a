"""Whether a robot follows its commands. A ros2_control controller that ignores them still subscribes."""

from collections import deque
from typing import Any

import numpy as np

from ros_offpolicy.task.act.entry import Command, Entry
from ros_offpolicy.task.act.relative import is_a_measurement

_COMMANDS, _MOST_IGNORED = 50, 20
_LEAST_LEAD = 0.05
"""Of the action's range. Friction may hold a robot against a smaller one."""
_LEAST_MOVE = 0.01
"""Of the command's lead."""


class Following:
    """For one entry. Only a position that is measured can be judged."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._measured = entry.positional and entry.placed and (not entry.steps or is_a_measurement(entry.steps.base))
        self._ignored: deque[bool] = deque(maxlen=_COMMANDS)
        self._before: Any = 0.0
        self._lead = 0.0
        """These two are where it was at the last command, and how far that led. A small lead counts as none."""

    def note(self, command: Command) -> None:
        if not self._measured:
            return
        entry, at = self._entry, self._entry.position()
        self._ignored.append(bool(np.abs(at - self._before).max() < _LEAST_MOVE * self._lead))
        lead = np.abs(command.action if entry.steps else command.action - at)
        self._before, self._lead = at, (lead * (lead > _LEAST_LEAD * (entry.space.high - entry.space.low))).max()

    def advice(self) -> list[str]:
        if self._ignored.count(True) <= _MOST_IGNORED:
            return []
        settings = ", with just these joints and interpolation_method: splines" * self._entry.writer.trajectory
        return [
            f"{self._entry.name} does not move the robot in many ticks; "
            f"unless it is blocked or answers late, see that its controller is active{settings}"
        ]
