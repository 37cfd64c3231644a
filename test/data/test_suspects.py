"""Demonstrations that a person should look at."""

import numpy as np

from ros_offpolicy.core.outcomes import Episode
from ros_offpolicy.data.suspects import suspects


def test_the_few_steps_that_the_end_of_a_recording_cuts_off_are_no_suspect():
    def episode(number, steps, **fields):
        shown = Episode("arm", (0, number), steps, ended=True, **fields)
        shown.id = number
        return shown

    rows = np.zeros(100, [("action", np.float32, 2), ("observation", [("state", np.float32, 2)])])
    good = [episode(number, 100, success=True) for number in range(5)]
    others = [episode(5, 4, stopped=True), episode(6, 90, stopped=True), episode(7, 4)]
    assert list(suspects([*good, *others], lambda _: rows)) == [6, 7]
