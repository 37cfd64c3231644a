"""A policy file acts as its network does."""

import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from ros_offpolicy import Policy

from support.data import agents_for, policy_file, random_transitions, small, training_for
from support.tasks import Copy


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
    assert actions == pytest.approx(training.sb3.model.predict(normalised, deterministic=True)[0], abs=1e-5)
    assert training.spaces.action.contains(actions.max(0)) and actions.min() >= 0
    assert b".py" not in model


def test_the_default_algorithm_trains_and_exports_without_loading_torchs_compiler():
    code = (
        "import sys; from support.data import *; training = training_for(small('sac'), 20, updates=1);"
        "policy_file(training_for(small('sac'), 20, checkpoint=training.state())); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded & {"torch", "torch._dynamo", "onnxscript", "sympy"} == {"torch"}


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
    expected = training.sb3.model.predict(observation, deterministic=True)[0]
    assert Policy(policy_file(training))(observation) == pytest.approx(expected, abs=1e-5)
