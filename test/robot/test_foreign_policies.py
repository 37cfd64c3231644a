"""Other libraries' ONNX files act as those libraries do, or are refused with the setting that decides it."""

import json

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium import spaces
from torch import nn

from ros_offpolicy import Policy, SettingsError
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.view import Memory, View
from ros_offpolicy.robot.base import change_of_base, label_for, open_source
from ros_offpolicy.robot.base.proposer import Base
from ros_offpolicy.robot.policies import Policies

from support.bases import LockStep, line, write_onnx
from support.data import agents_for, small

VECTOR = spaces.Box(-1, 1, (3,))
CAMERAS = spaces.Dict(
    front=spaces.Box(0, 255, (8, 12, 3), np.uint8), side=spaces.Box(0, 255, (8, 12, 3), np.uint8), state=VECTOR
)


class Function(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.forward, self.parts = function, nn.ModuleDict(parts)


def exported(tmp_path, function, inputs, outputs=None, **parts):
    examples = [torch.zeros(shape) for shape in inputs.values()]
    return write_onnx(
        tmp_path / "f.onnx", Function(function, **parts), *examples, input_names=[*inputs], output_names=outputs
    )


def base(source, observation=VECTOR, bound=1.0, size=1, **options):
    """A function from an observation to the chunk."""
    view = View(Spaces.of(observation, spaces.Box(-bound, bound, (size,))))
    made = Base(BasePolicy(source=source, **options), view)

    def ask(seen):
        parts = {key: values[0] for key, values in view.spaces.copy_observation(seen).items()}
        return made.ask(0, Memory(view, parts).inputs).result()

    ask.begin = made.begin
    return ask


@pytest.mark.parametrize("bound", [0.02, 2.0])
def test_sb3s_documented_export(tmp_path, bound):
    env = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-bound), np.float32(bound))
    model = stable_baselines3.SAC("MlpPolicy", env, buffer_size=1, seed=0)
    file = exported(tmp_path, lambda seen: model.actor(seen, deterministic=True), {"input": (1, 3)}, actor=model.actor)
    with pytest.raises(SettingsError, match=r"base_policy\.units: `normalized`"):
        base(file, bound=bound)
    seen = np.float32([0.6, 0.8, -1])
    assert base(file, bound=bound, units="normalized")(seen)[0] == pytest.approx(
        model.predict(seen, deterministic=True)[0], abs=1e-6
    )


@pytest.mark.parametrize("bound", [0.02, 1.0, 2.0])
def test_a_file_that_shows_that_it_knows_the_bounds_needs_no_units(tmp_path, bound):
    file = exported(tmp_path, lambda seen: bound * seen[:, :1].tanh(), {"x": (1, 3)})
    assert base(file, bound=bound)([0.5, 0, 0]) == pytest.approx(bound * np.tanh(0.5))


@pytest.mark.parametrize("bound", [0.5, 1.0, 3.0])
def test_an_export_that_lacks_its_action_scale(tmp_path, bound):
    file = exported(tmp_path, lambda seen: 3 * seen[:, :2], {"obs": (1, 3)}, ["actions"])
    with pytest.raises(SettingsError, match="scale"):
        base(file, bound=bound, size=2)
    scaled = base(file, bound=bound, size=2, units={"scale": 0.1, "offset": [0.1, -0.1]})
    assert scaled([1, 0.5, 0])[0] == pytest.approx([0.4, 0.05])


def test_values_that_are_mostly_clipped_in_use_stop_the_robot(tmp_path):
    acting = base(exported(tmp_path, lambda seen: seen[:, :1] / 2, {"obs": (1, 3)}), spaces.Box(-9, 9, (3,)))
    with pytest.raises(SettingsError, match="100% of its first values were outside"):
        for _ in range(20):
            acting([8, 0, 0])


@pytest.mark.parametrize(
    "names", [["value", "action"], ["version_number", "deterministic_continuous_actions"], ["v", "my_action"]]
)
def test_the_output_that_is_named_as_an_action_is_taken(tmp_path, names):
    file = exported(tmp_path, lambda seen: (seen[:, :1] / 2, seen[:, 1:2] / 2), {"x": (1, 3)}, names)
    assert base(file)([0.2, 0.4, 0]) == pytest.approx(0.2)


def test_outputs_without_such_a_name_are_listed(tmp_path):
    file = exported(tmp_path, lambda seen: (seen[:, :1] / 2, seen[:, 1:2] / 2), {"x": (1, 3)}, ["a", "b"])
    with pytest.raises(SettingsError, match=r"0: 'a', 1: 'b'.*base_policy\.output"):
        base(file)
    assert [base(file, output=output)([0.2, 0.4, 0]).item() for output in (0, "b")] == pytest.approx([0.1, 0.2])


