"""A base policy whose chunks arrive late, on a clock that the test turns."""

import numpy as np
import pytest

from ros_offpolicy import Failure
from ros_offpolicy.core.action_queue import ActionQueue, Answer
from ros_offpolicy.task.act.limits import Reversals

TICK, STEP = 1 / 30, 0.01


class World:
    """The Proposer, the Pace and the clock. A chunk goes on by `STEP` in each tick, from about where the robot was."""

    name, timeout, real_time = "slow", 15.0, True

    def __init__(self, delays, length=50, miss=0.0):
        self.now, self.at, self.held, self.steered = 0.0, 0.0, 0, False
        self.asked, self._due = [], []
        self._delays, self._length, self._miss = iter(delays), length, miss
        self.queue = ActionQueue(self, lambda: self.now)

    def ask(self, agent, inputs):
        self.asked.append(self.at)
        chunk = self.at + self._miss * (-1) ** len(self.asked) + STEP * np.arange(1, self._length + 1)
        self._due.append((self.now + next(self._delays), answer := Answer(), np.float32(chunk[:, None])))
        return answer

    def is_steered(self):
        return self.steered

    def wait(self, answer, until, hold_after):
        began = self.now
        while not (answer.done() or self.now >= until or self.steered):
            self.pass_time(TICK / 4)
        self.held += self.now - began > hold_after
        return not self.steered

    def pass_time(self, seconds):
        self.now += seconds
        for due, answer, chunk in self._due:
            if due <= self.now and not answer.done():
                answer.set_result(chunk)

    def play(self, ticks):
        times, places = [], []
        for _ in range(ticks):
            self.at = float(self.queue.next(self, 0, {})[0])
            times.append(self.now)
            places.append(self.at)
            self.pass_time(TICK)
        return np.diff(times), np.diff(places)


@pytest.mark.parametrize("link", [0.0, 0.1])
def test_there_is_no_gap_and_no_jump_at_a_join(link):
    random = np.random.default_rng(0)
    world = World([0.15, 0.3 + link, *random.uniform(0.15, 0.3, 999) + random.uniform(0, link, 999)], miss=5 * STEP)
    gaps, steps = world.play(3000)
    assert gaps.max() == pytest.approx(TICK) and not world.held
    assert steps.min() > 0.5 * STEP and steps.max() < 1.5 * STEP


def test_actions_for_ticks_that_have_passed_are_dropped():
    assert World([0.25] * 99).play(300)[1] == pytest.approx(STEP, abs=1e-5)


def test_a_robot_whose_queue_runs_dry_holds_still_and_goes_on_from_where_it_is():
    world = World([0.2, 3.0, *[0.2] * 99])
    gaps, steps = world.play(120)
    assert world.held == 1 and 2 < gaps.max() < 3 and 0 < steps.min() < steps.max() < 1.5 * STEP


def test_a_simulator_that_waits_plays_each_chunk_whole_whatever_the_delay():
    for delay in (0.01, 2.0):
        world = World([delay] * 9, length=10)
        world.real_time = False
        world.play(30)
        assert world.asked == pytest.approx([0, 0.1, 0.2])


def test_an_answer_from_before_a_stop_or_a_takeover_is_never_played_and_a_person_does_not_wait():
    world = World([0.2] * 99)
    while len(world.asked) < 2:
        world.play(1)
    world.steered, world.at, began = True, 5.0, world.now
    for _ in range(10):
        world.queue.keep(())
        assert world.queue.next(world, 0, {}) is None
    assert (world.now, len(world.asked)) == (began, 2)
    world.steered = False
    world.play(1)
    assert world.at == pytest.approx(5 + STEP)


def test_a_hang_ends_with_its_cause_after_the_planned_actions():
    world = World([0.2, np.inf])
    world.play(50)
    with pytest.raises(Failure, match="slow has not returned after 15 s"):
        world.play(1)


def test_a_joint_that_waited_to_turn_back_catches_up_without_a_jump():
    reversals, sent = Reversals(np.ones(1, bool), TICK), [np.zeros(1)]
    for wanted in np.cumsum([STEP, -STEP, *[STEP] * 30]):
        sent.append(reversals.hold_back(np.array([wanted]), sent[-1]))
        reversals.note(sent[-1], sent[-2])
    assert np.abs(np.diff(sent, axis=0)).max() < 3 * STEP and sent[-1] == pytest.approx(wanted, abs=1e-3)
