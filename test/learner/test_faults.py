"""Exactly-once storage and no deadlock, under any order of faults."""

import itertools
import tempfile
from pathlib import Path

from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from support.data import record
from support.network import Network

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

    @precondition(lambda self: self.net.learner)
    @rule(updates=st.integers(0, 300))
    def learn(self, updates):
        self.net.learner.poll()
        self.net.learner.pacing.updates += min(updates, self.net.learner.pacing.owed())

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
        self.net.kill_learner() if self.net.learner else self.net.start_learner()

    @invariant()
    def nothing_twice_and_never_above_the_ratio(self):
        if self.net.learner:
            stored = self.net.stored()
            assert len(stored) == len(set(stored))
            assert self.net.learner.pacing.updates <= 8 * max(0, len(stored) - 5)

    def teardown(self):
        if not self.net.learner:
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
    max_examples=30,
    stateful_step_count=60,
    deadline=None,
    database=None,
    suppress_health_check=["too_slow"],
)
