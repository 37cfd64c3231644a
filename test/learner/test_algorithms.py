import io
import json
import subprocess
import sys
import zipfile

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from ros_offpolicy import Policy
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.learner.algorithms.d4pg import project
from ros_offpolicy.learner.checkpoints import load_checkpoint, save_checkpoint
from ros_offpolicy.learner.export import Exporter
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.robot.evaluation import evaluate

from support.data import agents_for, policy_file, random_transitions, settings, training_for, update
from support.tasks import Copy

EXTRA = {"d4pg": {"v_min": -4, "v_max": 0}, "droq": {"policy_delay": 2}}


def small(algorithm, given=None, network=None, **values):
    base = {
        "gamma": 0.3,
        "learning_rate": 3e-3,
        "batch_size": 64,
        "policy_kwargs": {"net_arch": [32, 32], **(network or {})},
    }
    values.setdefault("env_kwargs", {"discrete": True} if algorithm == "dqn" and "env" not in values else {})
    return settings(algorithm=algorithm, hyperparameters=base | EXTRA.get(algorithm, {}) | (given or {}), **values)


def weights(training):
    return torch.cat([value.flatten().float() for value in training.model.policy.state_dict().values()])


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


@pytest.mark.parametrize(
    ("algorithm", "given", "network"),
    [
        ("sac", {}, {}),
        (
            "sac",
            {"ent_coef": 0.2, "target_update_interval": 3, "learning_rate": "lin_1e-3"},
            {"n_critics": 3, "net_arch": [40]},
        ),
        ("sac", {"n_steps": 3, "normalize": True}, {"net_arch": []}),
        ("sac", {}, {"net_arch": [128, 16]}),
        ("droq", {}, {"dropout_rate": 0}),
        ("td3", {}, {}),
        ("ddpg", {}, {}),
    ],
)
def test_the_tuned_update_matches_the_reference(algorithm, given, network):
    given, results = {"gamma": 0.99, "learning_rate": 3e-4} | given, []
    for blas in (None, "torch", "numpy"):
        chosen = small(algorithm, given, network, env="ros_offpolicy/SparseReach-v0", tuned_update=bool(blas))
        training, losses = training_for(chosen), []
        assert ("with the tuned" in training.describe()) == bool(blas)
        if blas:
            training.tuned.use_blas(blas)
        for _ in range(100):
            update(training, 1)
            losses += [training.model.logger.name_to_value[f"train/{name}_loss"] for name in ("critic", "actor")]
        results.append((weights(training), losses))
    for found, losses in results[1:]:
        assert torch.allclose(found, results[0][0], atol=2e-4)
        assert losses == pytest.approx(results[0][1], rel=2e-3, abs=1e-4)


def test_the_tuned_dropout_drops_its_share_and_its_gradient_is_right():
    critics = training_for(small("droq", network={"dropout_rate": 0.2})).tuned.critics
    inputs, outputs = torch.randn(500, 2), []
    for change in (-1e-3, 1e-3, 0):
        torch.manual_seed(1)
        outputs.append(critics.forward(inputs + torch.tensor([0, change])))
    assert (critics._tape[1][2][0] == 0).float().mean() == pytest.approx(0.2, abs=0.01)
    slope = (outputs[1] - outputs[0]).sum(0) / 2e-3
    assert (critics.action_gradient(torch.ones_like(outputs[0]), 1) - slope).abs().median() < 1e-3


@pytest.mark.parametrize("algorithm", ["sac", "td3", "droq", "dqn", "crossq"])
@pytest.mark.parametrize("tuned", [True, False])
def test_a_checkpoint_continues_exactly_on_either_update(tmp_path, algorithm, tuned):
    given, network = {"normalize": True, "learning_rate": 3e-4}, {"dropout_rate": 0} if algorithm == "droq" else {}
    first = training_for(small(algorithm, given, network, tuned_update=tuned), updates=31)
    save_checkpoint(tmp_path, first.state())
    second = training_for(
        small(algorithm, given, network, tuned_update=not tuned), checkpoint=load_checkpoint(tmp_path)
    )
    assert torch.equal(weights(first), weights(second))
    assert all(map(torch.equal, first.normalizer.buffers(), second.normalizer.buffers()))
    for training in (first, second):
        torch.manual_seed(5)
        training.feed.random = np.random.default_rng(5)
        for _ in range(10):
            update(training, 1)
    assert second.updates == 41
    assert torch.allclose(weights(first), weights(second), atol=1e-5)


