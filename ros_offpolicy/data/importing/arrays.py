"""`ros_offpolicy.write_transitions`: the inverse of `read_transitions`."""

import itertools
import os
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.core.log import log
from ros_offpolicy.core.model import validate
from ros_offpolicy.core.nested import part
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import BASE_ACTION, FRAMES, Arrays
from ros_offpolicy.data.importing.bounds import require_bounded, require_near
from ros_offpolicy.data.importing.new_run import BATCH_BYTES, new_run
from ros_offpolicy.data.importing.target import Target
from ros_offpolicy.data.reading import COLUMNS, FLAGS

_NEEDED = ("observation", "action", "reward", "next_observation", "terminated", "truncated")
_SIDES = {"observation": "frames", "next_observation": "next_frames"}
_KNOWN = (*_NEEDED, *COLUMNS, *FLAGS, *_SIDES.values(), "robot", "session", "time", "tick_rewards", "discarded")
_IGNORED = (BASE_ACTION, "episode_id")


def write_transitions(
    run_dir: str | os.PathLike[str],
    arrays: Mapping[str, Any],
    config: str | os.PathLike[str] | Mapping[str, Any],
    trust_units: bool = False,
) -> None:
    """Make a run's folder from arrays in episode order, under the keys of `read_transitions`.

    `config` is a settings file or a dict of settings, and gives the spaces. Observations far outside them are
    refused, unless `trust_units` is set. A SettingsError leaves nothing.
    """
    if missing := [key for key in _NEEDED if not isinstance(arrays, Mapping) or key not in arrays]:
        raise SettingsError(f"write_transitions needs {', '.join(missing)}")
    if unknown := [key for key in arrays if key not in (*_KNOWN, *_IGNORED)]:
        raise SettingsError(f"write_transitions takes no '{unknown[0]}'{suggest(unknown[0], _KNOWN)}")
    settings = load_settings(dict(config) if isinstance(config, Mapping) else {"config": os.fspath(config)})
    target = Target(settings)
    spaces, count, actions = target.spaces, len(_rows("reward", arrays["reward"])), _rows("action", arrays["action"])
    before, after = (_observations(arrays, side, target, trust_units) for side in _SIDES)
    columns = {
        key: _column(key, arrays[key], count)
        for key in arrays
        if key not in (*_SIDES, *_SIDES.values(), "action", *_IGNORED)
    }
    lengths = {len(values) for values in (actions, *before.values(), *after.values())}
    if lengths != {count} or not count:
        raise SettingsError(f"there are {count} rewards, but observations and actions of the lengths {sorted(lengths)}")
    actions = require_bounded(actions, spaces.action, "the actions", "are they in other units?")
    robots = columns.get("robot", np.full(count, target.robot)).astype(str).tolist()
    sessions = list(zip(robots, columns.get("session", np.zeros(count, int)).tolist(), strict=True))
    headers = _headers(columns, sessions, before, after, 1 / spaces.interface.get("rate", 1))
    ticks, dtype = _tick_rewards(columns, headers), t.record_type(spaces)
    edges = [i for i in range(1, count) if sessions[i] != sessions[i - 1]]
    with new_run(settings, Path(run_dir).expanduser()) as run:
        for robot, session in sorted(set(sessions), key=lambda pair: pair[::-1]):
            run.store.session(validate(Settings, {"robot": robot}).robot or "", str(session))
        for a, b in itertools.pairwise(sorted({*edges, *range(0, count, BATCH_BYTES // dtype.itemsize + 1), count})):
            rows = np.zeros(b - a, dtype)
            rows[list(t.HEADER_TYPE.names or ())], rows["action"] = headers[a:b], actions[a:b]
            fill_observations(rows, target, *({key: side[key][a:b] for key in side} for side in (before, after)))
            transitions = t.Transitions(rows, {i - a: ticks[i] for i in range(a, b) if i in ticks})
            if faults := transitions.faults(spaces):
                raise SettingsError(f"transition {a + min(faults)}: {faults[min(faults)]}")
            run.add(sessions[a][0], str(sessions[a][1]), spaces, transitions.records())
        discarded = np.flatnonzero(columns.get("discarded", ()))
        for robot, session, *place in sorted({(*sessions[i], *headers[["agent", "episode"]][i]) for i in discarded}):
            request = t.HEADER.pack(*place, 0, 0, t.DISCARD, 0, 0, 1, 0, 0).ljust(dtype.itemsize, b"\0")
            run.add(robot, str(session), spaces, [request])


def fill_observations(rows: np.ndarray, target: Target, before: Arrays, after: Arrays) -> None:
    spaces = target.spaces
    for side, given in zip(_SIDES, target.recorded(before, after), strict=True):
        for key, values in spaces.copy_observation(
            given if spaces.keyed else given.get("observation"), len(rows)
        ).items():
            rows[side][key] = values
        for key, space in spaces.frames.items():
            if np.shape(given.get(key + FRAMES, ()))[1:] != space.shape:
                raise SettingsError(
                    f"keep_frames is set, but there are no frames of the shape {space.shape} for '{key}'"
                )
            rows[side][key + FRAMES] = given[key + FRAMES]


def _rows(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
        array = np.array(array.tolist()) if array.dtype == object else array  # as from a pandas column
    except ValueError as error:
        raise SettingsError(f"the rows of {name} have different shapes") from error
    if not array.shape or (array.dtype.kind not in "biuf" and name not in ("robot", "session")):
        raise SettingsError(f"{name} must hold numbers, one row for each transition, but is {reprlib.repr(values)}")
    return array


def _observations(arrays: Mapping[str, Any], side: str, target: Target, trust_units: bool) -> Arrays:
    spaces, frames = target.spaces, arrays.get(_SIDES[side], {})
    try:
        given = {key: part(arrays[side], key) if spaces.keyed else arrays[side] for key in spaces.inputs}
    except (LookupError, TypeError, ValueError) as error:
        raise SettingsError(f"{side} must hold an array for each of {', '.join(spaces.inputs)}") from error
    if not isinstance(frames, Mapping):
        raise SettingsError(f"{_SIDES[side]} must be a dict of arrays, by the keys of the observation")
    given |= {key + FRAMES: values for key, values in frames.items()}
    parts = {key: _rows(side if key == "observation" else f"{side}['{key}']", values) for key, values in given.items()}
    for key, space in spaces.inputs.items():
        if space.dtype == np.float32 and parts[key].size == len(parts[key]) * np.prod(space.shape):
            rows = parts[key].reshape(-1, *space.shape)
            if not trust_units:
                advice = "convert other units, or pass trust_units=True if they are right"
                require_near(rows, space, side if key == "observation" else f"{side}['{key}']", advice)
            if target.task:  # as its readers do
                parts[key] = np.clip(rows, space.low, space.high).reshape(parts[key].shape)
    return parts


def _column(key: str, values: Any, count: int) -> Any:
    if key == "tick_rewards":
        rows = values if isinstance(values, Iterable) else _rows(key, values)
        values = [None if ticks is None else _rows(key, ticks).astype("<f8").ravel() for ticks in rows]
    else:
        values = _rows(key, values).ravel()
    if len(values) != count:
        raise SettingsError(f"{key} has {len(values)} values, but there are {count} transitions")
    if key in (*FLAGS, "discarded", "agent", "episode", "step", "policy"):
        most = 2**32 - 1 if key in COLUMNS else 1
        if len(wrong := np.flatnonzero(np.clip(values.astype(float).round(), 0, most) != values)):
            allowed = f"whole numbers from 0 to {most}" if key in COLUMNS else "true, false, 0 or 1"
            raise SettingsError(f"{key} must hold {allowed}, but row {wrong[0]} is {values[wrong[0]]}")
    return values


def _headers(columns: dict[str, Any], sessions: list[Any], before: Arrays, after: Arrays, tick: float) -> np.ndarray:
    headers = np.zeros(len(sessions), t.HEADER_TYPE)
    headers["duration"] = [1 if ticks is None else len(ticks) for ticks in columns.get("tick_rewards", [None])]
    for name in columns.keys() & COLUMNS:
        headers[name] = columns[name]
    headers["seconds"] = columns.get("seconds", tick * headers["duration"])
    headers["ended_at"] = columns.get("time", np.cumsum(headers["seconds"], dtype=float))
    headers["flags"] = sum(columns[name].astype(bool) * flag for name, flag in FLAGS.items() if name in columns)
    headers["flags"] |= np.uint32(t.JUDGED * bool((headers["flags"] & t.SUCCESS).any()))
    # Numbers repeat where the arrays of several runs were joined.
    places = zip(sessions, headers[["agent", "episode", "step"]].tolist(), strict=True)
    numbered, latest = {"episode", "step"} <= columns.keys() and len(set(places)) == len(headers), dict[Any, int]()
    episodes, steps, totals, given = (headers[name] for name in ("episode", "step", "episode_return", "episode"))
    given, totals[:] = given.copy(), headers["reward"]
    for i, stream in enumerate(zip(sessions, headers["agent"].tolist(), strict=True)):
        last, latest[stream] = latest.get(stream), i
        goes_on = last is not None and given[last] == given[i] and not headers["flags"][last] & t.ENDED
        if not numbered:  # replay takes each observation from the step before, so a jump must begin an episode
            goes_on = goes_on and all(_continues(before[key][last], after[key][last], before[key][i]) for key in before)
            episodes[i] = 0 if last is None else episodes[last] + (not goes_on)
            steps[i] = steps[last] + 1 if goes_on else 0
        totals[i] += totals[last] if goes_on else 0
    return headers


def _continues(earlier: np.ndarray, after: np.ndarray, before: np.ndarray) -> bool:
    """Up to the rounding of float32, which is relative to the largest number that went into a sum."""
    if np.array_equal(after, before):
        return True
    largest = max(np.abs(earlier).max(), np.abs(after).max())
    return after.dtype.kind == "f" and np.allclose(after, before, rtol=1e-5, atol=1e-6 * largest)


def _tick_rewards(columns: dict[str, Any], headers: np.ndarray) -> dict[int, np.ndarray]:
    """The learner would take these in place of a reward that was changed."""
    ticks = {i: rewards for i, rewards in enumerate(columns.get("tick_rewards", ())) if rewards is not None}
    kept = {i: rewards for i, rewards in ticks.items() if np.isclose(rewards.sum(), headers["reward"][i])}
    if len(kept) < len(ticks):
        log.warning(f"{len(ticks) - len(kept)} rewards differ from the sum of their tick_rewards, which are left out")
    return kept
