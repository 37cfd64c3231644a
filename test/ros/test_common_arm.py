"""The common arm on real DDS, with default settings. What its controller hears is the judge."""

import contextlib
import os
import signal

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import Bool, Float64MultiArray

from benchmarks.motion import motion
from benchmarks.tasks import constant_policy
from ros_offpolicy import Policy, read_transitions
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.make_env import make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.safety import Safety

from support.common_arm import LEADER, STEP, RosArm, jumps
from support.data import settings
from support.deploying import TOPICS, write_policy
from support.processes import wait_until

GRASP = np.float32([0, 0, 0.1])


def safety(env):
    return env.unwrapped._safety


def deploy(fleet, arm, action, options=None, **settings):
    env = arm.env()
    spaces = Spaces.of(env.observation_space, env.action_space, env.unwrapped.offpolicy_interface)
    env.close()
    (fleet.folder / "p.onnx").write_bytes(constant_policy(spaces, action))
    return fleet.start("deploy", policy="p.onnx", env=TOPICS, env_kwargs=arm.options(**options or {}), **settings)


def holding(robot):
    arm = RosArm(robot, 0, 0, 0.4)
    arm.stall = 0.4
    return arm


@pytest.mark.parametrize("how", ["an emergency stop", "an episode's end", "a reset"])
def test_a_held_object_stays_held(robot, how):
    arm, button = holding(robot), robot.publisher("emergency_stop", Bool, 10)
    env = arm.env(success="manual", reward=None)
    env.reset()
    for _ in range(15):
        env.step(GRASP)
    if how == "an emergency stop":
        wait_until(lambda: button.publish(Bool(data=True)) or safety(env).stop_reason)
    elif how == "a reset":
        env.reset()
        env.step(GRASP)
    else:
        safety(env).command("success")
        assert env.step(GRASP)[2]
    assert arm.commands(16 if how == "an emergency stop" else 17)[14:, 2] == pytest.approx(0.1)


@pytest.mark.processes
def test_a_held_object_stays_held_at_a_deployments_success_and_when_the_process_is_killed(fleet, robot):
    arm, done = holding(robot), robot.publisher("done", Bool, 10)
    job = deploy(fleet, arm, GRASP, {"success": {"topic": "done"}}, stop_when_done=True)
    job.wait_until(lambda: len(arm.heard) > 15 and done.get_subscription_count())
    done.publish(Bool(data=True))
    job.wait_for("a release, after its success")
    assert robot.call(f"/{fleet.namespace}/policy/release").success
    arm.commands(len(arm.heard) + 5)
    arm.dead, arm.at = True, np.array([0.25, 0, 0.4])  # so that the stop differs from the commands
    arm.commands(len(arm.heard) + 3)
    os.kill(job.node("policy_node"), signal.SIGKILL)
    wait_until(lambda: arm.commands()[-1][0] == 0.25)
    assert arm.commands()[15:, 2] == pytest.approx(0.1)


@pytest.mark.processes
def test_a_deployment_ramps_ignores_a_resting_leader_and_shows_a_takeover(fleet, robot):
    arm, health = RosArm(robot, -1.2, 1.2, 0.3), robot.listen("/diagnostics", DiagnosticArray)
    job = deploy(fleet, arm, [0, 0, 0.3], {"teleop": LEADER})
    job.wait_until(lambda: len(arm.heard) > 25)
    assert arm.at == pytest.approx([0, 0, 0.3], abs=1e-5)

    fleet.do("control", "take-over")
    wait_until(lambda: any(part.message == "steered by a person" for report in list(health) for part in report.status))
    for _ in range(10):
        arm.leader = np.add(arm.leader, [0.05, 0, 0])
        wait_until(lambda: arm.at[0] == pytest.approx(arm.leader[0] - 1, abs=1e-5))
    assert robot.call(f"/{fleet.namespace}/policy/hand_back").success
    wait_until(lambda: arm.at[0] == 0)
    assert (jumps([[-1.2, 1.2, 0.3], *arm.commands()]) <= STEP + 1e-5).all()


@pytest.mark.processes
def test_with_no_demonstrations_training_explores_slowly_and_smoothly_beside_a_resting_leader(fleet, robot):
    arm = RosArm(robot, 0, 0, 0.9)
    fleet.do("train", env=TOPICS, env_kwargs=arm.options(teleop=LEADER), total_transitions=150)
    commands = arm.commands(150)[:150]
    assert (jumps([[0, 0, 0.9], *commands]) <= STEP + 1e-5).all() and motion([commands])[2] < 1 / 5
    assert np.ptp(commands, axis=0).min() > 0.3
    data = read_transitions(fleet.run_dir)
    assert not data["override"].any() and data["action"][:100] == pytest.approx(commands[:100])


