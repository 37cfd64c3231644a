"""Starting from an earlier run, or from demonstrations."""

import contextlib

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from ros_offpolicy import Policy, SettingsError, read_transitions, write_transitions
from ros_offpolicy.core.loading import with_overrides
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.folder import RunFolder
from ros_offpolicy.learner.checkpoints import save_checkpoint
from ros_offpolicy.learner.run.replies import exploration

from support.data import policy_file, small, training_for, update, weights
from support.network import Network, joined


def stored_run(folder, algorithm):
    training = training_for(small(algorithm, {"normalize": True}, run_dir=str(folder)), updates=20)
    with contextlib.closing(RunFolder(training.settings).open()) as journal, journal.transaction():
        journal.set("spaces", training.spaces.describe())
    save_checkpoint(folder, training.state())
    return training


@pytest.mark.parametrize("algorithm", ["sac", "td3", "dqn", "xqc"])
def test_a_run_gives_its_networks_entropy_and_normaliser_and_the_warm_up_acts_on_them(tmp_path, algorithm):
    first = stored_run(tmp_path, algorithm)
    second = training_for(small(algorithm, {"normalize": True}, initial_policy=str(tmp_path), seed=1), 10)
    assert torch.equal(weights(first), weights(second)) and second.updates == 0
    assert first.state()["log_ent_coef"] == second.state()["log_ent_coef"]
    assert all(own.count == pytest.approx(310) for own in (second.normalizer.returns, *second.normalizer.moments))
    how = exploration(second.settings, 0, 0, False)
    assert not how.warm_up and how.epsilon == pytest.approx(0.05) and exploration(first.settings, 0, 0, False).warm_up


def test_a_run_that_does_not_fit_is_named_and_its_pin_holds(tmp_path):
    first = stored_run(tmp_path, "sac")
    for given, error in (
        ({"hyperparameters.normalize": None}, "normalize.norm_obs was True and is now not set"),
        ({"env": "Pendulum-v1"}, "observation space"),
        ({"initial_policy": str(tmp_path / "none")}, "initial_policy: .* holds no run"),
    ):
        with pytest.raises(SettingsError, match=error):
            training_for(with_overrides(first.settings.dump(), {"initial_policy": str(tmp_path)} | given), 1)
    update(first, 20)
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/3.onnx").write_bytes(policy_file(first))
    (tmp_path / "config.yaml").write_text("pinned_policy: 3")
    second = training_for(small("sac", {"normalize": True, "ent_coef": 0.1}, initial_policy=str(tmp_path)), 1)
    assert all(map(torch.equal, first.algorithm.actor.parameters(), second.algorithm.actor.parameters()))


def demonstrate(folder, discrete=False):
    """Successes that answer with what they see, and twice as many failures. Nothing is rewarded."""
    seen = np.tile([5, 6, 7] if discrete else [[-0.5], [0], [0.5]], (30, 1)).reshape((90,) if discrete else (90, 1))
    success = np.arange(90) < 30
    arrays = {"observation": seen, "next_observation": seen, "action": np.where(success, seen.T, seen.max()).T}
    arrays |= {"reward": np.zeros(90), "terminated": np.ones(90), "truncated": np.zeros(90), "success": success}
    write_transitions(
        folder, arrays, {"env": "support.tasks:Copy", "env_kwargs": {"discrete": True} if discrete else {}}
    )
    return seen[:3]


@pytest.mark.parametrize("algorithm", ["sac", "td3", "dqn", "xqc"])
def test_pretraining_imitates_the_successes_and_is_not_counted_or_repeated(tmp_path, algorithm):
    seen = demonstrate(tmp_path / "shown", algorithm == "dqn")
    given = {"demonstrations": {"runs": str(tmp_path / "shown"), "replay_share": 1}, "pretrain_updates": 302}
    training = training_for(chosen := small(algorithm, {"learning_rate": 3e-4}, **given), 1)
    training.load_demonstrations()
    while training.pretrain():
        pass
    assert (training.pretrained, training.updates) == (302, 0)
    assert np.array(list(map(Policy(policy_file(training)), seen))) == pytest.approx(seen, abs=0.15)
    assert not training_for(chosen, 1, checkpoint=training.state()).pretrain()


@pytest.mark.processes
def test_robots_begin_on_the_pretrained_policy(fleet):
    demonstrate(fleet.folder / "shown")
    given = {"demonstrations.runs": "shown", "pretrain_updates": 200, "total_transitions": 120}
    output = fleet.do("train", env="support.tasks:Copy", **given)
    assert "apprentice on cpu" in output and "pretrained for 200 of 200" in output
    data, summary = read_transitions(fleet.run_dir, stop=100), fleet.summary()
    assert np.corrcoef(data["observation"][:, 0], data["action"][:, 0])[0, 1] > 0.6
    assert summary["updates"] == (summary["transitions"] - 100) // 2


@pytest.mark.parametrize(
    ("given", "joints", "steps"),
    [({}, 1, 100), ({}, 6, 2160), ({"hyperparameters.learning_starts": 100}, 6, 100), ({"algorithm": "sac"}, 6, 100)],
)
def test_xqc_warms_up_for_longer_with_more_joints(tmp_path, monkeypatch, given, joints, steps):
    with monkeypatch.context() as patch:
        patch.setattr(Network, "offer", lambda *_, **__: None)  # a learner has no policy before its first robot
        net = Network(tmp_path, **{"algorithm": "xqc"} | given)
    joined(net, spaces=Spaces.of(Box(-1, 1, (1,)), Box(-1, 1, (joints,))))
    assert net.learner.pacing.learning_starts == steps
    net.offer(1)
    net.run()
    net.learner.journal.query("DELETE FROM meta WHERE key = 'warm_up'")  # as release 0.1 left it
    net.learner.journal.query("COMMIT")
    net.kill_learner()
    net.start_learner()
    assert net.learner.pacing.learning_starts == 100
