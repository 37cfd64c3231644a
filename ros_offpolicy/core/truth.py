"""Reading `success` and `terminated`. Python would take a probability of 0.02 for true."""

from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError


def truth(value: Any, what: str) -> bool:
    """A truth value, exactly 0 or 1, or None for false. `what` names the value's source for the error."""
    if value is None or isinstance(value, (bool, np.bool_)):
        return bool(value)
    number = np.asarray(value)
    if number.size != 1 or number.dtype.kind not in "biuf" or number.item() not in (0, 1):
        raise SettingsError(
            f"{what} gave {value!r:.80}, but only true, false, 0 or 1 counts; "
            "for a probability, compare it with a threshold in a function"
        )
    return bool(number.item())
