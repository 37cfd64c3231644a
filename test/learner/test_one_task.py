"""A run holds its robots, its resumes and its demonstrations to one task."""

import contextlib
import re
import shutil
from argparse import Namespace
from pathlib import Path

import msgpack
import numpy as np
import pytest

from ros_offpolicy import SettingsError, read_transitions, write_transitions
from ros_offpolicy.cli import export, report
from ros_offpolicy.cli.plan import make_plan, policy_file
from ros_offpolicy.core import transition as t
from ros_offpolicy.core import wire
from ros_offpolicy.core.fingerprint import fingerprint
from ros_offpolicy.core.identity import differences, task_of
from ros_offpolicy.core.loading import load_settings, with_overrides
from ros_offpolicy.core.settings import flatten
from ros_offpolicy.data.demonstrations import located
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.learner.checkpoints import load_checkpoint
from ros_offpolicy.learner.training import Training

from support.data import SPACES, record, settings
from support.network import LEARNER, Network, joined, send

FIXTURES = Path(__file__).parents[1] / "fixtures"
NEGATED = {"hyperparameters.env_wrapper": "mine.Negated"}
ARM = {
    "env": "ros_offpolicy/Topics-v0",
    "env_kwargs": {
        "observations": [{"topic": "scan", "type": "sensor_msgs/msg/LaserScan"}],
        "action": [{"topic": "arm", "stop": "zero", "limits": {"low": 0, "high": 1}}, {"server": "grip"}],
        "success": {"function": "lift:lifted"},
    },
}
REWARDS = '''
"""Rewards."""
from weights import EFFORT

BONUS = 1

def _effort(step):
    return EFFORT * step.action

def reward(step):
    return BONUS - _effort(step)  # cheap is good

def unrelated():
    return 5
'''


def differing(base, changes):
    first = with_overrides(base, {})
    return list(differences(task_of(first, None), task_of(with_overrides(base, changes), None)))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("action.0.stop", "hold"),
        ("action.0.limits.reference", [0, 0, 0, 1]),
        ("action.0.max_lead", 0.1),
        ("action.1.constants", {"command.max_effort": 20}),
        ("action.0.topic", "other"),
        ("max_action_change", 0.1),
        ("teleop", {"topic": "joy", "enable_button": 4}),
        ("reset", {"home": [0], "speed": 1}),
        ("sensor_timeout", 3),
        ("simulator", ["gz"]),
        ("rate", "10.0"),
        ("observations.0.no_return", "low"),
        ("success.function", "lift.lifted"),
        ("terminated", {"function": "lift:lifted"}),
    ],
)
def test_what_cannot_change_a_transition_may_differ(key, value):
    assert differing(ARM, {f"env_kwargs.{key}": value}) == []


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("rate", 5, "rate"),
        ("observations.0.no_return", "high", "observations.0.no_return"),
        ("success.function", "lift:raised", "success.function"),
        ("reward", {"topic": "pay"}, "reward.field"),
        ("terminated", {"function": "lift:dropped"}, "terminated.function"),
    ],
)
def test_what_can_is_named(key, value, named):
    assert differing(ARM, {f"env_kwargs.{key}": value}) == [f"env_kwargs.{named}"]


def test_spellings_addresses_and_recording_do_not_count_in_any_environment():
    base = {"env": "Pendulum-v1", "env_kwargs": {"g": 10, "sizes": [1, 2], "port": 1, "worker": "{index}"}}
    base["hyperparameters"] = {"env_wrapper": "gymnasium.wrappers.transform_reward.ClipReward"}
    wrappers = [{"gymnasium.wrappers:ClipReward": {}}, "gymnasium.wrappers.RecordEpisodeStatistics"]
    kwargs = {"g": "1e1", "sizes": [1.0, 2.0], "port": 2, "worker": "{index+5}", "render_mode": "human", "x": None}
    same = {"env": "gymnasium.envs:Pendulum-v1", "env_kwargs": kwargs, "hyperparameters.env_wrapper": wrappers}
    assert differing(base, same) == []
    for key in ("env_kwargs.timeout_penalty", "env_kwargs.reward_on_timeout", "env_kwargs.weights.timeout"):
        assert differing(base, {key: 1}) == [key]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("weights.py").write_text("raise ImportError('only on the robot')\nEFFORT = 0.1")
    Path("rewards.py").write_text(REWARDS)

    def edit(file, old, new):
        Path(file).write_text(Path(file).read_text().replace(old, new))

    return edit


@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("rewards.py", "# cheap is good", "", False),
        ("rewards.py", "def reward(step):", 'def reward(\n    step: object,\n) -> float:\n    """Pays."""', False),
        ("rewards.py", "return 5", "return 6", False),
        ("rewards.py", "BONUS -", "BONUS +", True),
        ("rewards.py", "BONUS = 1", "BONUS = 0", True),
        ("rewards.py", "* step.action", "* step.action**2", True),
        ("weights.py", "0.1", "0.2", True),
    ],
)
def test_a_fingerprint_follows_the_code_that_a_function_uses(source, file, old, new, counts):
    before = fingerprint("rewards:reward")
    source(file, old, new)
    assert before and (fingerprint("rewards:reward") != before) == counts
    assert fingerprint("absent.module:reward") is None


