"""`ros_offpolicy.Episodes`: listing, reading and editing a run's episodes, while it runs or afterwards."""

import builtins
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.outcomes import Episode
from ros_offpolicy.core.spaces import Spaces, is_image
from ros_offpolicy.data.edits import Edit, Edits, End
from ros_offpolicy.data.episodes import recorded
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.data.reading import as_arrays, with_amendments
from ros_offpolicy.data.suspects import suspects

Places = Iterable[int] | Mapping[int, int | None]
"""Ids, or a step for each. Without one it is the episode's last."""
FILTERS: dict[str, Any] = {
    "kept": lambda entry: not entry["discarded"],
    "discarded": lambda entry: entry["discarded"],
    "successes": lambda entry: entry["success"],
    "failures": lambda entry: entry["success"] is False,
    "unmarked": lambda entry: entry["success"] is None,
    "suspect": lambda entry: entry["suspect"],
    "edited": lambda entry: entry["edited"],
    "helped": lambda entry: entry["overridden"] and entry["control"] != "person",
}
"""The kinds of episodes that a list can be narrowed to."""
_BYTES_AT_ONCE = 4 * 2**20
_STEPS_AT_ONCE = 64
_TIME = "SELECT time FROM transitions WHERE id = ?"


class Episodes:
    """Each call sees the run as it is then. An edit that is refused changes nothing."""

    def __init__(self, run_dir: str | os.PathLike[str]) -> None:
        self.folder = Path(run_dir).expanduser()
        self._recorded: tuple[int, dict[int, Episode]] = (0, {})
        """The id of the last record that they are known up to, and the episodes before any edit."""
        self._last_time: builtins.list[Any] = []
        with Journal.of_run(self.folder):
            self._edits = Edits(self.folder)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.list())

    def __len__(self) -> int:
        return len(self._load())

    def all(self) -> builtins.list[Episode]:
        return list(map(self._edits.view, self._load().values()))

    def spaces(self) -> Spaces:
        with Journal.of_run(self.folder) as journal:
            if not (spaces := journal.spaces()):
                raise SettingsError(f"{self.folder} holds no transitions yet")
        return spaces

    def rows(self, id: int, images: bool = True, whole: bool = False) -> t.Transitions:
        """An episode's steps. With `whole`, as they were before any edit. Without `images`, each is its frame's id."""
        episode = self._find(id)
        with Journal.of_run(self.folder) as journal:
            arrival = journal.read_episode(episode.key, episode.first_row, episode.last_row, images)
        return with_amendments((arrival if whole else self._edits.apply(arrival)).transitions)

    def frames(self, key: str, ids: np.ndarray) -> Iterator[np.ndarray]:
        """The images with those ids, which that part of an observation gave. They come a few megabytes at a time."""
        ids, space = ids.ravel(), self.spaces().recorded[key]
        count = _BYTES_AT_ONCE // space.low.size + 1
        with Journal.of_run(self.folder) as journal:
            for start in range(0, len(ids), count):
                yield np.array([journal.image(key, number, space) for number in ids[start : start + count].tolist()])

    def probabilities(self, classifier: Any, rows: np.ndarray) -> np.ndarray:
        """Of a success after each of those steps, which were read without their images."""
        seen, inputs = rows["next_observation"], self.spaces().inputs
        images = [key for key, space in inputs.items() if is_image(space) and classifier.takes_frames]
        found: builtins.list[np.ndarray] = []
        for part in np.array_split(seen, len(seen) // _STEPS_AT_ONCE + 1) if images else [seen]:
            frames = {key: np.concatenate(list(self.frames(key, part[key]))) for key in images}
            found.append(classifier.probabilities({key: part[key] for key in inputs} | frames))
        return np.concatenate(found)

    def step(self, id: int, step: int) -> Any:
        """One step's record as it was stored, with its images."""
        episode = self._find(id)
        with Journal.of_run(self.folder) as journal:
            return journal.read_episode(episode.key, episode.first_row, episode.last_row, step=step).transitions.rows[0]

    def entries(self, ids: Iterable[int]) -> builtins.list[dict[str, Any]]:
        """What `list` says of these, without its advice."""
        return [_entry(self._edits.view(e), self._edits.of(e.key), "") for e in map(self._find, ids)]

    def read(self, id: int) -> dict[str, Any]:
        """An episode's arrays, under the keys of `read_transitions`."""
        return as_arrays(self.rows(id), self.spaces())

    def discard(self, *ids: int) -> None:
        self.edit(discard=ids)

    def restore(self, *ids: int) -> None:
        """Take back a discard; or for an episode that is not discarded, its marks and cuts."""
        self.edit(restore=ids)

    def mark(self, id: int, success: bool, step: int | None = None) -> None:
        """The episode ends at that step, by default its last, as if a person had marked it then."""
        self.edit(**{"success" if success else "failure": {id: step}})

    def cut(self, id: int, step: int) -> None:
        """Leave out the steps after that one."""
        self.edit(cut={id: step})

    def undo(self, *ids: int) -> None:
        """Take back each episode's latest edit."""
        self.edit(undo=ids)

    def edit(
        self,
        discard: Iterable[int] = (),
        restore: Iterable[int] = (),
        undo: Iterable[int] = (),
        success: Places = (),
        failure: Places = (),
        cut: Places = (),
        keep: Iterable[int] = (),
    ) -> builtins.list[str]:
        """Several edits as one. Returns what the caller should know about them. `keep` takes back only a discard."""
        from ros_offpolicy.data.marking import Marking

        discard, keep, undo = list(discard), list(keep), list(undo)
        restore = [*restore, *keep]
        ends = [
            (number, places[number] if isinstance(places, Mapping) else None, mark)
            for places, mark in ((success, True), (failure, False), (cut, None))
            for number in places
        ]
        ended = [number for number, *_ in ends]
        others = {*discard, *restore, *ended}
        if twice := {*discard} & {*restore} | {*undo} & others | {n for n in ended if ended.count(n) > 1}:
            raise SettingsError(f"episode {min(twice)} is given edits that contradict each other; nothing was changed")
        episodes = self._load()
        keys = {number: self._find(number, episodes).key for number in (*others, *undo)}
        marking = Marking(self.folder, self.spaces(), episodes.values())
        with self._edits.appending() as changes:
            now = {number: self._edits.of(key) for number, key in keys.items()}
            for number in restore:
                if self._edits.view(episodes[number]).discarded:
                    now[number] = now[number]._replace(discarded=False)
                elif number not in keep:
                    now[number] = now[number]._replace(end=None)
            for number in discard:
                now[number] = now[number]._replace(discarded=True)
            for number, step, mark in ends:
                now[number] = now[number]._replace(end=self._end(episodes[number], now[number], step, mark, marking))
            if untouched := [number for number in undo if not self._edits.history.get(keys[number])]:
                raise SettingsError(f"episode {untouched[0]} has no edit to undo; nothing was changed")
            changes.update({key: now[number] for number, key in keys.items() if now[number] != self._edits.of(key)})
            changes.update({keys[number]: None for number in undo})
        return sorted(marking.notes)

    def list(self, advice: bool = True, **wanted: Any) -> builtins.list[dict[str, Any]]:
        """A dict for each episode. Keywords keep those with that value, as in `success=False`.

        With `advice`, `suspect` says why a demonstration may be a bad one.
        """
        episodes = self.all()
        doubts = suspects(episodes, lambda number: self.rows(number, images=False).rows) if advice else {}
        entries = [_entry(episode, self._edits.of(episode.key), doubts.get(episode.id, "")) for episode in episodes]
        if entries and (unknown := wanted.keys() - entries[0].keys()):
            raise SettingsError(f"episodes have no '{min(unknown)}', only {', '.join(entries[0])}")
        return [entry for entry in entries if all(entry[key] == value for key, value in wanted.items())]

    def _load(self) -> dict[int, Episode]:
        self._edits.refresh()
        with Journal.of_run(self.folder) as journal:
            if journal.query(_TIME, self._recorded[0]) != self._last_time:  # it was put back from a backup
                self._recorded = 0, {}
            if (last := journal.last_id()) != self._recorded[0]:
                news = recorded(journal, after=self._recorded[0])
                self._recorded = last, self._recorded[1] | {episode.id: episode for episode in news}
            self._last_time = journal.query(_TIME, last)
        return self._recorded[1]

    def _find(self, number: Any, episodes: dict[int, Episode] | None = None) -> Episode:
        episodes = episodes or self._load()
        if not hasattr(number, "__index__") or operator.index(number) not in episodes:
            known = f"its ids run from 1 to {len(episodes)}" if episodes else "it has none yet"
            raise SettingsError(f"{self.folder} has no episode {number!r:.40}: {known}; nothing was changed")
        return episodes[number]

    def _end(self, episode: Episode, edit: Edit, step: int | None, mark: bool | None, marking: Any) -> End | None:
        rows = self.rows(episode.id, images=False, whole=True).rows
        usable = rows["step"][rows["flags"] & t.INTERRUPTED == 0].tolist()
        if step is None and usable:
            step = edit.end.step if edit.end else usable[-1]
        if step not in usable:
            known = (
                f"its steps that were not interrupted run from {usable[0]} to {usable[-1]}" if usable else "it has none"
            )
            raise SettingsError(f"episode {episode.id} cannot end at step {step}: {known}; nothing was changed")
        rows = rows[rows["step"] <= step]
        if mark is None and edit.end and step == edit.end.step:
            return edit.end
        if mark is None and rows["flags"][-1] & t.ENDED:
            return None
        with Journal.of_run(self.folder) as journal:
            (last,) = journal.with_images(t.Transitions(rows[-1:], {}), self.spaces()).rows
        reward = float(last["reward"]) if mark is None else marking.reward(episode.robot, last, mark)
        total = float(rows["episode_return"][-1] - rows["reward"][-1] + reward)
        success = t.success(int(rows["flags"][-1])) if mark is None else mark
        return End(
            int(step or 0),
            mark is not None,
            success,
            reward,
            total,
            len(rows),
            int(np.count_nonzero(rows["flags"] & t.OVERRIDE)),
        )


def _entry(episode: Episode, edit: Edit, suspect: str) -> dict[str, Any]:
    ending = "stopped" if episode.stopped else "truncated" if episode.cut else "terminated"
    return {
        "id": episode.id,
        "robot": episode.robot,
        "steps": episode.steps,
        "return": episode.total_reward,
        "success": episode.success,
        "discarded": episode.discarded,
        "ending": ending if episode.ended else "unfinished",
        "control": episode.player().name.lower(),
        "overridden": episode.overridden,
        "policy": episode.policy,
        "by_classifier": episode.by_classifier,
        "edited": edit != Edit(),
        "suspect": suspect,
    }
