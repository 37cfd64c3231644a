"""Learning from cameras alone, and noticing that they have changed."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from benchmarks.metaworld_tasks import score
from ros_offpolicy import Episodes, Policy, SettingsError
from ros_offpolicy.core.classifier import Classifier
from ros_offpolicy.data import journal
from ros_offpolicy.data.corrections import Corrections
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.learner.classifier import member
from ros_offpolicy.learner.classifier.fitting import fit
from ros_offpolicy.learner.classifier.labels import marked_episodes
from ros_offpolicy.learner.policies.export import Exporter
from ros_offpolicy.learner.replay import buffer
from ros_offpolicy.learner.training import Training
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.safety import Safety

from support.bases import LockStep
from support.cameras import TABLE, Table, episodes, record
from support.data import agents_for, settings, update

SMALL = {"hyperparameters.policy_kwargs.net_arch": [64, 64]}
CHANGES = {
    "shifted": "'front' has moved by about 6% of its view",
    "swapped": "'front' shows what 'side' did, so they may be swapped",
    "covered": "'front' is covered or dark",
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cameras")
    given = {"demonstrations.runs": record(folder / "shown", episodes(20)), "run_dir": str(folder / "run")}
    run = LockStep(settings(**TABLE, **SMALL, **given, pretrain_updates=1000))
    while run.training.pretrain():
        pass
    for _ in range(3):
        update(run.training, len(run.play()))
    return run


def acting(**given):
    agents = agents_for(settings(**TABLE, **given))
    return Actor(agents, Safety()), agents.env.unwrapped


def test_demonstrations_with_images_give_a_policy_that_sees_in_other_light_too(trained):
    assert trained.training.settings.algorithm == "apprentice"
    for light in (1, 0.7, 1.3):
        assert score(Table(light=light), trained.policy(), 0, 20)[0] >= 0.8


def test_its_one_file_takes_the_frames_under_bare_onnx_runtime(trained):
    session, table, successes = onnxruntime.InferenceSession(trained.file()), Table(), 0
    for seed in range(10):
        seen, over = table.reset(seed=seed)[0], False
        while not over:
            action = session.run(["action"], {key: part[None] for key, part in seen.items()})[0][0]
            seen, _, success, truncated, _ = table.step(action)
            over, successes = success or truncated, successes + success
    assert successes >= 8


def test_a_run_resumes_after_all_its_demonstrations_were_discarded(trained, tmp_path):
    Episodes(shown := record(tmp_path / "shown", episodes(3))).discard(1, 2, 3)
    given = {"demonstrations.runs": shown, "run_dir": trained.training.settings.run_dir}
    training = Training(settings(**TABLE, **SMALL, **given), trained.agents.spaces, trained.training.state())
    training.load_demonstrations()
    with Journal.of_run(given["run_dir"]) as stored:
        for arrival in stored.read(images=False):
            training.absorb(arrival)
    update(training, 2)
    assert training.updates == trained.training.updates + 2


def test_cameras_are_recorded_with_no_setting_though_a_million_frames_do_not_fit(trained, monkeypatch):
    monkeypatch.setattr(buffer, "memory_bytes", lambda: 10**9)
    assert Training(settings(**TABLE, updates_per_transition=0), trained.agents.spaces).replay is not None
    with pytest.raises(SettingsError, match="for a buffer_size of 500000"):
        Training(settings(**TABLE, **{"hyperparameters.buffer_size": 500_000}), trained.agents.spaces)


def test_it_says_where_it_looks(trained):
    table, policy, distances = Table(), trained.policy(), []
    for seed in range(10):
        seen = table.reset(seed=seed)[0]
        points = policy.keypoints(seen)["front"]
        distances.append(np.linalg.norm(points[:, :2] - table.thing[::-1], axis=1))
    assert np.median(distances, 0).min() < 0.15


def test_a_resume_and_an_edit_decode_the_runs_frames_only_as_they_are_needed(trained, monkeypatch):
    decoded, decompress, old = [], journal.decompress, trained.training
    monkeypatch.setattr(journal, "decompress", lambda *given: decoded.append(1) or decompress(*given))
    training = Training(old.settings, trained.agents.spaces, old.state())
    training.load_demonstrations()
    at_first, corrections = len(decoded), Corrections(Path(old.settings.run_dir))
    with Journal.of_run(old.settings.run_dir) as stored:
        for arrival in stored.read(images=False):
            training.absorb(arrival)
    Episodes(old.settings.run_dir).discard(1)
    training.correct(list(corrections.take()))
    at_first += 2 * 3  # the starts, in which the encoder looks for things
    assert len(decoded) <= at_first and len(training.replay) < len(old.replay)
    seen = Table().reset(seed=0)[0]
    assert np.array_equal(Policy(Exporter(training.acting()).export(1))(seen), trained.policy()(seen))
    update(training, 8)
    assert len(decoded) > at_first


@pytest.mark.parametrize("fault", CHANGES)
def test_a_changed_view_is_named_before_anything_moves(trained, fault):
    actor, table = acting(env_kwargs={"fault": fault})
    actor.agents.observe()  # as a robot in training does, to agree on its lidars' angles
    with pytest.raises(SettingsError, match=CHANGES[fault]):
        actor.act(trained.policy())
    assert table.actions == 0
    assert acting(env_kwargs={"fault": fault}, check_view=False)[0].act(trained.policy())


def test_a_camera_that_freezes_stops_the_episode(trained):
    (actor, table), policy = acting(env_kwargs={"fault": "frozen"}), trained.policy()
    with pytest.raises(SettingsError, match="'front' is frozen"):
        for _ in range(25):
            actor.act(policy)
    assert table.actions < 10


@pytest.mark.parametrize("light", [0.6, 1.3])
def test_other_light_and_new_placements_are_no_alarm(trained, light):
    (actor, table), policy = acting(env_kwargs={"light": light}), trained.policy()
    for _ in range(300):
        actor.act(policy)
    assert table.actions == 300


@pytest.mark.processes
def test_one_command_trains_and_resumes_and_evaluate_names_a_bumped_camera(fleet):
    given = TABLE | {"demonstrations.runs": record(fleet.folder / "shown", episodes(10)), "pretrain_updates": 50}
    assert "apprentice on cpu" in fleet.do("train", **given, total_transitions=100)
    assert "resumed at" in fleet.do("train", **given, total_transitions=150, resume=True)
    output = fleet.do("evaluate", fleet.run_dir, status=2, **{"env_kwargs.fault": "shifted"})
    assert CHANGES["shifted"] in output


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(member, "_UPDATES", 150)
        result = fit(*marked_episodes([record(folder / "marked", episodes(40, failing=16))], ["front", "hand"]))
    (folder / "success.onnx").write_bytes(result.model)
    return str(folder / "success.onnx")


def test_a_classifier_learns_from_frames(classifier):
    judge = Classifier(classifier, agents_for(settings(**TABLE)).spaces)
    said = [judge(steps[-1][3]) for steps in episodes(20, seed=1, failing=10)]
    assert not any(said[:10]) and sum(said[10:]) >= 8 and list(judge.scenes[0].cameras) == ["front"]


def test_a_classifier_pays_nothing_through_a_camera_that_has_moved(classifier, trained, monkeypatch):
    blind = Policy(trained.file())
    actor, table = acting(success={"classifier": classifier})
    assert not blind.scenes and actor.act(blind)[0].reward == 0
    table.fault = "shifted"
    monkeypatch.setattr(Classifier, "__call__", lambda *_: True)
    (step,) = actor.act(blind)
    assert step.reward == 0 and not step.terminated and not step.info.get("is_success")
    with pytest.raises(SettingsError, match=CHANGES["shifted"]):
        actor.act(blind)
