"""A robot's parts as a settings file, in which each value says where it came from."""

import math
import re
from typing import Any

import yaml

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.loading import UNKNOWN
from ros_offpolicy.core.placeholders import PLACEHOLDER
from ros_offpolicy.core.settings import TOPICS
from ros_offpolicy.ros.init.choices import Robot, interface_of, joints_of
from ros_offpolicy.ros.init.survey import Controller, Stream, short
from ros_offpolicy.ros.init.urdf import Limits
from ros_offpolicy.task.observe import images

Line = tuple[str, Any, str]
"""A key with its indentation, its value, and a comment. The value `...` opens a block."""
_RATES = (30, 25, 20, 15, 10, 5, 2, 1)
_BASE_RATE = 10
_EPISODE_SECONDS = 12
_SHORT_SIDE = 96
_LIDAR_BINS = 24
_HOMING_SPEED = 0.5
"""In rad/s, or half a range a second if that is less."""
_GRIPPER_FIELDS = {"GripperCommand": "command.max_effort", "ParallelGripperCommand": "command.effort"}


def settings_file(robot: Robot) -> str:
    head = ["Written by `ros-offpolicy init` from the running robot. docs/settings.md explains each key."]
    head += [f"Note: {note}." for note in robot.notes]
    lines: list[Line] = [("env", TOPICS, "a robot that is described by its topics")]
    lines += [("topic_namespace", "/", "the topics below have their full names"), ("env_kwargs", ..., "")]
    observations = _observations(robot)
    lines += _indented([*_timing(robot), ("observations", ..., ""), *_indented(observations), *_task(robot)])
    return "".join(f"# {printable(text)}\n" for text in head) + "".join(map(_line, lines))


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _timing(robot: Robot) -> list[Line]:
    sensors = [own for own in (robot.states, robot.gripper_states, robot.odometry, robot.lidar, *robot.cameras) if own]
    rates = {own.topic: rate for own in sensors if (rate := own.rate())}
    slowest = min(rates, key=rates.__getitem__, default="")
    most = min(1.05 * rates.get(slowest, math.inf), math.inf if robot.states else _BASE_RATE)
    rate = next((rate for rate in _RATES if rate <= most), _RATES[-1])
    why = (
        f"the slowest sensor, {slowest}, gives {rates[slowest]:.3g}"
        if slowest
        else "no sensor's rate could be measured"
    )
    lines: list[Line] = [("rate", rate if slowest else UNKNOWN, f"steps a second; {why}")]
    lines += [("max_episode_steps", _EPISODE_SECONDS * rate, f"{_EPISODE_SECONDS} seconds, a proposal")]
    if robot.clock:
        lines += [("use_sim_time", True, f"{robot.clock.topic} runs, so this is a simulator")]
        lines += [("clock_topic", robot.clock.topic, "that clock")]
        return lines + [
            (key, 5, "a simulator may stall on a busy computer") for key in ("sensor_timeout", "command_timeout")
        ]
    if rates.get(slowest, math.inf) < 6:
        lines += [("sensor_timeout", round(3 / rates[slowest], 1), "three periods of the slowest sensor")]
    return lines


def _observations(robot: Robot) -> list[Line]:
    lines: list[Line] = []
    if robot.states:
        joints, more = joints_of(robot.controller), joints_of(robot.gripper) if robot.gripper else []
        together = robot.gripper_states is robot.states
        lines += _entry(robot.states, ("joints", joints + more * together, "those that the controllers command"))
        if robot.gripper_states and not together:
            lines += _entry(
                robot.gripper_states, ("joints", more, "the gripper's"), ("name", "gripper", "for policies")
            )
    if robot.lidar:
        scan = robot.lidar.message
        far = round(scan.range_max, 3) if 0 < scan.range_max < math.inf else UNKNOWN
        bins = (
            "size",
            min(_LIDAR_BINS, len(scan.ranges)),
            f"the nearest return in each bin, of its {len(scan.ranges)} beams",
        )
        lines += _entry(robot.lidar, bins, ("low", 0, "metres"), ("high", far, "the scan's range_max"))
    for field in ("pose.pose.position", "pose.pose.orientation.yaw", "twist.twist.linear.x", "twist.twist.angular.z"):
        lines += _entry(robot.odometry, ("field", field, "from the odometry")) if robot.odometry else []
    for camera, name in zip(robot.cameras, _names([camera.topic for camera in robot.cameras]), strict=True):
        try:
            sides = images.decode(camera.message)[0].shape[:2]
        except ValueError as error:
            raise SettingsError(f"{camera.topic}: {error}; choose the cameras with --camera") from error
        size = [max(1, round(side * min(1, _SHORT_SIDE / min(sides)))) for side in sides]
        frames = f"from its frames of {sides[0]} by {sides[1]}"
        lines += _entry(camera, ("name", name, "from its topic"), ("size", size, frames))
    return lines


