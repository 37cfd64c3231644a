"""What `check` finds out about a topic environment's controllers, teleoperation, and rotations' reference."""

from collections.abc import Callable, Iterator
from typing import Any

from ros_offpolicy.core.errors import Failure, suggest
from ros_offpolicy.core.findings import Finding
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.ros.env.teleop import Teleop
from ros_offpolicy.ros.qos import NEWEST
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.teleop import Gamepad
from ros_offpolicy.task.task import Task

_USUAL_AXES, _USUAL_BUTTONS = 8, 21
"""The most that ROS's joy nodes give for a gamepad."""


def controllers(ros: Connection) -> Iterator[Finding]:
    try:
        if awaited := ros.controllers.ask():
            yield Finding(False, "controller", f"a run would wait for {awaited}")
    except Failure as error:
        yield Finding(False, "controller", *str(error).rsplit("; ", 1))


def references(task: Task) -> Iterator[Finding]:
    for name, steps in task.unreferenced.items():
        remedy = "give `limits.reference`; this prints the present one once the pose is heard"
        if (message := task.observer.sensors[steps.base.source].latest) is not None:
            now = steps.pose(message)[3:].round(4).tolist()
            remedy = f"to count from where it is now, add to its `limits`: reference: {now}"
        yield Finding(False, name, "the limits of its rotation have no reference", remedy)


def teleoperation(ros: Connection, teleop: Teleop, appears: Callable[..., bool]) -> Iterator[Finding]:
    """A teleoperation node that is not running is no fault, but one that publishes under another name is."""
    node, topic = ros.node, teleop.topic

    def published() -> list[str]:
        listed = (name for name, kinds in node.get_topic_names_and_types() if set(kinds) & set(teleop.types))
        return [name for name in listed if node.count_publishers(name)]

    if appears(lambda: topic in published(), seconds=2):
        yield Finding(True, topic, "teleoperation is published")
    else:
        others = published() if teleop.spec.joy else []
        text = "nobody publishes teleop.topic" + (
            ", so its stop button does nothing" if teleop.spec.stop_button is not None else ""
        )
        remedy = (
            f"start its node, or correct teleop.topic{suggest(topic, set(published()) - ros.wiring.commanded.keys())}"
        )
        yield Finding(False if others else None, topic, text, remedy)
        topic = next(iter(others), topic)
    if isinstance(teleop.person, Gamepad):
        yield from _gamepad(node, topic, teleop, appears)


def _gamepad(node: Any, topic: str, teleop: Teleop, appears: Callable[..., bool]) -> Iterator[Finding]:
    gamepad = teleop.person
    assert isinstance(gamepad, Gamepad)
    heard: list[Any] = []
    node.create_subscription(fields.interface_type(teleop.types[0]), topic, heard.append, NEWEST)
    if not (node.count_publishers(topic) and appears(len, heard, seconds=2)):
        if lacking := gamepad.lacking(_USUAL_AXES, _USUAL_BUTTONS):
            yield Finding(None, "teleop", f"usual gamepads have at most {lacking}")
    elif lacking := gamepad.lacking(len(heard[-1].axes), len(heard[-1].buttons)):
        yield Finding(False, "teleop", f"{topic} has only {lacking}")
    else:
        for axis, absolute in zip(teleop.spec.axes, gamepad.absolute, strict=False):
            if not absolute and (value := heard[-1].axes[axis]):
                text = f"axis {axis} is at {value:.2g}; if that is its rest, a takeover moves the robot by itself"
                yield Finding(None, "teleop", text, "use a stick's axis for it, or raise the joy node's deadzone")
