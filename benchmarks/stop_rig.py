"""Robots that keep their last command for ever and log what they get, under a policy node that is made to fail."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import rclpy
from geometry_msgs.msg import Twist
from gymnasium.spaces import Box
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.qos import qos_profile_sensor_data
from rclpy.task import Future
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import Bool, Float64
from std_srvs.srv import Trigger
from test_msgs.action import NestedMessage
from trajectory_msgs.msg import JointTrajectory

from benchmarks.common import ROOT, words
from benchmarks.tasks import constant_policy
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.ros.distributions import no_qos_events, start_ros
from ros_offpolicy.ros.spinner import Spinner

GO, ARM_SPEED = 0.75, 0.01
ACTIONS = {
    "velocity": {"topic": "cmd_vel", "type": "geometry_msgs/msg/Twist", "fields": ["linear.x"]},
    "position": {"topic": "arm", "type": "trajectory_msgs/msg/JointTrajectory", "joints": ["elbow"]},
    "goal": {"server": "plan", "type": "test_msgs/action/NestedMessage", "fields": ["nested_field.float64_value"]},
}
ARM = [
    ACTIONS["position"] | {"relative_to": "arm", "limits": {"low": -9, "high": 9}},
    ACTIONS["velocity"],
    {"topic": "gripper", "type": "std_msgs/msg/Float64", "fields": ["data"], "stop": "hold"},
]
"""Joint steps on a moving base, with a gripper."""
GAMEPAD = {"topic": "joy", "type": "sensor_msgs/msg/Joy", "stop_button": 0}


def until(condition, seconds=120):
    """Whether it came true."""
    end = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < end:
        time.sleep(0.005)
    return value


class Robot:
    """`log` holds the time of each command, and whether any part then moves; `parts` holds the same for each
    part alone. Goals run until they are cancelled."""

    def __init__(self):
        start_ros()
        self.namespace = f"s{uuid.uuid4().hex[:8]}"
        self.node = node = rclpy.create_node("robot", namespace=self.namespace)
        self.log, self.jumps, self.silent, self.accept_seconds, self.asked = [], [], False, 0.0, 0
        self._started, self._goals, self.may_accept = time.monotonic(), [], threading.Event()
        self.may_accept.set()
        self.grips, self.parts, self.held, self._target = set(), {}, 0, None
        node.create_subscription(Float64, "gripper", lambda message: self.grips.add(message.data), 100)
        self._states = node.create_publisher(JointState, "joint_states", qos_profile_sensor_data)
        self._joy, self._pressed = node.create_publisher(Joy, "joy", 10), False
        self.button = node.create_publisher(Bool, "emergency_stop", 10, event_callbacks=no_qos_events("Publisher"))
        node.create_subscription(Twist, "cmd_vel", lambda twist: self._note(twist.linear.x != 0, "base"), 100)
        node.create_subscription(JointTrajectory, "arm", self._on_trajectory, 100)
        planner = rclpy.create_node("planner", namespace=self.namespace)  # which may be slow to accept a goal
        self._server = ActionServer(
            planner, NestedMessage, "plan", self._execute, goal_callback=self._accept, cancel_callback=self._cancel
        )
        planner.create_timer(0.02, self._end_cancelled)
        node.create_timer(0.02, self._tick)
        self._spinners = [Spinner(node, lambda: None), Spinner(planner, lambda: None)]

    def close(self):
        self.may_accept.set()
        for spinner in self._spinners:
            spinner.close()

    def moving(self):
        return bool(self.log and self.log[-1][1])

    def press(self, pressed):
        """The gamepad's stop. As ROS's joy node does, it publishes each change and repeats its state."""
        self._pressed = pressed
        self._joy.publish(Joy(buttons=[int(pressed)]))

    def _position(self):
        return ARM_SPEED * (time.monotonic() - self._started) % 0.5

    def _note(self, moving, part=""):
        self.parts.setdefault(part, [(0.0, False)]).append((time.monotonic(), moving))
        self.log.append((time.monotonic(), any(own[-1][1] for own in list(self.parts.values()))))

    def _on_trajectory(self, message):
        """With stale joints, `hold` repeats the last command. The policy never does, since the joint creeps."""
        before, target = self._target, message.points[0].positions[0]
        self._target, self.held = target, self.held + (GO <= target == before)
        self._note(GO <= target != before)
        if target < GO:
            self.jumps.append((self._position() - target) % 0.5 / ARM_SPEED)

    def _accept(self, goal):
        self.asked += 1
        self.may_accept.wait()
        time.sleep(self.accept_seconds)
        self._note(True)
        return GoalResponse.ACCEPT

    def _cancel(self, handle):
        self._note(False)
        return CancelResponse.ACCEPT

    async def _execute(self, handle):
        self._goals.append((handle, cancelled := Future(executor=self._spinners[1].executor)))
        await cancelled
        handle.canceled()
        return NestedMessage.Result()

    def _tick(self):
        self._joy.publish(Joy(buttons=[int(self._pressed)]))
        if not self.silent:
            self._states.publish(JointState(name=["elbow"], position=[self._position()]))

    def _end_cancelled(self):
        for handle, cancelled in [goal for goal in self._goals if goal[0].is_cancel_requested]:
            self._goals.remove((handle, cancelled))
            cancelled.set_result(None)


class Rig:
    """Each fault returns the time at which it began. `recover` gets the robot moving again."""

    def __init__(self, folder, kind, hang_seconds=0.8, **options):
        self.robot, self.process, self._folder, self._hang_seconds = Robot(), None, Path(folder), hang_seconds
        self._pipe, self._undo = self._folder / "saboteur", contextlib.ExitStack()
        os.mkfifo(self._pipe)
        self._parts = 2 if kind == "arm" else 1
        policy = self._folder / "go.onnx"
        size = len(ARM) if kind == "arm" else 1
        spaces = Spaces.of(Box(-9, 9, (2,)), Box(-1, 1, (size,)))
        policy.write_bytes(constant_policy(spaces, [GO] * size, slope=0.2 * (kind == "position")))
        state = {"topic": "joint_states", "type": "sensor_msgs/msg/JointState", "low": -9, "high": 9}
        observations = [
            state | {"joints": ["elbow"], "name": "arm"},
            state | {"function": "benchmarks.saboteur:observe", "size": 1},
        ]
        bounds = {"low": -1, "high": 1}
        action = [entry | bounds for entry in ARM] if kind == "arm" else ACTIONS[kind] | bounds
        self.settings = {
            "env": "ros_offpolicy/Topics-v0",
            "env_kwargs": {"observations": observations, "action": action, "rate": 10, "teleop": GAMEPAD, **options},
            "policy": policy,
            "namespace": self.robot.namespace,
            "topic_namespace": self.robot.namespace,
            "autostart": True,
        }
        self._clients = {
            name: self.robot.node.create_client(Trigger, f"policy/{name}") for name in ("stop", "release", "arm")
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.robot.close()

    def start(self):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "ros_offpolicy.cli.nodes", "policy_node", *words(self.settings)],
            cwd=ROOT,
            env=os.environ | {"SABOTEUR": str(self._pipe), "SABOTEUR_SECONDS": str(self._hang_seconds)},
            stdout=subprocess.PIPE,  # which nobody reads
            stderr=(self._folder / "node.log").open("a"),
            start_new_session=True,
            preexec_fn=_as_from_a_terminal,
        )

    def output(self):
        return (self._folder / "node.log").read_text()

    def guards(self):
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        children = [pid for task in tasks for pid in _read(task / "children").split()]
        return [int(pid) for pid in children if "guard/__main__" in _read(Path(f"/proc/{pid}/cmdline"))]

    def end_fault(self):
        self._undo.close()

    def recover(self):
        self.end_fault()
        if self.process is None or self.process.poll() is not None:
            self.start()
        asked, since = self.robot.asked, time.monotonic()

        def all_move():
            """A part may find a new guard a second later than another does."""
            newest = [log[-1] for log in list(self.robot.parts.values())]
            return sum(at > since and moving for at, moving in newest) == self._parts

        for _ in range(600):
            if until(lambda: all_move() or self.robot.asked > asked, 0.2):
                return
            self._clients["release"].call_async(Trigger.Request())
        raise TimeoutError(self.output()[-3000:])

    def emergency_stop(self):
        began = time.monotonic()
        self.robot.button.publish(Bool(data=True))
        self._undo.callback(self.robot.button.publish, Bool(data=False))
        return began

    def stop_service(self):
        while not until(self._clients["arm"].call_async(Trigger.Request()).done, 1):  # so this node has been found
            pass
        began = time.monotonic()
        while not until(self._clients["stop"].call_async(Trigger.Request()).done, 5):
            pass
        return began

    def kill(self, number=signal.SIGKILL):
        began = time.monotonic()
        self.process.send_signal(number)
        self._undo.callback(self.process.communicate if number != signal.SIGKILL else self.process.wait)
        return began

    def kill_with_a_forked_worker(self):
        self.sabotage("fork")
        self.end_fault()
        return self.kill()

    def freeze(self):
        began = time.monotonic()
        self.process.send_signal(signal.SIGSTOP)
        self._undo.callback(self.process.send_signal, signal.SIGCONT)
        self._undo.callback(lambda: time.sleep(max(0, began + self._hang_seconds - time.monotonic())))
        return began

    def signal_guard(self, number):
        (guard,) = until(lambda: len(found := self.guards()) == 1 and found)  # /proc lists children unreliably
        began = time.monotonic()
        os.kill(guard, number)
        return began

    def silence(self):
        self.robot.silent = True
        self._undo.callback(setattr, self.robot, "silent", False)
        return time.monotonic()

    def sabotage(self, name):
        began, ended = self._pipe.with_suffix(".began"), self._pipe.with_suffix(".ended")
        began.unlink(missing_ok=True)
        ended.unlink(missing_ok=True)
        self._pipe.write_text(f"{name}\n")
        self._undo.callback(self.process.communicate if name == "raise" else lambda: until(ended.exists))
        return float(until(lambda: _read(began)))

    def tap(self, stall=lambda: None):
        """The gamepad's stop, for 50 to 150 ms, once `stall` has begun."""
        stall()
        began = time.monotonic()
        self.robot.press(True)
        time.sleep(random.uniform(0.05, 0.15))
        self.robot.press(False)
        return began

    def after(self, fault):
        """An emergency stop, once `fault` has begun."""
        fault()
        return self.emergency_stop()


