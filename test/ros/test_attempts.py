"""A policy node that plays one episode for each call, as a plain rclpy client meets it."""

import array
import signal

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from sensor_msgs.msg import Image
from std_msgs.msg import Bool
from std_srvs.srv import Trigger

from benchmarks.tasks import constant_policy
from ros_offpolicy import Episodes, SettingsError
from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.core.spaces import Spaces

from support.common_arm import RosArm
from support.deploying import TOPICS
from support.processes import wait_until

pytestmark = pytest.mark.processes
HOME, GOAL = [0.0, 0.0, 0.5], [0.15, 0.0, 0.5]


class Skill:
    """Its policy moves the first joint to 0.15. That is a success while `possible` is set."""

    def __init__(self, fleet, robot, options, **settings):
        self.robot, self.arm, self.possible, self._random = (
            robot,
            RosArm(robot, 0.1, 0, 0.5),
            True,
            np.random.default_rng(0),
        )
        robot.publish("success", Bool, lambda: Bool(data=bool(self.possible and self.arm.at[0] > 0.14)))
        robot.publish("eye", Image, self._frame)
        options = {
            "reward": None,
            "success": {"topic": "success"},
            "reset": {"home": HOME, "speed": 2, "then": "manual"},
        } | options
        eye = {"topic": "eye", "type": "sensor_msgs/msg/Image", "size": [4, 4]}
        options["observations"] = [*self.arm.options()["observations"], eye]
        env = self.arm.env(**options)
        spaces = Spaces.of(env.observation_space, env.action_space, env.unwrapped.offpolicy_interface)
        env.close()
        (fleet.folder / "p.onnx").write_bytes(constant_policy(spaces, GOAL))
        self.start = lambda: fleet.start(
            "deploy", policy="p.onnx", env=TOPICS, env_kwargs=self.arm.options(**options), attempts=True, **settings
        )
        self.node = self.start()
        self.node.wait_for("waiting for an attempt")
        names = ("attempt", "cancel", "stop", "release", "success", "failure")
        self._clients = {name: robot.node.create_client(Trigger, f"/{fleet.namespace}/policy/{name}") for name in names}
        wait_until(lambda: all(client.service_is_ready() for client in self._clients.values()))

    def begin(self, name="attempt"):
        """Returns a function that waits for the answer."""
        call = self._clients[name].call_async(Trigger.Request())
        return lambda: self.node.wait_until(call.done) and (call.result().success, call.result().message)

    def call(self, name="attempt"):
        return self.begin(name)()

    def under_way(self):
        """An attempt that cannot succeed, once it has been home and is at its goal."""
        self.possible, heard = False, len(self.arm.heard)
        answer = self.begin()
        wait_until(lambda: len(self.arm.heard) > heard + 15 and self.arm.at[0] > 0.14)
        return answer

    def _frame(self):
        return Image(height=4, width=4, step=12, encoding="rgb8", data=array.array("B", self._random.bytes(48)))


def test_fifty_attempts_with_stops_cancels_and_a_lost_camera_are_each_answered_truly(fleet, robot):
    skill = Skill(fleet, robot, {"max_episode_steps": 10**6, "sensor_timeout": 5}, record_dir="used")
    health = robot.listen("/diagnostics", DiagnosticArray)
    assert not skill.arm.heard and not skill.call("cancel")[0]
    for number in range(50):
        if number % 10 == 3:
            answer = skill.under_way()
            assert skill.call() == (False, "refused: another attempt is under way")
            assert skill.call("cancel")[0] and answer() == (False, "cancelled")
        elif number % 10 == 6:
            answer = skill.under_way()
            assert skill.call("stop")[0] and answer() == (False, "stopped by an emergency stop")
            assert "refused: it is waiting for a release" in skill.call()[1] and skill.call("release")[0]
        elif number == 28:
            answer = skill.under_way()
            robot.silent.add("eye")
            assert answer() == (False, f"stopped by silence on {robot.namespace}/eye")
            robot.silent.clear()
            assert skill.call("release")[0]
        else:
            skill.possible, heard = True, len(skill.arm.heard)
            success, reason = skill.call()
            assert success and reason.startswith("success after") and skill.arm.at[0] > 0.14
            assert skill.arm.commands()[heard:, 0].min() < 0.02  # it went home first
    health.clear()

    def ours():
        return [part for report in list(health) for part in report.status if part.name == f"/{fleet.namespace}/policy"]

    assert wait_until(lambda: ours()[1:])[0].level == DiagnosticStatus.OK
    assert "success after" in fleet.do("control", "attempt")
    answer = skill.under_way()
    skill.node.signal_all(signal.SIGINT)
    assert answer() == (False, "stopped by the node's exit")
    skill.node.finish()
    recorded = Episodes(fleet.folder / "used")
    assert (len(recorded.list()), len(recorded.list(success=True))) == (52, 40)


def test_with_manual_success_the_answer_waits_for_the_mark_and_the_record_goes_on_after_a_restart(fleet, robot):
    skill = Skill(fleet, robot, {"max_episode_steps": 5, "success": "manual"}, record_dir="used")
    for count, word in enumerate(("success", "failure", "cancel"), 1):
        answer = skill.begin()
        skill.node.wait_until(lambda count=count: skill.node.output.count("waiting for a mark") == count)
        assert skill.call(word)[0]
        verdict = "cancelled before anybody had marked it" if word == "cancel" else f"marked as a {word}"
        assert answer() == (word == "success", f"{verdict}, after 5 steps")
    skill.node.signal_all(signal.SIGINT)
    skill.node.finish()
    (node := skill.start()).wait_for("waiting for an attempt")
    caller = fleet.start("control", "attempt")
    node.wait_for("waiting for a mark")
    fleet.do("control", "failure")
    assert "marked as a failure" in caller.finish(status=1)
    node.signal_all(signal.SIGINT)
    node.finish()
    assert [entry["success"] for entry in Episodes(fleet.folder / "used").list()] == [True, False, False, False]
    assert "Nothing to change" in fleet.do(
        "check", config="used/config.yaml", run_dir="next", **{"demonstrations.runs": "used"}
    )


def test_an_attempt_ends_at_its_time_limit(fleet, robot):
    skill = Skill(fleet, robot, {"max_episode_steps": 8})
    skill.possible = False
    assert skill.call() == (False, "out of time without success, after 8 steps")
    with pytest.raises(SettingsError, match="only for deploy"):
        make_plan("train", {"env": "Pendulum-v1", "attempts": True})
