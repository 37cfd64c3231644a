"""What a base policy returns, as actions."""

from typing import Any

import numpy as np

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.spaces import Spaces


def squeezed(shape: Any) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def as_actions(returned: Any, spaces: Spaces, name: str, chunks: bool) -> np.ndarray:
    """One row for each action, clipped to the bounds. With `chunks` there may be several."""
    space = spaces.action
    try:
        values = np.asarray(returned if returned is not None else "None", np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SettingsError(f"the base policy {name} gave {returned!r:.80}, which is no action in {space}") from error
    ends_in_one = values.shape[max(0, values.ndim - len(space.shape)) :] == space.shape
    several = chunks and ends_in_one and values.size and len(squeezed(values.shape)) <= len(squeezed(space.shape)) + 1
    if not (several or squeezed(values.shape) == squeezed(space.shape)):
        raise SettingsError(
            f"the base policy {name} gives the shape {values.shape}, but the robot's action has {space.shape}"
        )
    values = values.reshape(-1, *space.shape)
    if not np.isfinite(values).all():
        raise Failure(f"the base policy {name} gave an action that is not finite: {np.array2string(values[:3])}")
    if not spaces.discrete:
        return np.clip(values, space.low, space.high).astype(np.float32)
    if not np.isin(values, space.start + np.arange(space.n)).all():
        raise SettingsError(f"the base policy {name} gave {values[:3]}, which is no action in {space}")
    return values.astype(np.int64)
