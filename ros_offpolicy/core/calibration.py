"""LeRobot's units for an SO-100 or SO-101, as the radians that its ROS drivers publish."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.model import explain

Motors = dict[str, tuple[float, float]]
"""Each one's scale and offset."""
_TICKS = 4096
"""Of a Feetech STS3215 in one turn. The middle one is at 0 rad."""


class _Motor(BaseModel):
    drive_mode: int
    range_min: int
    range_max: int


def to_radians(file: str, degrees: bool) -> Motors:
    """The gripper runs from 0 to 100, and the others from -100 unless in `degrees`."""
    try:
        motors = TypeAdapter(dict[str, _Motor]).validate_json(Path(file).expanduser().read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"cannot read the calibration {file}: {error}") from error
    except ValidationError as error:
        raise SettingsError(f"{file} is no calibration of LeRobot's: {explain(error)}") from error
    found = {}
    for name, motor in motors.items():
        if motor.range_min >= motor.range_max:
            raise SettingsError(f"{file}: the range of {name} is empty; calibrate the arm again")
        ends = np.array([motor.range_min, motor.range_max], float)[:: -1 if motor.drive_mode else 1]
        if name == "gripper":
            scale, zero = (ends[1] - ends[0]) / 100, ends[0]
        else:
            scale, zero = (_TICKS - 1) / 360 if degrees else (ends[1] - ends[0]) / 200, ends.mean()
        found[name] = scale * math.tau / _TICKS, (zero - _TICKS / 2) * math.tau / _TICKS
    return found


def per_value(motors: Motors, names: Sequence[str]) -> np.ndarray:
    """The scales and the offsets of a column. Only values that are named as `gripper.pos` is are changed."""
    positions = {f"{motor}.pos": conversion for motor, conversion in motors.items()}
    return np.array([positions.get(name, (1.0, 0.0)) for name in names]).T
