"""Frozen encoders, from their files to what a policy is checked against."""

import hashlib
import json

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from safetensors.torch import save_file
from sensor_msgs.msg import Image

from ros_offpolicy import Policy, SettingsError, read_transitions, write_transitions
from ros_offpolicy.cli import encoder as command
from ros_offpolicy.cli.main import parser
from ros_offpolicy.core.encoder import Encoder
from ros_offpolicy.core.settings import EncoderSpec
from ros_offpolicy.learner.policies.export import Exporter
from ros_offpolicy.learner.policies.publishing import as_file

from support.data import agents_for, policy_file, settings, small, training_for
from support.importing import imported, write_encoder
from support.network import joined
from support.ros_robot import DRIVE, SPEED

PIXELS, MEAN = "ros_offpolicy/PixelReach-v0", 16 * 255 / 36**2


def test_the_policy_sees_features_and_fits_no_other_encoder(tmp_path):
    own, other = write_encoder(tmp_path / "a.onnx"), write_encoder(tmp_path / "b.onnx", 2)
    training = training_for(small("dqn", env=PIXELS, encoder=own, keep_frames=True), 20, 1)
    assert training.batches.sample().observations[0].tolist() == pytest.approx([MEAN] * 3)
    policy = Policy(policy_file(training))
    policy.require_fit(agents_for(settings(env=PIXELS, encoder=write_encoder(tmp_path / "moved.onnx"))).spaces)
    for encoder in (other, None):
        with pytest.raises(SettingsError, match=r"encoders is .* for the policy"):
            policy.require_fit(agents_for(settings(env=PIXELS, encoder=encoder)).spaces)


def test_preprocessing_is_inside_or_stated_and_part_of_the_interface(tmp_path):
    file = write_encoder(tmp_path / "floats.onnx", floats=True)
    with pytest.raises(SettingsError, match=r"takes floats.*mean: \[0.485"):
        agents_for(settings(env=PIXELS, encoder=file))
    a, b = (
        agents_for(settings(env=PIXELS, encoder={"file": file, "mean": [0, 0.5, 1], "std": std})) for std in (0.5, 1)
    )
    assert a.observe()["observation"][0] == pytest.approx(2 * (MEAN / 255 - np.array([0, 0.5, 1])), abs=1e-4)
    assert a.spaces.mismatch(b.spaces, "a", "b")
    for given, error in (({"encoder": "none.onnx", "env": PIXELS}, "cannot read"), ({"encoder": file}, "has no image")):
        with pytest.raises(SettingsError, match=error):
            agents_for(settings(**given))


def test_an_entry_of_observations(robot, tmp_path):
    robot.publish("camera", Image, lambda: Image(height=1, width=1, encoding="rgb8", step=3, data=[1, 2, 3]))
    camera = {"topic": "camera", "type": "sensor_msgs/Image", "size": [8, 8], "encoder": write_encoder(tmp_path / "e")}
    env = robot.started(observations=[SPEED, camera])
    assert env.step(np.zeros(2))[0]["camera"].tolist() == [1, 2, 3]
    assert ":image:encoder " in env.unwrapped.offpolicy_interface["observations"][1]


def test_kept_frames_need_robots_that_keep_them(net, tmp_path):
    net.settings.algorithm = "dqn"
    given = {"env": PIXELS, "encoder": write_encoder(tmp_path / "e.onnx")}
    keeping, plain = (agents_for(settings(keep_frames=keep, **given)).spaces for keep in (True, False))
    assert not joined(net, "a", spaces=keeping).refusal and "keep_frames" in joined(net, "b", spaces=plain).refusal


