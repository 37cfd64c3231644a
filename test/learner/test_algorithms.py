"""Each algorithm learns, on its own schedules."""

import numpy as np
import pytest
import torch
from stable_baselines3 import SAC

from ros_offpolicy import Policy
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.loading import with_overrides
from ros_offpolicy.learner.algorithms.d4pg import project
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.policies.export import Exporter

from support.data import small, training_for, update

CASES = [
    *((name, {"ent_coef": 0.01}) for name in ("sac", "droq", "tqc", "crossq", "xqc")),
    *((name, {}) for name in ("td3", "ddpg", "d4pg", "dqn")),
    ("sac", {"ent_coef": 0.01, "use_sde": True}),
    *((name, {"prioritized_replay": True, "n_steps": 2}) for name in ("dqn", "ddpg", "td3", "d4pg")),
]


def learned(algorithm, given, spoil=lambda batch: batch, seed=0):
    """Trained in the Corridor on random actions, with an exporter that was made before the first update."""
    targets = {"crossq": {}, "dqn": {"target_update_interval": 20}}.get(algorithm, {"tau": 0.1})
    given = given | targets | {"gamma": 0.9, "learning_rate": 1e-3}
    given |= {"v_min": -2, "v_max": 2} if algorithm == "d4pg" else {}
    task = {"env": "support.tasks:Corridor", "env_kwargs": {"discrete": algorithm == "dqn"}}
    training = training_for(small(algorithm, given, {"net_arch": [64, 64]}, seed=seed, **task), 1000)
    exporter = Exporter(training.acting())
    sample = training.batches.sample
    training.batches.sample = lambda *arguments, **options: spoil(sample(*arguments, **options))
    update(training, 1000 if algorithm == "crossq" else 600)
    return training, Policy(exporter.export(2))


def hurries(policy):
    return [bool(np.all(policy(place) > 0.3)) for place in np.eye(5)[:3]]


@pytest.mark.parametrize(("algorithm", "given"), CASES)
def test_each_algorithm_learns_over_steps_of_unequal_duration_and_its_policy_file_shows_it(algorithm, given):
    training, policy = learned(algorithm, given)
    assert hurries(policy) == [False, True, True]
    if training.sb3:
        expected = training.sb3.model.predict(np.float32(np.eye(5)[1]), deterministic=True)[0]
        assert policy(np.eye(5)[1]) == pytest.approx(expected, abs=1e-5)


BROKEN = {
    "a discount for each decision": lambda batch: batch._replace(discounts=torch.full_like(batch.discounts, 0.9)),
    "no bootstrapping": lambda batch: batch._replace(dones=torch.ones_like(batch.dones)),
}


@pytest.mark.parametrize("how", BROKEN)
def test_that_task_is_failed_with_a_broken_target(how):
    assert hurries(learned("td3", {}, BROKEN[how])[1]) == [False] * 3


class Counting(SAC):
    def __init__(self, *arguments, patience=0, **options):
        super().__init__(*arguments, **options)
        self.patience, self.calls = patience, 0

    def train(self, gradient_steps, batch_size=64):
        self.calls += 1
        super().train(gradient_steps, batch_size)


def test_a_subclass_of_sb3_fits_as_it_is_and_keeps_its_own_update():
    name = f"{__name__}:Counting"
    chosen = small(name, {"patience": 3, "ent_coef": 0.1})
    training = training_for(with_overrides(chosen.dump(), {"hyperparameters.patience": 4}), updates=2)
    assert (training.sb3.model.calls, training.sb3.model.patience) == (1, 4)
    for algorithm, given, message in (
        (name, {"patiense": 1}, "patiense"),
        (name, {"exploration_fraction": 0.5}, "does not apply to sac"),
        ("stable_baselines3:PPO", {}, "on-policy"),
        ("stable_baselines3:DQN", {}, "cannot act in"),
        ("sb3_contrib:QRDQN", {"policy_kwargs": {}}, "has no `actor`"),
        ("builtins:slice", {}, "cannot build"),
    ):
        with pytest.raises(SettingsError, match=message):
            training_for(small(algorithm, given, env_kwargs={"discrete": "QR" in algorithm}))


def test_the_projection_uses_each_samples_own_discount():
    atoms, probabilities = torch.tensor([0.0, 1, 2]), torch.tensor([[0.2, 0.3, 0.5]] * 4)
    rewards, discounts = torch.tensor([[0.0, 0.5, 0.25, 5]]).T, torch.tensor([[1.0, 0.5, 0, 1]]).T
    expected = [[0.2, 0.3, 0.5], [0.1, 0.1 + 0.3 + 0.25, 0.25], [0.75, 0.25, 0], [0, 0, 1]]
    assert torch.allclose(project(probabilities, rewards, discounts, atoms), torch.tensor(expected))


def test_dqn_targets_follow_transitions_and_rates_follow_their_schedule():
    training = training_for(small("dqn", {"target_update_interval": 40, "learning_rate": "lin_1e-2"}))
    pacing, model, changed = Pacing(0.25, 0, 200), training.sb3.model, []
    for number in range(26):
        before = model.q_net_target.q_net[0].weight.clone()
        training.update(1, pacing)
        changed += [number] * (not torch.equal(before, model.q_net_target.q_net[0].weight))
    assert changed == [10, 20]
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(5e-3)


def test_weights_that_are_not_finite_are_noticed():
    training = training_for(small("sac"), updates=1)
    training.require_finite()
    training.sb3.model.critic.qf1[0].bias.data[0] = np.nan
    with pytest.raises(Failure, match="no longer finite"):
        training.require_finite()


@pytest.mark.parametrize(
    ("values", "message"), [({"network": {"net_arc": [1]}}, "net_arc"), ({"device": "gpu"}, "device")]
)
def test_what_the_model_cannot_take_is_named(values, message):
    with pytest.raises(SettingsError, match=message):
        training_for(small("sac", **values))
