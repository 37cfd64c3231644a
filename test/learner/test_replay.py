from collections import Counter

import gymnasium
import numpy as np
import pytest
import torch

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.learner.replay.buffer import Replay
from ros_offpolicy.learner.training import Training

from support.data import SPACES, absorbing, agents_for, random_transitions, record, settings, training_for, unpack, walk


def held(replay, robot="a", n_steps=1):
    return replay.samples(replay.shares.slots(replay.shares.queue(robot)), n_steps)


def states(samples, side="observations"):
    return getattr(samples, side)["observation"][:, 0].tolist()


def filled(*batches, capacity=1000, gamma=0.9, **options):
    replay = Replay(SPACES, capacity, gamma, **options)
    for batch in batches:
        replay.add("a", 1, batch)
    return replay


def test_three_ticks_at_gamma_09():
    samples = held(filled(unpack([record(ticks=[1, 1, 1]), record(reward=3, duration=2.5)])))
    assert samples.rewards == pytest.approx([2.71, 3])
    assert samples.discounts == pytest.approx([0.729, 0.9**2.5])


def test_only_termination_stops_the_bootstrap():
    samples = held(
        filled(unpack([record(6, flags=flags, episode=flags) for flags in (t.TRUNCATED, t.TERMINATED, t.ENDED)]))
    )
    assert (samples.terminated.tolist(), states(samples, "next_observations")) == ([0, 1, 1], [7, 7, 7])


def test_the_upper_bound_of_an_action_is_stored_as_one():
    agents = agents_for(settings(env="support.tasks:Ladder", env_kwargs={"info": {"executed_action": [0.22]}}))
    replay = Replay(agents.spaces, 10, 0.9)
    replay.add("a", 1, random_transitions(agents, 1))
    assert held(replay).actions.tolist() == [[1.0]]


def test_n_step_returns_over_uneven_durations():
    steps = [
        record(0, ticks=[1, 2]),
        record(1, step=1, reward=4, duration=3),
        record(2, step=2, reward=8, flags=t.TERMINATED),
    ]
    samples = held(filled(unpack(steps), walk(2, episode=1), gamma=0.5), n_steps=3)
    assert samples.rewards == pytest.approx([(1 + 0.5 * 2) + 4 / 4 + 8 / 32, 4 + 8 / 8, 8, 1.5, 1])
    assert samples.discounts == pytest.approx([1 / 64, 1 / 16, 1 / 2, 1 / 4, 1 / 2])
    assert (samples.terminated.tolist(), states(samples, "next_observations")) == ([1, 1, 1, 0, 0], [3, 3, 3, 2, 2])


def test_returns_span_no_gap_no_restart_and_no_other_agent():
    replay = filled(walk(2), walk(1, start=2, agent=1), walk(2, start=3))
    replay.add("a", 2, walk(1, start=5))
    assert states(held(replay, n_steps=9), "next_observations") == [2, 2, 3, 5, 5, 6]


def test_a_fast_robot_never_evicts_a_slow_ones_data():
    replay = filled(capacity=100)
    replay.add("slow", 2, walk(10))
    replay.add("a", 1, walk(1000))
    assert (states(held(replay, "slow")), states(held(replay))) == (list(range(10)), list(range(910, 1000)))
    replay.add("slow", 2, walk(500, start=10))
    assert abs(len(held(replay).rewards) - 50) <= 1
    assert len(replay) == 100


@pytest.mark.parametrize("prioritized", [False, True])
def test_whatever_is_added_and_evicted_samples_stay_whole(prioritized):
    random, replay, next_step = (
        np.random.default_rng(0),
        filled(capacity=300, gamma=1, prioritized=prioritized),
        Counter(),
    )
    for _ in range(400):
        robot, count = str(random.integers(4)), int(random.integers(1, 30))
        next_step[robot] += int(random.random() < 0.3)
        replay.add(robot, robot, walk(count, next_step[robot], flags=t.OVERRIDE * int(random.random() < 0.1)))
        next_step[robot] += count
        samples = replay.samples(replay.shares.draw(1, 64, random).slots, 3)
        assert np.subtract(states(samples, "next_observations"), states(samples)).tolist() == samples.rewards.tolist()


def test_each_frame_is_stored_once_and_as_bytes():
    agents = agents_for(settings(env="ros_offpolicy/PixelReach-v0"))
    transitions, replay = random_transitions(agents, 200), Replay(agents.spaces, 1000, 0.9)
    replay.add("a", 1, transitions)
    assert len({*replay.frame[:200], *replay.next_frame[:200]}) == 200 + len(set(transitions.rows["episode"]))
    assert held(replay).next_observations["observation"].tobytes() == transitions.rows["next_observation"].tobytes()


def test_images_that_do_not_fit_in_memory():
    spaces = Spaces.of(gymnasium.spaces.Box(0, 255, (1000, 1000, 3), np.uint8), SPACES.action)
    with pytest.raises(SettingsError, match=r"needs 3000\.1 GB"):
        Replay(spaces, 10**6, 0.9)


def batch_by_robot(robots, amounts, flags=None):
    training = Training(settings(robots=robots), SPACES)
    for number, (name, amount) in enumerate(amounts.items()):
        transitions = walk(amount, reward=number, flags=(flags or {}).get(name, 0))
        training.absorb(Arrival(name, number, transitions, np.arange(amount), None))
    batch = training.batches.sample(200)
    assert batch.rewards.shape == batch.dones.shape == batch.discounts.shape == (200, 1)
    return [int((batch.rewards == number).sum()) for number in range(len(amounts))]