@pytest.mark.processes
def test_after_demonstrations_training_moves_as_they_did_and_the_policy_keeps_their_speed(fleet, robot):
    arm, shown = RosArm(robot, 0, 0, 0.9), fleet.folder / "shown"
    options = arm.options(teleop=LEADER, max_episode_steps=30)

    def lead(message):
        arm.leader = np.add(arm.leader, [0.01, 0.02, 0])

    robot.listen(options["action"]["topic"], Float64MultiArray, lead)
    recording = {"role": "demonstrator", "updates_per_transition": 0, "total_transitions": 60}
    fleet.do("train", env=TOPICS, env_kwargs=options, run_dir=shown, **recording)
    fastest = jumps(arm.commands()).max()
    options["teleop"], arm.at, arm.heard[:] = None, np.array([0, 0, 0.9]), []
    taught = {"demonstrations.runs": shown, "pretrain_updates": 20, "total_transitions": 60}
    fleet.do("train", env=TOPICS, env_kwargs=options, **taught)
    data, largest = read_transitions(fleet.run_dir, stop=60), motion([arm.commands(60)])[1]
    reversals = motion(np.split(data["action"], np.flatnonzero(data["step"] == 0)))[2]
    assert 0 < largest <= 2 * fastest and reversals < 1 / 5
    assert 0.02 - 1e-5 <= Policy.load(fleet.run_dir / "policy.onnx").demonstrated_change[1] <= fastest + 1e-5


def test_a_driver_that_dies_behind_joint_states_that_are_stamped_anew_stops_the_robot(robot):
    arm = RosArm(robot, 0, 0, 0.9)
    env = arm.env()
    env.reset()
    arm.dead, env.unwrapped._ros._sensor_timeout = True, 1.0
    wait_until(lambda: env.step(np.float32([1, 0, 0.9]))[3])
    assert "did not change at all" in safety(env).stop_reason
    wait_until(lambda: arm.commands()[-1] == pytest.approx([0, 0, 0.9]))


def test_a_sensor_that_returns_after_a_long_silence_starts_nothing(robot, monkeypatch):
    monkeypatch.setattr("ros_offpolicy.ros.env.connection._MENDING_SECONDS", 0.1, raising=False)
    env = robot.started()
    robot.silent.add("odom")
    env.unwrapped._ros._sensor_timeout = 0.2
    wait_until(lambda: env.step([0.25, 0])[3])
    reset = robot.in_background(env.reset)
    assert f"a long wait for a message on {robot.namespace}/odom" in wait_until(lambda: safety(env).stop_reason)
    env.unwrapped._ros._sensor_timeout = 30
    robot.silent.clear()
    wait_until(lambda: "a release" in safety(env).waiting_for)
    safety(env).release()
    reset()


def test_the_last_step_of_an_episode_sends_the_stop_itself(robot):
    options = robot.options(success="manual", reward=None, max_episode_steps=2, command_timeout=600)
    agents = make_agents(settings(env=TOPICS, env_kwargs=options), None, Placement(chain := Safety(), "/"))
    with contextlib.closing(agents.env):
        actor, policy = Actor(agents, chain), Policy(constant_policy(agents.spaces, [0.25, 0]))
        assert [actor.act(policy)[0].truncated for _ in range(2)] == [False, True]
        wait_until(lambda: robot.speeds()[:3] == [0.25, 0.25, 0])


@pytest.mark.processes
def test_evaluate_stops_the_robot_at_an_episodes_end_and_not_at_the_command_time_out(fleet, robot):
    options = robot.options(success="manual", reward=None, reset="manual", max_episode_steps=5, command_timeout=600)
    write_policy(fleet.folder / "p.onnx", robot, 0.25)
    job = fleet.start("evaluate", "p.onnx", "--episodes", 1, env=TOPICS, env_kwargs=options)
    job.wait_for("a manual reset")
    fleet.do("control", "confirm-reset")
    wait_until(lambda: robot.speeds()[:6] == [0.25] * 5 + [0])
    assert job.popen.poll() is None


@pytest.mark.processes
def test_a_learner_that_returns_after_a_long_absence_starts_nothing(fleet, robot):
    options = robot.options(autostart=False, max_episode_steps=5)
    learner = fleet.start("learner", env=TOPICS, env_kwargs=options)
    job = fleet.start("robot", robot="robot_0", env=TOPICS, env_kwargs=options, learner_timeout=3)
    job.wait_for("waiting for arming")
    fleet.do("control", "arm")
    job.wait_until(lambda: robot.commands)
    learner.signal_all(signal.SIGSTOP)
    job.wait_for("so that the learner's return does not set the robot going")
    learner.signal_all(signal.SIGCONT)
    wait_until(lambda: "arming" in fleet.status()["robots"]["robot_0"]["waiting_for"])
    assert robot.speed == 0
