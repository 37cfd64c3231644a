"""How many ticks late a robot answers, estimated from its transitions.

Each observed number's change in a step is fitted linearly, from the state and from the actions of that step and of the
ones before. The latency is the age of the newest action that the fit cannot do without.
"""

from collections import defaultdict, deque
from collections.abc import Hashable

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.journal import Journal

_MOST_TICKS, _ROWS, _MOST_NUMBERS, _MOST_ACTIONS = 8, 2000, 64, 32
_CLEAR, _OF_THE_BEST, _NOISE = 0.15, 0.25, 0.01
"""Shares of a number's unexplained variance: what some action must explain, and how much of that the newest must."""


class Latency:
    """Of one robot, from its latest transitions."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces, self._chunks, self._rows = spaces, deque[tuple[np.ndarray, ...]](), 0
        vectors = [(space.low.size, key) for key, space in spaces.inputs.items() if space.dtype == np.float32]
        self._keys = [key for _, key in sorted(vectors)]
        actions = int(spaces.action.n) if spaces.discrete else spaces.action.low.size
        self._usable = bool(self._keys) and actions <= _MOST_ACTIONS

    def add(self, session: Hashable, transitions: t.Transitions) -> None:
        rows = transitions.rows[~transitions.flagged(t.NO_STEP | t.INTERRUPTED)][-_ROWS:]
        if not (self._usable and len(rows)):
            return
        before, after = (
            np.hstack([rows[side][key].reshape(len(rows), -1)[:, :_MOST_NUMBERS] for key in self._keys])
            for side in ("observation", "next_observation")
        )
        places = np.stack([np.full(len(rows), hash(session)), rows["agent"], rows["episode"], rows["step"]], 1)
        self._chunks.append((places, before[:, :_MOST_NUMBERS], after[:, :_MOST_NUMBERS], rows["action"].copy()))
        self._rows += len(rows)
        while self._rows - len(self._chunks[0][0]) >= _ROWS:
            self._rows -= len(self._chunks.popleft()[0])

    def ticks(self) -> int | None:
        """None while the transitions do not show it."""
        if not self._rows:
            return None
        places, *columns = map(np.concatenate, zip(*self._chunks, strict=True))
        order = np.lexsort(places.T[::-1])
        places, before, after, actions = places[order], *(column[order].astype(float) for column in columns)
        if self._spaces.discrete:
            actions = np.eye(self._spaces.action.n)[self._spaces.to_unit(actions.astype(int)), 1:]
        actions = actions.reshape(len(places), -1)
        measured = ~np.isclose(after[:, :, None], actions[:, None]).all(0).any(1)  # not `previous: action`
        before, changes = before[:, measured], (after - before)[:, measured]

        def earlier(values: np.ndarray, age: int) -> np.ndarray:
            known = (np.roll(places, age, 0) + [0, 0, 0, age] == places).all(1, keepdims=True)  # noqa: RUF005
            return np.hstack([np.roll(values, age, 0) * known, known])

        state = np.hstack([before, earlier(changes, 1)])
        return _newest_needed(changes, state, [earlier(actions, age) for age in range(_MOST_TICKS + 1)])


def _newest_needed(changes: np.ndarray, state: np.ndarray, actions: list[np.ndarray]) -> int | None:
    inputs, width = np.hstack([*actions, state]), actions[0].shape[1]
    if len(inputs) < max(100, 2 * inputs.shape[1]) or not changes.size:
        return None
    inputs, changes = ((part - part.mean(0)) / (part.std(0) + 1e-12) for part in (inputs, changes))
    inverse = np.linalg.inv(inputs.T @ inputs + 1e-4 * np.eye(inputs.shape[1]))
    weights = inverse @ (inputs.T @ changes)
    left = np.square(changes - inputs @ weights).sum(0)
    shares = []
    for block in (slice(age * width, (age + 1) * width - 1) for age in range(len(actions))):
        without = (weights[block] * np.linalg.solve(inverse[block, block], weights[block])).sum(0)
        by_chance = 3 * width * left / (len(inputs) - inputs.shape[1])
        shares.append(((without - by_chance) / (without + left + _NOISE * len(inputs))).max())
    return int(np.argmax(np.array(shares) >= _OF_THE_BEST * max(shares))) if max(shares) >= _CLEAR else None


def advice(robot: str, ticks: int | None, spaces: Spaces, history: int) -> str:
    """Empty if the settings already allow for that latency."""
    if not ticks:
        return ""
    labels = spaces.interface.get("actions", ())
    remedies = [f"set history: {ticks}"] * (history < ticks)
    if any("+" in label and "max_lead" not in label for label in labels):
        remedies.append("give its relative steps a max_lead")
    late = f"{robot} answers about {ticks} tick{'s' * (ticks > 1)} late"
    return f"{late}; {', and '.join(remedies)} (docs/latency.md)" if remedies else ""


def describe(journal: Journal) -> list[str]:
    """A line for each robot whose latency its last transitions show."""
    if not (spaces := journal.spaces()):
        return []
    robots: dict[str, Latency] = defaultdict(lambda: Latency(spaces))
    for arrival in journal.read(after=max(0, journal.last_id() - 4 * _ROWS), images=False):
        robots[arrival.robot].add(arrival.session, arrival.transitions)
    history, found = journal.get("fixed_settings", {}).get("history", 0), {r: own.ticks() for r, own in robots.items()}
    return [
        advice(robot, ticks, spaces, history) or f"{robot} answers about {ticks} tick{'s' * (ticks != 1)} late"
        for robot, ticks in sorted(found.items())
        if ticks is not None
    ]
