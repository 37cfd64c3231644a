"""What a live robot says about how its episodes ended, and marks that name their episode."""

import pytest
from std_msgs.msg import Bool

from ros_offpolicy import Episodes

from support.deploying import TOPICS
from support.processes import wait_until


@pytest.mark.parametrize(("hold", "by_person"), [("stop", True), ("disarm", True), ("pause", None)])
def test_only_a_persons_stop_is_held_against_the_policy(robot, hold, by_person):
    env = robot.started()
    env.step([0.25, 0])
    getattr(env.unwrapped._safety, hold)()
    info = env.step([0.25, 0])[4]
    assert info["interrupted"] and info.get("by_person") == by_person


@pytest.mark.parametrize(
    ("success", "trivial"),
    [
        ({"topic": "done"}, True),
        ({"function": "support.tasks:always"}, True),
        ({"function": "support.tasks:moves"}, None),
    ],
)
def test_a_success_that_holds_at_the_reset_is_told_from_one_that_the_first_action_earned(robot, success, trivial):
    robot.publish("done", Bool, lambda: Bool(data=True), qos=10)
    env = robot.started(success=success, reward=None, rate=4)

    def first_step():
        env.reset()
        _, _, terminated, _, info = env.step([0.25, 0])
        return terminated and info.get("trivial") == trivial

    wait_until(first_step)
    assert first_step()


@pytest.mark.processes
def test_control_names_the_episode_that_it_marks(fleet, robot):
    options = robot.options(success="manual", reward=None, reset="manual", max_episode_steps=3)
    job = fleet.start("train", env=TOPICS, env_kwargs=options, updates_per_transition=0)
    for number in range(1, 11):
        job.wait_until(lambda number=number: job.output.count("]: waiting for a manual reset") == number)
        assert robot.call(f"/{fleet.namespace}/robot_0/confirm_reset").success
    wait_until(lambda: fleet.stored() == 30)
    assert "robot_0: done, episode 10" in fleet.do("control", "success")
    assert "robot_0: done, episode 8" in fleet.do("control", "success", "--episode", 8)
    assert "robot_0: done, episode 1" in fleet.do("control", "discard", "--episode", 1)
    assert "has no episode 99" in fleet.do("control", "failure", "--episode", 99, status=2)
    assert robot.call(f"/{fleet.namespace}/robot_0/discard").message == "episode 10"
    wait_until(lambda: [entry["id"] for entry in Episodes(fleet.run_dir).list(discarded=True)] == [1, 10])
    assert [entry["id"] for entry in Episodes(fleet.run_dir).list(success=True)] == [8, 10]
