"""Whether a robot follows its commands. A ros2_control controller that ignores them still subscribes."""

from collections import deque
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import Interrupted
from ros_offpolicy.task.act.entry import Command, Entry
from ros_offpolicy.task.act.relative import is_a_measurement

_COMMANDS, _MOST_IGNORED = 50, 20
_LEAST_LEAD = 0.05
"""Of the action's range. Friction may hold a robot against a smaller one."""
_LEAST_MOVE = 0.01
"""Of the command's lead."""
_SURE_STEP = 0.25
"""Of the range of steps: half of the largest, which no friction holds."""
_SURE_CHANGE = 0.02
"""Of the range of an absolute position. A load may keep it away from its command, but not while that moves on."""
_LEAST_SECONDS, _LEAST_COMMANDS = 1.0, 3
"""A robot may answer so late."""


class Following:
    """For one entry. Only a position that is measured can be judged."""

    def __init__(self, entry: Entry, period: float) -> None:
        self._entry, self._period = entry, period
        may_grip = np.array([channel.stop == "last" for channel in entry.channels])
        self._judged = entry.channels.tracked & ~may_grip & (not entry.steps or is_a_measurement(entry.steps.base))
        self._ignored: deque[bool] = deque(maxlen=_COMMANDS)
        self._before: Any = np.nan
        self._lead = 0.0
        """These two are where it was at the last command, and how far that led. A small lead counts as none."""
        self._frozen_command: Any = None
        self._frozen_ticks = 0
        """The first command since the measurement last changed, and how many since have surely asked for a move."""

    def note(self, command: Command) -> None:
        if not self._judged.any():
            return
        entry, judged = self._entry, self._judged
        at, action, span = entry.position()[judged], command.action[judged], entry.channels.range[judged]
        lead = np.abs(action if entry.steps else action - at)
        if self._frozen_command is None or (at != self._before).any():
            self._frozen_command, self._frozen_ticks = action, 0
        if entry.steps:
            asked = lead > _SURE_STEP * span
        else:
            moved_on = np.minimum(lead, np.abs(action - self._frozen_command)) > _SURE_CHANGE * span
            asked = moved_on | (lead > _LEAST_LEAD * span)
        self._frozen_ticks += asked.any()
        self._ignored.append(bool(np.abs(at - self._before).max() < _LEAST_MOVE * self._lead))
        self._before, self._lead = at, (lead * (lead > _LEAST_LEAD * span)).max()

    def require_response(self, seconds: float) -> None:
        """`joint_state_publisher` stamps a dead driver's last values anew, so those never look silent."""
        seconds = max(seconds, _LEAST_SECONDS, _LEAST_COMMANDS * self._period)
        if self._frozen_ticks * self._period > seconds:
            self._frozen_command, self._frozen_ticks = None, 0
            raise Interrupted(
                f"a position that did not change at all in {seconds:g} s of commands on {self._entry.name}; "
                "see that its driver runs, its controller is active, and nothing blocks it"
            )

    def advice(self) -> list[str]:
        if self._ignored.count(True) <= _MOST_IGNORED:
            return []
        settings = ", with just these joints and interpolation_method: splines" * self._entry.writer.trajectory
        return [
            f"{self._entry.name} does not move the robot in many ticks; "
            f"unless it is blocked or answers late, see that its controller is active{settings}"
        ]
