"""Scoring steps whose messages are gone, through the task's own Scorer."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NoReturn

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.truth import truth
from ros_offpolicy.task.options import TaskOptions
from ros_offpolicy.task.scorer import Scorer, Step
from ros_offpolicy.task.task import Task

SIGNALS = ("reward", "terminated", "success")
Function = str | Callable[[Step], Any]
"""A user's, by its name, or a classifier."""


class _NeedsMessages(BaseException):
    """No `except Exception` in a user's function may turn this into a reward."""


class _NoMessages(Mapping[str, Any]):
    def __getitem__(self, *_: Any) -> NoReturn:
        raise _NeedsMessages

    __iter__ = __len__ = __getitem__


def bare_step(before: Any, after: Any, action: Any, duration: float) -> Step:
    messages: Any = _NoMessages()
    return Step(after, before, messages, messages, action, duration, None, None)


def step_of(row: Any, spaces: Spaces) -> Step:
    """Of a stored record."""
    sides = [{key: row[side][key].copy() for key in spaces.inputs} for side in ("observation", "next_observation")]
    before, after = sides if spaces.keyed else [side["observation"] for side in sides]
    return bare_step(before, after, row["action"].copy(), float(row["duration"]))


class Guess:
    """A classifier as a function of a step."""

    def __init__(self, file: str, classifier: Callable[[Any], bool]) -> None:
        self.file, self._classifier = file, classifier

    def __call__(self, step: Step) -> bool:
        return self._classifier(step.observation)


def functions_of(task: Task) -> dict[str, Function]:
    """By signal. Where a step is a planner's goal, a user's may read its result, which is not recorded either."""
    named = {signal: getattr(getattr(task.spec, signal), "function", None) for signal in SIGNALS}
    found = {} if getattr(task.spec.action, "server", None) else {key: name for key, name in named.items() if name}
    file = getattr(task.spec.success, "classifier", None)
    return found | ({"success": Guess(file, task.observer.classifier(file))} if file else {})


def computable(functions: Mapping[str, Function], step: Step) -> dict[str, Function]:
    """Those that score this step without its messages."""
    found = {}
    for signal, name in functions.items():
        try:
            _resolved(signal, name)(step)
        except _NeedsMessages:
            continue
        found[signal] = name
    return found


def _resolved(signal: str, function: Function) -> Callable[[Step], Any]:
    return resolve(function, f"{signal}.function") if isinstance(function, str) else function


class Scoring:
    """Each signal is computed by a function, or taken as it was `recorded`, or else not there."""

    def __init__(self, functions: Mapping[str, Function], recorded: Collection[str]) -> None:
        self.functions, self.recorded = functions, set(recorded) - set(functions)
        self._given: Mapping[str, Any] = {}
        signals: dict[str, Any] = {signal: partial(self._take, signal) for signal in self.recorded}
        for signal, name in functions.items():
            signals[signal] = partial(_compute, signal, name, _resolved(signal, name))
        unused: Any = None  # only signals on topics need an observer and a source
        self._scorer = Scorer(TaskOptions.model_construct(**signals), unused, unused)

    def __call__(
        self, step: Step, given: Mapping[str, Any], mark: bool | None = None
    ) -> tuple[float, bool, bool | None]:
        self._given = given
        return self._scorer(step, mark)

    def _take(self, signal: str, step: Step) -> Any:
        return self._given[signal]


def _compute(signal: str, name: Function, function: Callable[[Step], Any], step: Step) -> Any:
    try:
        value = function(step)
    except _NeedsMessages:
        raise SettingsError(
            f"{signal}: {name} reads step.messages in some steps, but only a bag holds messages; "
            "compute it from step.observation, or import a bag"
        ) from None
    return value if signal == "reward" else truth(value, f"{signal}: {name}")
