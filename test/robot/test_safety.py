"""The safety chain."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from ros_offpolicy.core.errors import Interrupted
from ros_offpolicy.robot.safety import Safety
from ros_offpolicy.task.act.limits import limit


def test_limits():
    space = gymnasium.spaces.Box(-1, 1, (2,))
    assert limit([5, -0.5], space).tolist() == [1, -0.5]
    assert limit([1, -1], space, np.zeros(2), 0.25).tolist() == [0.25, -0.25]
    with pytest.raises(Interrupted, match="not finite"):
        limit([np.nan, 0], space)


def test_an_emergency_stop_is_latched_and_a_pressed_button_cannot_be_released():
    safety, halts = Safety(lambda: 0.0), []
    safety.attached.append(SimpleNamespace(halt=lambda: halts.append(1)))
    safety.button("/own", True)
    safety.button("/fleet", False)
    safety.arm()
    with pytest.raises(ValueError, match="/own still says true"):
        safety.release()
    safety.button("/own", False)
    assert "release" in safety.obstacle()
    safety.release()
    assert (safety.obstacle(), halts) == ("", [1])
