"""Listing and editing episodes."""

import json
import multiprocessing.pool
import shutil
from pathlib import Path

import numpy as np
import pytest

from ros_offpolicy import Episodes, SettingsError, read_transitions, write_transitions
from ros_offpolicy.cli import episodes as command
from ros_offpolicy.cli.main import parser
from ros_offpolicy.core import transition as t
from ros_offpolicy.learner.run.status import Watch
from ros_offpolicy.learner.training import Training

from support.data import SPACES, record, small
from support.datasets import arm
from support.importing import imported
from support.network import Network, joined
from support.stored import LOST, WON, collected, endings, rules

OUT = t.TRUNCATED | t.JUDGED
EPISODES = [0, 0, WON], [0, 0, 0, OUT], [0, OUT, t.DISCARD], [0, 0, t.INTERRUPTED | t.TRUNCATED], [0, 0]


@pytest.fixture
def run(tmp_path):
    return collected(tmp_path / "run", rules(success="manual"), *EPISODES)


def typed(capsys, run, *options):
    arguments = parser().parse_args(["episodes", *options])
    arguments.words, arguments.overrides = [str(run)], {}
    command.main(arguments)
    output = capsys.readouterr().out
    return json.loads(output) if "--json" in options else output


def test_the_list(run, capsys):
    keys = ("id", "robot", "steps", "return", "success", "discarded", "ending")
    assert [tuple(entry[key] for key in keys) for entry in typed(capsys, run, "--json")] == [
        (1, "robot", 3, 1, True, False, "terminated"),
        (2, "robot", 4, 0, False, False, "truncated"),
        (3, "robot", 2, 0, False, True, "truncated"),
        (4, "robot", 3, 0, None, False, "stopped"),
        (5, "robot", 2, 0, None, False, "unfinished"),
    ]
    assert [entry["id"] for entry in typed(capsys, run, "--json", "--only", "failures", "kept")] == [2]
    assert "4 episodes, of which 1 succeeded; 1 more are discarded" in typed(capsys, run)
    assert read_transitions(run)["episode_id"].tolist() == [1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 4, 5, 5]


def test_edits_hold_for_reading_replay_and_imports_and_can_all_be_undone(run, capsys):
    journal, before = (run / "journal.db").read_bytes(), read_transitions(run)
    typed(capsys, run, "--failure", "1", "--success", "2:1", "4", "--restore", "3", "--discard", "5", "--cut", "3:0")
    data, wanted = (
        read_transitions(run),
        [(3, True, False, 0), (2, True, True, 1), (1, False, False, 0), (2, True, True, 1)],
    )
    assert endings(data) == wanted and data["discarded"].tolist() == [False] * 8 + [True] * 2
    assert [(e["steps"], e["success"], e["return"]) for e in Episodes(run)][:2] == [(3, False, 0), (2, True, 1)]
    assert (
        read_transitions(run, start=4, stop=5)["reward"].tolist() == Episodes(run).read(2)["reward"][1:].tolist() == [1]
    )

    again = imported(run, **rules(success="never"))[0]
    assert endings(again) == wanted and again["discarded"].sum() == 2

    shown = {"demonstrations": {"runs": str(run)}}
    training = Training(small("sac", **arm(success="manual"), **shown), Episodes(run).spaces())
    training.load_demonstrations()
    held = training.replay.samples(training.replay.slots_of(None))
    assert (
        held.rewards.tolist() == data["reward"][:8].tolist()
        and held.terminated.tolist() == data["terminated"][:8].tolist()
    )
    assert len(np.concatenate(training.examples.demonstrations())) == 4

    Episodes(run).undo(1, 2, 3, 4, 5)
    after = read_transitions(run)
    assert all(np.array_equal(before[key], after[key]) for key in before)
    assert (run / "journal.db").read_bytes() == journal


def test_a_mark_gets_the_reward_of_the_function_or_is_refused_if_that_needs_messages(tmp_path):
    episodes = Episodes(collected(tmp_path / "a", rules(success="manual", reward="distance"), [0, OUT]))
    episodes.mark(1, True)
    episodes.mark(1, True, 0)
    assert episodes.read(1)["reward"].tolist() == [10]
    episodes.restore(1)
    assert episodes.read(1)["reward"].tolist() == [0, 0]
    episodes = Episodes(collected(tmp_path / "b", rules(success="manual", reward="sensed"), [0, OUT]))
    with pytest.raises(SettingsError, match="reads messages"):
        episodes.edit(discard=[1], success=[1])
    assert not episodes.list()[0]["edited"]


def test_a_mark_changes_the_last_ticks_reward_and_replaces_a_late_one(net):
    link, ticks = joined(net), [0.0, 0.0]
    link.hand_over(record(flags=OUT, reward=0, ticks=ticks))
    link.hand_over(record(flags=t.AMENDMENT | t.JUDGED, reward=0, ticks=ticks))
    net.run()
    Episodes(net.folder.path).mark(1, True)
    data = read_transitions(net.folder.path)
    assert (data["tick_rewards"][0].tolist(), data["success"].tolist()) == ([0, 1], [True])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["--discard", "1", "99"], "no episode 99: its ids run from 1 to 5; nothing was changed"),
        (["--discard", "1", "--success", "2:9"], "cannot end at step 9: .* 0 to 3"),
        (["--success", "1", "--failure", "1"], "contradict"),
        (["--cut", "2"], "takes ID:STEP"),
        (["--discard", "2", "--undo", "1"], "no edit to undo"),
    ],
)
def test_a_wrong_edit_changes_nothing(run, capsys, options, error):
    with pytest.raises(SettingsError, match=error):
        typed(capsys, run, *options)
    assert not any(entry["edited"] for entry in Episodes(run))


