"""What a step was worth."""

import sys
import types

import numpy as np
import pytest
from geometry_msgs.msg import Point
from std_msgs.msg import Bool, Float64

from ros_offpolicy.core.errors import SettingsError

from support.offline import JOINTS, Offline


@pytest.fixture
def function(monkeypatch):
    def register(body):
        monkeypatch.setitem(sys.modules, "rules", types.SimpleNamespace(rule=body))
        return {"function": "rules:rule"}

    return register


@pytest.mark.parametrize("name", ["success", "terminated"])
@pytest.mark.parametrize("value", [0.02, np.float32(0.5), 2, -1, np.nan, "False", [1, 1]])
def test_only_a_truth_value_counts(function, name, value):
    with pytest.raises(SettingsError, match=rf"{name}: rules:rule gave .*only true, false, 0 or 1"):
        Offline(0, 0, **{name: function(lambda step: value)}).score()


@pytest.mark.parametrize("name", ["success", "terminated"])
def test_on_a_topic_too(name):
    robot = Offline(0, 0, **{name: {"topic": "p", "type": "std_msgs/Float64"}})
    robot.hear("p", Float64(data=1.0))
    assert [robot.score()[1] for _ in range(2)] == [True, False]
    with pytest.raises(SettingsError, match=r"the topic p gave 0.02"):
        robot.hear("p", Float64(data=0.02))


@pytest.mark.parametrize(("value", "counts"), [(True, 1), (np.True_, 1), (1.0, 1), (np.ones(1), 1), (0, 0), (None, 0)])
def test_with_no_reward_success_pays_once_and_ends_the_episode(function, value, counts):
    assert Offline(0, 0, success=function(lambda step: value)).score() == (counts, bool(counts), bool(counts))


def test_with_a_reward_success_ends_nothing(function):
    rule = function(lambda step: 1)
    assert Offline(0, 0, success=rule, reward=rule).score() == (1, False, True)


def test_a_person_overrules_a_classifier():
    robot = Offline(0, 0, success={"topic": "done"})
    robot.hear("done", Bool(data=True))
    assert robot.score(mark=False) == (0, True, False)
    assert robot.score(mark=True) == (1, True, True)


def test_keys_and_signals(function):
    seen, goal = [], {"topic": "goal", "type": "geometry_msgs/msg/Point"}
    signals = [goal | {"topic": "dock"}, {"topic": "bumper", "type": "std_msgs/msg/Bool", "event": True}]
    reward = function(lambda step: seen.append(step) or 0)
    robot = Offline(0, 0.5, observations=[goal | {"key": "desired_goal"}, JOINTS], signals=signals, reward=reward)
    robot.hear("goal", Point(x=1.0))
    robot.hear("dock", Point(x=2.0))
    for presses in ([], [True, False], []):
        for pressed in presses:
            robot.hear("bumper", Bool(data=pressed))
        robot.score()
    assert {key: part.tolist() for key, part in seen[0].observation.items()} == {
        "desired_goal": [1, 0, 0],
        "state": [0, 0.5],
    }
    assert [step.messages["bumper"] for step in seen] == [None, Bool(data=True), None] and seen[0].messages[
        "dock"
    ].x == 2