@pytest.mark.parametrize(("given", "key"), [({"env_kwargs.pay": 100}, "env_kwargs.pay"), (NEGATED, "env_wrapper")])
def test_a_robot_with_other_rewards_is_refused_by_key(tmp_path, given, key):
    net = Network(tmp_path, env_kwargs={"pay": 1})
    link = joined(net, given=given)
    assert key in link.refusal and not net.learner.roster.members and net.learner.roster.spaces is None


def test_robots_differ_where_the_runs_settings_say_so(tmp_path):
    robots = {"a": {"env_kwargs": {"pay": 100}}, "b": {}, "c": {}, "d": {}}
    kwargs = {"pay": "{index}", "serial": "A1"}
    net = Network(tmp_path, robots=robots, env_kwargs=kwargs, same_task_despite="env_kwargs.serial")
    assert not joined(net, "a").refusal and not joined(net, "b", given={"env_kwargs.serial": "B2"}).refusal
    assert not joined(net, "c", given={"env_kwargs.pay": 2}).refusal
    assert "is 3 in the run, but 13 here" in joined(net, "d", given={"env_kwargs.pay": "{index+10}"}).refusal


def test_the_first_robot_decides_the_code_that_the_learner_lacks(tmp_path, source):
    Path("rewards.py").rename("away")
    net = Network(tmp_path, env_kwargs={"pay": "rewards:reward"})
    Path("away").rename("rewards.py")
    assert not joined(net, "a").refusal
    source("weights.py", "0.1", "0.2")
    assert "the code of rewards:reward differs" in joined(net, "b").refusal


def stored(folder, records=None, **values):
    net = Network(folder, **values)
    link = joined(net, "robot_0", real_time=True)
    for data in records or [record(0)]:
        link.hand_over(data)
    net.run()
    net.kill_learner()
    return str(net.folder.path)


def resume(run, **overrides):
    return make_plan("train", {"run_dir": run, "resume": True, **overrides})


def refusal(action, *arguments, **overrides):
    with pytest.raises(SettingsError) as error:
        action(*arguments, **overrides)
    return str(error.value)


def allowed_by(message):
    return re.search(r"same_task_despite:='\[(.*)\]'", message)[1].split(", ")


@pytest.mark.parametrize(
    "change", [{"env_kwargs.pay": 100}, NEGATED, {"robots": {"renamed": {"env_kwargs": {"pay": 2}}}}]
)
def test_a_resume_keeps_the_reward_unless_the_user_vouches_for_the_key(tmp_path, change):
    run = stored(tmp_path, env_kwargs={"pay": 1})
    message = refusal(resume, run, **change)
    assert "initial_policy" in message and f"ros-offpolicy import {run}" in message
    assert resume(run, **change, same_task_despite=allowed_by(message))
    assert resume(run, robots={"robot": {"count": 3}, "added": {"env_kwargs": {"pay": 5}}})
    config = Path(run, "config.yaml")
    config.write_text(config.read_text().replace("pay: 1", "pay: 2"))
    assert "env_kwargs.pay is 1 in the run, but 2 here" in refusal(resume, run)


def test_vouching_for_one_edit_does_not_allow_the_next(tmp_path, source):
    run = stored(tmp_path, env_kwargs={"pay": "rewards:reward"})
    source("rewards.py", "BONUS = 1", "BONUS = 1.0")
    entries = allowed_by(refusal(resume, run))
    assert resume(run, same_task_despite=entries)
    source("rewards.py", "BONUS = 1.0", "BONUS = 7")
    assert "the code of rewards:reward differs" in refusal(resume, run, same_task_despite=entries)


def start(tmp_path, shown, **values):
    return make_plan("train", {"run_dir": str(tmp_path / "new"), "demonstrations.runs": shown, **values})


def test_demonstrations_have_the_runs_rewards_or_were_written_for_it(tmp_path):
    ours = {"env": "support.tasks:Copy", "env_kwargs": {"discrete": False}}
    shown = stored(tmp_path, env_kwargs={"pay": 1})
    assert f"ros-offpolicy import {shown} config:=" in refusal(start, tmp_path, shown, **ours)
    data = read_transitions(shown)
    write_transitions(tmp_path / "calmer", data | {"reward": data["reward"] - 1}, ours)
    assert start(tmp_path, str(tmp_path / "calmer"), **ours)
    assert make_plan("train", {"run_dir": str(tmp_path / "new"), "initial_policy": shown, **ours})


