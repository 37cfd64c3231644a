"""Saving the networks, and starting from saved ones."""

import io
import sys
import zipfile

import numpy as np
import pytest
import torch
from stable_baselines3 import SAC

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.learner.checkpoints import load_checkpoint, save_checkpoint

from support.data import small, training_for, update, weights
from support.tasks import Copy


@pytest.mark.parametrize("algorithm", ["sac", "td3", "droq", "dqn", "crossq", "xqc"])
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
        training.batches.random = np.random.default_rng(5)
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


def test_starting_from_an_sb3_zip_reads_only_its_weights(tmp_path, caplog):
    (tmp_path / "model_vecnormalize.pkl").touch()
    theirs, whole = SAC("MlpPolicy", Copy(), policy_kwargs={"net_arch": [32, 32]}, seed=7, buffer_size=1), io.BytesIO()
    theirs.save(whole)
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("policy.pth", zipfile.ZipFile(whole).read("policy.pth"))
    ours = training_for(small("sac", initial_policy=str(tmp_path / "model.zip"))).sb3.model
    assert all(map(torch.equal, ours.policy.parameters(), theirs.policy.parameters()))
    assert "model_vecnormalize.pkl looks like a VecNormalize file" in caplog.text
    with pytest.raises(SettingsError, match=r"policy_kwargs that .* was made with"):
        training_for(small("td3", initial_policy=str(tmp_path / "model.zip")))
