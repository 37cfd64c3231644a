"""From a robot to the journal: resending, refusals, limits, and reading back."""

import contextlib
import itertools
import sqlite3

import gymnasium
import numpy as np
import pytest

from ros_offpolicy import read_transitions
from ros_offpolicy.core import transition as t
from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.folder import RunFolder
from ros_offpolicy.learner.run.status import Watch
from ros_offpolicy.robot import link as link_module
from ros_offpolicy.robot.outbox import Outbox

from support.data import SPACES, record
from support.network import LEARNER, Network, joined, send


def test_five_is_lost_and_seven_arrives_twice(net):
    link = joined(net, real_time=True)
    for number in range(8):
        send(link, [number])
        link._short_of_credit = True  # so that each goes in a batch of its own
        link.poll()
    batches = [message for message in net.in_transit if wire.decode(wire.Report, message[1]).batch]
    net.in_transit = [*batches[:5], batches[6], batches[7], batches[7]]
    net.run(0.1)
    assert net.stored() == [0, 1, 2, 3, 4]
    net.run(2)
    assert (net.stored(), link.backlog()) == (list(range(8)), 0)


def test_resending_backs_off(net):
    link, times = joined(net, real_time=True), []
    send(link, [0])
    deliver = net.deliver

    def lose_batches(receiver, payload):
        if receiver == LEARNER and wire.decode(wire.Report, payload).batch:
            times.append(net.time)
        else:
            deliver(receiver, payload)

    net.deliver = lose_batches
    net.run(30)
    assert np.diff(times)[:6] == pytest.approx([0.5, 1, 2, 4, 8, 8], abs=0.15)


def test_an_outbox_outlives_its_robot_and_never_enters_another_run(tmp_path, net):
    link = joined(net, real_time=True)
    net.kill_learner()
    send(link, range(1000))
    net.run(5)
    assert link.has_credit()  # a stalled learner does not hold a real-time robot
    net.kill_robot(link)

    other = Network(tmp_path, run_dir=str(tmp_path / "other"))
    other.kill_robot(joined(other, real_time=True))
    assert other.stored() == []

    net.start_learner()
    assert joined(net, real_time=True).reply.starts == 1
    assert net.stored() == list(range(1000))


def test_a_running_robot_ignores_the_learner_of_another_run(net):
    link = joined(net, run="another")
    assert (link.reply, link.refusal, net.learner.roster.members) == (None, "", {})


def test_past_the_outboxs_cap_drops_are_counted(tmp_path):
    net = Network(tmp_path, outbox_limit_mb=10 * len(record()) / 1e6)
    send(joined(net, real_time=True), range(25))
    net.run(1)
    assert net.stored() == list(range(10))
    assert Watch(net.learner).status("training").robots["a"].dropped == 15


def test_a_full_journal_acknowledges_nothing_falsely(tmp_path):
    net = Network(tmp_path, journal_limit_mb=0.1)
    link, numbers = joined(net, real_time=True), itertools.count()
    with pytest.raises(Failure, match="journal_limit_mb"):
        net.run(100, lambda: send(link, itertools.islice(numbers, 50)))
    made = next(numbers)
    net.kill_learner()
    net.settings.journal_limit_mb = None
    net.start_learner()
    net.run(5)
    assert net.stored() == list(range(made))


def test_bad_data_is_counted_and_its_robot_named(net, caplog):
    link = joined(net, "arm")
    for data in (record(0), record(np.nan), record(1, reward=np.inf), b"short", record(2)):
        link.hand_over(data)
    for _ in range(100):
        net.learner.receive(b"junk")
    net.run()
    status = Watch(net.learner).status("training")
    assert (net.stored(), status.robots["arm"].rejected, status.malformed, link.backlog()) == ([0, 2], 3, 100, 0)
    assert [("malformed" in line, "of arm" in line) for line in caplog.messages if "joined" not in line] == [
        (True, False),
        (False, True),
    ]


def test_wrong_spaces_and_a_name_in_use_are_refused_on_both_sides(net, caplog):
    first = joined(net)
    wide = joined(net, "b", spaces=Spaces.of(gymnasium.spaces.Box(0, 1, (4,)), SPACES.action))
    twin = net.start_robot("a")
    net.run(3)
    assert "(1,)" in wide.refusal and "(4,)" in wide.refusal and "already in use" in twin.refusal
    assert wide.refusal in caplog.text and twin.refusal in caplog.text and not first.refusal


def test_only_the_newest_of_many_policies_is_loaded(net, monkeypatch):
    link, loaded, policy = joined(net), [], link_module.Policy
    monkeypatch.setattr(link_module, "Policy", lambda *arguments: (loaded.append(1), policy(*arguments))[1])
    for version in range(2, 102):
        net.offer(version)
    net.learner.poll()
    link.poll()
    assert (link.policy.version, len(loaded)) == (101, 1)


def test_a_run_with_no_robots_left_says_so(net):
    net.kill_robot(joined(net))
    net.run(4)
    assert "no robots are left" in Watch(net.learner).status("training").warnings[0]


def test_a_folder_that_holds_a_run(net):
    net.kill_learner()
    with pytest.raises(SettingsError, match="resume:=true"):
        RunFolder(net.settings.model_copy(update={"resume": False}))
    net.settings.algorithm, net.settings.hyperparameters.policy_kwargs = "td3", {"net_arch": [8]}
    with pytest.raises(
        SettingsError, match=r"algorithm was sac and is now td3; hyperparameters\.policy_kwargs\.net_arch"
    ):
        RunFolder(net.settings)


def test_reading_a_run(net):
    link = joined(net)
    for data in (record(0, ticks=[1, 2], flags=t.TERMINATED), record(5, episode=1), record(episode=1, flags=t.DISCARD)):
        link.hand_over(data)
    net.run()
    data = read_transitions(net.folder.path)
    assert (data["observation"].tolist(), data["next_observation"].tolist()) == ([[0], [5]], [[1], [6]])
    assert (data["terminated"].tolist(), data["discarded"].tolist(), list(data["robot"])) == (
        [True, False],
        [False, True],
        ["a", "a"],
    )
    assert (data["tick_rewards"][0].tolist(), data["tick_rewards"][1], net.learner.pacing.transitions) == (
        [1, 2],
        None,
        2,
    )


def test_files_of_a_later_release_are_refused_and_left_whole(net):
    import torch

    from ros_offpolicy.learner.checkpoints import load_checkpoint

    link, run_dir = joined(net), net.folder.path
    send(link, range(3))
    net.kill_learner()
    net.run()
    net.kill_robot(link)
    for path in (link.outbox.path, run_dir / "journal.db"):
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 9")
    (run_dir / "checkpoints").mkdir()
    torch.save({"format": 9}, run_dir / "checkpoints/00000001.pt")
    for opening in (net.start_learner, lambda: load_checkpoint(run_dir), lambda: Outbox(link.outbox.path, "", 1, True)):
        with pytest.raises(SettingsError, match=r"has format 9, and this release reads \d; upgrade"):
            opening()
    with contextlib.closing(sqlite3.connect(link.outbox.path)) as db:
        assert db.execute("SELECT count(*) FROM records").fetchone() == (3,)


def test_a_robot_whose_first_report_is_lost_joins_without_waiting_for_a_heartbeat(net):
    link = net.start_robot("a")
    link.poll()
    net.in_transit.clear()
    net.run(0.2)
    assert link.reply
