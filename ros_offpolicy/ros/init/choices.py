"""Which of the things in the graph are the robot's parts."""

import itertools
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import TypeVar

from ros_offpolicy.core.errors import Failure, SettingsError, suggest
from ros_offpolicy.ros.init.survey import IMAGES, JOINT_COMMANDS, TWISTS, Controller, Stream, Survey, short
from ros_offpolicy.ros.init.urdf import Limits, limits_in
from ros_offpolicy.task.stamps import stamp_of

T = TypeVar("T", Controller, Stream)
Ask = Callable[[str, list[str]], int]
"""From a question and its answers, the likeliest first, to the number of one."""
_LEADER = re.compile("leader|master|gello", re.IGNORECASE)
_GRIPPER = re.compile("gripper|finger|jaw", re.IGNORECASE)
_DEPTH = re.compile("depth|16UC1|32FC1|64FC1|mono16", re.IGNORECASE)
_CLOCK_SECONDS = 10.0
_LISTENERS = re.compile("rosbag|rviz|rqt|_ros2cli")


@dataclass
class Robot:
    controller: Controller
    gripper: Controller | None = None
    states: Stream | None = None
    gripper_states: Stream | None = None
    limits: dict[str, Limits] = field(default_factory=dict)
    description: str = ""
    """Where the limits are from."""
    leader: Stream | None = None
    gamepad: Stream | None = None
    odometry: Stream | None = None
    lidar: Stream | None = None
    clock: Stream | None = None
    success: Stream | None = None
    reset: str = ""
    cameras: list[Stream] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def joints_of(controller: Controller) -> list[str]:
    joints = controller.parameters.get("joints") or controller.parameters.get("joint") or []
    return joints if isinstance(joints, list) else [str(joints)]


