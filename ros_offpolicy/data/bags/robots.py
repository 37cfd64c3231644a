"""A bag's robots, each through its own settings."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.data.bags.files import Bag
from ros_offpolicy.data.bags.replaying import Replay
from ros_offpolicy.data.bags.timeline import Timeline, namespaces
from ros_offpolicy.data.bags.types import Types
from ros_offpolicy.data.importing.steps import Steps
from ros_offpolicy.data.importing.target import TOPICS, Target
from ros_offpolicy.task import fields


class Bags:
    """`sink` gives a robot's `Steps`, given a function that says how far the bag has come."""

    def __init__(self, settings: Settings, scratch: Path, sink: Callable[[Target, Callable[[], float]], Steps]) -> None:
        self.notes: list[str] = []
        self.assumed: set[str] = set()
        """What was kept although the bag does not show it."""
        self._settings, self._scratch, self._sink = settings, scratch, sink
        self._angles: dict[str, list[float]] = {}

    def read(self, path: Path) -> None:
        """Each robot in its own namespace; and if none is there, the first wherever its topics are."""
        robots = [self._settings.robot] if self._settings.robot else list(self._settings.groups())
        try:
            with contextlib.ExitStack() as cleanup:
                bag, taken = Bag(path, self._scratch, cleanup), set[str]()
                cleanup.enter_context(fields.taking_types(types := Types(bag.definitions)))
                for robot in robots:
                    self._replay(bag, types, robot, taken)
                if not taken:
                    self._replay(bag, types, robots[0], taken, anywhere=True)
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}") from error
        self.notes += bag.notes

    def _replay(self, bag: Bag, types: Types, robot: str, taken: set[str], anywhere: bool = False) -> None:
        target = Target(self._settings, robot)
        if not (task := target.task):
            raise SettingsError(f"a bag is read through the settings of {TOPICS}, without an env_wrapper")
        replay = Replay(task, steps := self._sink(target, lambda: bag.done))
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
        steps.flush()
        self.assumed |= timeline.assumed | replay.assumed
        self._angles = target.spaces.angles
        self.notes += [
            f"{count} messages on {topic} could not be decoded" for topic, count in timeline.undecoded.items()
        ]
        self.notes += [f"the bag never gave {s.describe()}" for s in replay.wiring.sensors if s.latest is None]
