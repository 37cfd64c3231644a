"""What the page makes of answers and of numbers, without a browser."""

import numpy as np
import pytest
from std_srvs.srv import Trigger

from ros_offpolicy.ros.control.addresses import Address
from ros_offpolicy.ui.charts import _extremes
from ros_offpolicy.ui.fleet import verdict

ANSWERS = {"done": Trigger.Response(success=True), "no answer": None}


@pytest.mark.parametrize(
    ("node", "guards", "fine", "words"),
    [
        ("done", ["done", "done"], True, "confirmed by its guard"),
        ("done", [], True, "confirmed by its node"),
        ("no answer", ["done"], False, "no answer, though its guard has sent the stop"),
        ("done", ["done", "no answer"], False, "(no answer)"),
    ],
)
def test_a_stop_is_confirmed_only_by_all_that_command_the_robot(node, guards, fine, words):
    answers = [(Address("arm", "/_commander_1", "", "stop", ""), ANSWERS[node])]
    answers += [
        (Address("arm", "/_commander_1", f"/guard_{i}", "stop", ""), ANSWERS[said]) for i, said in enumerate(guards)
    ]
    assert verdict("arm", answers)[0] == fine and words in verdict("arm", answers)[1]
    assert not verdict("arm", answers[1:])[0]
    frozen = Address("arm", "/_commander_2", "/guard_9", "stop", ""), ANSWERS["done"]
    assert not verdict("arm", [*answers, frozen])[0]
    assert verdict("arm", []) == (False, "arm: STOP NOT CONFIRMED (it was not reached). Use its emergency stop.")


def test_a_long_episode_is_thinned_without_losing_a_spike():
    values = np.zeros(10_000)
    values[[1234, 7777]] = 5, -5
    assert {1234, 7777} <= set(places := _extremes(values, 50)) and len(places) <= 50