class Choosing:
    def __init__(self, found: Survey, ask: Ask) -> None:
        self._found, self._ask, self._notes = found, ask, list[str]()
        self._near = ""
        """The node that takes the commands. Of several parts, the likeliest shares most of its namespace."""

    def robot(self, arm: str | None, cameras: list[str] | None, leader: str | None) -> Robot:
        found = self._found
        robot = Robot(controller := self._controller(arm), notes=self._notes)
        self._near = controller.node
        if short(controller.type) in TWISTS:
            robot.odometry = self._one("odometry", self._heard("Odometry"))
            robot.lidar = self._one("lidar", self._heard("LaserScan"))
        else:
            self._arm(robot, leader)
        robot.cameras = self._cameras(cameras)
        if not (robot.states or robot.odometry or robot.lidar or robot.cameras):
            raise Failure(f"found {controller.topic}, but no odometry, lidar or camera to observe; start their drivers")
        robot.gamepad = None if robot.leader else self._one("gamepad", found.of("Joy"))
        above = [own for own in self._heard("Bool") if self._near.startswith(_namespace(own.topic))]
        robot.success = self._one("signal of success", above)
        sensor = robot.states or robot.odometry or robot.lidar or robot.cameras[0]
        clocks = [own for own in self._heard("Clock") if _keeps_time(sensor, own)]
        robot.clock = next(iter(self._nearest_first(clocks)), None)
        if robot.clock and (service := f"{_namespace(self._near)}reset") in found.triggers:
            robot.reset = service  # on a real robot, it could mean anything
        return robot

    def _controller(self, named: str | None) -> Controller:
        every = [
            own for own in self._found.controllers if not _LISTENERS.search(own.node) and "/action/" not in own.type
        ]
        arms = [own for own in every if short(own.type) in JOINT_COMMANDS and joints_of(own) and not _is_gripper(own)]
        bases = [own for own in every if short(own.type) in TWISTS and "servo" not in own.topic]
        bases = list({own.topic: own for own in sorted(bases, key=lambda own: bool(own.parameters))}.values())
        arms.sort(key=lambda own: (bool(_LEADER.search(own.node)), -len(joints_of(own))))
        bases.sort(key=lambda own: ("cmd_vel" not in own.topic, len(own.topic)))
        known = [_named("--arm", named, arms + bases)] if named else arms + bases
        if usable := [own for own in known if not _obstacle(own)]:
            return self._choose("robot", usable, "--arm")
        lines = [f"{own.topic} {_obstacle(own)}" for own in known]
        waiting = {node: state for node, state in self._found.states.items() if state == "unconfigured"}
        lines += [f"the controller {node} is {state}; configure and activate it" for node, state in waiting.items()]
        lines += [
            f"{own.topic} is taken by {own.node}, which has no parameter `joints`; write its entry as in docs/arms.md"
            for own in ([] if lines else every)
        ]
        where = f"ROS_DOMAIN_ID is {os.environ.get('ROS_DOMAIN_ID') or 0} here"
        nothing = (
            f"found {self._found.topics} topics, and none takes joint positions or a velocity. Start the robot's "
            "driver and its controller. If they run, see that discovery reaches them, as in docs/many-machines.md; "
            f"{where}"
        )
        raise Failure(f"no robot can be commanded: {'; '.join(lines) or nothing}")

    def _arm(self, robot: Robot, leader: str | None) -> None:
        found, joints = self._found, joints_of(robot.controller)
        streams = self._heard("JointState")
        named = _named("--leader", leader, found.of("JointState")) if leader else None
        following = bool(_LEADER.search(robot.controller.node))
        leaders = [named] if named else [own for own in streams if _LEADER.search(own.topic) and not following]
        own_streams = [own for own in streams if own not in leaders and self._is_its_own(own, joints)]
        robot.states = self._states(own_streams, joints)
        if not robot.states:
            raise Failure(
                f"found {robot.controller.topic}, but no topic gives the positions of {joints}; "
                "activate its joint_state_broadcaster"
            )
        namespace = robot.controller.node.rpartition("/")[0]
        grippers = [own for own in found.controllers if _is_gripper(own) and own.node.rpartition("/")[0] == namespace]
        self._notes += [f"left out the gripper: {own.topic} {_obstacle(own)}" for own in grippers if _obstacle(own)]
        grippers = [own for own in grippers if not (_obstacle(own) or set(joints_of(own)) & set(joints))]
        grippers.sort(key=lambda own: SequenceMatcher(None, own.node, self._near).ratio(), reverse=True)
        robot.gripper = self._one("gripper", grippers)
        more = joints_of(robot.gripper) if robot.gripper else []
        robot.gripper_states = self._states(own_streams, more) if more else None
        descriptions = {source: limits_in(urdf) for source, urdf in found.descriptions.items()}
        fitting = [source for source, limits in descriptions.items() if set(joints) <= limits.keys()]
        if fitting:
            robot.description = max(fitting, key=lambda source: _closeness(source, self._near))
            robot.limits = descriptions[robot.description]
        else:
            self._notes.append(
                "no robot_description has these joints, so their limits are unknown. Start robot_state_publisher and "
                "run init again, or fill them in"
            )
        steering = [own for own in leaders if own.message and set(joints) <= set(own.message.name)]
        robot.leader = self._one("leader arm", steering, "--leader")
        if named and not robot.leader:
            raise SettingsError(f"--leader: {named.topic} does not give the positions of {joints}")

    def _is_its_own(self, states: Stream, joints: list[str]) -> bool:
        """Two arms of one kind have the same joints, and a stop must never send one to the other's pose."""
        here, there = _namespace(self._near), _namespace(states.topic)
        rivals = {_namespace(own.node) for own in self._found.controllers if set(joints_of(own)) & set(joints)} - {here}
        return here.startswith(there) or (there.startswith(here) and there not in rivals)

    def _states(self, streams: list[Stream], joints: list[str]) -> Stream | None:
        """joint_state_publisher goes on with old values when the driver dies, so the driver's own topic is better."""
        fitting = [own for own in streams if set(joints) <= set(own.message.name[: len(own.message.position)])]
        ranked = sorted(self._nearest_first(fitting), key=lambda own: "joint_state_publisher" in "".join(own.nodes))
        return next(iter(ranked), None)

    def _cameras(self, named: list[str] | None) -> list[Stream]:
        if named:
            chosen = [_named("--camera", topic, self._found.of(*IMAGES)) for topic in dict.fromkeys(named)]
            if silent := [own.topic for own in chosen if not own.message]:
                raise Failure(f"--camera: nothing came on {silent[0]}; see that its driver runs")
            return chosen
        cameras: dict[str, Stream] = {}
        for own in sorted(self._found.of(*IMAGES), key=lambda own: (short(own.type) != "Image", len(own.topic))):
            form = getattr(own.message, "encoding", "") or getattr(own.message, "format", "")
            device = own.topic.removesuffix("/compressed").rpartition("/")[0] or own.topic.removesuffix("/compressed")
            if not own.message or _DEPTH.search(f"{own.topic} {form}") or "/infra" in own.topic:
                self._notes.append(f"left out {own.topic}, which is {'no colour image' if own.message else 'silent'}")
            elif cameras.setdefault(device, own) is not own:
                self._notes.append(f"left out {own.topic}, which is beside {cameras[device].topic}; --camera takes it")
        return sorted(cameras.values(), key=lambda own: own.topic)

    def _heard(self, *types: str) -> list[Stream]:
        return [stream for stream in self._found.of(*types) if stream.message is not None]

    def _nearest_first(self, candidates: Iterable[T]) -> list[T]:
        return sorted(candidates, key=lambda own: _closeness(own.topic, self._near), reverse=True)

    def _one(self, what: str, candidates: list[T], option: str = "") -> T | None:
        return self._choose(what, self._nearest_first(candidates), option) if candidates else None

    def _choose(self, what: str, candidates: list[T], option: str) -> T:
        topics = [own.topic for own in candidates]
        number = self._ask(f"Which is the {what}?", topics) if len(topics) > 1 else 0
        if others := topics[:number] + topics[number + 1 :]:
            how = f"give it as {option}" if option else "put it in the file"
            self._notes.append(f"took {topics[number]} as the {what}; for {' or '.join(others)}, {how}")
        return candidates[number]