def test_another_encoder_is_tried_on_kept_frames(tmp_path):
    frames = np.arange(4, dtype=np.uint8)[:, None, None, None] * np.ones((36, 36, 1), np.uint8)
    arrays = {"observation": frames[:3], "next_observation": frames[1:]}
    arrays |= dict.fromkeys(("action", "reward", "terminated", "truncated"), np.zeros(3))
    first, second = ({"env": PIXELS, "encoder": write_encoder(tmp_path / f"{n}.onnx", n)} for n in (1, 2))
    write_transitions(tmp_path / "kept", arrays, first | {"keep_frames": True})
    kept = read_transitions(tmp_path / "kept")
    assert kept["observation"][:, 0].tolist() == [0, 1, 2] and np.array_equal(
        kept["next_frames"]["observation"], frames[1:]
    )
    write_transitions(tmp_path / "again", kept, second)
    for data in (read_transitions(tmp_path / "again"), imported(tmp_path / "kept", **second)[0]):
        assert data["next_observation"][:, 0].tolist() == [2, 4, 6] and "frames" not in data
    with pytest.raises(SettingsError, match="without keep_frames"):
        imported(tmp_path / "again", **first)


def test_the_command_keeps_where_things_are(tmp_path):
    """A ResNet whose convolutions pass the red channel on, where it is above its mean."""
    weights, blocks = {}, [f"layer{stage}.0." for stage in (1, 2, 3)]
    pairs = [("conv1", "bn1"), *((f"{block}conv{i}", f"{block}bn{i}") for block in blocks for i in (1, 2))]
    for convolution, norm in pairs + [(f"{block}downsample.0", f"{block}downsample.1") for block in blocks[1:]]:
        weights[f"{convolution}.weight"] = torch.eye(1, 3 if convolution == "conv1" else 1)[:, :, None, None]
        weights |= {
            f"{norm}.{name}": torch.tensor([i % 2.0])
            for i, name in enumerate(("bias", "weight", "running_mean", "running_var"))
        }
    save_file(weights, tmp_path / "model.safetensors")
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    arguments = parser().parse_args(["encoder", "--stages", "3", "--output", str(tmp_path / "e.onnx")])
    arguments.words, arguments.overrides = [str(tmp_path)], {}
    command.main(arguments)
    frame = np.full((64, 128, 3), 100, np.uint8)
    frame[14:18, 94:98, 0] = 255
    space = Box(0, 255, frame.shape, np.uint8)
    assert Encoder(EncoderSpec(file=str(tmp_path / "e.onnx")), space, False)(frame) == pytest.approx(
        [-0.25, 0.625], abs=1e-3
    )
    # Stored policies and runs know their encoder by its bytes. These are release 0.1.0's.
    assert hashlib.sha256((tmp_path / "e.onnx").read_bytes()).hexdigest()[:16] == "948826a531eacf48"


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"env_kwargs.observations.0.size": [4, 4]}, r"\(8, 8, 3\), but its encoder takes \(4, 4, 3\)"),
        ({"env_kwargs.rate": 50}, "rate is 50.0 for these settings but 10.0"),
    ],
)
def test_a_run_is_recoded_only_if_nothing_else_changes(tmp_path, change, error):
    camera = {"topic": "eye", "type": "sensor_msgs/Image", "size": [8, 8], "encoder": write_encoder(tmp_path / "e")}
    given = {
        "env": "ros_offpolicy/Topics-v0",
        "env_kwargs": {"observations": [camera | {"keep_frames": True}], "action": DRIVE},
    }
    arrays = dict.fromkeys(("observation", "next_observation"), np.ones((1, 8, 8, 3), np.uint8)) | {"action": [[0, 0]]}
    write_transitions(tmp_path / "kept", arrays | dict.fromkeys(("reward", "terminated", "truncated"), (0,)), given)
    with pytest.raises(SettingsError, match=error):
        imported(tmp_path / "kept", **given, **change)


def test_a_policy_file_is_all_that_another_computer_needs(tmp_path):
    given = {"env": PIXELS, "encoder": write_encoder(tmp_path / "eyes.onnx")}
    training = training_for(small("dqn", **given), 20)
    (tmp_path / "policy.onnx").write_bytes(as_file(training, Exporter(training.acting()))(policy_file(training)))
    (tmp_path / "eyes.onnx").unlink()
    agents = agents_for(settings(**given, policy=str(tmp_path / "policy.onnx")))
    Policy.load(tmp_path / "policy.onnx").require_fit(agents.spaces)
    assert agents.observe()["observation"][0].tolist() == pytest.approx([MEAN] * 3)
