"""Every figure of a run counts its episodes alike, and the run hands over its best policy."""

import json

import numpy as np
import pytest

from benchmarks import selection
from benchmarks.tasks import constant_policy
from ros_offpolicy import Episodes, Failure, Policy
from ros_offpolicy.cli import report
from ros_offpolicy.cli.console import Desk
from ros_offpolicy.core import transition as t
from ros_offpolicy.learner.run.status import Watch
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.comparison import summary
from ros_offpolicy.robot.evaluation import Evaluation
from ros_offpolicy.robot.safety import Safety
from ros_offpolicy.ui import charts
from ros_offpolicy.ui.runs import StoredRun

from support.data import SPACES, agents_for, record, settings
from support.network import Network, joined

WON, LOST, CUT = t.TERMINATED | t.JUDGED | t.SUCCESS, t.TRUNCATED | t.JUDGED, t.TRUNCATED | t.INTERRUPTED


class Player:
    def __init__(self, net, name="a", **hello):
        self.net, self.link, self.number = net, joined(net, name, real_time=True, **hello), -1

    def play(self, last, count=1, first=0, every=0, policy=1):
        for _ in range(count):
            self.number += 1
            for step, flags in enumerate([first, 0, last]):
                paid = float(bool(flags & t.SUCCESS))
                place = {"episode": self.number, "step": step, "policy": policy}
                self.link.hand_over(record(flags=flags | every, reward=paid, total=paid, **place))

    def mark(self, success):
        flags = t.AMENDMENT | t.JUDGED | t.SUCCESS * success
        self.link.hand_over(record(episode=self.number, step=2, flags=flags, reward=success, total=success))

    def discard(self):
        self.link.hand_over(record(episode=self.number, flags=t.DISCARD))

    def train(self, wins, versions):
        """Each version plays ten episodes."""
        for version in versions:
            self.net.offer(version, updates=version)
            for i in range(10):
                self.play(WON if i * wins % 10 < wins else LOST, policy=version)
            self.net.run(2.5)


def status(net):
    return Watch(net.learner).status("training")


def handed_over(net):
    return Policy.load(net.folder.path / "policy.onnx").version


def test_all_figures_agree_on_a_journal_with_every_kind_of_episode(tmp_path):
    net = Network(tmp_path, target_return=0.51)
    robot = Player(net)
    robot.play(WON, 14, every=t.BASE)
    robot.play(LOST, 6, every=t.BASE)
    robot.play(WON, 4)
    robot.play(CUT | t.BY_PERSON, 3)  # stopped by a person: failures
    robot.play(WON, 2, first=t.OVERRIDE)  # helped: failures
    robot.play(CUT, 2)  # a sensor's fault: no outcome
    robot.play(LOST)
    robot.mark(True)
    net.run(1)
    net.kill_learner()
    net.start_learner()
    net.learner.versions.base = constant_policy(SPACES, [0.0], 0)
    net.offer(2)
    robot.play(WON, 3, every=t.PROBE)
    robot.play(t.TRUNCATED, 3)  # unmarked: failures
    robot.play(WON | t.TRIVIAL)
    robot.play(WON)
    robot.discard()
    robot.play(WON, 2, every=t.GREEDY)
    robot.play(LOST, 3)
    robot.play(WON, 2)
    net.run(3)
    Episodes(net.folder.path).mark(len(Episodes(net.folder.path)) - 2, True)
    robot.play(CUT)
    net.run(3)

    # Of the policy's 20 episodes, 10 succeeded alone and 2 with help. Of the base's 20, 14 succeeded.
    seen = status(net)
    assert (seen.robots["a"].success_rate, seen.robots["a"].assisted_success_rate) == (0.5, 0.1)
    assert any("before anything was done: 1 of" in warning for warning in seen.warnings)
    heard = type("Heard", (), {"robots": list, "elsewhere": set, "statuses": lambda _: [seen]})()
    columns = {column.header: list(column.cells) for column in Desk(heard, None).view().renderables[0].columns}
    assert str(columns["success"][-1]) == "50%"
    page = StoredRun("run", net.folder.path, None)
    curves = {
        one["name"]: one["data"][-1][1] for one in charts.curves([page])[next(iter(charts.curves([page])))]["series"]
    }
    assert (page.overview(False)["success"], curves["training"], curves["base policy"]) == (0.5, 50, 70)
    drawn = report.ReportedRun(str(net.folder.path))
    assert [*drawn.outcomes.curve(drawn.own).values()][-1].success_rate == 0.5 and drawn.of_base.success_rate == 0.7
    assert net.learner.inbox.points[-1][0]["success_rate/a"] == 0.5
    assert not net.learner.ending.reason
    assert (seen.recommended.kind, seen.recommended.success_rate, handed_over(net)) == ("base", 0.7, 0)
    assert "50% success in 10 of 20 episodes" in seen.recommended.reason and page.recommended() == seen.recommended
    robot.play(WON, 5)
    net.run(1)
    assert net.learner.ending.reason == "target_return"


