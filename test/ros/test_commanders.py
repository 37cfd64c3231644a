"""One commander for each topic, and a `control stop` that says who stopped."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import pytest
from geometry_msgs.msg import Twist
from std_msgs.msg import String
from std_srvs.srv import Trigger

from benchmarks.tasks import constant_policy
from ros_offpolicy import SettingsError
from ros_offpolicy.core import wire
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.ros import topics
from ros_offpolicy.ros.control.addresses import stop_outcome
from ros_offpolicy.ros.control.operator import Operator

from support.deploying import TOPICS, deploy, write_policy
from support.processes import COUNTER, ENDLESS, wait_until
from support.ros_robot import SPEED
from support.ros_tasks import Wheel

pytestmark = pytest.mark.processes
CHATTY = {"topic": "odom", "type": SPEED["type"], "function": "support.ros_tasks:chatty", "size": 1}


def test_a_second_commander_is_refused_and_a_stop_reaches_all_of_one_name(fleet, robot):
    driver, dry = deploy(fleet, robot), deploy(fleet, robot, dry_run=True)
    wait_until(lambda: robot.speed)
    dry.wait_for("the action would be")
    output = fleet.do("control", "stop")
    assert "policy (1 of 2): done" in output and "policy (2 of 2): done" in output
    wait_until(lambda: robot.speed == 0 and all("stopped by an emergency" in job.output for job in (driver, dry)))
    assert fleet.do("status").count("waiting for a release") == 2

    commands, node = len(robot.commands), driver.node("policy_node")
    refused = fleet.start("robot", robot="a", env=TOPICS, env_kwargs=robot.options(), namespace="other").finish(2)
    assert f"{robot.namespace}/cmd_vel is already commanded by /{fleet.namespace}/policy (process {node}" in refused
    assert len(robot.commands) == commands

    fleet.do("control", "release")
    wait_until(lambda: robot.speed)
    os.kill(node, signal.SIGSTOP)
    output = fleet.do("control", "stop", status=1)
    assert output.count(": done") == 1 and "no answer, though its guard has sent the stop" in output
    assert robot.speed == 0

    os.kill(node, signal.SIGKILL)
    assert robot.started().step([0.5, 0]) and wait_until(lambda: robot.speed == 0.5)


def test_a_stop_fails_for_a_robot_that_only_its_learner_knows_and_reaches_a_plain_name(fleet, robot):
    job = fleet.start("train", env=COUNTER, env_kwargs={"seconds": 0.05}, real_time=True, total_transitions=ENDLESS)
    nobody = fleet.start("control", "stop", namespace="nobody")
    robot.node.create_service(Trigger, f"/{fleet.namespace}/old/stop", lambda *_: Trigger.Response(success=True))
    fleet.wait_for_more(1)
    os.kill(job.node("environment_node"), signal.SIGSTOP)
    output = fleet.do("control", "stop", status=1)
    assert "old: done" in output and "robot_0: no answer" in output
    assert "no node offers 'stop'" in nobody.finish(1)


def test_between_hosts_the_younger_claim_gives_way(robot, monkeypatch):
    """DDS stays on this host: the peer makes the guard announce its claims, and there is only the loopback."""
    monkeypatch.setenv("ROS_STATIC_PEERS", "127.0.0.1")
    heard, claim = robot.listen("/_ros_offpolicy/claims", String), ["{"]
    robot.publish("/_ros_offpolicy/claims", String, lambda: String(data=claim[0]))
    env = robot.started()
    env.step([0.25, 0])
    assert f"{robot.namespace}/cmd_vel" in wait_until(lambda: heard)[0].data
    claim[0] = f'{{"owner": "a laptop", "token": "t", "ages": {{"{robot.namespace}/cmd_vel": 1e6}}}}'
    with pytest.raises(SettingsError, match="already commanded by a laptop"):
        wait_until(lambda: not env.step([0.25, 0]), 30)
    wait_until(lambda: robot.speeds()[-1] == 0)


def test_one_process_may_open_its_robot_twice(robot):
    first, second = robot.started(), robot.started()
    first.close()
    second.step([0.25, 0])
    wait_until(lambda: robot.speed == 0.25)


def test_both_halves_of_an_environment_are_stopped(fleet, robot):
    right = robot.listen("right", Twist)
    (fleet.folder / "p.onnx").write_bytes(constant_policy(Spaces.of(Wheel.action_space, Wheel.action_space), [0.25]))
    given = {"env": "support.ros_tasks:TwoWheels", "topic_namespace": robot.namespace, "policy": "p.onnx"}
    job = fleet.start("deploy", autostart=True, env_kwargs={"rate": 0.5}, **given)
    wait_until(lambda: robot.speed and right, what=lambda: job.output)
    robot.call(f"/{fleet.namespace}/policy/disarm")
    wait_until(lambda: robot.speed == 0 and right[-1].linear.x == 0, 30)
    job.signal_all(signal.SIGINT)
    job.finish()


def test_no_stop_waits_for_a_policy_that_is_loading(fleet, robot):
    deploy(fleet, robot)
    wait_until(lambda: robot.speed)
    os.mkfifo(slow := fleet.folder / "slow.onnx")
    loading = fleet.start("control", "load", slow)
    with slow.open("wb") as file:  # which returns once the node is reading
        assert robot.call(f"/{fleet.namespace}/policy/disarm", seconds=30, repeatable=True).success
        wait_until(lambda: robot.speed == 0)
        file.write(write_policy(fleet.folder / "faster.onnx", robot, 0.5).read_bytes())
    loading.popen.wait()
    robot.call(f"/{fleet.namespace}/policy/arm")
    wait_until(lambda: robot.speed == 0.5)


def test_acting_and_stopping_go_on_after_ctrl_s(fleet, robot):
    write_policy(fleet.folder / "p.onnx", robot, 0.25, observations=(chatty := [CHATTY]))
    words = fleet.words(env=TOPICS, env_kwargs=robot.options(observations=chatty), policy=fleet.folder / "p.onnx")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"\x13")
    command = [sys.executable, "-m", "ros_offpolicy", "deploy", *words]
    job = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, start_new_session=True)
    try:
        wait_until(lambda: len(robot.commands) > 30, 90)
        assert robot.call(f"/{fleet.namespace}/policy/stop").success
        wait_until(lambda: robot.speed == 0)
        job.terminate()
        assert job.wait(60) == 0 and os.get_blocking(terminal)
    finally:
        if job.poll() is None:
            os.killpg(job.pid, signal.SIGKILL)
        os.close(keyboard)
        os.close(terminal)


def test_a_follower_keeps_the_policy_of_its_own_run(fleet, robot):
    def publish(run, speed):
        model = write_policy(fleet.folder / "p.onnx", robot, speed).read_bytes()
        send(wire.encode(wire.PolicyMessage(run=run, version=1, model=model)))

    send = topics.Sender(robot.node, fleet.namespace, topics.policies("newest"))
    publish("trained", 0.25)
    job = deploy(fleet, robot, policy="learner")
    wait_until(lambda: robot.speed == 0.25)
    publish("untrained", 0.5)
    wait_until(lambda: "belongs to another run" in job.output or robot.speed == 0.5)
    commands = len(robot.commands)
    wait_until(lambda: len(robot.commands) > commands + 3)
    assert set(robot.speeds()) == {0.25}
    fleet.do("control", "load", "learner")
    wait_until(lambda: robot.speed == 0.5)


def test_a_stop_just_after_a_kill_and_a_restart_is_confirmed(fleet, robot):
    with contextlib.closing(Operator(fleet.namespace)) as operator:
        killed = deploy(fleet, robot, dry_run=True)
        wait_until(lambda: any(address.process for address in operator.stop_all()))
        killed.signal_all(signal.SIGKILL)
        wait_until(
            lambda: not any(address.process for address in operator.stop_all()), 10
        )  # the graph keeps it for 20 s
        deploy(fleet, robot)
        wait_until(lambda: robot.speed)
        wait_until(lambda: len({address.guard for address in operator.stop_all() if address.process}) == 2)
        calls = operator.stop_all()
        wait_until(lambda: all(call.done() for call in calls.values()))
        assert stop_outcome([(address, call.result()) for address, call in calls.items()]) == "done"
