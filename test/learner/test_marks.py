"""A person's late mark, from the robot's record to the journal, replay and the rates."""

import numpy as np
import pytest

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.outcomes import Outcomes
from ros_offpolicy.data.episodes import Ledger
from ros_offpolicy.robot.marks import Marks
from ros_offpolicy.robot.recorder import Recorder

from support.data import SPACES, absorbing, arrival, record, unpack


def amendment(last, success, more):
    records = []
    Recorder(SPACES, 1).amender(last, record(total=2.0), records.append)(success, more)
    return records[0]


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(("ticks", "reward"), [((), 11), ((0.5, 0.5), 0.5 + 0.5 * 10.5)])
def test_an_amendment_changes_the_last_step_in_replay(together, ticks, reward):
    records = [record(), record(1, step=1, flags=t.TRUNCATED, ticks=ticks)]
    records.append(amendment(records[1], True, 10))
    assert not unpack(records).faults(SPACES)
    replay = absorbing([records] if together else [[one] for one in records], hyperparameters={"gamma": 0.5}).replay
    samples = replay.samples(np.arange(2))
    assert (len(replay), samples.rewards.tolist(), samples.terminated.tolist()) == (2, [1, reward], [0, 1])


def test_assisted_episodes_are_counted_apart():
    ended = t.TRUNCATED | t.JUDGED
    records = [
        record(flags=t.OVERRIDE),
        record(step=1),
        record(step=2, flags=ended | t.SUCCESS),
        *(record(episode=number, flags=ended) for number in (1, 2, 3)),
        amendment(record(episode=2), True, 1),
        record(episode=3, flags=t.DISCARD),
    ]
    episodes = Ledger()
    episodes.follow(arrival(records))
    score = Outcomes(episodes.finished()).recent()
    assert (score.success_rate, score.assisted_success_rate, score.intervention_rate) == (1 / 3, 1 / 3, 0.2)


def test_no_mark_is_lost_in_silence():
    marks, amended = Marks(), []
    with pytest.raises(ValueError, match="no episode"):
        marks.give(True)
    marks.begin_episode(float)
    marks.give(True)  # after the last step was scored, but before it was handed over
    marks.offer(lambda *mark: amended.append(mark))
    marks.end_episode()
    marks.give(False)
    assert amended == [(True, 1), (False, 0)]
    marks.begin_episode(float)
    marks.end_episode()
    with pytest.raises(ValueError, match="is over"):
        marks.give(True, 1)


@pytest.mark.parametrize(("since", "age", "meant"), [(0.3, 0, 0), (0.9, 0, 0), (1.1, 0, 1), (6, 6, 0), (6, 4, 1)])
def test_a_mark_that_comes_as_the_next_episode_begins_or_late_is_for_the_one_that_was_meant(since, age, meant):
    now, amended = [0.0], []
    marks = Marks(lambda: now[0])
    marks.begin_episode(float)
    now[0] = 10
    marks.offer(lambda *mark: amended.append(mark))
    marks.end_episode()
    marks.begin_episode(float)
    now[0] += since
    assert marks.give(True, marks.meant(age)) == meant
    assert (amended, marks.pending) == (([], True) if meant else ([(True, 1)], None))


def after_an_episode(now, amended):
    marks = Marks(lambda: now[0])
    marks.begin_episode(float)
    marks.offer(lambda *mark: amended.append(mark))
    marks.end_episode()
    marks.begin_episode(float)
    now[0] += 5
    return marks


def test_a_word_on_an_episode_without_a_step_never_falls_on_the_one_before():
    marks = after_an_episode([0.0], amended := [])
    marks.end_episode()
    with pytest.raises(ValueError, match="is over"):
        marks.give(False)
    assert marks.meant() == 1 and not amended


def test_while_nothing_has_been_done_in_an_episode_a_word_is_about_the_one_before():
    marks = after_an_episode([0.0], amended := [])
    marks.note_idle()
    assert marks.give(True) == 0 and amended == [(True, 1)]
    marks.take(5.0)
    assert marks.give(True) == 1