def evaluated(*endings, episodes):
    agents, script = agents_for(settings(env="support.tasks:Unbounded")), iter(endings)
    steps = (step for info in script for step in ((False, {}), (False, {}), (True, info)))

    def step(action):
        over, info = next(steps)
        success = bool(info.get("is_success"))
        return np.zeros(1, np.float32), float(success), success, over and not success, info

    agents.env.step = step
    evaluation = Evaluation([Policy(constant_policy(agents.spaces, [0.0]))], Actor(agents, Safety()), int)
    evaluation.run(episodes)
    return summary(evaluation.results[0])["success_rate"], evaluation.repeated[0]


def test_evaluate_counts_them_alike():
    won, fault = {"is_success": True}, {"interrupted": "silence"}
    endings = [won] * 10 + [fault] * 2 + [fault | {"by_person": True}] * 3 + [won | {"override": True}] * 2 + [{}] * 5
    assert evaluated(*endings, episodes=20) == (0.5, 2)
    assert evaluated(won, {"override": True, "interrupted": "idle teleoperation"}, episodes=2) == (0.5, 0)
    with pytest.raises(Failure, match="before anything was done"):
        evaluated(*[won | {"trivial": True}] * 30, episodes=1)


def test_a_success_that_is_only_ever_said_when_it_is_true_is_not_all_there_is(net):
    robot = Player(net)
    robot.play(WON)
    robot.play(t.TRUNCATED, 19)
    net.run(1)
    assert (
        status(net).robots["a"].success_rate
        == StoredRun("run", net.folder.path, None).overview(False)["success"]
        == 0.05
    )


def test_a_recording_shows_the_demonstrations_success_and_the_limit_that_applies(tmp_path):
    net = Network(tmp_path, total_episodes=10)
    Player(net, role="demonstrator").play(WON, 3, every=t.OVERRIDE)
    net.run(1)
    assert status(net).robots["a"].success_rate == 1 and status(net).progress()[0] == "3/10 episodes, 9 transitions"


def test_the_base_policys_episodes_reach_no_target(tmp_path):
    net = Network(tmp_path, target_return=1)
    Player(net).play(WON, 30, every=t.BASE)
    net.run(1)
    assert not net.learner.ending.reason


def test_a_dip_that_chance_explains_is_not_called_getting_worse(net):
    robot = Player(net)
    robot.train(9, range(2, 10))
    robot.train(7, range(10, 14))
    assert status(net).recommended.trend == "level"


def test_a_run_that_gets_worse_hands_over_an_earlier_policy_and_says_so(net):
    robot = Player(net)
    robot.train(10, range(2, 10))
    assert handed_over(net) == 9 and status(net).recommended.trend == "level"
    robot.train(7, range(10, 15))
    recommended = status(net).recommended
    assert 3 <= handed_over(net) == recommended.policy <= 8 and recommended.trend == "getting worse"
    assert "an earlier one" in str(recommended) and "100% success in 80 of 80" in str(recommended)
    written = net.folder.write_summary(net.learner.journal, 0, 0, "stopped")
    assert json.loads((net.folder.path / "summary.json").read_text())["recommended"] == written["recommended"]


def test_a_network_that_a_kill_has_lost_lends_its_episodes_to_no_other(net):
    robot = Player(net)
    robot.train(10, range(2, 6))
    net.kill_learner()
    net.start_learner()
    net.offer(6, updates=0)
    net.run(3)
    assert handed_over(net) == 5
    robot.train(10, [7])
    assert handed_over(net) == 7


def test_exploration_does_not_hide_how_good_a_policy_is(net):
    robot = Player(net)
    for _ in range(10):
        robot.play(LOST, 4)
        robot.play(WON, every=t.GREEDY)
    net.run(3)
    assert "100% success in 10 of 10" in (words := str(status(net).recommended)) and "without exploration" in words


def test_a_mark_after_an_evaluators_episode_counts(tmp_path):
    net = Network(
        tmp_path, evaluation={"episodes": 2, "interval": 0, "pass_return": 1}, robots={"a": {"role": "evaluator"}}
    )
    judge = Player(net, role="evaluator")
    net.offer(2)
    net.run(1)
    for flags in (WON, LOST):
        judge.play(flags, every=t.EVALUATION, policy=2)
    net.run(1)
    assert net.learner.versions.best == (0.5, 2) and "passed" not in net.latched
    judge.mark(True)
    net.run(1)
    assert net.learner.versions.best == (1, 2) and "passed" in net.latched
    Episodes(net.folder.path).mark(1, False)
    net.run(1)
    assert net.learner.journal.query("SELECT mean_return, passed FROM evaluations") == [(0.5, 0)]


def test_a_word_at_the_robot_counts_after_an_edit_of_the_same_episode(net):
    robot = Player(net)
    robot.play(LOST)
    net.run(1)
    Episodes(net.folder.path).mark(1, False)
    net.run(1)
    robot.mark(True)
    net.run(1)
    assert Episodes(net.folder.path).list()[0]["success"] and status(net).robots["a"].success_rate == 1


@pytest.mark.parametrize("shape", selection.SHAPES)
def test_the_recommended_policy_is_near_the_best_in_simulated_runs(shape):
    found = selection.shares(shape, range(30))
    assert found["near_the_best"] >= 0.85 and found["below_the_start"] <= 0.04
