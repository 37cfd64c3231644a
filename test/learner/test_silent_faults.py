"""Faults that would cost robot hours before anyone noticed."""

import tracemalloc

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from ros_offpolicy import Policy, read_transitions
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.learner.intake.roster import misfit
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.replay.buffer import Replay
from ros_offpolicy.learner.run.status import Watch
from ros_offpolicy.learner.training import Training

from support.data import (
    SPACES,
    agents_for,
    policy_file,
    random_transitions,
    record,
    settings,
    small,
    training_for,
    unpack,
    walk,
)
from support.network import Network, joined, send

TINY = {"net_arch": [], "features_extractor_class": "stable_baselines3.common.torch_layers:FlattenExtractor"}
REACH = {"env": "ros_offpolicy/SparseReach-v0", "env_kwargs": {"dimensions": 1}}
HER = {
    "replay_buffer_class": "HerReplayBuffer",
    "replay_buffer_kwargs": {"reward_function": "ros_offpolicy.envs.reach:reach_reward"},
}


def episode(number, first=0, last=0):
    return [record(episode=number, flags=first), record(episode=number, step=1, flags=t.TRUNCATED | last, total=99)]


def discard(number):
    return record(episode=number, flags=t.DISCARD)


@pytest.mark.parametrize(
    "spoilt",
    [
        lambda n: episode(n, last=t.INTERRUPTED),
        lambda n: episode(n, first=t.OVERRIDE),
        lambda n: [episode(n)[0], discard(n), episode(n)[1]],
        lambda n: [*episode(n), discard(n)],
        lambda n: [record(episode=n, reward=np.nan), episode(n)[1]],
    ],
    ids=["interrupted", "overridden", "discarded", "discarded afterwards", "with a rejected step"],
)
def test_only_the_policys_own_whole_episodes_reach_the_target(tmp_path, spoilt):
    net = Network(tmp_path, target_return=10)
    link = joined(net, real_time=True)
    for numbers, make, ending in ((range(25), spoilt, ""), (range(25, 45), episode, "target_return")):
        for data in (data for number in numbers for data in make(number)):
            link.hand_over(data)
        net.run(1)
        assert link.reply.finished == bool(ending)


@pytest.mark.parametrize("ratios", [(1, 0.1), (4, 0, 0.5), (0.5, 8, 1)])
def test_schedules_never_run_backwards(ratios):
    pacing, clock = Pacing(ratios[0], 100, 10**4), []
    for ratio in (*ratios[1:], ratios[-1]):
        pacing.transitions += 1000
        while pacing.owed() > 120:
            pacing.updates += 1
            clock.append(pacing.learned_from())
        pacing.change_ratio(ratio)
    assert min(np.diff(clock)) >= 0 and clock[-1] <= pacing.transitions


def goal_steps(training, steps, number, ended, duration=1.0, pay=1.0):
    """A point that moves by 1 at each step, and misses its goal."""
    rows = np.zeros(steps, t.record_type(training.spaces))
    rows["episode"], rows["step"], rows["reward"], rows["duration"] = number, range(steps), -pay, duration
    rows["flags"][-1] = t.TRUNCATED * ended
    for side, offset in (("observation", 0), ("next_observation", 1)):
        rows[side]["achieved_goal"][:, 0], rows[side]["desired_goal"] = 100 * number + np.arange(steps) + offset, -5
    training.absorb(Arrival("a", 1, t.Transitions(rows, {}), np.arange(steps), None))


def goal_training(**given):
    chosen = settings(hyperparameters=HER | given, **REACH)
    return Training(chosen, agents_for(chosen).spaces)


