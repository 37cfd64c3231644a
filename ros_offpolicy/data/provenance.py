"""Which task a run's transitions came from, and holding its resumes and demonstrations to that."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.identity import (
    Identity,
    code_in,
    describe,
    differences,
    how_to_allow,
    identity,
    task_of,
    with_code,
)
from ros_offpolicy.core.loading import read_config
from ros_offpolicy.core.settings import TOPICS, Settings, flatten, merge
from ros_offpolicy.data.demonstrations import located
from ros_offpolicy.data.journal import Journal

_UNLISTED = ""
"""Stands for any robot that the settings do not list."""
_REWARD = "env_kwargs.reward.function"
_EACH_SUCCESS = "ros_offpolicy.envs.rewards:each_success"


class Provenance:
    """What these settings ask for. The code is read once, so that an edit during the run is not taken for its own."""

    def __init__(self, settings: Settings) -> None:
        self._settings, groups = settings, {_UNLISTED: _UNLISTED} | settings.groups()
        one_of_each = {group: robot for robot, group in groups.items()}
        tasks = {group: with_code(task_of(settings, robot)) for group, robot in one_of_each.items()}
        self._tasks = {robot: tasks[group] for robot, group in groups.items()}

    def record(self, journal: Journal) -> None:
        """Inside a transaction. A robot that has left the settings keeps the task that it had."""
        code = {key: value for task in self._tasks.values() for key, value in code_in(task).items()}
        listed = _listed(journal)
        stored = {robot: task for robot, task in stored_tasks(journal).items() if _entry(robot, listed)}
        journal.set("tasks", stored | self._tasks)
        journal.set("code", journal.get("code", {}) | code)
        journal.set("demonstrations", self._demonstration_ids())

    def check_resume(self, journal: Journal) -> None:
        run, settings, stored = journal.path.parent, self._settings, stored_tasks(journal)
        listed = _listed(journal)
        stayed = [robot for robot in stored if robot in self._tasks or not _entry(robot, listed)]
        found: dict[str, str] = {}
        for robot in stayed:
            now = self._tasks.get(robot, self._tasks[_UNLISTED])
            found |= differences(stored[robot], now, settings.same_task_despite)
        if stored and not stayed:  # all were renamed
            found = min(map(self._nearest, stored.values()), key=len)
        if found:
            raise SettingsError(
                f"cannot resume {run}, whose transitions are of another task: {_explain(found)}. Leave that as it was; "
                f"or start a new run with initial_policy:={run}, and for demonstrations.runs {_score_anew(run)}. "
                f"{how_to_allow(found, settings)}"
            )
        before = journal.get("demonstrations", {})
        for shown, run_id in self._demonstration_ids().items():
            if before.get(shown, run_id) != run_id:
                raise SettingsError(
                    f"cannot resume {run}: {shown} in demonstrations.runs was replaced by another run. Put the first "
                    f"one back; or, to go on with the new one, rename its folder or {_score_anew(shown)}"
                )

    def check_demonstrations(self) -> None:
        for run, folder in self._located().items():
            with Journal.of_run(folder) as journal:
                if found := self.other_rules(journal):
                    raise SettingsError(
                        f"demonstrations.runs: {run} is of another task: {_explain(found)}. To use it, "
                        f"{_score_anew(run)}. {how_to_allow(found, self._settings)}"
                    )

    def other_rules(self, journal: Journal) -> dict[str, str]:
        judges = {session for (session,) in journal.query("SELECT DISTINCT session FROM episodes WHERE evaluation")}
        robots = {session.robot for session in journal.sessions() if session.transitions and session.id not in judges}
        found = [self._nearest(task) for robot, task in stored_tasks(journal).items() if robot in robots]
        return next(filter(None, found), {})

    def _nearest(self, task: Identity) -> dict[str, str]:
        """The differences from the robot whose task is most like this one."""
        ours = {id(own): own for robot, own in self._tasks.items() if robot != _UNLISTED}.values()
        return min((differences(task, other, self._settings.same_task_despite) for other in ours), key=len)

    def _located(self) -> dict[str, str]:
        return (
            located(self._settings)
            if self._settings.resume
            else {run: run for run in self._settings.demonstrations.runs}
        )

    def _demonstration_ids(self) -> dict[str, str]:
        ids = {}
        for run, folder in self._located().items():
            with contextlib.suppress(SettingsError), Journal.of_run(folder) as journal:  # an import does not need them
                ids[os.path.normpath(run)] = journal.get("run")
        return ids


def other_rules(journal: Journal, settings: Settings) -> dict[str, str]:
    """Empty if the run's rewards were computed by the same rules as those of some robot of these settings.

    Otherwise it has a sentence for each key that differs, such as `env_kwargs.reward.function`. Where the code behind
    a name was edited, the key is `module:name@` and the two fingerprints.
    """
    return Provenance(settings).other_rules(journal)


def _score_anew(run: Path | str) -> str:
    return f"score it anew with `ros-offpolicy import {run} config:=FILE run_dir:=FOLDER` or write_transitions"


def _explain(found: dict[str, str]) -> str:
    if _EACH_SUCCESS not in found.get(_REWARD, ""):
        return describe(found)
    return (
        f"{describe(found)}. Release 0.1 paid for `success` on every step, and now it pays once and ends the episode "
        f"unless there is a `reward`; {_REWARD}:={_EACH_SUCCESS} keeps the old rule"
    )


def stored_tasks(journal: Journal) -> dict[str, Identity]:
    """Of each robot that has joined."""
    robots, tasks, code = {session.robot for session in journal.sessions()}, journal.get("tasks"), journal.get("code")
    if tasks:
        return {robot: code | tasks.get(robot, tasks[_UNLISTED]) for robot in robots}
    values, tasks = _older_settings(journal), {}
    for robot in robots if values.get("env") or values["robots"] else ():
        options = merge(values, values["robots"].get(_entry(robot, values["robots"])) or {})
        task = identity(options.get("env", ""), options.get("env_kwargs", {}), options.get("hyperparameters", {}))
        scored_by = {key.split(".")[1] for key in task if key.startswith("env_kwargs.")} & {"reward", "success"}
        if task.get("env") == TOPICS and scored_by == {"success"} and _paid_without_ending(journal, robot):
            task[_REWARD] = _EACH_SUCCESS
        tasks[robot] = task
    return tasks


def _listed(journal: Journal) -> Collection[str]:
    """The robots, or in an older run the groups, that had settings of their own."""
    return journal.get("tasks") or _older_settings(journal)["robots"]


def _entry(robot: str, listed: Collection[str]) -> str:
    return next((name for name in (robot, robot.rpartition("_")[0]) if name and name in listed), "")


def _older_settings(journal: Journal) -> dict[str, Any]:
    """Release 0.1 kept them under dotted names in the journal, or at first only in config.yaml."""
    config, flat = journal.path.with_name("config.yaml"), journal.get("task_settings")
    if flat is None and journal.sessions() and config.is_file():
        flat = flatten(read_config(str(config)))
    values: dict[str, Any] = {"robots": {}}
    for key, value in (flat or {}).items():
        for part in reversed(key.split(".")):
            value = {part: value}
        values = merge(values, value) if key != "robots" else values
    return values


def _paid_without_ending(journal: Journal, robot: str) -> bool:
    _, sessions, _, headers = journal.headers()
    ours = [session.id for session in journal.sessions() if session.robot == robot]
    unended = np.isin(sessions, ours) & (headers["flags"] & (t.SUCCESS | t.TERMINATED | t.NO_STEP) == t.SUCCESS)
    if not unended.any():
        return False
    requests = zip(sessions.tolist(), headers[["agent", "episode", "step", "flags"]].tolist(), strict=True)
    asked = {(at, *place[: 2 + bool(flags & t.AMENDMENT)]) for at, (*place, flags) in requests if flags & t.NO_STEP}
    steps = zip(sessions[unended].tolist(), headers[unended][["agent", "episode", "step"]].tolist(), strict=True)
    return any(asked.isdisjoint([(at, *step), (at, *step[:2])]) for at, step in steps)