def _namespace(name: str) -> str:
    return name.rpartition("/")[0] + "/"


def _keeps_time(sensor: Stream, clock: Stream) -> bool:
    """Somebody else's simulator may run in the same domain."""
    now = clock.message.clock.sec + clock.message.clock.nanosec / 1e9
    return bool(stamp := stamp_of(sensor.message)) and abs(stamp - now) < _CLOCK_SECONDS


def interface_of(controller: Controller) -> str:
    """What its numbers are, or nothing if it does not say. A trajectory has positions, whatever drives the joints."""
    given = controller.parameters
    if short(controller.type) == "JointTrajectory" or "/action/" in controller.type:
        return "position"
    stated = given.get("interface_name") or " and ".join(given.get("command_interfaces") or ())
    return stated or "position" * ("position" in controller.node)


def _closeness(name: str, to: str) -> tuple[int, int]:
    """By the namespaces that they share, and then by having few others."""
    pairs = zip(name.split("/")[:-1], to.split("/")[:-1], strict=False)
    shared = list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return len(shared), -name.count("/")


def _is_gripper(controller: Controller) -> bool:
    joints = joints_of(controller)
    return "/action/" in controller.type or (len(joints) == 1 and bool(_GRIPPER.search(f"{controller.topic} {joints}")))


def _obstacle(controller: Controller) -> str:
    """Why it cannot be used."""
    if (interface := interface_of(controller)) not in ("", "position") and short(controller.type) not in TWISTS:
        return f"takes {interface}, not positions; switch to a position controller"
    if controller.state not in ("", "active"):
        namespace, _, name = controller.node.rpartition("/")
        command = f"ros2 control set_controller_state {name} active" + f" -c {namespace}/controller_manager" * bool(
            namespace
        )
        return f"belongs to a controller that is {controller.state}; activate it with `{command}`"
    return ""


def _named(option: str, topic: str, candidates: list[T]) -> T:
    topics = [own.topic for own in candidates]
    if (topic := f"/{topic.lstrip('/')}") not in topics:
        raise SettingsError(
            f"{option}: {topic} is none of those found: {', '.join(topics) or 'none'}{suggest(topic, topics)}"
        )
    return candidates[topics.index(topic)]
