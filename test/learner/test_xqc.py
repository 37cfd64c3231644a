"""What is particular to XQC. test_algorithms.py has it learn."""

import numpy as np
import pytest
import torch

from ros_offpolicy import Policy, SettingsError
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.algorithms import misfit_of
from ros_offpolicy.learner.replay.normalizer import Normalizer

from support.data import SPACES, agents_for, policy_file, record, settings, small, training_for, unpack, update, weights

HER = {
    "replay_buffer_class": "HerReplayBuffer",
    "replay_buffer_kwargs": {"reward_function": "ros_offpolicy.envs.reach:reach_reward"},
}


@pytest.mark.parametrize(
    ("given", "network"), [(HER, {}), ({"ent_coef": 0.1, "n_steps": 3, "policy_delay": 1}, {"n_critics": 3})]
)
def test_the_tuned_update_matches_autograd(given, network):
    results = []
    for tuned in (False, True):
        chosen = small(
            "xqc", given | {"learning_rate": 1e-4}, network, env="ros_offpolicy/SparseReach-v0", tuned_update=tuned
        )
        results.append(training_for(chosen, updates=20))
        assert ("with the tuned" in results[-1].describe()) == tuned
    assert torch.allclose(*map(weights, results), atol=1e-4)
    assert results[1].metrics == pytest.approx(results[0].metrics, rel=1e-3)
    for networks in (results[1].algorithm.critics, results[1].algorithm.actor.networks):
        assert all(torch.allclose(weight.norm(dim=2), torch.ones(())) for weight in networks.weights)


def test_the_first_policy_already_has_the_inputs_statistics():
    training = training_for(small("xqc", env="support.tasks:Ladder", env_kwargs={"top": 100}), updates=2)
    networks, policy = training.algorithm.actor.networks, Policy(policy_file(training))
    assert networks.statistics[0, 0] == pytest.approx(50, abs=12)
    unit = networks(torch.tensor([[30.0]]))[0, 0, 0].tanh().item()
    assert policy([30]) == pytest.approx([0.11 * (1 + unit)], abs=1e-5)


def test_the_default_learning_rate_settles_and_stays_so_in_a_later_run():
    training = training_for(small("xqc", {"learning_rate": None}), updates=1)
    assert training.metrics["learning_rate"] == pytest.approx(1e-2)
    training.algorithm.critics.batches += 30_000
    later = training_for(small("xqc", {"learning_rate": None}))
    later.take_networks(training.state())
    update(later, 1)
    assert later.metrics["learning_rate"] == pytest.approx(1e-3, rel=0.01)


def scaled(arrivals, reward=1.0):
    normalizer = Normalizer(SPACES, None, 0.9, value_bound=5)
    for session, records in arrivals:
        normalizer.update(session, unpack(records))
    return normalizer.rewards(torch.tensor([reward])).item()


def test_rewards_fit_the_atoms_whatever_their_size_sparseness_or_order_of_arrival():
    def episode(rewards, ending=t.TERMINATED):
        return [record(step=i, reward=own, flags=ending * (i == len(rewards) - 1)) for i, own in enumerate(rewards)]

    dense = np.random.default_rng(0).normal(size=50)
    assert scaled([(1, episode(dense))]) == pytest.approx(scaled([(1, episode(1e4 * dense))], 1e4), rel=1e-3)
    assert scaled([(1, episode([0] * 999 + [1]))]) == pytest.approx(4)
    assert scaled([(1, episode([1] * 12, t.TRUNCATED))]) / (1 - 0.9) == pytest.approx(4)
    cut = episode([0] * 99 + [1], t.TRUNCATED)
    assert scaled([(1, cut[:-1]), (2, cut[-1:])]) == pytest.approx(4)  # as after a resume, its start is unknown
    a, b = episode(dense), episode([3] * 50)
    interleaved = [(session, [own[i]]) for i in range(50) for session, own in enumerate((a, b))]
    assert scaled(interleaved) == pytest.approx(scaled([(0, a), (1, b)]))


def test_what_it_cannot_take_is_named():
    spaces = agents_for(settings(env="benchmarks.tasks:CameraReach")).spaces
    assert "give them an `encoder`" in misfit_of("xqc", spaces)
    with pytest.raises(SettingsError, match="its policy_kwargs are"):
        training_for(small("xqc", network={"activation_fn": "nn.Tanh"}))


@pytest.mark.parametrize("algorithm", ["xqc", "droq", "d4pg", "dqn"])
def test_an_update_makes_no_tensor_off_its_device(algorithm):
    """As on a GPU, the default device is not the learner's."""
    given = {"normalize": True} | ({"prioritized_replay": True} if algorithm in ("d4pg", "dqn") else {})
    training = training_for(small(algorithm, given, tuned_update=False), 50, updates=2)
    before = weights(training)
    with torch.device("meta"):
        update(training, 2)
    assert not torch.equal(before, weights(training))
