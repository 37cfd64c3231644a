"""The reward of a stored step, had a person marked its episode there."""

import dataclasses
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import Failure, SettingsError, blame
from ros_offpolicy.core.fingerprint import fingerprint
from ros_offpolicy.core.identity import CLASSIFIED, CODE, Identity
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.outcomes import Episode
from ros_offpolicy.core.settings import TOPICS
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.importing.scoring import computable, step_of
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.data.provenance import stored_tasks

_FUNCTION = "env_kwargs.reward.function"


class Marking:
    def __init__(self, folder: Path, spaces: Spaces, episodes: Iterable[Episode]) -> None:
        self.notes: set[str] = set()
        self._folder, self._spaces, self._episodes = folder, spaces, episodes

    def _has_function(self, robot: str) -> bool:
        return self._tasks.get(robot, {}).get("env") == TOPICS and _FUNCTION in self._tasks[robot]

    def reward(self, robot: str, row: Any, success: bool) -> float:
        task, reward = self._tasks.get(robot, {}), float(row["reward"])
        if self._has_function(robot):
            return reward + self._difference(task, row, success)
        if task.get("env") == TOPICS and not any(key.startswith("env_kwargs.reward.") for key in task):
            return float(success)
        if task.get("env") != TOPICS and (CLASSIFIED in task or self._pays_only_success):
            return float(success)
        self.notes.add(
            "the rewards stay as they are, since they come from the environment, which a mark does not reach"
        )
        return reward

    @cached_property
    def _tasks(self) -> dict[str, Identity]:
        with Journal.of_run(self._folder) as journal:
            return stored_tasks(journal)

    @cached_property
    def _pays_only_success(self) -> bool:
        return all(episode.total_reward == bool(episode.success) for episode in self._episodes)

    def _difference(self, task: Identity, row: Any, success: bool) -> float:
        name, step = task[_FUNCTION], step_of(row, self._spaces)
        refusal = f"the mark would change the reward of {name}, but"
        if (then := task.get(CODE + name)) and fingerprint(name) not in (None, then):
            raise SettingsError(f"{refusal} its code has changed since; score the run anew with `ros-offpolicy import`")
        try:
            if "encoders" in self._spaces.interface or not computable({"reward": name}, step):
                raise SettingsError(
                    f"{refusal} that reads messages or raw images, which the journal lacks; nothing was changed. "
                    "The episode can still be discarded or cut"
                )
            function = resolve(name, "reward.function")
            now, before = (function(dataclasses.replace(step, success=s)) for s in (success, t.success(row["flags"])))
            return float(now) - float(before)
        except Failure:
            raise
        except Exception as error:
            raise SettingsError(f"{refusal} on the stored step that raised {blame(error)}") from error
