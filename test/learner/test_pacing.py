"""Pacing, and changing it while a run goes on."""

import pytest

from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.policies.publishing import Publisher
from ros_offpolicy.learner.run.status import Watch

from support.data import record, training_for
from support.network import Network, joined, send


def paced(net, rates, updates_a_second, seconds=30):
    """Robots that would make so many transitions a second. Returns how many each made."""
    links = {name: net.start_robot(name, real_time=name.startswith("real")) for name in rates}
    made, pacing = dict.fromkeys(rates, 0), net.learner.pacing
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
    assert net.learner.pacing.updates > 0.95 * 6000
    assert net.learner.pacing.owed() < 400


@pytest.mark.parametrize("joins", [True, False])
def test_a_short_run_keeps_a_share_for_a_robot_that_is_still_starting_but_not_for_ever(tmp_path, joins):
    net = Network(tmp_path, starting=["early", "late"], total_transitions=400)
    assert paced(net, {"early": 1000}, 1000, seconds=5) == {"early": 200}
    assert not net.links[0].has_credit()
    if joins:
        assert paced(net, {"late": 1000}, 1000, seconds=2)["late"] >= 100
    else:
        net.run(6)
        assert net.links[0].has_credit()


def test_real_time_robots_are_never_paused_and_the_shortfall_has_a_remedy(net):
    watch = Watch(net.learner)
    watch.status("training")
    assert paced(net, {"real": 100}, 50) == {"real": 3000}
    assert "lower updates_per_transition to 0.48" in watch.status("training").warnings[0]


def test_robots_are_not_paused_while_replay_cannot_be_sampled(net):
    net.learner.pacing.starved = True
    assert paced(net, {"sim": 100}, 0, 10)["sim"] > 950


def test_a_live_change_counts_from_now_and_survives_a_resume(net):
    send(joined(net, real_time=True), range(300))
    net.run()
    net.learner.steering.change("updates_per_transition", 3)
    send(net.links[0], range(10))
    net.run()
    net.kill_learner()
    net.start_learner()
    assert net.learner.pacing.budget() == 200 + 30
    assert "updates_per_transition: 3" in (net.folder.path / "config.yaml").read_text()
    first_command = {"env": net.settings.env, "run_dir": net.settings.run_dir, "resume": True}
    assert make_plan("learner", first_command).settings.updates_per_transition == 3
    assert make_plan("learner", first_command | {"updates_per_transition": 2}).settings.updates_per_transition == 2


def test_one_robot_of_a_group_can_be_kept_out(tmp_path):
    net = Network(tmp_path, robots={"sim": {"count": 3, "real_time": True}})
    steering = net.learner.steering
    assert "robots.sim_1.replay_share" in steering.live(robot for robot, _ in net.learner.store.sessions)
    steering.change("robots.sim_1.replay_share", 0)
    options = [net.settings.options(name) for name in net.settings.local_robots()]
    assert [(robot.replay_share, robot.real_time) for robot in options] == [(None, True), (0, True), (None, True)]


def test_a_robot_that_joined_by_itself_can_be_kept_out_and_is_not_started_on_resuming(net):
    send(joined(net, "stranger"), range(3))
    net.run()
    net.kill_learner()
    net.start_learner()
    steering = net.learner.steering
    assert "robots.stranger.replay_share" in steering.live(robot for robot, _ in net.learner.store.sessions)
    steering.change("robots.stranger.replay_share", 0)
    resume = {"run_dir": net.settings.run_dir, "resume": True}
    first_command = resume | {"env": net.settings.env}
    for command in (resume, first_command):
        resumed = make_plan("train", command).settings
        assert (resumed.local_robots(), resumed.replay_shares()) == (["robot_0"], {"stranger": ("stranger", 0)})
    assert make_plan("train", first_command | {"robots": {"stranger": {}}}).settings.local_robots() == ["stranger"]


def test_a_live_ratio_wins_over_the_first_configs_gradient_steps(net, tmp_path):
    (tmp_path / "zoo.yaml").write_text(f"env: {net.settings.env}\nhyperparameters: {{gradient_steps: 8}}")
    net.learner.steering.change("updates_per_transition", 0.5)
    command = {"config": str(tmp_path / "zoo.yaml"), "run_dir": net.settings.run_dir, "resume": True}
    assert make_plan("learner", command).settings.updates_per_transition == 0.5


@pytest.mark.parametrize(
    ("ratio", "simulators", "window"), [(1, 1, 128), (1, 4, 32), (1, 16, 24), (1, 64, 8), (20, 1, 8), (0, 1, 4096)]
)
def test_how_far_each_simulator_may_run_ahead(ratio, simulators, window):
    assert Pacing(ratio, 0, 10**6).window(simulators) == window


@pytest.mark.parametrize(
    ("owed", "can_wait", "published"), [(250, True, [0, 1]), (140, True, [0, 1, 2]), (250, False, [0, 1, 2])]
)
def test_after_the_first_update_no_policy_is_sent_to_simulators_that_will_not_act_yet(net, owed, can_wait, published):
    training, versions, pacing = training_for(net.settings, 10), net.learner.versions, Pacing(1, 0, 10**6)
    publisher, sent = Publisher(training, versions), []
    pacing.transitions, pacing.robots_can_wait, versions.wanted = owed, can_wait, True
    for training.updates in range(3):
        publisher.publish_if_wanted(pacing.robots_rest())
        sent += [versions.offers.pop().updates] if versions.offers else []
    assert sent == published