def _task(robot: Robot) -> list[Line]:
    lines = _arm(robot) if robot.states else _base(robot)
    if robot.success:
        lines += [("success", {"topic": robot.success.topic}, f"a Bool from {', '.join(robot.success.nodes)}")]
    else:
        lines += [("success", "manual", "nothing here reports it, so a person marks each episode")]
    if robot.leader:
        leader = {"topic": robot.leader.topic, "type": robot.leader.type}
        return [*lines, ("teleop", leader, f"a leader arm with the same joints, from {', '.join(robot.leader.nodes)}")]
    if robot.gamepad:
        axes = list(robot.gamepad.message.axes[:2]) if robot.gamepad.message else []
        pad = {"topic": robot.gamepad.topic, "type": robot.gamepad.type}
        if not robot.states and len(axes) == 2 and max(map(abs, axes)) < 0.1:
            return [*lines, ("teleop", pad | {"axes": [1, 0]}, "a gamepad, whose left stick these are for joy_node")]
        lines += [
            ("# teleop", pad | {"axes": [UNKNOWN]}, "a gamepad; to use it, give an axis for each number of the action")
        ]
    return lines


def _arm(robot: Robot) -> list[Line]:
    entries, home, speeds = list[Line](), list[Any](), list[Any]()
    source = f"from {robot.description}" if robot.description else "no robot_description gives them"
    for controller, states in ((robot.controller, robot.states), (robot.gripper, robot.gripper_states)):
        if not controller:
            continue
        joints = joints_of(controller) or [""]
        limits = [robot.limits.get(joint, Limits()) for joint in joints]
        low, high = ([UNKNOWN if own[end] is None else own[end] for own in limits] for end in (0, 1))
        bounds: list[Line] = [
            ("low", low, f"the joints' limits, {source}"),
            ("high", high, "narrow both to where it may go"),
        ]
        if controller is robot.controller and len(joints) > 1 and all(own.speed for own in limits):
            bounds += [("max_speed", [own.speed for own in limits], f"their rated speeds, {source}")]
        entries += _command(controller, bounds, measured=bool(states), grips=controller is robot.gripper)
        at = dict(zip(states.message.name, states.message.position, strict=False)) if states else {}
        for joint, own in zip(joints, limits, strict=True):
            place = round(at[joint], 3) + 0.0 if math.isfinite(at.get(joint, math.nan)) else None
            least, most = -math.inf if own.low is None else own.low, math.inf if own.high is None else own.high
            home.append(UNKNOWN if place is None else min(max(place, least), most))
            half = (most - least) / 2
            speeds.append(float(f"{min(_HOMING_SPEED, half, (own.speed or math.inf) / 4):.2g}"))
    if not robot.gripper:
        entries = [(key[2:], value, comment) for key, value, comment in entries]
    reset: list[Line] = [("home", home, "its pose when this was written, within the limits")]
    reset += [("speed", speeds[0] if len(set(speeds)) == 1 else speeds, "of the move home; a slow proposal")]
    return [("action", ..., ""), *_indented(entries), ("reset", ..., ""), *_indented([*reset, _putting_back(robot)])]


