"""Learning from people, who do one thing in several ways and take their time, and what became of the plain actor."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from benchmarks.people_tasks import write
from ros_offpolicy import Policy
from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.settings import TOPICS
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.learner.algorithms.apprentice.algorithm import Apprentice
from ros_offpolicy.learner.algorithms.apprentice.recipe import Recipe
from ros_offpolicy.learner.checkpoints import load_checkpoint
from ros_offpolicy.learner.policies.export import load_policy_file
from ros_offpolicy.learner.training import Training

from support.bases import LockStep
from support.data import absorbing, agents_for, policy_file, record, settings, update, weights
from support.tasks import Wall

STORED = Path(__file__).parents[1] / "fixtures/format_3"
WALL = {"env": "support.tasks:Wall"}


def round_the_wall(seed):
    env, side, pace = Wall(), (-1) ** seed, np.random.default_rng(seed).uniform(0.8, 1.2)
    seen, actions, over = [env.reset(seed=seed)[0]], [], False
    while not over:
        angle = np.pi * pace * (len(seen) + 1) / 80
        actions.append(np.float32([0.9 * side * np.sin(angle), -np.cos(angle)]))
        observation, _, over, *_ = env.step(actions[-1])
        seen.append(observation)
    return np.array(seen), np.array(actions)


def taught(folder, episodes, **values):
    write(folder / "shown", episodes, WALL)
    given = {"demonstrations.runs": str(folder / "shown"), "hyperparameters.policy_kwargs.net_arch": [64, 64]}
    run = LockStep(settings(**WALL, algorithm="apprentice", **given | values))
    while run.training.pretrain():
        pass
    return run


def test_both_ways_are_learned_and_exploration_spoils_no_episode_and_it_ends_faster(tmp_path, monkeypatch):
    monkeypatch.setattr(Apprentice, "recipe", Recipe(episodes_to_trust=20))
    shown = list(map(round_the_wall, range(10)))
    run, how = taught(tmp_path, shown, pretrain_updates=1000), Exploration(noise_type="normal", noise_std=0.1)
    episodes = []
    for _ in range(50):
        episodes.append(run.play(how))
        update(run.training, len(episodes[-1]) // 2)
    assert sum(rows["reward"][-1] for rows in episodes[:20]) >= 17 <= sum(rows["reward"][-1] for rows in episodes[-20:])
    assert {np.sign(rows["action"][:, 0].mean()) for rows in episodes[:20]} == {-1, 1}
    assert np.mean([len(rows) for rows in episodes[-10:]]) < 0.9 * np.mean([len(actions) for _, actions in shown])

    seen = {"observation": np.float32([[0, -1], [0.8, 0], [-0.8, 0]])}
    action, actions = onnxruntime.InferenceSession(run.file()).run(["action", "actions"], seen)
    assert actions.shape[1] > 3 and np.array_equal(action, actions[:, 0])
    assert actions == pytest.approx(run.training.acting()(torch.tensor(seen["observation"]))[1].numpy(), abs=1e-4)


def test_no_position_is_commanded_much_farther_away_than_any_that_was_shown(tmp_path):
    shown = list(map(round_the_wall, range(2)))
    training = taught(tmp_path, shown, pretrain_updates=1).training
    training.algorithm.actor.flow[-1].bias.fill_(50)
    farthest = np.max([abs(actions - seen[:-1]).max(0) for seen, actions in shown], 0)
    assert Policy(policy_file(training))([0, 0]) == pytest.approx(1.25 * farthest, abs=1e-4)


@pytest.mark.parametrize("jumpy", [False, True])
def test_the_demonstrations_tell_a_chunks_length_and_which_numbers_are_positions(tmp_path, jumpy):
    shown = list(map(round_the_wall, range(4)))
    for _, actions in shown if jumpy else ():
        actions[:] = np.repeat(np.random.default_rng(0).uniform(-2, 2, actions.shape), 3, 0)[: len(actions)]
    chunks = taught(tmp_path, shown, pretrain_updates=1).training.algorithm.actor.chunks
    assert (chunks.length > 3, chunks.length == 1) == (not jumpy, jumpy)
    assert chunks.anchors.tolist() == (np.eye(2) / 2 * (not jumpy)).tolist()


def test_a_chunk_ends_with_its_episode_and_where_a_person_lets_go():
    flags = [0, t.OVERRIDE, t.OVERRIDE, 0, t.TRUNCATED]
    records = [record(i, step=i, flags=flag) for i, flag in enumerate(flags)] + [record(5, episode=1)]
    replay = absorbing([records]).replay
    (first, _) = replay.stretches_of([(1, 0, 0), (1, 0, 1)])
    replay.actions[first, 0] = range(5)
    assert replay.actions_from(first, 3)[..., 0].tolist() == [[0, 1, 2], [1, 2, 2], [2, 2, 2], [3, 4, 4], [4, 4, 4]]


@pytest.mark.parametrize(
    ("end", "beyond"), [(t.SUCCESS, [0.25, 0.275]), (0, [0.2, 0.2]), (t.SUCCESS | t.BY_PERSON, [0.2, 0.2])]
)
def test_a_position_coasts_to_rest_past_a_success_only_if_the_robot_would_notice_that_by_itself(end, beyond):
    replay = absorbing([[record(i, step=i, flags=flag) for i, flag in enumerate([0, 0, t.TERMINATED | end])]]).replay
    (slots,) = replay.stretches_of([(1, 0, 0)])
    replay.actions[slots, 0] = 0, 0.1, 0.2
    actions = replay.actions_from(slots[:1], 40, coasting=np.array([0.5]))[0, :, 0]
    assert actions[:5].tolist() == pytest.approx([0, 0.1, 0.2, *beyond]) and actions[-1] <= 0.3 + 1e-6


@pytest.mark.parametrize(("success", "last"), [({"topic": "done"}, 0.275), ("manual", 0.2), (None, 0.2)])
def test_nor_does_it_coast_past_an_imported_success_that_the_task_cannot_detect(success, last):
    records = [record(i, step=i, flags=flag) for i, flag in enumerate([0, 0, t.TERMINATED | t.SUCCESS])]
    replay = absorbing([records], env=TOPICS, env_kwargs={"success": success}).replay
    (slots,) = replay.stretches_of([(1, 0, 0)])
    replay.actions[slots, 0] = 0, 0.1, 0.2
    assert replay.actions_from(slots[:1], 5, coasting=np.array([0.5]))[0, -1, 0] == pytest.approx(last)


def test_the_tuned_update_and_the_general_one_agree_and_resume_each_other(tmp_path):
    shown, trained = list(map(round_the_wall, range(2))), []
    for tuned in (True, False):
        training = taught(tmp_path / str(tuned), shown, pretrain_updates=10, tuned_update=tuned).training
        update(training, 5)
        trained.append(training)
        assert training.tuned == tuned
    assert torch.allclose(*map(weights, trained), atol=2e-3)
    resumed = [
        Training(one.settings, one.spaces, other.state()) for one, other in zip(trained, trained[::-1], strict=True)
    ]
    for training in resumed:
        training.load_demonstrations()
        torch.manual_seed(0)
        update(training, 5)
    assert torch.allclose(*map(weights, resumed), atol=2e-3) and not torch.equal(
        weights(resumed[0]), weights(trained[1])
    )


def assert_alike(file, training):
    before, after = Policy.load(file), Policy(policy_file(training))
    spaces, random = before.view.inputs, np.random.default_rng(0)
    inputs = {key: np.float32(random.uniform(-0.5, 0.5, (9, *spaces[key].shape))) for key in before.inputs}
    assert after.run(["action"], inputs)[0] == pytest.approx(before.run(["action"], inputs)[0], abs=1e-5)


def test_a_stored_run_with_a_plain_actor_acts_exactly_as_it_did_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "taught", tmp_path / "taught"))
    chosen, run = make_plan("train", {"run_dir": "run", "resume": True}).settings, Path("run")
    with Journal.of_run(run) as journal:
        training = Training(chosen, journal.spaces(), load_checkpoint(run))
    assert_alike(run / "policy.onnx", training)
    training.load_demonstrations()
    assert not training.pretrain()
    update(training, 2)
    training.require_finite()


def test_so_does_the_policy_file_of_one_with_the_smaller_default_networks():
    chosen = settings(env="support.tasks:Fetch", algorithm="apprentice")
    training = Training(chosen, agents_for(chosen).spaces)
    load_policy_file(training.acting(), training.algorithm, STORED / "fetch.onnx")
    assert_alike(STORED / "fetch.onnx", training)
