"""What `check` finds out about an environment's topics, services and action servers. Nothing is sent to any."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from rclpy.qos import DurabilityPolicy

from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.findings import Finding
from ros_offpolicy.core.scene import Scene, changes, in_words
from ros_offpolicy.ros.check.listening import Listening
from ros_offpolicy.ros.check.task import controllers, references, teleoperation
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.ros.env.sensors import LiveSensor
from ros_offpolicy.ros.env.wiring import nodes_of
from ros_offpolicy.task.fields import type_name

_APPEAR_SECONDS = 8.0
_SETTLE_SECONDS = 0.5
"""For the subscriptions to take on the publishers' quality of service."""
_LISTEN_SECONDS = (2.0, 10.0)
_MOST_LOST, _MOST_INVALID = 0.1, 0.25
_WHERE = "start its node, or correct the name, topic_namespace, ROS_DOMAIN_ID or discovery"


def preflight(ros: Connection) -> Iterator[Finding]:
    """For a dry run."""
    end, rate, sensor_timeout = time.monotonic() + _APPEAR_SECONDS, ros.options.rate, ros.options.sensor_timeout

    def appears(there: Callable[..., object], *arguments: object, seconds: float | None = None) -> bool:
        until = end if seconds is None else time.monotonic() + seconds
        while not there(*arguments) and time.monotonic() < until:
            time.sleep(0.05)
        return bool(there(*arguments))

    if ros.time.topic and appears(lambda: ros.time.stalled_for() < 1):
        yield Finding(True, ros.time.topic, "running")
    elif ros.time.topic:
        remedy = "start or unpause the simulator, correct clock_topic, or remove use_sim_time"
        yield Finding(False, ros.time.topic, "use_sim_time is set, but this clock does not run", remedy)
    heard = [sensor for sensor in ros.sensors if appears(getattr, sensor, "count")]
    listening = _listen(ros, [sensor for sensor in heard if not sensor.latched], sensor_timeout)
    for sensor in ros.sensors:
        yield from _sensor(ros.node, sensor, listening.get(sensor), rate, sensor_timeout)
    if len(heard) == len(ros.sensors):
        yield from _observation(ros)
    for offset in ros.wiring.offsets():
        yield Finding(False if ros.wiring.stamps_commands() else None, "stamps", *offset.split("; ", 1))
    for topic, kind in ros.wiring.commanded.items():
        appears(ros.wiring.subscriber_types, topic)
        yield from _command(ros.node, topic, type_name(kind))
    for service in ros.wiring.needed_services:
        name = service.removesuffix("/_action/send_goal")
        found = appears(ros.wiring.service_types, service)
        yield Finding(True, name, "is served") if found else _unseen(name, "nobody serves it")
    if ros.task:
        yield from controllers(ros)
        yield from references(ros.task)
    if ros.teleop:
        yield from teleoperation(ros, ros.teleop, appears)
    for warning in ros.wiring.advice():
        yield Finding(None, "settings", *warning.split("; ", 1))


def view(ros: Connection, agents: Any, scenes: Sequence[Scene]) -> Iterator[Finding]:
    """Whether the cameras see what they saw in training."""
    with contextlib.suppress(Failure):  # `preflight` has said why there is no observation
        if all(sensor.count for sensor in ros.sensors):
            found = changes(scenes, agents.sample(ros.observe()), starting=True)
            remedy = "put it back; while `deploy` waits for that, `ros-offpolicy ui` shows then beside now"
            if found:
                yield Finding(False, "view", in_words(found), remedy)
            elif unknown := scenes[-1].uncompared():
                told = (
                    f"a shift of {', '.join(unknown)} cannot be told, since the starts in training had little in common"
                )
                yield Finding(None, "view", told, "make sure by eye that nothing has moved")
            else:
                yield Finding(True, "view", "as in training")


def _listen(ros: Connection, sensors: list[LiveSensor], sensor_timeout: float) -> dict[LiveSensor, Listening]:
    """Until each has shown its rate, and a gap beyond `sensor_timeout` could have been seen."""
    time.sleep(_SETTLE_SECONDS * bool(sensors))
    listening = {sensor: Listening(ros.node, sensor, ros.time) for sensor in sensors}
    started = time.monotonic()
    while listening and (passed := time.monotonic() - started) < _LISTEN_SECONDS[1]:
        if passed > _LISTEN_SECONDS[0] and all(
            own.count > (1 if own.gap() > sensor_timeout else 3) for own in listening.values()
        ):
            break
        time.sleep(0.05)
    for own in listening.values():
        own.stop()
    return listening


