"""Exploring around a policy file as the algorithm would."""

import dataclasses

import numpy as np
import pytest

from benchmarks.motion import motion
from benchmarks.tasks import constant_policy
from ros_offpolicy import Policy
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.learner.run.replies import exploration
from ros_offpolicy.robot.exploration import Explorer

from support.common_arm import OfflineArm
from support.data import SPACES, policy_file, settings, training_for

ZERO = {"observation": np.zeros((1, 1), np.float32)}


def own(policy, observation):
    return lambda: policy.run(["action"], observation)[0]


def actions(policy, how, seed=0, count=2000, observation=ZERO):
    explorer = Explorer(policy.spaces, 1, seed)
    return np.ravel([explorer.act(policy, observation, how, own(policy, observation)) for _ in range(count)])


def test_warm_up_and_action_noise():
    policy = Policy(constant_policy(SPACES, [0.25]))
    assert set(actions(policy, Exploration())) == {0.25}
    assert actions(policy, Exploration(warm_up=True)).std() == pytest.approx(3**-0.5, abs=0.02)
    normal = actions(policy, Exploration(noise_type="normal", noise_std=0.1))
    assert (normal.mean(), normal.std()) == pytest.approx((0.25, 0.1), abs=0.01)
    drifting = actions(policy, Exploration(noise_type="ornstein-uhlenbeck", noise_std=0.1))
    assert np.diff(drifting).std() == pytest.approx(0.01, rel=0.1)


def test_sac_samples_as_sb3_does():
    training = training_for(settings(), 10)
    ours = actions(Policy(policy_file(training)), Exploration())
    theirs = training.sb3.model.predict(np.zeros((2000, 1), np.float32))[0]
    assert (ours.mean(), ours.std()) == pytest.approx((theirs.mean(), theirs.std()), abs=0.05)


def test_gsde_noise_is_new_every_four_steps_and_differs_between_robots():
    chosen = settings(hyperparameters={"use_sde": True, "sde_sample_freq": 4})
    policy, how = Policy(policy_file(training_for(chosen, 10))), exploration(chosen, 1000, 0, False)
    one, other = (actions(policy, how, seed, 12).reshape(3, 4) for seed in (1, 2))
    assert (one == one[:, :1]).all()
    assert len({*one[:, 0], *other[:, 0]}) == 6


def test_epsilon_falls_with_the_fleets_transitions_and_spreads_as_in_ape_x():
    plain = settings(algorithm="dqn", total_transitions=1000)
    assert [exploration(plain, n, 0, False).epsilon for n in (0, 50, 999)] == pytest.approx([1, 0.525, 0.05])
    assert (exploration(plain, 0, 0, True).epsilon, exploration(plain, 0, 0, True).warm_up) == (
        pytest.approx(0.05),
        False,
    )
    given = {"exploration_initial_eps": 0.4, "exploration_final_eps": 0.4, "exploration_spread": 7}
    apex = settings(algorithm="dqn", hyperparameters=given)
    assert [exploration(apex, 0, rank, False).epsilon for rank in (0, 1)] == pytest.approx([0.4, 0.4**8])


def test_noise_std_also_governs_the_probes_and_overdue_episodes_of_a_base_policy():
    spaces, seen = dataclasses.replace(SPACES, base="support.bases:half"), ZERO | {"base_action": ZERO["observation"]}
    policy = Policy(constant_policy(SPACES, [0.25]))
    policy.run = lambda outputs, observations: [np.full((1, 1), 0.25, np.float32)]

    def spread(noise_std):
        explorer, how = Explorer(spaces, 1, 0), Exploration(noise_std=noise_std, probe_share=1.0, overdue=5)
        return np.std([explorer.act(policy, seen, how, own(policy, seen)) for _ in range(500)])

    assert spread(0) == 0 and spread(0.02) == pytest.approx(2 * spread(0.01), rel=0.01) and spread(0.01) > 0


@pytest.mark.parametrize(("demonstrated", "spread"), [(None, 0.18), ([0.03, 0.03, 0.03], 0.003)])
def test_absolute_positions_are_explored_smoothly_and_after_demonstrations_by_their_steps(demonstrated, spread):
    arm = OfflineArm(0, 0, 0.9)
    spaces = Spaces.of(arm.task.observation_space, arm.task.action_space, arm.task.interface)
    policy, explorer = Policy(constant_policy(spaces, [0, 0, 0.9])), Explorer(spaces, 1, 0, arm.actuator)
    policy.demonstrated_change = demonstrated and np.array(demonstrated)
    arm.actuator.set_speed(policy.demonstrated_change)
    how, seen = Exploration(noise_type="normal", noise_std=0.1), {"observation": np.zeros((1, 3), np.float32)}
    wishes = np.concatenate([explorer.act(policy, seen, how, own(policy, seen)) for _ in range(3000)])
    assert wishes[:, 0].std() == pytest.approx(spread, rel=0.2) and motion([wishes])[2] < 0.1
