"""Choosing how to compute updates, on a clock that each update moves by what the test says it costs."""

import os
from dataclasses import replace

import pytest
import torch

from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.timing import TimedUpdates

from support.data import SPACES, settings, training_for
from support.network import joined


class Machine:
    """Two cores, of which the robots leave `spare`."""

    def __init__(self, monkeypatch, costs, threads=None, spare=1):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
        self.time, self.costs, self.used, self.pacing = 0.0, costs, [], Pacing(1, 0, 10**9)
        self.threads = set()
        self.training = training_for(settings(algorithm="td3", **{"hyperparameters.policy_kwargs.net_arch": [4]}), 10)
        self.training.settings.threads, self.training.update = threads, self.update
        torch.set_num_threads(spare)
        self.turns = TimedUpdates(self.training, self.pacing, lambda: self.time)

    def update(self, count, pacing):
        threads = torch.get_num_threads()
        self.used += [threads] * count
        self.threads.add(threads)
        self.time += count * self.costs[threads]

    def mostly(self, owed=1000, robots_can_wait=True):
        """The number of threads that does nine tenths of the updates in the next minute."""
        self.used, self.pacing.transitions, end = [], owed, self.time + 60
        while self.time < end:
            self.turns.take(owed, robots_can_wait)
        (way,) = (way for way in self.costs if self.used.count(way) > 0.9 * len(self.used))
        return way


@pytest.fixture(autouse=True)
def _one_thread_afterwards():
    yield
    torch.set_num_threads(1)
    torch.set_flush_denormal(False)


def test_the_fastest_count_of_threads_is_kept_until_the_load_changes(monkeypatch):
    machine = Machine(monkeypatch, {1: 0.01, 2: 0.006})
    assert machine.mostly() == 2
    machine.costs[2] = 0.1
    assert machine.mostly() == 1


def test_a_count_that_lost_narrowly_while_robots_started_is_soon_tried_again(monkeypatch):
    machine = Machine(monkeypatch, {1: 0.01, 2: 0.012})
    machine.pacing.transitions = 1000
    while machine.time < 3:
        machine.costs[2] = 0.012 if machine.time < 1 else 0.006
        machine.turns.take(1000, robots_can_wait=True)
    assert machine.used[-100:] == [2] * 100


def test_trials_of_a_count_that_is_far_slower_waste_little(monkeypatch):
    machine = Machine(monkeypatch, {1: 0.01, 2: 0.1})
    assert machine.mostly() == 1 and len(machine.used) > 0.95 * 60 / 0.01


def test_tiny_numbers_are_flushed_though_onnx_runtime_has_turned_that_off(monkeypatch):
    machine = Machine(monkeypatch, {1: 0.01})
    torch.set_flush_denormal(False)  # as a process's first session does, which for the learner is the exporter's
    machine.turns.take(1, robots_can_wait=False)
    assert torch.tensor(1e-30) * 1e-10 == 0


@pytest.mark.parametrize(("threads", "state"), [(None, {"robots_can_wait": False}), (None, {"owed": 10}), (1, {})])
def test_the_cores_of_robots_that_need_them_are_not_even_tried(monkeypatch, threads, state):
    machine = Machine(monkeypatch, {1: 0.01, 2: 0.001}, threads)
    assert machine.mostly(**state) == 1 and machine.threads == {1}


def test_short_updates_take_no_core_from_the_robots_and_leave_a_spare_one_if_that_is_faster(monkeypatch):
    machine = Machine(monkeypatch, {1: 0.002, 2: 0.001})
    assert machine.mostly() == 1 and machine.threads == {1}
    assert Machine(monkeypatch, {1: 0.002, 2: 0.003}, spare=2).mostly() == 1


@pytest.mark.parametrize("hello", [{"real_time": True}, {"spaces": replace(SPACES, interface={"rate": 5})}])
def test_real_time_robots_and_ros_worlds_cannot_wait(net, hello):
    joined(net, "sim")
    assert net.learner.roster.all_can_wait
    joined(net, "other", **hello)
    assert not net.learner.roster.all_can_wait
