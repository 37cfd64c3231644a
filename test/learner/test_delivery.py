import itertools
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from ros_offpolicy import read_transitions
from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.core import transition as t
from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.learner.controls import Controls
from ros_offpolicy.learner.folder import RunFolder
from ros_offpolicy.learner.status import Watch
from ros_offpolicy.robot import link as link_module

from support.data import SPACES, record
from support.network import LEARNER, Network

NAMES = st.sampled_from(["real", "sim_a", "sim_b"])


class Faults(RuleBasedStateMachine):
    """Messages are lost, repeated and reordered, and either side is killed, at any moment."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.net = Network(Path(self.folder.name), updates_per_transition=8, **{"hyperparameters.learning_starts": 5})
        self.robots = {
            name: self.net.start_robot(name, real_time=name == "real") for name in ("real", "sim_a", "sim_b")
        }
        self.numbers, self.safe, self.tails = itertools.count(), set(), {name: set() for name in self.robots}
        self.net.run()

    @rule(name=NAMES, count=st.integers(1, 40))
    def act(self, name, count):
        for _ in range(count):
            if self.robots[name].has_credit():
                self.tails[name].add(number := next(self.numbers))
                self.robots[name].hand_over(record(number))

    @rule(name=NAMES, seconds=st.sampled_from([0, 0.1, 0.6, 4]))
    def poll_robot(self, name, seconds):
        self.net.time += seconds
        self.robots[name].poll()
        self.safe |= self.tails[name]
        self.tails[name] = set()

    @precondition(lambda self: self.net.in_transit)
    @rule(place=st.integers(0, 50), copies=st.sampled_from([0, 1, 1, 2]), again_later=st.booleans())
    def transmit(self, place, copies, again_later):
        message = self.net.in_transit.pop(place % len(self.net.in_transit))
        for _ in range(copies):
            self.net.deliver(*message)
        self.net.in_transit += [message] * again_later

    @precondition(lambda self: self.net.intake)
    @rule(updates=st.integers(0, 300))
    def learn(self, updates):
        self.net.intake.poll()
        self.net.intake.pacing.updates += min(updates, self.net.intake.pacing.owed())

    @rule(seconds=st.sampled_from([0.3, 4]))
    def calm(self, seconds):
        self.net.run(seconds)
        for name in self.robots:
            self.poll_robot(name, 0)

    @rule(name=NAMES)
    def restart_robot(self, name):
        self.net.kill_robot(self.robots[name])
        self.robots[name], self.tails[name] = self.net.start_robot(name, real_time=name == "real"), set()

    @rule()
    def kill_or_start_learner(self):
        self.net.kill_learner() if self.net.intake else self.net.start_learner()

    @invariant()
    def nothing_twice_and_never_above_the_ratio(self):
        if self.net.intake:
            stored = self.net.stored()
            assert len(stored) == len(set(stored))
            assert self.net.intake.pacing.updates <= 8 * max(0, len(stored) - 5)

    def teardown(self):
        if not self.net.intake:
            self.net.start_learner()
        self.net.run(14, lambda: self.learn(10**6))
        assert sorted(self.net.stored()) == sorted(self.safe.union(*self.tails.values()))
        assert [(link.has_credit(), link.backlog(), link.refusal) for link in self.robots.values()] == [
            (True, 0, "")
        ] * 3
        self.net.kill_learner()
        self.folder.cleanup()


TestFaults = Faults.TestCase
TestFaults.settings = hypothesis_settings(
    derandomize=True,
    max_examples=60,
    stateful_step_count=60,
    deadline=None,
    database=None,
    suppress_health_check=["too_slow"],
)


@pytest.fixture
def net(tmp_path):
    return Network(tmp_path)


def joined(net, name="a", **hello):
    link = net.start_robot(name, **hello)
    net.run()
    return link


def send(link, numbers):
    for number in numbers:
        link.hand_over(record(number))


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
    assert (link.reply, link.refusal, net.intake.roster.members) == (None, "", {})


def test_past_the_outboxs_cap_drops_are_counted(tmp_path):
    net = Network(tmp_path, outbox_limit_mb=10 * len(record()) / 1e6)
    send(joined(net, real_time=True), range(25))
    net.run(1)
    assert net.stored() == list(range(10))
    assert Watch(net.intake).status("training").robots["a"].dropped == 15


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
        net.intake.receive(b"junk")
    net.run()
    status = Watch(net.intake).status("training")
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
    net.intake.poll()
    link.poll()
    assert (link.policy.version, len(loaded)) == (101, 1)


def paced(net, rates, updates_a_second, seconds=30):
    """Robots that would make so many transitions a second. Returns how many each made."""
    links = {name: net.start_robot(name, real_time=name.startswith("real")) for name in rates}
    made, pacing = dict.fromkeys(rates, 0), net.intake.pacing
    net.run()

    def tick():
        for name, link in links.items():
            for _ in range(rates[name] // 10):
                if link.has_credit():
                    link.hand_over(record())
                    made[name] += 1
        pacing.updates += min(pacing.owed(), updates_a_second // 10)

    net.run(seconds, tick)
    return made


def test_fast_simulators_share_the_learner_evenly_and_a_slow_one_never_waits(net):
    made = paced(net, {"fast": 1000, "faster": 10_000, "slow": 10, "stuck": 0}, 200)
    assert made["slow"] == 300
    assert made["fast"] == pytest.approx(made["faster"], rel=0.05)
    assert net.intake.pacing.updates > 0.95 * 6000
    assert net.intake.pacing.owed() < 400


def test_real_time_robots_are_never_paused_and_the_shortfall_has_a_remedy(net):
    watch = Watch(net.intake)
    watch.status("training")
    assert paced(net, {"real": 100}, 50) == {"real": 3000}
    assert "lower updates_per_transition to 0.48" in watch.status("training").warnings[0]


def test_robots_are_not_paused_while_replay_cannot_be_sampled(net):
    net.intake.pacing.starved = True
    assert paced(net, {"sim": 100}, 0, 10)["sim"] > 950


def test_a_live_change_counts_from_now_and_survives_a_resume(net):
    send(joined(net, real_time=True), range(300))
    net.run()
    Controls(net.intake, net.folder).change("updates_per_transition", 3)
    send(net.links[0], range(10))
    net.run()
    net.kill_learner()
    net.start_learner()
    assert net.intake.pacing.budget() == 200 + 30
    assert "updates_per_transition: 3" in (net.folder.path / "config.yaml").read_text()
    first_command = {"env": net.settings.env, "run_dir": net.settings.run_dir, "resume": True}
    assert make_plan("learner", first_command).settings.updates_per_transition == 3
    assert make_plan("learner", first_command | {"updates_per_transition": 2}).settings.updates_per_transition == 2


def test_one_robot_of_a_group_can_be_kept_out(tmp_path):
    net = Network(tmp_path, robots={"sim": {"count": 3, "real_time": True}})
    controls = Controls(net.intake, net.folder)
    assert "robots.sim_1.replay_share" in controls.live()
    controls.change("robots.sim_1.replay_share", 0)
    options = [net.settings.options(name) for name in net.settings.local_robots()]
    assert [(robot.replay_share, robot.real_time) for robot in options] == [(None, True), (0, True), (None, True)]


def test_a_run_with_no_robots_left_says_so(net):
    net.kill_robot(joined(net))
    net.run(4)
    assert "no robots are left" in Watch(net.intake).status("training").warnings[0]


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
    assert (data["tick_rewards"][0].tolist(), data["tick_rewards"][1], net.intake.pacing.transitions) == (
        [1, 2],
        None,
        2,
    )


def evaluated(net, judge, version, score):
    net.offer(version, keep=True)
    net.run()
    for episode in range(2):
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
    assert net.intake.pacing.transitions == 0

    for pinned, expected in ((4, (5, 4)), (3, (3, 3)), (0, (5, 6))):
        net.intake.releases.pin(pinned)
        net.run()
        assert (gated.policy.version, free.policy.version) == expected
    with pytest.raises(SettingsError, match="not kept"):
        net.intake.releases.pin(77)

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
    assert (gated.policy, net.intake.releases.best) == (None, None)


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
    assert (net.intake.ending, sim.reply.finished) == ("target_return", True)
    timed = Network(tmp_path / "b", time_limit=5)
    timed.run(5.1)
    assert timed.intake.ending == "time_limit"
