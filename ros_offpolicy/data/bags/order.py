"""Noticing that a bag's arrays have their joints in another order. No controller can be asked, as it is live."""

import math

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task.act.entry import Command, Entry

_FAR = 0.02
"""Of a joint's range: its mean distance from its own commands, if those are to be doubted."""
_NEARER = 5
"""Another joint then has to be so many times nearer to them."""


class Order:
    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._judged = entry.channels.absolute & entry.channels.tracked & entry.writer.is_plain_array()
        self._count = 0
        self._distances = np.zeros((len(self._judged),) * 2)
        """Summed, from each number of the commands to each measured joint."""

    def note(self, command: Command) -> None:
        if self._judged.any():
            distances = np.abs(command.values[:, None] - self._entry.joint_positions(math.inf))
            if np.isfinite(distances).all():
                self._distances += distances
                self._count += 1

    def require_as_listed(self) -> None:
        entry, own = self._entry, self._distances.diagonal()
        far = own > np.maximum(_FAR * entry.channels.range * self._count, _NEARER * self._distances.min(axis=1))
        if (self._judged & far).any() and far.sum() > 1:  # one alone may be blocked where another happens to be
            order = [entry.joints[i] for i in self._distances.argmin(axis=1)]
            raise SettingsError(
                f"the commands on {entry.name} follow the joints {order}, but the action lists {entry.joints}; "
                "give `joints`, `low` and `high` in the order of the controller's parameter `joints`"
            )
