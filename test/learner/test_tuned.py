"""The tuned update, beside SB3's."""

import pytest
import torch

from support.data import small, training_for, update, weights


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
        ("sac", {}, {"net_arch": [128, 130, 16]}),
        ("sac", {"batch_size": 2}, {"n_critics": 1}),  # fewer rows than threads
        ("sac", {"batch_size": 1}, {"net_arch": [128, 128]}),  # so one critic is never the lowest
        ("sac", {"use_sde": True}, {}),
        ("sac", {"use_sde": True, "ent_coef": 0.1}, {"clip_mean": 0.1, "log_std_init": -2}),
        ("droq", {}, {"dropout_rate": 0}),
        ("td3", {}, {}),
        ("td3", {"batch_size": 128}, {"net_arch": [128, 130]}),  # wide enough for oneDNN
        ("ddpg", {}, {}),
    ],
)
def test_the_tuned_update_matches_the_reference(monkeypatch, algorithm, given, network):
    given, results = {"gamma": 0.99, "learning_rate": 3e-4} | given, []
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)  # so that only the graphs get more
    graphed = algorithm == "sac" and "use_sde" not in given
    for tuned, threads in [(False, 1), (True, 1), *[(True, 3)] * graphed]:
        chosen = small(algorithm, given, network, env="ros_offpolicy/SparseReach-v0", tuned_update=tuned)
        training, losses = training_for(chosen), []
        assert ("with the tuned" in training.describe()) == tuned
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        for _ in range(100):
            update(training, 1)
            losses += [training.sb3.model.logger.name_to_value[f"train/{name}_loss"] for name in ("critic", "actor")]
        results.append((weights(training), losses))
    for found, losses in results[1:]:
        assert torch.allclose(found, results[0][0], atol=2e-4)
        assert losses == pytest.approx(results[0][1], rel=2e-3, abs=1e-4)


def test_the_tuned_dropout_drops_its_share_and_its_gradient_is_right():
    critics = training_for(small("droq", network={"dropout_rate": 0.2})).sb3.tuned.critics
    inputs, outputs = torch.randn(500, 2), []
    for change in (-1e-3, 1e-3, 0):
        torch.manual_seed(1)
        outputs.append(critics.forward(inputs + torch.tensor([0, change])))
    assert (critics._tape[1][2][0] == 0).float().mean() == pytest.approx(0.2, abs=0.01)
    slope = (outputs[1] - outputs[0]).sum(0) / 2e-3
    assert (critics.action_gradient(torch.ones_like(outputs[0]), 1) - slope).abs().median() < 1e-3


def test_without_a_private_operation_the_general_update_takes_over_and_says_so(monkeypatch):
    monkeypatch.delattr(torch, "_fused_adam_")
    training = training_for(small("sac"), updates=2)
    assert "the general update, because torch" in training.describe()
