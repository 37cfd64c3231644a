"""What a base policy returns, as the robot's actions."""

from typing import Any

import numpy as np

from ros_offpolicy.core.calibration import to_radians
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.options import BasePolicy, Units
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.robot.base import Description
from ros_offpolicy.robot.base.inputs import squeezed

_SAY_WHICH = (
    "Say which units it has, with base_policy.units: `normalized` if -1 to 1 stands for the bounds, as in "
    "Stable-Baselines3's SAC and TD3; `robot` if they are the robot's own; "
    "or `{scale: ..., offset: ...}`, as in Isaac Lab"
)
_MOST_CLIPPED = 0.25
_SLACK = 0.1
"""Of half the range. A clone overshoots a bound by a little."""
_JUDGED_VALUES = range(20, 2000)
"""Units are judged by the first few actions, once there are enough of them."""


class Actions:
    def __init__(self, spec: BasePolicy, spaces: Spaces, description: Description) -> None:
        self._name, self._spaces, self._space = spec.source, spaces, spaces.action
        if spaces.discrete and spec.units:
            raise SettingsError("base_policy.units is for continuous actions; leave it out")
        self.scale, self.offset = _conversion(spec.units, spaces.action)
        # Code is written for this robot. Anything else may have been trained in other units.
        self._doubted = not (spec.units or description.is_code or description.spaces or spaces.discrete)
        self._values = self._clipped = 0
        self._description = description

    def require_fit(self) -> None:
        """As far as that can be told before the first call."""
        if gives := self._description.gives:
            self._rows(np.zeros(gives))
        if self._doubted and (probes := self._description.probes):
            self._require_robots_units(*(np.reshape(own, (-1, *self._space.shape)) for own in probes))

    def __call__(self, returned: Any) -> np.ndarray:
        """One row for each action, clipped to the bounds."""
        name, space, values = self._name, self._space, self._rows(returned)
        if not np.isfinite(values).all():
            raise Failure(f"the base policy {name} gave an action that is not finite: {np.array2string(values[:3])}")
        if self._spaces.discrete:
            if not np.isin(values, space.start + np.arange(space.n)).all():
                raise SettingsError(f"the base policy {name} gave {values[:3]}, which is no action in {space}")
            return values.astype(np.int64)
        values = self.scale * values + self.offset
        if self._doubted and self._values < _JUDGED_VALUES.stop:
            self._values, self._clipped = self._values + values.size, self._clipped + int(self._outside(values).sum())
            if self._values >= _JUDGED_VALUES.start and self._clipped > _MOST_CLIPPED * self._values:
                raise self._refusal(f"{self._clipped / self._values:.0%} of its first values were outside", values)
        return np.clip(values, space.low, space.high).astype(np.float32)

    def _rows(self, returned: Any) -> np.ndarray:
        name, shape = self._name, self._space.shape
        try:
            values = np.asarray(returned if returned is not None else "None", np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise SettingsError(
                f"the base policy {name} gave {returned!r:.80}, which is no action in {self._space}"
            ) from error
        ends_in_one = values.shape[max(0, values.ndim - len(shape)) :] == shape
        several = ends_in_one and values.size and len(squeezed(values.shape)) <= len(squeezed(shape)) + 1
        if not (several or squeezed(values.shape) == squeezed(shape)):
            raise SettingsError(
                f"the base policy {name} gives the shape {values.shape}, but the robot's action has {shape}"
            )
        return values.reshape(-1, *shape)

    def _outside(self, values: np.ndarray, slack: float = _SLACK) -> np.ndarray:
        low, high = self._space.low, self._space.high
        return np.abs(values - (high + low) / 2) > (1 + slack) * (high - low) / 2

    def _require_robots_units(self, ordinary: np.ndarray, extreme: np.ndarray) -> None:
        """A foreign network is taken at its word only where it shows that it knows the robot's bounds."""
        low, high = self._space.low, self._space.high
        half, largest = (high - low) / 2, np.abs(extreme).max(initial=0)
        if (low == -1).all() and (high == 1).all():
            fine = self._outside(ordinary).sum() <= _MOST_CLIPPED * ordinary.size
        elif extreme.size and not self._outside(extreme, 0.01).any():
            reaches_a_bound = self._outside(extreme, -_SLACK).any() and not 0.99 < largest < 1.01
            fine = reaches_a_bound or half.max() < 0.25 or (largest > 5 and half.min() > 10)
        else:  # no network gives such numbers unless it was scaled
            fine = bool(ordinary.size) and half.min() > 10 and np.quantile(np.abs(ordinary), 0.9) > 5
        if not fine:
            raise self._refusal("nothing shows that it was made for", np.concatenate([ordinary, extreme]))

    def _refusal(self, finding: str, values: np.ndarray) -> SettingsError:
        gives = f" gives values from {values.min():.3g} to {values.max():.3g}, and" if values.size else ":"
        bounds = f"{self._space.low.min():.3g} to {self._space.high.max():.3g}"
        return SettingsError(
            f"the base policy {self._name}{gives} {finding} the robot's bounds, {bounds}. {_SAY_WHICH}"
        )


def _conversion(units: Units | str | None, space: Any) -> tuple[Any, Any]:
    if units == "normalized":
        return (space.high - space.low) / 2, (space.high + space.low) / 2
    if not isinstance(units, Units):
        return 1.0, 0.0
    given: Any = units.scale, units.offset
    if units.calibration:
        given = list(zip(*to_radians(units.calibration, bool(units.degrees)).values(), strict=True)) or [[], []]
    if sizes := {np.size(numbers) for numbers in given} - {1, space.low.size}:
        raise SettingsError(f"base_policy.units has {min(sizes)} numbers, but the robot's action has {space.low.size}")
    return np.resize(given[0], space.shape), np.resize(given[1], space.shape)