def _sensor(node: Any, sensor: LiveSensor, heard: Listening | None, rate: float, timeout: float) -> Iterator[Finding]:
    topic, infos = sensor.topic, node.get_publishers_info_by_topic(sensor.topic)
    kinds = {f"{i.topic_type}, {i.qos_profile.reliability.name}, {i.qos_profile.durability.name}" for i in infos}
    offered = "; ".join(sorted(kinds))
    if not sensor.count and not infos and sensor.describe() == topic:
        yield _unseen(topic, "nobody publishes it")
    elif not sensor.count:
        remedy = "publish it while this runs" if sensor.latched else "for a rare message, such as a goal, set latched"
        remedy = "correct the entry" if sensor.describe() != topic else f"look at its node; {remedy}"
        yield Finding(False, topic, f"nothing received on {sensor.describe()} ({offered})", remedy)
    if not heard:
        yield from [Finding(True, topic, f"received ({offered})")] * bool(sensor.count)
        return
    hertz, gap, lost, invalid, offset = heard.rate(), heard.gap(), heard.lost(), heard.invalid(), heard.offset()
    taken_as = sensor.subscriber.qos.reliability.name
    yield Finding(
        True,
        topic,
        f"received at {hertz:.1f} Hz, at most {gap:.2f} s apart ({offered}; taken as {taken_as}); "
        f"{lost:.0%} lost; {invalid:.0%} of the values invalid; "
        + ("no stamps" if offset is None else f"{max(0, round(-1000 * offset))} ms old on arrival, by its stamps"),
    )
    if gap > timeout / 2 + 0.01:
        remedy = f"raise sensor_timeout to {max(2.5 * gap, 0.1):.2g} or publish it faster; for a goal, set latched"
        text = f"{sensor.describe()} was silent for {gap:.2f} s, and sensor_timeout is {timeout:g}"
        yield Finding(False if gap > timeout else None, topic, text, remedy)
    if 0 < hertz < 0.9 * rate:
        text = f"each step waits for it, so a rate of {rate:g} cannot be kept"
        yield Finding(None, topic, text, f"lower rate to {hertz:.2g}")
    if lost > _MOST_LOST:
        remedy = "publish it as reliable, smaller or compressed, or raise the sysctl net.core.rmem_max"
        yield Finding(None, topic, f"{lost:.0%} of its messages are lost", remedy)
    if invalid > _MOST_INVALID:
        remedy = "look at the sensor" + "; if they mean open space, set no_return: high" * hasattr(
            sensor.latest, "ranges"
        )
        yield Finding(None, topic, f"{invalid:.0%} of its values are invalid", remedy)


def _observation(ros: Connection) -> Iterator[Finding]:
    try:
        observation = ros.observe()
    except Failure as error:
        yield Finding(False, "observation", str(error))
        return
    for values in map(np.asarray, observation.values() if isinstance(observation, dict) else [observation]):
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            text = f"not finite at {np.flatnonzero(~np.isfinite(values))[:8].tolist()}"
            yield Finding(False, "observation", text, "observe only what the driver fills in")


def _command(node: Any, topic: str, ours: str) -> Iterator[Finding]:
    listeners = [i for i in node.get_subscriptions_info_by_topic(topic) if i.node_name != node.get_name()]
    theirs = sorted({info.topic_type for info in listeners})
    text = f"commanded as {ours}; subscribers take {', '.join(theirs) or 'nothing'}"
    if not listeners:
        yield _unseen(topic, text)
    elif ours not in theirs:
        yield Finding(False, topic, f"{text} ({nodes_of(listeners)})", f"set the action's type to {theirs[0]}")
    elif all(i.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for i in listeners if i.topic_type == ours):
        text += f", but only transient-local ({nodes_of(listeners)})"
        yield Finding(False, topic, text, "make the subscription volatile: an old command must never be delivered")
    else:
        yield Finding(True, topic, f"{text} ({nodes_of(listeners)})")
    if rivals := node.get_publishers_info_by_topic(topic):
        remedy = "end them, since a stop does not hold against them; give a person's commands a `teleop` topic"
        yield Finding(None, topic, f"also published by {nodes_of(rivals)}", remedy)


def _unseen(name: str, text: str) -> Finding:
    if os.environ.get("ROS_DISCOVERY_SERVER") and not os.environ.get("ROS_SUPER_CLIENT"):
        return Finding(None, name, f"{text}, as far as a Discovery Server tells", "check with ROS_SUPER_CLIENT=true")
    return Finding(False, name, text, _WHERE)
