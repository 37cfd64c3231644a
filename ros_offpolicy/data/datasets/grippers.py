"""A gripper that a dataset commands with LeRobot's three codes: 0 closes it, 1 leaves it as it is, and 2 opens it."""

from collections.abc import Iterable

import numpy as np

from ros_offpolicy.task.act.channels import Channel

CLOSE, STAY, OPEN = 0, 1, 2


def coded(actions: Iterable[np.ndarray], candidates: list[int]) -> list[int]:
    """Those numbers of the action that hold nothing but the codes. With only 0 and 1, they would be closed and open."""
    seen: dict[int, set[float]] = {i: set() for i in candidates}
    for rows in actions if candidates else ():
        seen = {i: own | {*rows[:, i].tolist()} for i, own in seen.items() if own <= {CLOSE, STAY, OPEN}}
    return [i for i, own in seen.items() if {STAY, OPEN} <= own <= {CLOSE, STAY, OPEN}]


def decoded(codes: np.ndarray, channel: Channel) -> np.ndarray:
    """One episode's. The gripper begins open, unless it is only ever opened."""
    commands = np.where(codes == CLOSE, channel.low, channel.high)
    if channel.relative or channel.kind == "velocity":
        return np.where(codes == STAY, 0.0, commands)
    given = np.flatnonzero(codes != STAY)
    at_first = channel.low if len(given) and codes[given[0]] == OPEN and CLOSE not in codes else channel.high
    latest = np.maximum.accumulate(np.where(codes != STAY, np.arange(len(codes)), -1))
    return np.where(latest < 0, at_first, commands[latest])
