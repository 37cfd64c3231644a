"""Evaluation, gates, pins, and what ends a run."""

import pytest

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError

from support.data import record
from support.network import Network, joined


def evaluated(net, judge, version, score):
    net.offer(version, keep=True)
    net.run()
    for episode in (2 * version, 2 * version + 1):
        assert judge.has_credit()
        judge.hand_over(
            record(flags=t.EVALUATION | t.TRUNCATED, episode=episode, policy=judge.policy.version, total=score)
        )
        net.run()


def test_a_gated_robot_never_holds_a_policy_that_failed(tmp_path):
    net = Network(tmp_path, evaluation={"episodes": 2, "interval": 0, "pass_return": 10})
    judge, gated, free = joined(net, "judge", role="evaluator"), joined(net, "lab", gated=True), joined(net, "sim")
    seen = []
    for version, score in ((2, 5), (3, 20), (4, 9), (5, 12), (6, -3)):
        evaluated(net, judge, version, score)
        seen.append((gated.policy and gated.policy.version, free.policy.version))
    assert seen == [(None, 2), (3, 3), (3, 4), (5, 5), (5, 6)]
    assert (net.folder.path / "best.onnx").read_bytes() == (net.folder.path / "policies/3.onnx").read_bytes()
    assert net.learner.pacing.transitions == 0

    for pinned, expected in ((4, (5, 4)), (3, (3, 3)), (0, (5, 6))):
        net.learner.versions.pin(pinned)
        net.run()
        assert (gated.policy.version, free.policy.version) == expected
    with pytest.raises(SettingsError, match="not kept"):
        net.learner.versions.pin(77)

    net.kill_learner()
    net.start_learner()
    assert joined(net, "late", gated=True).policy.version == 5

    net.kill_learner()
    net.settings.evaluation.pass_return = 15
    net.start_learner()
    assert joined(net, "later", gated=True).policy.version == 3


def test_a_policy_that_a_person_rescued_does_not_pass(tmp_path):
    net = Network(tmp_path, evaluation={"episodes": 1, "interval": 0, "pass_return": 10})
    judge, gated = joined(net, "judge", role="evaluator"), joined(net, "lab", gated=True)
    net.offer(2)
    net.run()
    judge.hand_over(record(flags=t.EVALUATION | t.OVERRIDE, policy=2))
    judge.hand_over(record(flags=t.EVALUATION | t.TERMINATED, policy=2, total=99))
    net.run()
    assert (gated.policy, net.learner.versions.best) == (None, None)


def test_a_robot_cannot_leave_its_gate_behind(tmp_path):
    net = Network(tmp_path, robots={"lab": {"gated": True}}, evaluation={"pass_return": 10})
    assert "`gated: true`" in joined(net, "lab").refusal


def test_a_target_return_or_a_time_limit_ends_the_run(tmp_path):
    net = Network(tmp_path / "a", target_return=10, evaluation={"episodes": 2, "interval": 0})
    judge, sim = joined(net, "judge", role="evaluator"), joined(net, "sim")
    evaluated(net, judge, 2, 9)
    assert not sim.reply.finished
    evaluated(net, judge, 3, 10)
    net.run(1)
    assert (net.learner.ending.reason, sim.reply.finished) == ("target_return", True)
    timed = Network(tmp_path / "b", time_limit=5)
    timed.run(5.1)
    assert timed.learner.ending.reason == "time_limit"
