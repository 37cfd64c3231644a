"""Training and deployment on a robot that speaks ROS, through the real commands."""

import contextlib
import os
import signal

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist, Vector3
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool

from ros_offpolicy import read_transitions
from ros_offpolicy.ros.control.operator import Operator

from support.deploying import TOPICS, deploy, write_policy
from support.processes import wait_until
from support.ros_robot import PLAN, SPEED

pytestmark = pytest.mark.processes


def change_state(robot, fleet, transition):
    request = ChangeState.Request(transition=Transition(id=getattr(Transition, f"TRANSITION_{transition}")))
    assert robot.call(f"/{fleet.namespace}/policy/change_state", ChangeState, request).success


def test_the_policy_node_from_configuring_to_loading_another_file(fleet, robot):
    health = robot.listen("/diagnostics", DiagnosticArray)
    job = deploy(fleet, robot, autostart=False)
    job.wait_for("waiting for arming")
    assert robot.call(f"/{fleet.namespace}/policy/get_state", GetState).current_state.label == "inactive"
    assert robot.commands == []

    fleet.do("control", "arm")
    wait_until(lambda: len(robot.commands) > 10)
    assert (set(robot.speeds()), robot.resets) == ({0.25}, 0)
    wait_until(lambda: any(part.message == "acting" for report in list(health) for part in report.status))

    (fleet.folder / "bad.onnx").write_bytes(b"junk")
    assert "no usable policy" in fleet.do("control", "load", "bad.onnx", status=1)
    assert set(robot.speeds()) == {0.25}
    fleet.do("control", "load", write_policy(fleet.folder / "new one.onnx", robot, 0.5))
    wait_until(lambda: robot.speed == 0.5)

    change_state(robot, fleet, "DEACTIVATE")
    wait_until(lambda: robot.speed == 0)
    for transition in ("CLEANUP", "CONFIGURE", "ACTIVATE"):
        change_state(robot, fleet, transition)
    wait_until(lambda: robot.speed == 0.5)
    change_state(robot, fleet, "ACTIVE_SHUTDOWN")
    job.finish()
    wait_until(lambda: robot.speed == 0)


def test_in_deployment_a_silent_sensor_needs_a_release(fleet, robot):
    job = deploy(fleet, robot, {"sensor_timeout": 3})
    wait_until(lambda: robot.speed)
    robot.silent.add("odom")
    job.wait_for(f"a release, after silence on {robot.namespace}/odom")
    robot.silent.clear()
    wait_until(lambda: robot.speed == 0)
    assert robot.call(f"/{fleet.namespace}/policy/release").success
    wait_until(lambda: robot.speed)


def test_a_deployment_that_is_to_stop_when_done_does_so_at_a_success_and_needs_no_reward(fleet, robot):
    options = {"success": {"topic": "done"}, "reward": {"topic": "absent"}}
    job = deploy(fleet, robot, options, stop_when_done=True)
    job.wait_for(f"nobody publishes {robot.namespace}/done, so stop_when_done cannot")
    done = robot.publisher("done", Bool, 10)
    wait_until(lambda: len(robot.commands) > 10 and done.get_subscription_count())
    assert set(robot.speeds()) == {0.25}
    done.publish(Bool(data=True))
    job.wait_for("a release, after its success")
    wait_until(lambda: robot.speed == 0)
    assert robot.call(f"/{fleet.namespace}/policy/release").success
    wait_until(lambda: robot.speed)
    assert robot.resets == 0


def test_a_deployment_that_cannot_know_when_it_is_done_moves_nothing(fleet, robot):
    assert "not manual" in deploy(fleet, robot, {"success": "manual"}, stop_when_done=True).finish(2)
    assert robot.commands == []


def test_a_node_that_has_ended_is_forgotten_though_a_console_is_open(fleet, robot):
    with contextlib.closing(Operator(fleet.namespace)) as operator:
        job = deploy(fleet, robot)
        wait_until(lambda: robot.speed and operator.robots() == ["policy"])
        job.signal_all(signal.SIGINT)
        job.finish()
        wait_until(lambda: not operator.robots(), 12)  # DDS itself forgets a silent process after 20 s
        job = deploy(fleet, robot, autostart=False)
        job.wait_for("waiting for arming")
        assert "policy: done" in fleet.do("control", "arm")


def test_a_dry_run_commands_nothing(fleet, robot):
    deploy(fleet, robot, dry_run=True).wait_for("the action would be [0.25")
    assert robot.commands == []


def test_a_policy_that_does_not_fit_moves_nothing(fleet, robot):
    output = deploy(fleet, robot, {"observations": [SPEED, SPEED]}).finish(2)
    assert "(1,)" in output and "(2,)" in output and output.count("does not fit") == 1

    robot.publish("joint_states", JointState, lambda: JointState(name=["knee", "hip"], position=[0.0, 0.0]))
    joints = {"topic": "joint_states", "type": "sensor_msgs/msg/JointState"}
    write_policy(fleet.folder / "p.onnx", robot, 0.25, observations=[joints | {"joints": ["hip", "knee"]}])
    output = deploy(fleet, robot, {"observations": [joints | {"joints": ["knee", "hip"]}]}).finish(2)
    assert "hip" in output and "knee" in output and robot.commands == []