def _command(controller: Controller, bounds: list[Line], measured: bool, grips: bool) -> list[Line]:
    state = f"which is {controller.state}" if controller.state else "of whose state no controller manager has told"
    is_server = "/action/" in controller.type
    lines: list[Line] = [("server" if is_server else "topic", controller.topic, f"of {controller.node}, {state}")]
    lines += [("type", controller.type, "as it takes them")]
    if measured:
        lines += [("joints", joints_of(controller), "the controller's own, in its order")]
    if is_server:
        lines += [("fields", ["command.position"], "the goal's opening")]
        effort = controller.parameters.get("max_effort") or 0
        if effort and math.isfinite(effort):
            given = {
                _GRIPPER_FIELDS[short(controller.type)]: effort
                if short(controller.type) == "GripperCommand"
                else [effort]
            }
            lines += [("constants", given, "its parameter max_effort")]
        return _item(lines + bounds)
    stop = ("stop", "last", "a gripper keeps its grip") if grips else ("stop", "hold", "it takes positions")
    unsaid = ("stop", UNKNOWN, f"it does not say what it takes; `{stop[1]}` for positions, or else see docs/safety.md")
    return _item([*lines, *bounds, stop if interface_of(controller) else unsaid])


def _base(robot: Robot) -> list[Line]:
    controller, ends = robot.controller, dict[str, list[Any]]()
    for end in ("max", "min"):
        values = [controller.parameters.get(f"{axis}.{end}_velocity") for axis in ("linear.x", "angular.z")]
        ends[end] = [own if isinstance(own, int | float) and math.isfinite(own) else UNKNOWN for own in values]
    # As in diff_drive_controller, no minimum stands for the negative of the maximum.
    pairs = zip(ends["min"], ends["max"], strict=True)
    low = [-most if least == UNKNOWN and most != UNKNOWN else least for least, most in pairs]
    source = f"m/s and rad/s, {'which no parameter gives' if UNKNOWN in ends['max'] else 'from its parameters'}"
    prefix = "twist." * (short(controller.type) == "TwistStamped")
    lines: list[Line] = [
        ("topic", controller.topic, f"of {controller.node}"),
        ("type", controller.type, "as it takes them"),
    ]
    lines += [("fields", [f"{prefix}linear.x", f"{prefix}angular.z"], "to drive and to turn")]
    lines += [("low", low, source), ("high", ends["max"], "lower both for a first run")]
    return [("action", ..., ""), *_indented(lines), ("reset", ..., ""), *_indented([_putting_back(robot)])]


def _putting_back(robot: Robot) -> Line:
    if robot.reset:
        return "service", robot.reset, "the simulator offers it"
    return "then", "manual", "a person puts things back, and confirms"


def _names(topics: list[str]) -> list[str]:
    """The words that tell the cameras apart."""
    usual = r"(?<![a-z])(image|raw|rect|color|rgb|compressed|camera|cam)(?![a-z])"
    names = [re.sub(r"[\W_]+", "_", re.sub(usual, "", topic)).strip("_") or "camera" for topic in topics]
    distinct = len({*names, "state"}) > len(names)
    return names if distinct else [topic.strip("/").replace("/", "_") for topic in topics]


def _entry(stream: Stream, *more: Line) -> list[Line]:
    source = ("topic", stream.topic, f"from {', '.join(stream.nodes)}")
    return _item([source, ("type", stream.type, "as it is published"), *more])


def _item(lines: list[Line]) -> list[Line]:
    return [(f"{'  ' if i else '- '}{key}", value, comment) for i, (key, value, comment) in enumerate(lines)]


def _indented(lines: list[Line]) -> list[Line]:
    return [(f"  {key}", value, comment) for key, value, comment in lines]


def _line(line: Line) -> str:
    key, value, comment = line
    text = f"{key}:" if value is ... else f"{key}: {_text(value)}"
    return f"{text:<52}  # {printable(comment)}\n" if comment else f"{text}\n"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_text(inner)}' for key, inner in value.items())}}}"
    if not isinstance(value, str):
        return str(value).lower()
    if PLACEHOLDER.search(value):
        raise SettingsError(f"the name {value!r} would be read as a placeholder; rename it")
    plain = re.fullmatch(r"[A-Za-z_/][\w/.-]*", value, re.ASCII) and yaml.safe_load(value) == value
    return value if plain else yaml.safe_dump(value, default_style='"', width=math.inf).strip()
