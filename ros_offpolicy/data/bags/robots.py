"""A bag's robots, each through its own settings."""

import contextlib
from pathlib import Path

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.data.bags.files import Bag
from ros_offpolicy.data.bags.replaying import Replay
from ros_offpolicy.data.bags.timeline import Timeline, namespaces
from ros_offpolicy.data.bags.types import Types
from ros_offpolicy.data.importing.job import Job
from ros_offpolicy.data.importing.steps import Steps
from ros_offpolicy.data.importing.target import TOPICS, Target
from ros_offpolicy.task import fields


class Bags:
    def __init__(self, job: Job) -> None:
        self._job, self._settings = job, job.settings
        self._angles: dict[str, list[float]] = {}

    def read(self, path: Path) -> None:
        """Each robot in its own namespace; and if none is there, the first wherever its topics are."""
        robots = [self._settings.robot] if self._settings.robot else list(self._settings.groups())
        with contextlib.ExitStack() as cleanup:
            bag, taken = Bag(path, self._job, cleanup), set[str]()
            cleanup.enter_context(fields.taking_types(types := Types(bag.definitions)))
            try:
                for robot in robots:
                    self._replay(bag, types, robot, taken)
                if not taken:
                    self._replay(bag, types, robots[0], taken, anywhere=True)
            except SettingsError as error:
                raise SettingsError(f"{path}: {error}") from error

    def _replay(self, bag: Bag, types: Types, robot: str, taken: set[str], anywhere: bool = False) -> None:
        target = Target(self._settings, robot)
        if not (task := target.task):
            raise SettingsError(f"a bag is read through the settings of {TOPICS}, without an env_wrapper")
        replay = Replay(task, Steps(target, self._job), self._job)
        given, found = task.spec.topic_namespace, namespaces(bag, replay.wiring)
        namespace = f"/{self._settings.namespace}/{robot}" if given is None else f"/{given}"
        if anywhere and given is None:
            if len(found) > 1 and "/" not in found:
                raise SettingsError(f"the bag has these topics in {', '.join(found)}; choose with topic_namespace:=")
            namespace = next(iter(found), "/")
        elif not anywhere and (namespace not in found or namespace in taken):
            return
        taken.add(namespace)
        timeline = Timeline(bag, types, replay.wiring, namespace, task.spec)
        print(f"{robot} <- the topics in {namespace}")
        target.spaces.angles.update(self._angles)
        replay.run(timeline)
        self._angles = target.spaces.angles
        self._job.doubts.update(
            timeline.assumed,
            (f"{count} messages on {topic} could not be decoded" for topic, count in timeline.undecoded.items()),
            (f"the bag never gave {sensor.describe()}" for sensor in replay.wiring.sensors if sensor.latest is None),
        )
