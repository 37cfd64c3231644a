"""Whether the topics, services and action servers that an environment needs are there. Nothing is sent to any."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from ros_offpolicy.core.errors import Failure
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.ros.env.sensing import Sensor
from ros_offpolicy.ros.fields import type_name

_SECONDS = 8.0


def preflight(ros: Connection) -> Iterator[tuple[bool | None, str, str]]:
    """In a dry run: whether each thing is fine (None for a warning), its name, and what was found."""
    end = time.monotonic() + _SECONDS

    def appears(there: Callable[..., object], *arguments: object) -> bool:
        while not there(*arguments) and time.monotonic() < end:
            time.sleep(0.05)
        return bool(there(*arguments))

    if ros.time.topic:
        running = appears(lambda: ros.time.stalled_for() < 1)
        yield running, ros.time.topic, "running" if running else "use_sim_time is set, but this clock does not run"
    for sensor in ros.sensors:
        yield appears(getattr, sensor, "count"), sensor.topic, _publishers(ros.node, sensor)
    if all(sensor.count for sensor in ros.sensors):
        try:
            ros.observe()
        except Failure as error:
            yield False, "observation", str(error)
    if ros.offsets():
        time.sleep(1)  # the first messages may only have been late
    for offset in ros.offsets():
        yield False if ros.stamps_commands() else None, "stamps", offset
    for topic, kind in ros.commanded.items():
        appears(ros.subscriber_types, topic)
        ours, theirs = type_name(kind), sorted(ros.subscriber_types(topic))
        yield ours in theirs, topic, f"commanded as {ours}; subscribers take {', '.join(theirs) or 'nothing'}"
    for name in ros.needed_services:
        found = appears(ros.service_types, name)
        yield found, name.removesuffix("/_action/send_goal"), "is served" if found else "nobody serves it"


def _publishers(node: Any, sensor: Sensor) -> str:
    infos = node.get_publishers_info_by_topic(sensor.topic)
    kinds = {f"{i.topic_type}, {i.qos_profile.reliability.name}, {i.qos_profile.durability.name}" for i in infos}
    if not infos:
        return "nobody publishes it"
    return f"{'received' if sensor.count else f'nothing received on {sensor.describe()}'} ({'; '.join(sorted(kinds))})"
