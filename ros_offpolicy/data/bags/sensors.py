"""A bag's topics as the sensors of an `Observer` and a `Scorer`. Times are nanoseconds."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ros_offpolicy.task import fields
from ros_offpolicy.task.observe.joints import Joints
from ros_offpolicy.task.observe.reader import ObservationSpec

_TF = "tf2_msgs/msg/TFMessage"


class Sensor:
    def __init__(self, topic: str, latched: bool) -> None:
        self.topic, self.latched, self.heard_at = topic, latched, -math.inf
        self.latest: Any = None
        self._joints = Joints()
        self.joints, self.invalid = self._joints.wanted, list[Any]()

    def age(self) -> float:
        return 0.0  # no tick is made from an old message

    def hear(self, message: Any, now: float) -> None:
        if self.joints:
            message, now = self._joints.take(message, (now, now))[0], self._joints.oldest()[0]
        if message is not None:
            self.latest, self.heard_at = message, now


class Transform(Sensor):
    """The newest link of each frame, joined without interpolation. It is as old as its oldest moving link."""

    def __init__(self, spec: ObservationSpec) -> None:
        super().__init__(spec.topic or "/tf", False)
        self._frames = spec.frame or "", spec.transform or ""
        self._links: dict[str, tuple[str, Any, float]] = {}

    def hear(self, message: Any, now: float) -> None:
        for link in message.transforms:
            self._links[link.child_frame_id.lstrip("/")] = link.header.frame_id.lstrip("/"), link.transform, now
        up, down = (self._ancestors(frame.lstrip("/")) for frame in self._frames)
        if (shared := next((frame for frame in down if frame in up), None)) is None:
            return
        up, down = up[: up.index(shared)], down[: down.index(shared)]
        oldest = min((self._links[frame][2] for frame in up + down), default=math.inf)
        if self.latest and {link.child_frame_id.lstrip("/") for link in message.transforms}.isdisjoint(up + down):
            return
        (origin, turn), (place, turned) = self._pose(up), self._pose(down)
        back = turn * [-1, -1, -1, 1]
        self.latest = pose = fields.interface_type("geometry_msgs/PoseStamped")()
        at, facing = pose.pose.position, pose.pose.orientation
        at.x, at.y, at.z = _rotated(back, place - origin).tolist()
        facing.x, facing.y, facing.z, facing.w = _product(back, turned).tolist()
        pose.header.frame_id, self.heard_at, self.latched = self._frames[0], oldest, oldest == math.inf

    def _ancestors(self, frame: str) -> list[str]:
        chain = [frame]
        while chain[-1] in self._links and (parent := self._links[chain[-1]][0]) not in chain:
            chain.append(parent)
        return chain

    def _pose(self, chain: list[str]) -> tuple[np.ndarray, np.ndarray]:
        place, turn = np.zeros(3), np.array([0.0, 0, 0, 1])
        for _, link, _ in map(self._links.__getitem__, chain):
            shift, q = link.translation, link.rotation
            own = np.array([q.x, q.y, q.z, q.w])
            place, turn = _rotated(own, place) + np.array([shift.x, shift.y, shift.z]), _product(own, turn)
        return place, turn


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    (x, y, z, w), (i, j, k, s) = a.tolist(), b.tolist()
    return np.array([[w, -z, y, x], [z, w, -x, y], [-y, x, w, z], [-x, -y, -z, w]]) @ [i, j, k, s]


def _rotated(turn: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return _product(_product(turn, np.append(vector, 0)), turn * [-1, -1, -1, 1])[:3]


class Wiring:
    """A `Source` that notes who takes each topic, by its name as written."""

    def __init__(self) -> None:
        self.sensors: list[Sensor] = []
        self.takers: dict[str, list[Callable[[Any, float], None]]] = defaultdict(list)
        self.types: dict[str, str] = {}
        self.needed: set[str] = set()
        self.commands: set[str] = set()

    def take(self, topic: str, kind: str, taker: Callable[[Any, float], None], needed: bool = True) -> None:
        self.takers[topic].append(taker)
        self.types[topic] = kind
        self.needed |= {topic} if needed else set()

    def sensor(self, topic: str, kind: Any, latched: bool) -> Sensor:
        self.sensors.append(sensor := Sensor(topic, latched))
        self.take(topic, fields.type_name(kind), sensor.hear)
        return sensor

    def transform(self, spec: ObservationSpec) -> Sensor:
        self.sensors.append(sensor := Transform(spec))
        self.take(sensor.topic, _TF, sensor.hear, needed=False)
        self.take(f"{sensor.topic}_static", _TF, lambda message, _: sensor.hear(message, math.inf), needed=False)
        return sensor

    def listen(self, topic: str, kind: Any, callback: Callable[[Any], None]) -> None:
        self.take(topic, fields.type_name(kind), lambda message, _: callback(message), needed=False)