def test_memory_is_carried_through_an_episode_and_no_further(tmp_path):
    torch.manual_seed(0)
    lstm = nn.LSTM(3, 1)

    def recurrent(seen, h, c):
        output, (h, c) = lstm(seen[None], (h, c))
        return output[0], h, c

    inputs = {"obs": (1, 3), "h_in": (1, 1, 1), "c_in": (1, 1, 1)}
    acting = base(exported(tmp_path, recurrent, inputs, ["actions", "h_out", "c_out"], lstm=lstm))
    for _ in range(2):
        acting.begin(0)
        assert [acting([1, 1, 1]).item() for _ in range(4)] == pytest.approx(
            lstm(torch.ones(4, 3))[0].ravel().tolist(), abs=1e-6
        )


def test_an_export_of_act_with_its_own_image_size(tmp_path):
    def act(state, side, front):
        assert front.shape == (1, 3, 16, 24)
        return torch.stack([front[:, 0].mean() + 0 * state[:, :1], side[:, 2].mean() + state[:, :1]], 1)

    images = {f"observation.images.{name}": (1, 3, 16, 24) for name in ("side", "front")}
    file = exported(tmp_path, act, {"observation.state": (1, 3)} | images)
    with pytest.raises(SettingsError, match=r"base_policy\.pixel_range"):
        base(file, CAMERAS, units="robot")
    seen = {"front": np.full((8, 12, 3), [51, 0, 0]), "side": np.full((8, 12, 3), [0, 0, 102]), "state": [0.1, 0, 0]}
    assert base(file, CAMERAS, pixel_range=1, units="robot")(seen).ravel() == pytest.approx([0.2, 0.5])


def test_cameras_that_cannot_be_told_apart_are_refused_until_they_are_named(tmp_path):
    file = exported(tmp_path, lambda top: top.mean().reshape(1, 1) / 255, {"top": (1, 8, 12, 3)})
    with pytest.raises(SettingsError, match=r"base_policy\.inputs"):
        base(file, CAMERAS)
    with pytest.raises(SettingsError, match="did you mean 'side'"):
        base(file, CAMERAS, inputs={"top": "sied"})
    acting = base(file, CAMERAS, inputs={"top": "side"}, pixel_range=255, units="robot")
    assert acting(CAMERAS.sample() | {"side": np.full((8, 12, 3), 51)}) == pytest.approx(0.2)


def test_a_base_in_lerobots_units_gets_its_state_in_those_too(tmp_path):
    motor = {"id": 1, "drive_mode": 0, "homing_offset": 5, "range_min": 1024, "range_max": 3072}
    (tmp_path / "arm.json").write_text(json.dumps(dict.fromkeys(("pan", "lift", "gripper"), motor)))
    units = {"calibration": str(tmp_path / "arm.json"), "degrees": False, "observation": "observation"}
    acting = base(exported(tmp_path, lambda state: state + 10, {"state": (1, 3)}), bound=2, size=3, units=units)
    assert acting([0.5, -1, 0])[0] == pytest.approx([0.5 + np.pi / 20, -1 + np.pi / 20, np.pi / 10], abs=1e-5)


def test_a_policy_file_contains_its_base_with_its_units(tmp_path):
    given = {"source": write_onnx(tmp_path / "b.onnx", line(3.0), torch.zeros(1, 1)), "units": {"scale": 0.1}}
    assert Policy(LockStep(small("sac", base_policy=given)).file(corrects=False))([0.5]) == pytest.approx([0.15])


def test_a_bases_units_are_its_own_and_may_not_change(tmp_path):
    file = write_onnx(tmp_path / "b.onnx", line(0.5), torch.zeros(1, 1))
    chosen = small("sac", base_policy={"source": file, "units": {"scale": 0.5}})
    policies = Policies(chosen, agents_for(chosen))
    answers = [
        policies.load(source).base.ask(0, {"observation": np.float32([[1]])}) for source in (file, "support.bases:half")
    ]
    assert [answer.result().item() for answer in answers] == [0.25, 0.5]
    labels = [
        label_for(BasePolicy(source=file, **given)) for given in ({}, {"units": "robot"}, {"units": "normalized"})
    ]
    assert labels[0] == labels[1] and '"units": "normalized"' in change_of_base(labels[0], labels[2], [])
    assert load_settings({"policy": file, "base_policy.units": "normalized"}).base_policy.source == file


def test_an_image_that_is_sent_in_the_files_own_shape_is_scaled_too(tmp_path):
    file = exported(tmp_path, lambda image: image.mean().reshape(1, 1), {"image": (1, 3, 8, 8)})
    source = open_source(BasePolicy(source=file, pixel_range=1))
    assert source(0, {"image": np.full((1, 3, 8, 8), 51, np.uint8)}, True) == pytest.approx(0.2)
