"""A leader arm publishes all the time, wherever it lies. Only its motion is a person's wish."""

import numpy as np
import pytest

from support.common_arm import ACTION, LEADER, STEP, OfflineArm, jumps

FAR = np.array([1.0, -1.0, 1.0])
STEPS = ACTION | {"relative_to": "arm", "low": -0.1, "high": 0.1, "limits": {"low": [-1.8, -1.8, 0], "high": 1.8}}


def lead(arm, step, ticks, policy=(0, 0, 0.5)):
    """Who was in control in each tick, while the leader moved by `step`."""
    return [arm.tick(policy, arm.leader + np.array(step)) for _ in range(ticks)]


def resting(policy=(0, 0, 0.5), **options):
    arm = OfflineArm(0, 0, 0.5, **options)
    arm.tick(policy, FAR)
    return arm


def test_one_that_lies_at_rest_trembles_or_sags_is_no_takeover():
    arm, random = resting(), np.random.default_rng(0)
    assert {arm.tick([0.3, 0, 0.5], FAR + random.normal(0, 0.003, 3) - 3e-4 * tick) for tick in range(600)} == {
        "policy"
    }
    assert arm.at == pytest.approx([0.3, 0, 0.5])


@pytest.mark.parametrize("options", [{}, {"max_action_change": 0.1}, {"action": STEPS, "policy": (0, 0, 0)}])
def test_the_arm_follows_its_motion_from_where_the_arm_is(options):
    arm = resting(**options)
    policy = options.get("policy", (0, 0, 0.5))
    assert lead(arm, [0.02, 0, 0], 20, policy) == ["policy"] * 3 + ["person"] * 17
    lead(arm, [0, 0, 0], 10, policy)
    assert arm.at == pytest.approx([0.4, 0, 0.5], abs=1e-5)
    assert jumps(arm.commands()).max() <= 0.02 + STEP[0] / 5 + 1e-5


def test_a_person_is_not_slowed_to_the_policys_speed():
    arm = resting()
    arm.person.take_over()
    lead(arm, [0, 0, 0], 1)
    lead(arm, [-0.25, 0, 0], 4)
    assert arm.commands()[-4:, 0] == pytest.approx([-0.25, -0.5, -0.75, -1])


def test_steps_in_which_nobody_has_moved_it_are_no_examples():
    arm = resting()
    arm.person.take_over()
    assert set(lead(arm, [0, 0, 0], 10)) == {"idle"} and arm.at == pytest.approx([0, 0, 0.5])
    assert set(lead(arm, [0.02, 0, 0], 10)) == {"person"}
    paused = lead(arm, [0, 0, 0], 70)
    assert (set(paused[:55]), paused[-1]) == ({"person"}, "idle")


def test_after_a_hand_back_the_policy_ramps_and_putting_it_down_is_no_takeover():
    arm = resting()
    lead(arm, [0.03, 0, 0], 20)
    arm.person.hand_back()
    assert set(lead(arm, [0, 0.03, 0], 20) + lead(arm, [0, 0, 0], 20)) == {"policy"}
    assert jumps(arm.commands()).max() <= STEP[0] + 1e-5 and arm.at[0] == 0
    assert lead(arm, [0.03, 0, 0], 5)[-1] == "person"


def test_it_hands_back_at_an_episodes_end_and_when_it_falls_silent():
    arm = resting(teleop=LEADER | {"timeout": 0.5})
    lead(arm, [0.03, 0, 0], 10)
    arm.person.forget()
    assert lead(arm, [0, 0, 0], 1) == ["policy"] and lead(arm, [0.03, 0, 0], 5)[-1] == "person"
    arm.leader = None
    assert [arm.tick([0, 0, 0.5]) for _ in range(16)][-1] == "policy"
    with pytest.raises(ValueError, match="no leader is heard"):
        arm.person.take_over()


def test_a_takeover_keeps_the_grip_though_the_leaders_gripper_is_open():
    arm = OfflineArm(0, 0, 0.1)
    arm.stall = 0.4
    arm.tick([0, 0, 0.1], FAR)
    assert lead(arm, [0.03, 0, 0], 10, [0, 0, 0.1])[-1] == "person"
    assert arm.commands()[:, 2] == pytest.approx([0.1] * 11)


def test_the_whole_range_stays_within_reach_whatever_the_offset():
    arm = resting()
    lead(arm, [0, 0, -0.05], 20)
    lead(arm, [0, 0, 0.05], 36)
    assert (arm.commands()[:, 2].min(), arm.at[2]) == pytest.approx((0, 1.8), abs=1e-5)


def test_an_encoder_that_wraps_round_does_not_throw_the_arm():
    arm = resting()
    lead(arm, [0.03, 0, 0], 20)
    lead(arm, [-2 * np.pi, 0, 0], 1)
    assert lead(arm, [0.03, 0, 0], 5)[-1] == "person" and jumps(arm.commands()).max() < 0.05


def test_a_demonstrator_always_follows_it():
    arm = resting(demonstrator=True)
    assert lead(arm, [0, 0, 0], 3, policy=[1, 1, 1]) == ["idle"] * 3 and arm.at == pytest.approx([0, 0, 0.5])
    with pytest.raises(ValueError, match="no policy"):
        arm.person.hand_back()
