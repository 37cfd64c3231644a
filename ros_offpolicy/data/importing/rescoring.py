"""A run's steps, scored by other settings than those that collected them. A person's marks win."""

import contextlib
from typing import Any, NamedTuple

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.classifier import Classifier
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.fingerprint import fingerprint
from ros_offpolicy.core.identity import (
    CLASSIFIED,
    CODE,
    Identity,
    describe,
    differences,
    how_to_allow,
    task_of,
    with_code,
)
from ros_offpolicy.core.outcomes import Key
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.edits import read_edited
from ros_offpolicy.data.episodes import Ledger
from ros_offpolicy.data.importing.job import Job
from ros_offpolicy.data.importing.scoring import SIGNALS, Function, Guess, Scoring, computable, functions_of, step_of
from ros_offpolicy.data.importing.target import Target
from ros_offpolicy.data.journal import Arrival, Journal
from ros_offpolicy.data.provenance import stored_tasks
from ros_offpolicy.task.scorer import Step

_BY_HAND = "compute the rewards yourself, between read_transitions and write_transitions"
_VERDICT = t.TERMINATED | t.JUDGED | t.SUCCESS | t.BY_CLASSIFIER


class Mark(NamedTuple):
    step: int
    success: bool
    reward: float


class Rules:
    """How one robot's steps were scored, and now are. Its first step shows which functions need messages."""

    def __init__(self, old: Identity, new: Identity, found: dict[str, str], target: Target, usable: bool) -> None:
        assert target.task
        self._spec, self._old_task = target.task.spec, old
        self.changed = {signal for signal in SIGNALS if any(_decides(key, signal, new) for key in found)}
        self._functions = functions_of(target.task) if usable else {}
        self.guesses = bool(getattr(self._spec.success, "classifier", None))
        self.changed |= {"success"} if self.guesses else set()
        self._old: Scoring | None = None
        self._new: Scoring | None = None

    def explain(self, step: Step, given: dict[str, Any]) -> bool:
        """Whether the old settings gave this ending. Before journal 4, a mark during an episode was stored just so."""
        if not self._old:
            # A run's folder may be a stranger's, so it gets no module imported that the settings do not name.
            modules = {name.partition(":")[0] for name in self._functions.values() if isinstance(name, str)}
            intact: dict[str, Function] = {}
            for signal in ("terminated", "success"):
                name = self._old_task.get(f"env_kwargs.{signal}.function", "")
                if name.partition(":")[0] in modules and self._old_task.get(CODE + name) in (None, fingerprint(name)):
                    with contextlib.suppress(SettingsError):  # it may have been deleted
                        intact |= computable({signal: name}, step)
            had = {signal for signal in SIGNALS for key in self._old_task if _decides(key, signal, self._old_task)}
            self._old = Scoring(intact, had)
        _, terminated, success = self._old(step, given)
        return terminated and bool(success) == bool(given["success"])

    def in_doubt(self) -> bool:
        return bool(self._old and self._old.recorded & self.changed - {"reward"})

    def score(self, step: Step, given: dict[str, Any], mark: bool | None) -> tuple[float, bool, bool | None]:
        spec, follows = self._spec, self._spec.terminated == self._spec.success
        if not self._new:
            self._new = Scoring(
                computable(self._functions, step), [signal for signal in SIGNALS if getattr(spec, signal)]
            )
            for signal in self._new.recorded & self.changed:
                if getattr(spec, signal) != "manual" and not (signal == "terminated" and follows):
                    raise _uncomputable(signal, "has changed")
        judged = False if spec.success == "manual" else given["success"]
        now = given | {"success": judged} | ({"terminated": bool(judged)} if follows else {})
        result = self._new(step, now, mark)
        for signal in ("reward", "terminated") if bool(result[2]) != bool(given["success"]) else ():
            if signal in self._new.recorded and getattr(spec, signal).function and not (signal != "reward" and follows):
                raise _uncomputable(signal, "may depend on `success`, which has changed")
        return result


class Classifying:
    """The same for an environment that is not a topic environment, whose rewards a classifier now replaces."""

    guesses = True

    def __init__(self, file: str, spaces: Spaces) -> None:
        self._scoring = Scoring({"success": Guess(file, Classifier(file, spaces))}, ())

    def explain(self, step: Step, given: dict[str, Any]) -> bool:
        return True

    def in_doubt(self) -> bool:
        return False

    def score(self, step: Step, given: dict[str, Any], mark: bool | None) -> tuple[float, bool, bool | None]:
        reward, terminated, success = self._scoring(step, given, mark)
        return reward, terminated or (given["terminated"] and not given["success"]), success