def discard_each(run, ids):
    for number in ids:
        Episodes(run).discard(number)


def test_two_editors_lose_nothing_and_a_killed_one_leaves_all_or_nothing(tmp_path):
    run = collected(tmp_path / "run", rules(success="manual"), *[[WON]] * 40)
    with multiprocessing.pool.ThreadPool(2) as pool:
        pool.starmap(discard_each, [(run, range(1, 39, 2)), (run, range(2, 39, 2))])
    Episodes(run).discard(39, 40)
    whole = (run / "edits.jsonl").read_bytes()
    for size in range(whole.rindex(b"\n", 0, -1) + 1, len(whole), 23):
        (run / "edits.jsonl").write_bytes(whole[:size])
        assert len(Episodes(run).list(discarded=True)) == 38
    Episodes(run).discard(40)
    assert [entry["id"] for entry in Episodes(run).list(discarded=False)] == [39]


def test_ids_and_edits_of_an_older_journal_survive_its_resume(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/format_2/stacked", tmp_path / "run")
    Episodes(run).discard(1)
    before = Episodes(run).list()
    Network(
        tmp_path,
        **{"env": "ros_offpolicy/PixelReach-v0", "algorithm": "dqn", "resume": True},
        hyperparameters={"frame_stack": 3, "policy": "MlpPolicy", "policy_kwargs": {"net_arch": []}},
    ).kill_learner()
    assert Episodes(run).list() == before and before[0]["discarded"] and len(before) > 1


def test_an_episode_that_spans_a_restart_of_the_learner_is_one(net):
    link = joined(net)
    link.hand_over(record(step=0, flags=t.OVERRIDE))
    net.run()
    net.kill_learner()
    net.start_learner()
    link.hand_over(record(step=1, flags=WON))
    net.run(3)
    assert [(e["id"], e["steps"], e["overridden"]) for e in Episodes(net.folder.path)] == [(1, 2, 1)]


def test_a_live_learner_takes_up_edits_of_its_run_and_of_its_demonstrations(tmp_path):
    from ros_offpolicy.learner.loop import LearningLoop

    arrays = dict.fromkeys(("observation", "next_observation", "action"), np.zeros((2, 1)))
    arrays |= dict.fromkeys(("reward", "terminated", "success"), np.ones(2)) | {"truncated": np.zeros(2)}
    write_transitions(tmp_path / "shown", arrays, {"env": "support.tasks:Unbounded"})
    net = Network(tmp_path, env="support.tasks:Unbounded", demonstrations={"runs": str(tmp_path / "shown")})
    link, run, training = joined(net, role="demonstrator"), net.learner, Training(net.settings, SPACES)
    loop = LearningLoop(net.folder.path, training, None, run.inbox, run.pacing, run.ending, run.steering, None)
    for number, flags in enumerate([WON, LOST]):
        link.hand_over(record(episode=number, flags=flags, reward=flags == WON, total=flags == WON))
    net.run()
    training.load_demonstrations()
    for arrival in run.inbox.take():
        training.absorb(arrival)
    Episodes(net.folder.path).edit(discard=[1], success=[2])
    Episodes(tmp_path / "shown").discard(2)
    net.run()
    loop._looked_at = -1e9
    loop._follow_edits()
    assert training.replay.samples(training.replay.slots_of(None)).rewards.tolist() == [1, 1]
    robot = Watch(run).status("training").robots["a"]
    assert (robot.demonstrations, robot.success_rate) == (1, 1)


def test_likely_bad_demonstrations_are_pointed_out(tmp_path):
    random, lengths = np.random.default_rng(0), [20, 22, 19, 21, 60, 20, 23, 20, 21, 18, 22, 20]
    paths = [np.linspace(0, 1, steps + 1)[:, None] + random.normal(0, 0.03) for steps in lengths]
    actions = [
        np.full((steps, 1), -0.5 if i == 7 else 0.5) + random.normal(0, 0.1, (steps, 1))
        for i, steps in enumerate(lengths)
    ]
    ends = np.isin(range(sum(lengths)), np.cumsum(lengths) - 1)
    arrays = {
        "observation": np.concatenate([p[:-1] for p in paths]),
        "next_observation": np.concatenate([p[1:] for p in paths]),
    }
    arrays |= {"action": np.concatenate(actions), "truncated": 0 * ends} | dict.fromkeys(
        ("reward", "terminated", "success"), ends
    )
    write_transitions(tmp_path, arrays, {"env": "support.tasks:Unbounded"})
    found = {entry["id"]: entry["suspect"] for entry in Episodes(tmp_path) if entry["suspect"]}
    assert found.keys() == {5, 8} and "60 steps" in found[5] and "unlike" in found[8]


def test_an_edit_that_is_repeated_needs_one_undo(run):
    episodes = Episodes(run)
    episodes.discard(1), episodes.discard(1), episodes.undo(1)
    assert not episodes.list()[0]["discarded"]
