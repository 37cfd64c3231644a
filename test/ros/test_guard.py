"""The stop arrives, whatever happens to the acting process. The robot's own log is the judge."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from geometry_msgs.msg import Twist, TwistStamped
from rclpy.qos import qos_profile_sensor_data
from std_msgs.msg import Float64
from std_srvs.srv import Trigger

from benchmarks.stop_rig import FAULTS, TAPS, Rig
from ros_offpolicy import SettingsError, read_transitions
from ros_offpolicy.ros.control.addresses import discover

from support.processes import wait_until
from support.ros_robot import DRIVE
from support.ros_tasks import Wheel

pytestmark = pytest.mark.processes
TOPICS, GO = "ros_offpolicy/Topics-v0", np.float32([0.25, 0])
LONG = {"sensor_timeout": 60, "command_timeout": 60}


def exists(pid):
    try:
        return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def program(fleet, making, then):
    """A user's own program, which has reset its environment."""
    lines = f"import gymnasium, numpy, time, support.ros_tasks as tasks\nenv = {making}\nenv.reset()\n{then}"
    return fleet.spawn(sys.executable, "-uc", lines)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("velocity", "SIGKILL, a forked worker lives"),
        ("position", "SIGQUIT"),
        ("goal", "SIGKILL"),
        ("velocity", "emergency stop, GIL held"),
        ("velocity", "emergency stop, output blocked"),
    ],
)
def test_a_process_that_is_dead_or_stuck_is_not_needed(tmp_path, kind, fault):
    with Rig(tmp_path, kind, hang_seconds=40, rate=1, **LONG) as rig:
        rig.recover()
        wait_until(rig.robot.moving)
        guards = rig.guards()
        FAULTS[fault](rig)
        wait_until(lambda: not rig.robot.moving(), 30)
        assert kind != "position" or rig.robot.jumps
    wait_until(lambda: not any(map(exists, guards)), 30)


def test_the_guard_itself_hears_a_tap_on_the_gamepad_and_a_disarming(tmp_path):
    with Rig(tmp_path, "velocity", **LONG) as rig:
        rig.recover()
        TAPS["gamepad's stop, process frozen"](rig)
        wait_until(lambda: not rig.robot.moving())
        commands = len(rig.robot.log)
        rig.end_fault()
        wait_until(lambda: "a release, after the stop button" in rig.output())
        assert len(rig.robot.log) == commands

        rig.recover()
        rig.freeze()
        (path,) = [a.path for a in discover(rig.robot.node, rig.robot.namespace) if a.guard and a.action == "disarm"]
        client = rig.robot.node.create_client(Trigger, path)
        wait_until(lambda: client.call_async(Trigger.Request()) and not rig.robot.moving())
        rig.end_fault()
        wait_until(lambda: "waiting for arming" in rig.output())


def test_a_reward_that_held_the_gil_is_named(robot, caplog):
    env = robot.started(reward={"function": "support.ros_tasks:holding_the_gil"}, command_timeout=0.5)
    wait_until(lambda: env.step(GO) and "busy in holding_the_gil (" in caplog.text, what=lambda: caplog.text)


@pytest.mark.parametrize("kind", ["velocity", "goal"])
def test_a_guard_that_dies_or_freezes_latches_a_stop_and_a_release_starts_another(tmp_path, kind):
    with Rig(tmp_path, kind, **LONG) as rig:
        for count, number in enumerate((signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM), 1):
            rig.recover()
            wait_until(rig.robot.moving)
            (guard,) = rig.guards()
            rig.signal_guard(number)
            wait_until(lambda count=count: rig.output().count("a release, after the end of its guard") == count)
            wait_until(lambda guard=guard: not rig.robot.moving() and not exists(guard))


def test_a_frozen_deployment_is_stopped_and_sends_nothing_when_it_wakes(tmp_path):
    with Rig(tmp_path, "velocity", sensor_timeout=60, command_timeout=2) as rig:
        rig.recover()
        rig.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: not rig.robot.moving(), 30)
        commands = len(rig.robot.log)
        rig.process.send_signal(signal.SIGCONT)
        wait_until(lambda: "a release, after command_timeout" in rig.output())
        rig.process.terminate()
        rig.process.wait()
        assert len(rig.robot.log) == commands


def test_ctrl_c_cancels_a_goal_that_is_not_yet_accepted(tmp_path):
    with Rig(tmp_path, "goal", **LONG) as rig:
        rig.robot.may_accept.clear()
        rig.recover()
        rig.process.send_signal(signal.SIGINT)
        rig.process.wait()
        rig.robot.may_accept.set()
        wait_until(lambda: rig.robot.log and not rig.robot.moving(), 30)


def test_a_reward_that_holds_the_gil_for_ever(fleet, robot):
    options = robot.options(reward={"function": "support.ros_tasks:bad_pattern"})
    del options["command_timeout"]
    job = program(fleet, f"gymnasium.make('{TOPICS}', **{options})", "while True: env.step([0.25, 0])")
    wait_until(lambda: robot.speeds()[-2:] == [0.25, 0], 60, lambda: (robot.speeds(), job.output))


