import threading

import pytest

from benchmarks.tasks import constant_policy
from ros_offpolicy import read_transitions
from ros_offpolicy.learner.policies.versions import Version
from ros_offpolicy.robot.loop import collect
from ros_offpolicy.robot.reporter import Reporter
from ros_offpolicy.robot.safety import Safety

from support.data import agents_for, settings
from support.network import Network
from support.processes import wait_until


@pytest.fixture
def running(tmp_path):
    """A real-time robot whose environment takes a step each time that the test lets it."""
    net, safety, turns = Network(tmp_path, learner_timeout=60), Safety(), threading.Semaphore(0)
    agents = agents_for(settings(env="support.tasks:Ladder"))
    step = agents.step
    agents.step = lambda actions: (turns.acquire(), step(actions))[1]
    link = net.start_robot("a", agents.spaces, real_time=True)
    net.learner.versions.offers.append(Version(2, constant_policy(agents.spaces, [0.1], 2)))
    net.run()
    reporter = Reporter(agents, link)
    reporter.env = agents.env
    thread = threading.Thread(target=collect, args=(net.settings, agents, link, reporter, safety), daemon=True)
    thread.start()

    def take(count):
        goal = link.backlog() + count
        turns.release(count)
        wait_until(lambda: link.backlog() == goal)

    yield net, reporter, safety, take
    safety.close()
    turns.release()
    thread.join()


def test_without_its_learner_a_robot_finishes_its_episode_and_waits(running):
    net, _, safety, take = running
    take(3)
    net.kill_learner()
    net.run(61)
    take(4)
    wait_until(lambda: safety.waiting_for == "the learner to return")
    net.start_learner()
    net.run(2)
    take(1)
    net.run()
    assert net.stored() == [0, 1, 2, 3, 4, 5, 6, 0]


def test_discarding_the_current_and_the_last_episode(running):
    net, reporter, _, take = running
    with pytest.raises(ValueError, match="no episode has finished"):
        reporter.correct("discard_last")
    take(9)
    reporter.correct("discard_last")
    take(7)
    reporter.correct("discard")
    take(1)
    net.run()
    data = read_transitions(net.folder.path)
    assert data["discarded"].tolist() == [True] * 7 + [False] * 7 + [True] * 3


def test_a_stop_during_a_reset_keeps_the_next_action_from_the_robot(running):
    net, reporter, safety, take = running
    take(1)
    env = reporter.env
    reset = env.reset
    env.reset = lambda **options: (safety.stop(), reset(**options))[1]
    take(6)
    wait_until(lambda: "a release" in safety.waiting_for)
    net.run()
    assert net.stored() == list(range(7))