def test_hindsight_samples_an_episode_only_once_it_is_over():
    def sampled():
        return set((training.batches.sample(500).observations["achieved_goal"] // 100).flatten().tolist())

    training = goal_training()
    goal_steps(training, 5, 0, ended=True)
    goal_steps(training, 5, 1, ended=False)
    assert sampled() == {0}
    goal_steps(training, 5, 2, ended=False)  # so the one before was given up
    assert sampled() == {0, 1}
    endless = goal_training(buffer_size=10)
    goal_steps(endless, 50, 0, ended=False)
    assert endless.batches.ready() and len(endless.replay) == 10


@pytest.mark.parametrize("pay", [lambda ticks: 1 + 0 * ticks, lambda ticks: ticks, lambda ticks: 0.1 * ticks])
def test_relabelled_rewards_have_the_scale_of_the_real_ones(pay):
    training, durations = goal_training(), np.float64([2, 5, 3, 7.5])
    goal_steps(training, 4, 0, True, durations, pay(durations))
    batch = training.batches.sample(500)
    at, goal = (batch.observations[key].flatten().numpy() for key in ("achieved_goal", "desired_goal"))
    assert batch.rewards.flatten().numpy() == pytest.approx(
        -pay(durations[at.astype(int)]) * (goal != at + 1), abs=1e-4
    )


@pytest.mark.parametrize("buffer_size", [100, 50])
def test_demonstrations_stay_in_a_full_replay(tmp_path, buffer_size):
    shown = Network(tmp_path)
    send(joined(shown, real_time=True), range(80))
    shown.run()
    given = {"demonstrations": {"runs": [str(shown.folder.path)]}, "hyperparameters": {"buffer_size": buffer_size}}
    training = Training(settings(**given), SPACES)
    training.load_demonstrations()
    training.absorb(Arrival("a", 1, walk(1000, start=1000), np.arange(1000), None))
    seen = set(training.batches.sample(5000).observations.flatten().tolist())
    assert seen >= {*range(80), 1999}


def test_overrides_stay_while_they_fill_at_most_half():
    replay = Replay(SPACES, 100, 0.9)
    replay.add("a", 1, walk(45, flags=t.OVERRIDE))
    for robot in "bcd":
        replay.add(robot, robot, walk(200))
    assert replay.shares.sizes[replay.shares.queue("a/overrides")] == 45
    replay.add("a", 2, walk(500, flags=t.OVERRIDE))
    assert replay.shares.sizes[replay.shares.queue("b")] > 10


@pytest.mark.parametrize("capacity", [1000, 60])
def test_stacked_images_are_in_replay_once(capacity):
    given = {"frame_stack": 4, "buffer_size": capacity, "policy_kwargs": {"net_arch": []}}
    chosen = settings(env="ros_offpolicy/PixelReach-v0", algorithm="dqn", hyperparameters=given)
    transitions, replay = random_transitions(agents_for(chosen), 300), training_for(chosen).replay
    held = replay.samples(replay.shares.slots(0))
    for side, found in (("observation", held.observations), ("next_observation", held.next_observations)):
        assert np.array_equal(found["observation"][..., 3:], transitions.rows[side]["observation"][-capacity:])
    images = len(replay.frames._images) - replay.frames._image_pool.left
    assert replay.frames._images.shape[1:] == (36, 36, 1) and images <= 1.3 * min(300, capacity)


def test_a_huge_reward_is_rejected_and_an_infinite_optimiser_ends_the_run(net):
    link = joined(net)
    for data in (record(0, reward=1e30), record(1, ticks=[1e30, -1e30]), record(2, reward=1e9)):
        link.hand_over(data)
    net.run()
    assert net.stored() == [2]
    training = training_for(small("sac"), updates=1)
    training.absorb(Arrival("a", 2, unpack([record(reward=1e30)] * 300), np.arange(300) + 1000, None))
    training.update(2, Pacing(1, 0, 100))
    with pytest.raises(Failure, match="no longer finite"):
        training.require_finite()


def test_a_discard_with_nan_seconds_is_rejected(net):
    link = joined(net)
    link.hand_over(t.HEADER.pack(0, 0, 0, 0, t.DISCARD, np.nan, 0, 1, 0, 0).ljust(len(record()), b"\0"))
    net.run()
    assert Watch(net.learner).status("training").robots["a"].rejected == 1


def test_crossq_refuses_a_dict_at_the_start():
    chosen = settings(algorithm="crossq", **REACH)
    assert "cannot take a Dict" in (misfit(chosen, agents_for(chosen).spaces) or "")


class Pooling(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 2)
        self.layer = torch.nn.Linear(1, 2)

    def forward(self, observations):
        values = torch.cat(list(observations.values()), 1) if isinstance(observations, dict) else observations
        return self.layer(values[:, :, None]).mean(1)


def keyed_like_operations():
    env = gymnasium.make("Pendulum-v1")
    space = gymnasium.spaces.Dict(dict.fromkeys(("linear", "relu", "low"), env.observation_space))
    return gymnasium.wrappers.TransformObservation(env, lambda seen: dict.fromkeys(space.keys(), seen), space)


@pytest.mark.parametrize("env", ["Pendulum-v1", f"{__name__}:keyed_like_operations"])
def test_names_inside_the_network_do_not_clash_with_the_files_own(env):
    training = training_for(small("sac", network={"features_extractor_class": f"{__name__}:Pooling"}, env=env), 20, 2)
    observation = training.spaces.observation.sample()
    expected = training.sb3.model.predict(observation, deterministic=True)[0]
    assert Policy(policy_file(training))(observation) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("seconds", "waited"), [(0.1, 25), (30, 95)])
def test_a_robot_that_hangs_in_its_last_step_is_named_and_left(tmp_path, caplog, seconds, waited):
    net = Network(tmp_path, total_transitions=1)
    link, stuck = joined(net), joined(net, "stuck")
    link.hand_over(t.HEADER.pack(0, 0, 0, 1, 0, seconds, 0, 1, 0, 0).ljust(len(record()), b"\0"))
    net.run(1)
    net.kill_robot(link)
    stuck.phase, net.learner.ending.trained = "stopping", True
    net.run(waited - 10)
    assert not net.learner.ending.finished
    net.run(10)
    assert net.learner.ending.finished and "stuck has been inside its environment" in caplog.text


def test_reading_takes_little_more_memory_than_its_result_and_can_choose(tmp_path):
    spaces = Spaces.of(gymnasium.spaces.Box(0, 255, (250_000,), np.uint8), SPACES.action)
    net = Network(tmp_path)
    for name in "ab":
        link = joined(net, name, spaces=spaces, real_time=True)
        for step in range(200):
            link.hand_over(t.HEADER.pack(0, 0, step, 1, 0, 0, 0, 1, 0, 0) + bytes([step]) * 250_000 + bytes(250_004))
        while link.backlog():
            net.run()
    tracemalloc.start()
    data = read_transitions(net.folder.path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * 2 * data["observation"].nbytes
    part = read_transitions(net.folder.path, robot="b", start=10, stop=13)
    assert (part["observation"][:, -1].tolist(), set(part["robot"]), len(part["time"])) == ([10, 11, 12], {"b"}, 3)
    assert read_transitions(net.folder.path, start=999)["observation"].shape == (0, 250_000)
    with pytest.raises(SettingsError, match="no robot called 'c'"):
        read_transitions(net.folder.path, robot="c")


def test_sizes_that_cannot_work_are_refused_at_the_start(tmp_path):
    for given, message in (
        ({"hyperparameters.batch_size": 1e9}, "batch_size"),
        ({"updates_per_transition": 1e9}, "limit"),
    ):
        with pytest.raises(SettingsError, match=message):
            settings(**given)
    with pytest.raises(SettingsError, match="outbox_limit_mb"):
        Network(tmp_path, outbox_limit_mb=1e-5).start_robot("a")
    images = Spaces.of(gymnasium.spaces.Box(0, 255, (500, 500, 3), np.uint8), SPACES.action)
    with pytest.raises(SettingsError, match=r"lower hyperparameters\.batch_size"):
        Training(settings(hyperparameters={"batch_size": 10**6, "buffer_size": 10, "policy_kwargs": TINY}), images)
