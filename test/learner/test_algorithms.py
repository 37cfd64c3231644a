"""Each algorithm learns, on its own schedules."""

import numpy as np
import pytest
import torch

from ros_offpolicy import Policy
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.learner.algorithms.d4pg import project
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.policies.export import Exporter
from ros_offpolicy.robot.evaluation import evaluate

from support.data import agents_for, small, training_for, update


@pytest.mark.parametrize(
    ("algorithm", "given"),
    [
        *((name, {"ent_coef": 0.01}) for name in ("sac", "droq", "tqc", "crossq")),
        *((name, {}) for name in ("td3", "ddpg", "d4pg", "dqn")),
        ("sac", {"ent_coef": 0.01, "use_sde": True}),
        *((name, {"prioritized_replay": True, "n_steps": 2}) for name in ("dqn", "ddpg", "td3", "d4pg")),
    ],
)
def test_each_algorithm_learns_and_its_policy_file_shows_it(algorithm, given):
    chosen = small(algorithm, given)
    training = training_for(chosen, 1000)
    exporter = Exporter(training.model, training.normalizer, training.spaces)
    before = evaluate(Policy(exporter.export(1)), agents_for(chosen), 10)["mean_return"]
    update(training, 1000 if algorithm == "crossq" else 500)
    policy = Policy(exporter.export(2))
    assert before < -3
    assert evaluate(policy, agents_for(chosen), 10)["mean_return"] > (-2.2 if algorithm == "crossq" else -1.5)
    if algorithm != "dqn":
        assert policy(np.float32([0.3])) == pytest.approx(
            training.model.predict(np.float32([0.3]), deterministic=True)[0], abs=1e-5
        )


def test_the_projection_uses_each_samples_own_discount():
    atoms, probabilities = torch.tensor([0.0, 1, 2]), torch.tensor([[0.2, 0.3, 0.5]] * 4)
    rewards, discounts = torch.tensor([[0.0, 0.5, 0.25, 5]]).T, torch.tensor([[1.0, 0.5, 0, 1]]).T
    expected = [[0.2, 0.3, 0.5], [0.1, 0.1 + 0.3 + 0.25, 0.25], [0.75, 0.25, 0], [0, 0, 1]]
    assert torch.allclose(project(probabilities, rewards, discounts, atoms), torch.tensor(expected))


def test_dqn_targets_follow_transitions_and_rates_follow_their_schedule():
    training = training_for(small("dqn", {"target_update_interval": 40, "learning_rate": "lin_1e-2"}))
    pacing, model, changed = Pacing(0.25, 0, 200), training.model, []
    for number in range(26):
        before = model.q_net_target.q_net[0].weight.clone()
        training.update(1, pacing)
        changed += [number] * (not torch.equal(before, model.q_net_target.q_net[0].weight))
    assert changed == [10, 20]
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(5e-3)


def test_weights_that_are_not_finite_are_noticed():
    training = training_for(small("sac"), updates=1)
    training.require_finite()
    training.model.critic.qf1[0].bias.data[0] = np.nan
    with pytest.raises(Failure, match="no longer finite"):
        training.require_finite()


@pytest.mark.parametrize(
    ("values", "message"), [({"network": {"net_arc": [1]}}, "net_arc"), ({"device": "gpu"}, "device")]
)
def test_what_the_model_cannot_take_is_named(values, message):
    with pytest.raises(SettingsError, match=message):
        training_for(small("sac", **values))