@pytest.mark.parametrize(
    "how", ["ctrl-c", "ctrl-c twice", "terminate the launcher", "kill the launcher", "terminate the node"]
)
def test_however_it_is_stopped_the_robot_gets_its_stop_command(fleet, robot, how):
    job = deploy(fleet, robot)
    wait_until(lambda: robot.speed)
    if how.startswith("ctrl-c"):
        for _ in range(1 + ("twice" in how)):
            job.signal_all(signal.SIGINT)
    else:
        os.kill(
            job.node("policy_node") if "node" in how else job.popen.pid,
            signal.SIGKILL if "kill" in how else signal.SIGTERM,
        )
    job.finish(-signal.SIGKILL if "kill" in how else 0)
    wait_until(lambda: robot.speed == 0)


def test_training_waits_to_be_armed_then_is_followed_and_stops_the_robot(fleet, robot):
    options = robot.options(
        autostart=False, max_episode_steps=10, reset={"service": "reset"}, teleop={"topic": "teleop"}
    )
    job = fleet.start("train", env=TOPICS, env_kwargs=options, **{"hyperparameters.learning_starts": 10})
    job.wait_for("waiting for arming (ros-offpolicy control arm)")
    assert (robot.commands, robot.resets) == ([], 0)
    fleet.do("control", "arm")
    fleet.wait_for_more(25)
    fleet.do("control", "stop", "robot_0")
    wait_until(lambda: "a release" in fleet.status()["robots"]["robot_0"]["waiting_for"] and robot.speed == 0)
    follower = fleet.start("deploy", policy="learner", dry_run=True, env=TOPICS, env_kwargs=robot.options())
    follower.wait_for("the action would be [")

    robot.publish("teleop", Twist, lambda: Twist(linear=Vector3(x=0.125)))
    fleet.do("control", "release", "robot_0")
    wait_until(lambda: read_transitions(fleet.run_dir)["override"].any())
    job.signal_all(signal.SIGINT)
    job.finish()
    wait_until(lambda: robot.speed == 0)
    data = read_transitions(fleet.run_dir)
    assert {tuple(action) for action in data["action"][data["override"]]} == {(0.125, 0)}
    assert robot.resets > 2


def test_a_demonstrator_records_only_teleoperation(fleet, robot):
    robot.publish("teleop", Twist, lambda: Twist(linear=Vector3(x=0.125)))
    options = robot.options(teleop={"topic": "teleop", "timeout": 30})
    fleet.do(
        "train", env=TOPICS, env_kwargs=options, role="demonstrator", total_transitions=10, updates_per_transition=0
    )
    data = read_transitions(fleet.run_dir)
    assert (data["override"] | data["interrupted"]).all() and data["override"].sum() >= 10
    assert set(robot.speeds()) == {0.125, 0}


def test_training_through_an_action_server(fleet, robot):
    robot.serve_goals()
    options = robot.options(
        action=PLAN | {"timeout": 0.3}, reward={"function": "support.tasks:outcome_reward"}, rate=100
    )
    given = {"hyperparameters.learning_starts": 30, "hyperparameters.gamma": 0.5, "hyperparameters.learning_rate": 0.01}
    fleet.do("train", env=TOPICS, env_kwargs=options, total_transitions=60, updates_per_transition=5, **given)
    data = read_transitions(fleet.run_dir)
    kinds = np.floor(data["action"][:, 0]).clip(0, 3)[~data["interrupted"]]
    assert set(kinds) == {0, 1, 2, 3}
    assert set(kinds[data["reward"][~data["interrupted"]] == 1]) == {0}
    assert data["duration"][~data["interrupted"]][kinds == 3].min() >= 30
    assert fleet.summary()["updates"] >= 150 and "canceled" in robot.goals


@pytest.mark.parametrize("config", ["base_velocity", "base_subgoals"])
def test_the_simulated_examples_run(fleet, config):
    pytest.importorskip("mujoco")
    settings = {
        "robots": 2,
        "total_transitions": 40,
        "hyperparameters.learning_starts": 30,
        "env_kwargs.sensor_timeout": 30,
        "env_kwargs.command_timeout": None,
    }
    fleet.do("train", config=config, **settings)
    data = read_transitions(fleet.run_dir)
    assert (data["observation"][:, 24] != data["next_observation"][:, 24]).any()  # the distance to the dock
    assert config == "base_velocity" or data["duration"].max() >= 10
    assert '"success_rate"' in fleet.do(
        "evaluate", fleet.run_dir, "--episodes", 1, **{"env_kwargs.max_episode_steps": 5}
    )