def test_demonstrations_that_were_replaced_stop_only_the_resume_of_a_run_that_has_no_copy(tmp_path):
    shown = stored(tmp_path / "first")
    run = stored(tmp_path, demonstrations={"runs": shown})
    data = read_transitions(shown)
    shutil.rmtree(shown)
    write_transitions(shown, data | {"reward": np.full(1, 50.0)}, {"env": "support.tasks:Copy"})
    assert read_transitions(located(resume(run).settings)[shown])["reward"].tolist() == [1]
    shutil.rmtree(f"{run}/demonstrations")
    assert "was replaced" in refusal(resume, run)
    assert resume(run, **{"demonstrations.runs": str(Path(shown).rename(tmp_path / "renamed"))})


@pytest.mark.parametrize("fixture", ["format_1/run", "format_1/pixels", "format_2/pixels"])
def test_runs_of_earlier_releases_are_held_to_their_task(tmp_path, fixture):
    run = str(shutil.copytree(FIXTURES / fixture, tmp_path / "old"))
    env = load_settings({"config": f"{run}/config.yaml"}).env
    assert resume(run) and start(tmp_path, run, env=env)
    assert "env_kwargs.g" in refusal(resume, run, **{"env_kwargs.g": 1})
    assert "env_kwargs.g" in refusal(start, tmp_path, run, env=env, env_kwargs={"g": 1})


def test_a_stored_run_whose_settings_are_now_refused_opens_and_resumes_with_one_key(tmp_path):
    run, corrected = shutil.copytree(FIXTURES / "format_2/xqc", tmp_path / "old"), {"hyperparameters.policy": None}
    assert "hyperparameters.policy:=null" in refusal(resume, str(run))
    assert len(read_transitions(run)["reward"]) == report.ReportedRun(str(run)).sampled.ends.size == 130
    assert policy_file(str(run), {}) == str(run / "policy.onnx")
    export.main(
        Namespace(
            format="sb3",
            words=[str(run)],
            output=str(tmp_path / "out.zip"),
            overrides=corrected,
            calibration=None,
            degrees=False,
        )
    )
    assert (tmp_path / "out.onnx").exists()
    with Journal.of_run(run) as journal:
        state = load_checkpoint(run)
        training = Training(resume(str(run), **corrected).settings, journal.spaces(), state)
        for arrival in journal.read():
            training.absorb(arrival)
    assert (training.updates, len(training.replay)) == (30, 130)
    for name, value in training.normalizer.state_dict().items():
        assert value.numpy() == pytest.approx(state["normalizer"][name].numpy(), rel=1e-4), name


@pytest.mark.parametrize("terminated", [True, False])
def test_successes_that_an_earlier_release_paid_on_every_step_do_not_mix(tmp_path, terminated):
    run = stored(tmp_path, [record(flags=t.JUDGED | t.SUCCESS | t.TERMINATED * terminated)], **ARM)
    with contextlib.closing(Journal(Path(run, "journal.db"), writable=True)) as journal, journal.transaction():
        journal.query("DELETE FROM meta WHERE key IN ('tasks', 'code', 'demonstrations')")
        journal.set("task_settings", flatten(ARM))
    old_rule = {"env_kwargs.reward.function": "ros_offpolicy.envs.rewards:each_success"}
    for action, *arguments, given in ((resume, run, {}), (start, tmp_path, run, ARM)):
        if terminated:
            assert action(*arguments, **given, **{"env_kwargs.action.0.stop": "hold"})
        else:
            assert "paid for `success` on every step" in refusal(action, *arguments, **given)
            assert action(*arguments, **given, **old_rule)


def test_an_older_node_is_told_to_upgrade_but_one_in_another_language_joins(net):
    for name, more in (("older", {"batch": None}), ("foreign", {})):
        report = {"format": 1, "robot": name, "session": "s", "hello": {"spaces": SPACES.describe()}, **more}
        net.deliver(LEARNER, msgpack.packb(report))
    net.learner.poll()
    replies = {name: wire.decode(wire.Reply, payload) for name, payload in net.in_transit}
    assert "upgrade" in replies["older"].refusal and list(net.learner.roster.members) == ["foreign"]


def test_a_robot_that_meets_an_older_learner_ends_and_keeps_its_outbox(net):
    link = joined(net, real_time=True)
    run = net.learner.id
    net.kill_learner()
    send(link, range(3))
    reply = {"format": 1, "run": run, "session": link.session, "acknowledged": {link.session: 3}, "angles": {}}
    link.receive_reply(msgpack.packb(reply))
    net.run()
    assert "upgrade the learner" in link.refusal and link.outbox.count == 3


def test_hindsights_reward_function_counts_where_both_name_one():
    def task(name):
        given = {"replay_buffer_class": "HerReplayBuffer", "replay_buffer_kwargs": {"reward_function": name}}
        return task_of(settings(hyperparameters=given), None)

    assert differences(task("a:near"), task("a:far")) and not differences(task(None), task("a:far"))