class Rescoring:
    def __init__(self, journal: Journal, job: Job, target: Target, until: int) -> None:
        self._job, self._spaces, self._rules = job, target.spaces, dict[str, Rules | Classifying]()
        self._marks: dict[Key, Mark] = {}
        self._returns: dict[Key, float] = {}
        self._over: dict[tuple[Any, int], Key] = {}
        """Each agent's latest episode that has ended by the new rules."""
        theirs, settings = journal.spaces() or target.spaces, job.settings
        # This comes after the observation that functions are given.
        wrapped = settings.encoder or "encoders" in theirs.interface
        for robot, old in stored_tasks(journal).items():
            new = with_code(task_of(settings, robot))
            found = differences(old, new, settings.same_task_despite)
            if settings.success and not target.task:
                found.pop(CLASSIFIED, None)
                self._rules[robot] = Classifying(settings.success.classifier, target.spaces)
            others = {key: text for key, text in found.items() if not any(_decides(key, name, new) for name in SIGNALS)}
            if others or (found and not target.task):
                raise SettingsError(
                    f"{journal.path.parent} is of another task: {describe(others or found)}. Only the `reward`, "
                    f"`success` and `terminated` of a topic environment can be scored anew; {_BY_HAND}. "
                    f"{how_to_allow(found, settings)}"
                )
            if found or (target.task and settings.classifier(robot)):
                self._rules[robot] = Rules(old, new, found, Target(settings, robot), not wrapped)
            if robot in self._rules:
                job.notes.add(f"scored anew, {f'since {describe(found)}' if found else 'by the classifier'}")
        if self._rules:
            self._find_marks(journal, theirs, until)

    def __call__(self, arrival: Arrival) -> list[bytes]:
        if arrival.robot not in self._rules:
            return arrival.transitions.records()
        records = []
        for row in arrival.transitions.rows:
            key, flags = (arrival.session, int(row["agent"]), int(row["episode"])), int(row["flags"])
            if flags & t.NO_STEP:
                records += [row.tobytes()] if flags & t.DISCARD else []
            elif self._over.get(key[:2]) == key:
                self._job.skipped["they follow the new end of their episode"] += 1
            else:
                records += self._step(self._rules[arrival.robot], key, row)
        return records

    def _find_marks(self, journal: Journal, spaces: Spaces, until: int) -> None:
        episodes = Ledger()
        for arrival in read_edited(journal, until):
            rules, rows = self._rules.get(arrival.robot), arrival.transitions.rows
            for row in rows[
                rows["flags"] & (t.TERMINATED | t.JUDGED | t.INTERRUPTED | t.BY_CLASSIFIER) == t.TERMINATED | t.JUDGED
            ]:
                given = _given(row)
                if rules and (row["flags"] & t.BY_PERSON or not rules.explain(step_of(row, spaces), given)):
                    key = arrival.session, int(row["agent"]), int(row["episode"])
                    self._marks[key] = Mark(int(row["step"]), given["success"], given["reward"])
            for episode, step, i in episodes.follow(arrival).amended:
                self._marks[episode.key] = Mark(step, bool(episode.success), float(rows[i]["reward"]))
        if self._marks:
            self._job.notes.add(f"{len(self._marks)} episodes keep a person's mark")
        if any(rules.in_doubt() for rules in self._rules.values()):
            self._job.doubts.add("assumed that the other endings were not marks, since the old functions cannot be run")

    def _step(self, rules: Rules | Classifying, key: Key, row: Any) -> list[bytes]:
        flags, mark = int(row["flags"]), self._marks.get(key)
        marked = mark is not None and mark.step == row["step"]
        if flags & (t.INTERRUPTED | t.TRUNCATED) != t.INTERRUPTED | t.TRUNCATED:  # else a stop, which is never scored
            step, given = step_of(row, self._spaces), _given(row)
            if mark and marked:
                reward, ended, success = rules.score(step, given | mark._asdict(), mark.success)
            else:
                reward, ended, success = rules.score(step, given, None)
                if mark and (ended or success) and bool(success) != mark.success:
                    reward, ended, success = rules.score(step, given, False)[0], False, False
            cut = t.TRUNCATED if flags & t.TERMINATED and not ended else 0  # the robot was reset there
            verdict = ended * t.TERMINATED | (success is not None) * t.JUDGED | bool(success) * t.SUCCESS
            verdict |= (rules.guesses and not mark) * t.BY_CLASSIFIER
            row["flags"], row["reward"] = flags & ~(_VERDICT | marked * t.TRUNCATED) | verdict | cut, reward
        row["episode_return"] = self._returns[key] = self._returns.get(key, 0.0) + row["reward"]
        if row["flags"] & t.ENDED:
            self._over[key[:2]] = key
            del self._returns[key]
        records = [row.tobytes()]
        if marked:  # so that the next import knows it for a mark too
            row["flags"] = t.AMENDMENT | int(row["flags"]) & (t.JUDGED | t.SUCCESS)
            records.append(row.tobytes()[: t.HEADER.size].ljust(row.nbytes, b"\0"))
        return records


def _decides(key: str, signal: str, task: Identity) -> bool:
    """Whether a difference is in a signal's settings, or in the code of its function."""
    return key.startswith((f"env_kwargs.{signal}.", f"{task.get(f'env_kwargs.{signal}.function')}@"))


def _given(row: Any) -> dict[str, Any]:
    flags = int(row["flags"])
    return {"reward": float(row["reward"]), "terminated": bool(flags & t.TERMINATED), "success": t.success(flags)}


def _uncomputable(signal: str, why: str) -> SettingsError:
    return SettingsError(
        f"env_kwargs.{signal} {why}, but the run lacks what it needs: messages, a goal's result, or the observation "
        f"before the encoder. Write it as a function of step.observation, or import a bag, or {_BY_HAND}"
    )
