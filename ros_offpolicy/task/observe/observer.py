"""The `observations` list: each entry's source, and the parts joined into one observation."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.task.observe.reader import ObservationSpec, Reader


class Source(Protocol):
    """Where messages come from: a `Connection`, or a bag."""

    def sensor(self, topic: str, kind: Any, latched: bool) -> Any: ...

    def transform(self, spec: ObservationSpec) -> Any: ...

    def listen(self, topic: str, kind: Any, callback: Callable[[Any], None]) -> None:
        """For events, of which none may be missed."""


class Observer:
    """It is made before ROS is needed, so that wrong settings are refused first."""

    def __init__(self, specs: list[ObservationSpec]) -> None:
        self.angles: dict[str, list[float]] = {}
        self.sensors: dict[str, Any] = {}
        """By topic as written, or by a transform's name."""
        self._specs = specs
        self._entries = [None if spec.previous else Reader(spec, self.angles) for spec in specs]
        self.readers = [reader for reader in self._entries if reader]
        sources: dict[str, Any] = {}
        for reader in self.readers:
            for label in (*reader.labels(), reader.source):
                origin = f"{spec.transform} in {spec.frame}" if (spec := reader.spec).transform else spec.topic
                if (other := sources.setdefault(label, origin)) != origin:
                    raise SettingsError(
                        f"observations: a policy could not tell {other} from {origin}; give each a `name`"
                    )

    def named(self, name: str) -> Reader:
        found, names = [reader for reader in self.readers if reader.name == name], [r.name for r in self.readers]
        if len(found) > 1:
            raise SettingsError(f"several observations are called '{name}'; give that one a `name` of its own")
        if not found:
            raise SettingsError(f"no observation is called '{name}', only {', '.join(names)}{suggest(name, names)}")
        return found[0]

    def space(self, actions: spaces.Box) -> Any:
        def joined(boxes: list[spaces.Box]) -> spaces.Box:
            return spaces.Box(np.concatenate([box.low for box in boxes]), np.concatenate([box.high for box in boxes]))

        self._actions = actions
        return self._join([reader.space if reader else actions for reader in self._entries], joined, spaces.Dict)

    def classifier(self, file: str) -> Callable[[Any], bool]:
        """One that fits these observations. Call `space` first."""
        from ros_offpolicy.core.classifier import Classifier

        return Classifier(file, Spaces.of(self.space(self._actions), self._actions, {"observations": self.labels()}))

    def parts(self) -> dict[str, list[Reader | None]]:
        """The entries that make each key of the observation, in order. None stands for the previous action."""
        joined = self._join(self._entries, list, dict)
        keyed = joined if isinstance(joined, dict) else {"observation": joined}
        return {key: part if isinstance(part, list) else [part] for key, part in keyed.items()}

    def cameras(self) -> dict[str, Reader]:
        """By their keys in the observation."""
        return {key: reader for key, (reader, *_) in self.parts().items() if reader and reader.image}

    def encoders(self) -> dict[str, Any]:
        return {key: reader.encoder for key, reader in self.cameras().items() if reader.encoder}

    def labels(self) -> list[str]:
        return [
            f"{spec.key}={label}" if spec.key else label
            for spec, reader in zip(self._specs, self._entries, strict=True)
            for label in (reader.labels() if reader else ["previous:action"])
        ]

    def connect(self, source: Source) -> None:
        for reader in self.readers:
            if reader.spec.transform and reader.source not in self.sensors:
                self.sensors[reader.source] = source.transform(reader.spec)
            sensor = self.watch(source, reader.source, reader.kind, reader.spec.latched)
            sensor.joints.update(reader.spec.joints or ())
            sensor.invalid.append(reader.invalid)

    def watch(self, source: Source, topic: str, kind: Any, latched: bool = False) -> Any:
        if topic not in self.sensors:
            self.sensors[topic] = source.sensor(topic, kind, latched)
        return self.sensors[topic]

    def __call__(self, previous_action: Callable[[], np.ndarray]) -> tuple[Any, dict[str, Any]]:
        """The observation, and the messages that it was made from."""
        messages = {topic: sensor.latest for topic, sensor in self.sensors.items()}
        parts = [reader(messages[reader.source]) if reader else previous_action() for reader in self._entries]
        return self._join(parts, np.concatenate, dict), messages

    def _join(self, parts: list[Any], concatenate: Any, keyed: Any) -> Any:
        """One vector; with images or keys, a Dict in which `state` holds the rest."""
        images: dict[str, Any] = {}
        vectors: dict[str, list[Any]] = {}
        for spec, reader, part in zip(self._specs, self._entries, parts, strict=True):
            if reader and reader.image:
                images.setdefault(spec.key or reader.name, part)
            else:
                vectors.setdefault(spec.key or "state", []).append(part)
        if len(images.keys() - {*vectors, "state"}) + sum(map(len, vectors.values())) < len(parts):
            raise SettingsError("observations: give each image a `name` or `key` of its own, other than `state`")
        joined = images | {key: concatenate(values) for key, values in vectors.items()}
        return keyed(joined) if len(joined) > 1 or any(spec.key for spec in self._specs) else joined.popitem()[1]