def test_shares_of_a_batch():
    robots = {
        "lab": {"replay_share": 0.25},
        "sim": {"count": 2},
        "faulty": {"replay_share": 0},
        "late": {"replay_share": 0.5},
    }
    assert batch_by_robot(robots, {"lab": 3, "sim_0": 200, "sim_1": 100, "faulty": 500}) == pytest.approx(
        [50, 100, 50, 0], abs=1
    )
    assert batch_by_robot({"g": {"count": 2, "replay_share": 0.4}}, {"g_0": 30, "g_1": 10, "x": 5}) == pytest.approx(
        [60, 20, 120], abs=1
    )


def test_a_robot_with_options_of_its_own_keeps_its_groups_share_unless_it_has_its_own():
    robots = {"g_0": {"real_time": True}, "g": {"count": 3, "replay_share": 0.4}, "g_2": {"replay_share": 0}}
    assert batch_by_robot(robots, {"g_0": 30, "g_1": 10, "g_2": 10, "x": 5}) == pytest.approx([60, 20, 0, 120], abs=1)


def test_overrides_are_demonstrations_and_evaluations_stay_out():
    flags = {"human": t.OVERRIDE, "judge": t.EVALUATION, "stopped": t.INTERRUPTED}
    amounts = {"a": 900, "human": 256, "judge": 50, "stopped": 50}
    assert batch_by_robot(1, amounts, flags) == pytest.approx([100, 100, 0, 0], abs=1)
    assert batch_by_robot(1, {"a": 900, "human": 64}, flags) == pytest.approx([175, 25], abs=1)
    amounts = {"a": 900, "human": 256, "lab": 10}
    assert batch_by_robot({"lab": {"replay_share": 0.5}}, amounts, flags) == pytest.approx([50, 50, 100], abs=1)


def test_a_discarded_episode_leaves_and_its_rest_stays_out():
    batches = [walk(2), walk(3, start=10, episode=1), unpack([record(episode=1, flags=t.DISCARD)])]
    batches += [walk(2, start=13, episode=1), walk(1, start=20, episode=2)]
    assert states(held(absorbing([batch.records() for batch in batches]).replay)) == [0, 1, 20]


def test_priorities_and_importance_weights():
    given = {"prioritized_replay": True, "prioritized_replay_alpha": 0.5, "prioritized_replay_beta": 0.5}
    training = Training(settings(algorithm="ddpg", hyperparameters=given), SPACES)
    for robot in (0, 1):
        training.absorb(Arrival(f"r{robot}", robot, walk(2, start=2 * robot), np.arange(2), None))
    errors = torch.tensor([1.0, -4, 9, 16])
    training.batches.report_errors(errors[training.batches.sample(400).observations.long()])
    batch = training.batches.sample(20_000)
    which = batch.observations.long().flatten()
    assert (torch.bincount(which) / 20_000).tolist() == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.01)
    assert torch.allclose(batch.weights.flatten(), torch.tensor([1, 2, 3, 4.0])[which] ** -0.5)


def goal_training(strategy, steps, ticks=None, gap=None):
    """A point that moves by 1 at each step, towards a goal that it never reaches."""
    options = {"reward_function": "ros_offpolicy.envs.reach:reach_reward", "goal_selection_strategy": strategy}
    given = {"gamma": 0.9, "replay_buffer_class": "HerReplayBuffer", "replay_buffer_kwargs": options}
    training = training_for(
        settings(env="ros_offpolicy/SparseReach-v0", env_kwargs={"dimensions": 1}, hyperparameters=given), 1
    )
    assert not training.batches.ready()  # no episode has ended
    rows = np.zeros(steps, t.record_type(training.spaces))
    rows["step"], rows["reward"], rows["duration"], rows["flags"][-1] = range(steps), -1, ticks or 1, t.TRUNCATED
    for side, offset in (("observation", 10), ("next_observation", 11)):
        rows[side]["achieved_goal"][:, 0], rows[side]["desired_goal"] = np.arange(steps) + offset, 99
    transitions = t.Transitions(rows, dict.fromkeys(range(steps), -np.ones(ticks)) if ticks else {})
    training.absorb(
        Arrival("a", 2, transitions.select(rows["step"] != gap), np.arange(steps)[rows["step"] != gap], None)
    )
    assert training.batches.ready()
    batch = training.batches.sample(4000)
    assert torch.equal(batch.observations["desired_goal"], batch.next_observations["desired_goal"])
    columns = batch.observations["achieved_goal"], batch.observations["desired_goal"], batch.rewards
    return Counter((at, goal, round(reward, 4)) for at, goal, reward in torch.cat(columns, 1).tolist() if at >= 10)


def test_relabelling():
    seen = goal_training("future", 2)
    assert set(seen) == {(10, 99, -1), (11, 99, -1), (10, 11, 0), (10, 12, -1), (11, 12, 0)}
    assert (seen[10, 99, -1] + seen[11, 99, -1]) / seen.total() == pytest.approx(0.2, abs=0.03)
    assert {key[:2] for key in goal_training("final", 5, gap=2) if key[1] != 99} == {
        (10, 12),
        (11, 12),
        (13, 15),
        (14, 15),
    }


def test_relabelling_an_action_of_three_ticks():
    relabelled = {key for key in goal_training("episode", 2, ticks=3) if key[1] != 99}
    assert relabelled == {(10, 11, -1.9), (10, 12, -2.71), (11, 12, -1.9), (11, 11, -0.81)}