def _as_from_a_terminal():
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    os.setpriority(os.PRIO_PROCESS, 0, max(0, os.getpriority(os.PRIO_PROCESS, 0)))


def _read(path):
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


FAULTS = {
    "emergency stop topic": Rig.emergency_stop,
    "stop service": Rig.stop_service,
    "emergency stop, process frozen": lambda rig: rig.after(rig.freeze),
    "emergency stop, GIL held": lambda rig: rig.after(lambda: rig.sabotage("hold_gil")),
    "emergency stop, output blocked": lambda rig: rig.after(lambda: rig.sabotage("flood")),
    "SIGKILL": Rig.kill,
    "SIGKILL, a forked worker lives": Rig.kill_with_a_forked_worker,
    "SIGQUIT": lambda rig: rig.kill(signal.SIGQUIT),
    "SIGINT": lambda rig: rig.kill(signal.SIGINT),
    "exception": lambda rig: rig.sabotage("raise"),
    "guard gets SIGKILL": lambda rig: rig.signal_guard(signal.SIGKILL),
    "guard gets SIGTERM": lambda rig: rig.signal_guard(signal.SIGTERM),
    "guard gets SIGSTOP": lambda rig: rig.signal_guard(signal.SIGSTOP),
    "SIGSTOP": Rig.freeze,
    "code sleeps": lambda rig: rig.sabotage("sleep"),
    "code loops": lambda rig: rig.sabotage("loop"),
    "GIL held": lambda rig: rig.sabotage("hold_gil"),
    "silent sensor": Rig.silence,
}
TAPS = {
    "gamepad's stop": Rig.tap,
    "gamepad's stop, process frozen": lambda rig: rig.tap(rig.freeze),
    "gamepad's stop, GIL held": lambda rig: rig.tap(lambda: rig.sabotage("hold_gil")),
    "gamepad's stop, code sleeps": lambda rig: rig.tap(lambda: rig.sabotage("sleep")),
    "gamepad's stop, code loops": lambda rig: rig.tap(lambda: rig.sabotage("loop")),
    "gamepad's stop, output blocked": lambda rig: rig.tap(lambda: rig.sabotage("flood")),
}
NOT_FOR = {
    "velocity": (),
    "position": (),
    "arm": (),
    "goal": ("emergency stop, output blocked", "exception", "code sleeps", "code loops"),  # no user's code runs in one
}
