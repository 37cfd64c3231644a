"""An edit reaches a live learner without touching other episodes, and a run holds what it learns from."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from ros_offpolicy import Episodes, Policy, read_transitions, write_transitions
from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.loading import parse_arguments
from ros_offpolicy.learner.training import Training

from support.data import SPACES, record, update
from support.network import Network, joined

ENV = {"env": "support.tasks:Unbounded"}


def show(folder, count=3):
    arrays = dict.fromkeys(("observation", "next_observation", "action"), np.zeros((count, 1)))
    write_transitions(
        folder,
        arrays | dict.fromkeys(("reward", "terminated", "success"), np.ones(count)) | {"truncated": np.zeros(count)},
        ENV,
    )
    return str(folder)


class Learner:
    def __init__(self, folder, **values):
        self.net = Network(folder, **ENV, threads=1, **values)
        self.link, self.training = joined(self.net, real_time=True), Training(self.net.settings, SPACES)
        self.training.load_demonstrations()

    def follow(self, *records):
        for one in records:
            self.link.hand_over(one)
        self.net.run(1)
        if episodes := self.net.learner.inbox.corrected():
            self.training.correct(episodes)
        for arrival in self.net.learner.inbox.take():
            self.training.absorb(arrival)
        return len(self.training.replay)


def test_edits_of_a_past_episode_leave_the_one_under_way_whole(tmp_path):
    learner = Learner(tmp_path, history=1, hyperparameters={"gamma": 0.5})
    replay, episodes = learner.training.replay, Episodes(learner.net.folder.path)
    first = [record(i, step=i, flags=t.TRUNCATED * (i == 3), reward=0) for i in range(4)]
    assert learner.follow(*first, record(10, episode=1)) == 5
    for edit, left in (({"discard": [1]}, 1), ({"restore": [1]}, 5), ({"success": {1: 1}}, 3), ({"undo": [1]}, 5)):
        episodes.edit(**edit)
        assert learner.follow() == left and learner.training.replay is replay
    learner.follow(record(11, episode=1, step=1))
    samples = replay.samples(replay.stretches_of([(1, 0, 1)])[0][:1], n_steps=2)
    assert samples.rewards.tolist() == [1.5] and not replay.samples(replay.slots_of(None)).terminated.any()


def test_a_run_goes_on_when_its_demonstrations_are_all_discarded_or_moved(tmp_path, caplog):
    shown = show(tmp_path / "shown")
    learner = Learner(tmp_path, demonstrations={"runs": shown}, algorithm="apprentice")
    assert learner.follow(record(), record(1, step=1, flags=t.TRUNCATED)) == 5
    Episodes(shown).discard(1, 2, 3)
    assert learner.follow() == 2 and "all demonstrations are discarded" in caplog.text
    update(learner.training, 2)
    Episodes(shown).restore(1)
    assert learner.follow() == 3
    Path(shown).rename(tmp_path / "elsewhere")
    Episodes(learner.net.folder.path).cut(1, 0)
    assert learner.follow() == 2
    update(learner.training, 2)


def test_a_word_at_the_robot_on_an_older_episode_reaches_imitation(tmp_path):
    learner = Learner(tmp_path, demonstrations={"runs": show(tmp_path / "shown")}, algorithm="apprentice")
    won = t.TERMINATED | t.JUDGED | t.SUCCESS
    learner.follow(*(record(7 + i, episode=i, flags=won) for i in range(4)))
    assert len(learner.training.examples.demonstrations()) == 7
    learner.follow(record(7, flags=t.AMENDMENT | t.JUDGED))
    assert len(learner.training.examples.demonstrations()) == 6


@pytest.mark.parametrize("how", ["from another folder", "after they moved", "with the first config alone"])
def test_a_run_resumes_with_what_it_holds(tmp_path, monkeypatch, how):
    monkeypatch.chdir(tmp_path)
    show("shown")
    (tmp_path / "first.yaml").write_text(f"env: {ENV['env']}")
    net = Learner(tmp_path, demonstrations={"runs": "shown"}).net
    net.kill_learner()
    given = {"run_dir": str(net.folder.path), "resume": True}
    if how == "from another folder":
        monkeypatch.chdir(net.folder.path)
    elif how == "after they moved":
        shutil.move("shown", "elsewhere")
    else:
        given["config"] = "first.yaml"
    net.settings = make_plan("train", given).settings
    net.start_learner()
    training = Training(net.settings, SPACES)
    training.load_demonstrations()
    assert len(training.replay) == 3
    if how == "from another folder":
        Episodes(tmp_path / "shown").discard(1)
        training.correct(net.learner.inbox.corrected())
        assert len(training.replay) == 2


@pytest.mark.parametrize("name", ["20261231", "take #2", "007"])
def test_a_folder_of_demonstrations_is_named_as_it_was_typed(name):
    assert parse_arguments([f"demonstrations.runs:={name}"]) == {"demonstrations.runs": name}


def test_rounding_between_one_step_and_the_next_splits_no_episode(tmp_path):
    seen = np.float32(np.tile(np.arange(10) * 0.1 - 0.3, 4))[:, None]
    ends = np.arange(40) % 10 == 9
    arrays = {"observation": seen, "next_observation": seen + 0.1, "action": 0 * seen, "reward": ends}
    write_transitions(tmp_path, arrays | {"terminated": ends, "truncated": 0 * ends}, ENV)
    assert len(Episodes(tmp_path)) == 4


@pytest.mark.processes
def test_a_run_of_format_3_with_edits_a_base_policy_and_a_history_opens_and_resumes(fleet):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format_3/run", fleet.run_dir)
    before, listed = read_transitions(fleet.run_dir), Episodes(fleet.run_dir).list()
    assert listed[0]["discarded"] and (listed[1]["success"], listed[1]["steps"]) == (True, 5) and before["base"].any()
    assert Policy.load(fleet.run_dir / "policy.onnx").view.history == 1
    output = fleet.spawn(
        sys.executable,
        "-m",
        "ros_offpolicy",
        "train",
        *fleet.words(run_dir=fleet.run_dir, resume=True, total_transitions=260),
    ).finish()
    assert "resumed at" in output and "policy.onnx is" in output and fleet.summary()["transitions"] >= 260
    after = read_transitions(fleet.run_dir)
    assert all(np.array_equal(value, after[key][: len(value)]) for key, value in before.items())
    assert Episodes(fleet.run_dir).list()[:5] == listed[:5]
