"""Scoring steps whose messages are gone, through the task's own Scorer."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NoReturn

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.truth import truth
from ros_offpolicy.task.options import TaskOptions
from ros_offpolicy.task.scorer import Scorer, Step

SIGNALS = ("reward", "terminated", "success")


class _NeedsMessages(BaseException):
    """No `except Exception` in a user's function may turn this into a reward."""


class _NoMessages(Mapping[str, Any]):
    def __getitem__(self, *_: Any) -> NoReturn:
        raise _NeedsMessages

    __iter__ = __len__ = __getitem__


def bare_step(before: Any, after: Any, action: Any, duration: float) -> Step:
    messages: Any = _NoMessages()
    return Step(after, before, messages, messages, action, duration, None, None)


def functions_of(spec: TaskOptions) -> dict[str, str]:
    """By signal. Where a step is a planner's goal, they may read its result, which is not recorded either."""
    named = {signal: getattr(getattr(spec, signal), "function", None) for signal in SIGNALS}
    return {} if getattr(spec.action, "server", None) else {signal: name for signal, name in named.items() if name}


def computable(functions: Mapping[str, str], step: Step) -> dict[str, str]:
    """Those that score this step without its messages."""
    found = {}
    for signal, name in functions.items():
        try:
            resolve(name, f"{signal}.function")(step)
        except _NeedsMessages:
            continue
        found[signal] = name
    return found


class Scoring:
    """Each signal is computed by a function, or taken as it was `recorded`, or else not there."""

    def __init__(self, functions: Mapping[str, str], recorded: Collection[str]) -> None:
        self.functions, self.recorded = functions, set(recorded) - set(functions)
        self._given: Mapping[str, Any] = {}
        signals: dict[str, Any] = {signal: partial(self._take, signal) for signal in self.recorded}
        for signal, name in functions.items():
            signals[signal] = partial(_compute, signal, name, resolve(name, f"{signal}.function"))
        unused: Any = None  # only signals on topics need an observer and a source
        self._scorer = Scorer(TaskOptions.model_construct(**signals), unused, unused)

    def __call__(
        self, step: Step, given: Mapping[str, Any], mark: bool | None = None
    ) -> tuple[float, bool, bool | None]:
        self._given = given
        return self._scorer(step, mark)

    def _take(self, signal: str, step: Step) -> Any:
        return self._given[signal]


def _compute(signal: str, name: str, function: Callable[[Step], Any], step: Step) -> Any:
    try:
        value = function(step)
    except _NeedsMessages:
        raise SettingsError(
            f"{signal}: {name} reads step.messages in some steps, but only a bag holds messages; "
            "compute it from step.observation, or import a bag"
        ) from None
    return value if signal == "reward" else truth(value, f"{signal}: {name}")
