"""A transform from a bag's TF messages. tf2 itself needs ROS, so its lookup is done here."""

import bisect
from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.task import fields, stamps
from ros_offpolicy.task.observe.joints import Moment
from ros_offpolicy.task.observe.reader import ObservationSpec
from ros_offpolicy.task.observe.sensor import Sensor

_STAMP = attrgetter("stamp")
_CACHE_SECONDS = 10.0
"""As long as tf2 keeps a link's past."""


class _Link(NamedTuple):
    stamp: float
    """0 for one that holds at any time."""
    parent: str
    transform: Any
    static: bool


class Transform(Sensor):
    """What tf2 gives for the latest time: the pose at the newest stamp that all its links have reached."""

    def __init__(self, spec: ObservationSpec, now: Callable[[], Moment]) -> None:
        super().__init__(spec.topic or "/tf", fields.interface_type("geometry_msgs/PoseStamped"), False, now)
        self.chain: list[str] = []
        """The child frames of the links that it is made of."""
        self._frames = [(frame or "").lstrip("/") for frame in (spec.frame, spec.transform)]
        self._links: dict[str, list[_Link]] = defaultdict(list)
        self._stamp = 0.0

    def describe(self) -> str:
        return f"the transform from {self._frames[0]} to {self._frames[1]} on {self.topic}"

    def forget(self) -> None:
        """After a reset, when new stamps may be older than those before."""
        self._links = defaultdict(list, {frame: past for frame, past in self._links.items() if past[0].static})

    def hear_links(self, message: Any, static: bool) -> None:
        heard = [self._store(link, static) for link in message.transforms]
        up, down = map(self._ancestors, self._frames)
        if (shared := next((frame for frame in down if frame in up), None)) is None:
            return
        up, down = up[: up.index(shared)], down[: down.index(shared)]
        self.chain = up + down
        newest = [self._links[frame][-1] for frame in self.chain]
        stamp = min((link.stamp for link in newest if link.stamp), default=0.0)
        if self.latest and (stamp == self._stamp if stamp else set(heard).isdisjoint(self.chain)):
            return
        if any(self._links[frame][0].stamp > stamp for frame in self.chain):  # tf2 never extrapolates
            return
        (origin, turn), (place, turned) = self._pose(up, stamp), self._pose(down, stamp)
        pose, self._stamp, self.latched = self.kind(), stamp, all(link.static for link in newest)
        at, facing, header = pose.pose.position, pose.pose.orientation, pose.header
        at.x, at.y, at.z = turn.apply(place - origin, inverse=True).tolist()
        facing.x, facing.y, facing.z, facing.w = (turn.inv() * turned).as_quat().tolist()
        header.frame_id, (header.stamp.sec, header.stamp.nanosec) = self._frames[0], divmod(round(stamp * 1e9), 10**9)
        self.hear(pose)

    def _store(self, message: Any, static: bool) -> str:
        link = _Link(
            0 if static else stamps.stamp_of(message), message.header.frame_id.lstrip("/"), message.transform, static
        )
        past = self._links[frame := message.child_frame_id.lstrip("/")]
        if not link.stamp:
            past.clear()
        bisect.insort(past, link, key=_STAMP)
        del past[: bisect.bisect_left(past, past[-1].stamp - _CACHE_SECONDS, key=_STAMP)]
        return frame

    def _ancestors(self, frame: str) -> list[str]:
        chain = [frame]
        while chain[-1] in self._links and (parent := self._links[chain[-1]][-1].parent) not in chain:
            chain.append(parent)
        return chain

    def _pose(self, chain: list[str], stamp: float) -> tuple[np.ndarray, Any]:
        from scipy.spatial.transform import Rotation  # here, since it is slow to import

        def parts(link: _Link) -> tuple[np.ndarray, Any]:
            shift, q = link.transform.translation, link.transform.rotation
            return np.array([shift.x, shift.y, shift.z]), Rotation.from_quat([q.x, q.y, q.z, q.w])

        place, turn = np.zeros(3), Rotation.identity()
        for past in map(self._links.__getitem__, chain):
            after = bisect.bisect_right(past, stamp, key=_STAMP)
            shift, rotation = parts(before := past[after - 1])
            if after < len(past) and before.stamp < stamp:
                share, (to, turned) = (stamp - before.stamp) / (past[after].stamp - before.stamp), parts(past[after])
                shift = shift + share * (to - shift)
                rotation = rotation * Rotation.from_rotvec(share * (rotation.inv() * turned).as_rotvec())
            place, turn = rotation.apply(place) + shift, rotation * turn
        return place, turn