class Trap:
    def __reduce__(self):
        return sys.exit, ("a checkpoint ran code",)


def test_checkpoints_are_bounded_and_a_broken_one_is_passed_over(tmp_path):
    for updates in range(5):
        save_checkpoint(tmp_path, {"updates": updates})
    paths = sorted((tmp_path / "checkpoints").iterdir())
    assert len(paths) == 3
    paths[0].with_name("00000006.pt.1.partial").write_bytes(b"killed while writing")
    assert load_checkpoint(tmp_path)["updates"] == 4
    paths[2].write_bytes(paths[2].read_bytes()[:100])
    torch.save({"format": 1, "updates": Trap()}, paths[1])
    assert load_checkpoint(tmp_path)["updates"] == 2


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


def test_a_normalised_policy_gives_the_same_actions_in_a_fresh_process(tmp_path):
    chosen = small("sac", {"normalize": True}, env="support.tasks:Ladder")
    training, reference = training_for(chosen, updates=50), RunningMeanStd(shape=(1,))
    reference.update(random_transitions(agents_for(chosen), 300).rows["observation"]["observation"])
    model = policy_file(training)
    (tmp_path / "policy.onnx").write_bytes(model)
    observations = np.float32([[0], [3], [6], [1e6], [-1e6]])
    code = (
        "import numpy, onnxruntime; session = onnxruntime.InferenceSession('policy.onnx');"
        f"print(session.run(['action'], {{'observation': numpy.float32({observations.tolist()})}})[0].tolist())"
    )
    actions = np.float32(json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)))
    normalised = np.clip((observations - reference.mean) / np.sqrt(reference.var + 1e-8), -10, 10)
    assert actions == pytest.approx(training.model.predict(normalised, deterministic=True)[0], abs=1e-5)
    assert training.spaces.action.contains(actions.max(0)) and actions.min() >= 0
    assert b".py" not in model


class Doubling(BaseFeaturesExtractor):
    def __init__(self, observation_space, width):
        super().__init__(observation_space, width)
        self.layer = torch.nn.Linear(observation_space.shape[0], width)

    def forward(self, observations):
        return 2 * self.layer(observations)


class Mixed(Copy):
    def __init__(self):
        super().__init__()
        image = gymnasium.spaces.Box(0, 255, (36, 40, 3), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 3, (2, 2))
        self.observation_space = gymnasium.spaces.Dict(
            z=image, a=gymnasium.spaces.Discrete(4), m=gymnasium.spaces.MultiBinary(2)
        )

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("env", "network"),
    [
        (f"{__name__}:Mixed", {}),
        (
            "Pendulum-v1",
            {"features_extractor_class": f"{__name__}:Doubling", "features_extractor_kwargs": {"width": 5}},
        ),
        ("Pendulum-v1", {"activation_fn": "nn.Tanh", "optimizer_class": "th.optim.RMSprop"}),
    ],
)
def test_other_observations_and_networks_export_exactly(env, network):
    training = training_for(small("sac", {"buffer_size": 100, "batch_size": 4}, network, env=env), 20, updates=2)
    assert "general update" in training.describe()
    observation = training.spaces.observation.sample()
    expected = training.model.predict(observation, deterministic=True)[0]
    assert Policy(policy_file(training))(observation) == pytest.approx(expected, abs=1e-5)


def test_starting_from_an_sb3_zip_reads_only_its_weights(tmp_path):
    theirs, whole = SAC("MlpPolicy", Copy(), policy_kwargs={"net_arch": [32, 32]}, seed=7, buffer_size=1), io.BytesIO()
    theirs.save(whole)
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("policy.pth", zipfile.ZipFile(whole).read("policy.pth"))
    ours = training_for(small("sac", initial_policy=str(tmp_path / "model.zip"))).model
    assert all(map(torch.equal, ours.policy.parameters(), theirs.policy.parameters()))
    with pytest.raises(SettingsError, match=r"policy_kwargs that .* was made with"):
        training_for(small("td3", initial_policy=str(tmp_path / "model.zip")))


@pytest.mark.parametrize(
    ("values", "message"), [({"network": {"net_arc": [1]}}, "net_arc"), ({"device": "gpu"}, "device")]
)
def test_what_the_model_cannot_take_is_named(values, message):
    with pytest.raises(SettingsError, match=message):
        training_for(small("sac", **values))