def test_in_training_a_slow_reward_stops_the_robot_but_costs_no_step_and_a_freeze_ends_no_episode(fleet, robot):
    options = robot.options(reward={"function": "support.ros_tasks:stuck_while_there_is_a_file"}, command_timeout=1)
    job = fleet.start("train", env=TOPICS, env_kwargs=options | {"sensor_timeout": 5}, updates_per_transition=0)
    fleet.wait_for_more(3)
    (fleet.folder / "stuck").touch()
    job.wait_for("busy in stuck_while_there_is_a_file (")
    wait_until(lambda: robot.speed == 0)
    time.sleep(1)  # so that this step is the longest
    (fleet.folder / "stuck").unlink()
    fleet.wait_for_more(12)
    before = read_transitions(fleet.run_dir)
    assert not before["interrupted"][before["seconds"].argmax()]

    os.kill(node := job.node("environment_node"), signal.SIGSTOP)
    wait_until(lambda: robot.speed == 0)
    time.sleep(5)  # longer than sensor_timeout
    os.kill(node, signal.SIGCONT)
    wait_until(lambda: robot.speed)
    job.signal_all(signal.SIGINT)
    job.finish()
    data = read_transitions(fleet.run_dir)
    assert data["interrupted"][len(before["step"]) : -1].any() and not data["episode"].any()


def test_an_action_from_before_a_freeze_is_not_sent(fleet, robot):
    then = (
        "env.step([0.25, 0]); import os; os.kill(os.getpid(), 19); print(env.step([0.5, 0])[3:]); env.step([0.125, 0])"
    )
    job = program(fleet, f"gymnasium.make('{TOPICS}', **{robot.options(command_timeout=2)})", then)
    wait_until(lambda: robot.speeds()[-2:] == [0.25, 0], 60)
    job.signal_all(signal.SIGCONT)
    assert "(False, {'interrupted': 'command_timeout (2.0 s), while the process was frozen'" in job.finish()
    wait_until(lambda: robot.speeds() == [0.25, 0, 0.125, 0])  # the last, because it ended without close()


def test_a_long_act_is_no_hang_but_a_pause_between_steps_calls_stop(robot):
    class Patient(Wheel):
        def act(self, action):
            super().act(action)
            time.sleep(3)
            self.stops_during_act = self.stops

    with Patient(topic_namespace=robot.namespace, autostart=True, command_timeout=1.5) as env:
        env.reset()
        assert "interrupted" not in env.step(GO[:1])[4] and env.stops_during_act == 0
        wait_until(lambda: env.stops == 1 and robot.speeds()[-1] == 0)
        assert "interrupted" not in env.step(np.float32([0.5]))[4] and 0.5 in robot.speeds()


def test_environments_that_take_turns_vouch_for_each_other(robot):
    options = {"topic_namespace": robot.namespace, "autostart": True, "command_timeout": 1.5}
    with Wheel(**options) as quick, Wheel("right", rate=0.3, **options) as slow:
        quick.reset()
        slow.reset()
        quick.step(GO[:1])
        slow.step(GO[:1])
        assert quick.stops == 0


def test_the_recorded_stops_of_a_subclass_that_is_killed_in_its_act(fleet, robot):
    fan, power = robot.listen("fan", Float64), robot.listen("power", Float64)
    job = program(fleet, f"tasks.Heater(topic_namespace='{robot.namespace}', autostart=True)", "env.step([0.25])")
    wait_until(lambda: robot.speed or job.popen.poll())
    job.signal_all(signal.SIGKILL)
    wait_until(
        lambda: ([m.data for m in fan], [m.data for m in power], robot.speeds()) == ([9, 1], [5, -5], [0.25, 0]), 30
    )


def test_a_type_with_no_stop_is_refused_and_a_stop_that_hangs_or_raises_holds_no_other_back(robot):
    free = threading.Event()

    class Careless(Wheel):
        def stop(self):
            free.wait()
            raise OSError("the serial port")

    with Careless(topic_namespace=robot.namespace, autostart=True, **LONG) as env:
        with pytest.raises(SettingsError, match=f"{robot.namespace}/power would get no stop"):
            env.publisher("power", Float64)
        env.publisher("lamp", Float64, stop=False)
        env.reset()
        env.step(GO[:1])
        robot.in_background(lambda: (wait_until(lambda: robot.speeds() == [0.25, 0]), free.set()))
        with pytest.raises(OSError, match="serial port"):
            env.reset()


def test_a_stop_is_stamped_when_it_is_sent_and_repeated_for_a_best_effort_robot(robot):
    heard = robot.listen("stamped", TwistStamped, qos=qos_profile_sensor_data)
    action = DRIVE | {"topic": "stamped", "type": "geometry_msgs/msg/TwistStamped"}
    env = robot.started(action=action)
    wait_until(lambda: env.step(GO) and heard)
    closed = time.time()
    env.close()
    stops = wait_until(lambda: len(stops := [m for m in heard if m.twist == Twist()]) > 1 and stops, 30)
    assert stops[0].header.stamp.sec + stops[0].header.stamp.nanosec / 1e9 >= closed


def test_a_stop_during_a_subclasss_reset_calls_its_stop(robot):
    class Homing(Wheel):
        def start_episode(self):
            self.stops_before = self.stops
            robot.call("stop")
            self.stops_during = self.stops
            robot.call("release")
            self.start_episode = lambda: None

    with Homing(topic_namespace=robot.namespace, autostart=True) as env:
        env.reset()
        assert (env.stops_before, env.stops_during > 0) == (0, True)


def test_a_topic_environment_is_stopped_by_hand(robot):
    env = robot.started()
    env.step(GO)
    env.unwrapped.stop()
    wait_until(lambda: robot.speeds() == [0.25, 0], 20)
