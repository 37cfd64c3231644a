"""`evaluate` with several policies."""

import json

import numpy as np
import pytest
from scipy import stats

from benchmarks.tasks import constant_policy
from ros_offpolicy import Policy
from ros_offpolicy.core.outcomes import wilson_interval
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.comparison import compare, p_value
from ros_offpolicy.robot.evaluation import Evaluation, Result
from ros_offpolicy.robot.safety import Safety

from support.data import agents_for, settings
from support.deploying import TOPICS, write_policy


@pytest.mark.parametrize(("policies", "by_success"), [(2, True), (2, False), (4, True)])
def test_equal_policies_differ_in_at_most_about_one_comparison_in_twenty(policies, by_success):
    random, claims = np.random.default_rng(0), 0
    for _ in range(200):
        hardness = random.normal(size=14)
        returns = hardness + random.normal(size=(policies, 14))
        results = [
            [Result("", (0, 0, 0), 1, 0, value, value > 0 if by_success else None, ended=True) for value in own]
            for own in returns
        ]
        claims += any(pair["significant"] for pair in compare("abcd"[:policies], results))
    assert claims <= 14


def test_the_figures_are_scipys():
    assert wilson_interval(17, 20) == pytest.approx(list(stats.binomtest(17, 20).proportion_ci(method="wilson")))
    assert p_value([1] * 9 + [-1] * 2 + [0] * 9) == pytest.approx(stats.binomtest(9, 11).pvalue)
    assert p_value([1] * 20 + [-1] * 8) == pytest.approx(stats.binomtest(20, 28).pvalue, abs=0.005)
    assert p_value([0, 0]) == 1


def test_policies_play_in_turns_on_the_same_seeds():
    agents, order = agents_for(settings()), []
    policies = [Policy(constant_policy(agents.spaces, [0.0], slope=slope)) for slope in (0, 0, 1)]
    (evaluation := Evaluation(policies, Actor(agents, Safety()), int)).run(8, lambda which, _: order.append(which))
    assert evaluation.results[0] == evaluation.results[1] and order[:6] == [0, 1, 2, 1, 2, 0]
    assert [pair["significant"] for pair in compare("abc", evaluation.results)] == [False, True, True]


@pytest.mark.processes
def test_on_a_robot_with_manual_resets_a_mark_just_after_the_end_counts(fleet, robot):
    files = [write_policy(fleet.folder / f"{speed}.onnx", robot, speed) for speed in (0.1, 0.2)]
    options = robot.options(reward=None, success="manual", reset="manual", max_episode_steps=2)
    job, prefix = (
        fleet.start("evaluate", *files, "--episodes", 1, env=TOPICS, env_kwargs=options),
        f"/{fleet.namespace}/robot_0",
    )
    for number, mark in enumerate(["success", "failure"], 1):
        job.wait_until(lambda number=number: job.output.count("waiting for a manual reset") == number)
        assert robot.call(f"{prefix}/confirm_reset").success
        job.wait_for("episode 1 of 2" if number == 1 else "for a mark")
        assert robot.call(f"{prefix}/{mark}").success
    output = job.finish()
    report = json.loads(output[output.index("\n{") :])
    assert [entry["results"][0]["return"] for entry in report["policies"]] == [1, 0]
    assert not report["comparisons"][0]["significant"] and "within chance" in output
