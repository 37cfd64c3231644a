"""Learning absolute joint positions from a leader arm, on the simulated arm without DDS."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict

from benchmarks.motion import motion
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.view import FEATURES
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.data.speeds import Speeds
from ros_offpolicy.learner.algorithms.features import Features
from ros_offpolicy.learner.algorithms.keypoint_motion import KeypointMotion

from support.bases import LockStep
from support.data import record, settings, unpack, update

ARM = {"env": "support.joint_arm:JointArm"}


def test_ten_demonstrations_give_a_policy_that_lifts_and_moves_as_they_did(tmp_path, monkeypatch):
    pytest.importorskip("mujoco")
    from support.joint_arm import demonstrate

    shown = motion(demonstrate(tmp_path / "shown"))
    given = {"env_kwargs.seed": 1, "algorithm": "apprentice", "demonstrations.runs": str(tmp_path / "shown")}
    run = LockStep(
        settings(**ARM, **given | {"pretrain_updates": 3000, "hyperparameters.policy_kwargs.net_arch": [128, 128]})
    )
    while run.training.pretrain():
        pass
    lifts = [run.play(Exploration(noise_type="normal", noise_std=0.1))["reward"][-1] for _ in range(10)]
    median, largest, reversals = motion(run.agents.env.unwrapped.episodes)
    assert sum(lifts) >= 6 and median <= 2 * shown[0] and largest <= shown[1] and reversals < 1 / 5

    speeds_used, batches, actions_from = set(), run.training.batches, run.training.batches.actions_from

    def noting(slots, steps, speeds=None):
        speeds_used.update([] if speeds is None else speeds.tolist())
        return actions_from(slots, steps, speeds)

    monkeypatch.setattr(batches, "actions_from", noting)
    update(run.training, 4), update(run.training, 4)
    assert speeds_used == {1}  # the speed limit would hold back some joints of a hastened example


def test_the_keypoints_follow_an_imagined_pose_until_the_thing_is_held():
    torch.manual_seed(0)
    space = Dict([("state", Box(-9, 9, (4,))), (FEATURES, Box(-9, 9, (1,)))])
    held, episodes = (torch.arange(60) >= 30).float()[:, None], []
    for _ in range(10):
        joint, thing = 0.02 * torch.randn(60, 1).cumsum(0), 0.1 * torch.randn(1)
        episodes.append(torch.cat([joint, 2 * joint, held, held, (1 - held) * (thing - joint)], 1))  # a tool's pose too
    features = Features(space)
    features.fit([{"state": own[:, :4], FEATURES: own[:, 4:]} for own in episodes])
    keypoints, away = KeypointMotion(features, None, None), torch.tensor([0.1, 0, 0, 0, 0])
    keypoints.fit(episodes, away != 0)
    vectors = torch.cat(episodes)
    moved = keypoints(vectors, away.expand_as(vectors)) - vectors
    free, holding = (moved[vectors[:, 2] == state].mean(0).tolist() for state in (0, 1))
    assert free == pytest.approx([0.1, 0, 0, 0, -0.1], abs=0.04)
    assert holding == pytest.approx([0.1, 0, 0, 0, 0], abs=0.04)


def speed(episodes, without=(), positions=(0,), **how):
    speeds = Speeds(positions)
    for episode, jumps in enumerate(episodes):
        steps = unpack([record(step=step, episode=episode, **how) for step in range(len(jumps))])
        steps.rows = steps.rows.copy()
        steps.rows["action"][:, 0] = np.cumsum(jumps)
        speeds.add(Arrival("a", 1, steps, np.arange(len(jumps)), None))
    found = speeds.full_speed({(1, 0, episode) for episode in without})
    return found if found is None else round(float(found[0]), 4)


def test_the_demonstrated_speed_is_a_persons_usual_one():
    steady, by_person = [0.02] * 9, {"flags": t.OVERRIDE}
    assert speed([steady] * 4 + [[*steady, 0.9]], **by_person) == speed([steady], policy=0) == 0.02
    assert speed([[*steady, 0.06]], **by_person) == 0.032
    assert speed([[0] * 9 + [0.06]], **by_person) == 0.02
    assert speed([steady, [0.5] * 9, [0.5] * 9], without=(1, 2), **by_person) == 0.02
    assert speed([steady], without=(0,), **by_person) == speed([steady], positions=(), **by_person) == 0.02
    assert speed([steady]) is None and speed([[0] * 9], **by_person) is None
