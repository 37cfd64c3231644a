"""`reward`, `terminated`, `success` and `signals`: what a step was worth."""

import contextlib
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, model_validator

from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.model import Model
from ros_offpolicy.core.truth import truth
from ros_offpolicy.task import fields
from ros_offpolicy.task.calls import timed
from ros_offpolicy.task.observe.observer import Observer, Source

if TYPE_CHECKING:
    from ros_offpolicy.task.options import TaskOptions


@dataclasses.dataclass(frozen=True)
class Step:
    """What a `function` of `reward`, `terminated` or `success` is given. Messages are keyed by topic, as written."""

    observation: Any
    previous_observation: Any
    messages: dict[str, Any]
    previous_messages: dict[str, Any]
    action: np.ndarray
    duration: float
    outcome: str | None
    result: Any
    success: bool | None = None
    """A person's mark, else the value of `success`."""


class SignalSpec(Model):
    topic: str | None = Field(None, description="A topic that holds the value.")
    type: str | None = Field(None, description="Its type. By default Float64 for `reward`, else Bool.")
    field: str = Field("data", description="The dotted path of the value.")
    function: str | None = Field(
        None, description="In place of `topic`: `module:function`, from the step to the value."
    )
    classifier: str | None = Field(
        None, description="In place of those, for `success`: a file that `ros-offpolicy classifier` made."
    )

    @model_validator(mode="after")
    def _one_source(self) -> "SignalSpec":
        if sum(source is not None for source in (self.topic, self.function, self.classifier)) != 1:
            raise ValueError("give either `topic` or `function`; or for `success`, a `classifier`")
        return self


class MessageSpec(Model):
    topic: str = Field(description="Its newest message is in `step.messages`. The policy does not see it.")
    type: str = Field(description="The message type.")
    event: bool = Field(False, description="It may stay silent, and is None in a step in which it did.")
    latched: bool = Field(False, description="It is published rarely, and the last message is kept.")


class Scorer:
    def __init__(self, spec: "TaskOptions", observer: Observer, source: Source) -> None:
        self._source, self._observer = source, observer
        self.guesses = bool(getattr(spec.success, "classifier", None))
        """Whether a classifier says what a success is."""
        self.classifier: Any = None
        self._true: set[str] = set()
        self._true_before, self._on_a_topic = False, bool(getattr(spec.success, "topic", None))
        self._heard: dict[str, Any] = {}
        self._events = [signal.topic for signal in spec.signals if signal.event]
        given = {name: getattr(spec, name) for name in ("reward", "terminated", "success")}
        self._values = {name: self._signal(name, block) for name, block in given.items() if block}
        for signal in spec.signals:
            kind = fields.interface_type(signal.type)
            if signal.event:
                source.listen(signal.topic, kind, partial(self._hear, signal.topic))
            else:
                observer.watch(source, signal.topic, kind, signal.latched)

    def forget(self) -> None:
        self._true_before = "success" in self._true
        self._true.clear()
        self._heard.clear()

    def take_events(self) -> dict[str, Any]:
        return {topic: self._heard.pop(topic, None) for topic in self._events}

    def __call__(self, step: Step, mark: bool | None) -> tuple[float, bool, bool | None]:
        """The reward, whether the episode has terminated, and whether it succeeded. `mark` is a person's."""
        found = self._values["success"](step) if "success" in self._values else None
        step = dataclasses.replace(step, success=found if mark is None else mark)
        reward = self.reward(step)
        terminated = "terminated" in self._values and self._values["terminated"](step)
        paid_for_success = bool(step.success) and "reward" not in self._values  # which must happen only once
        return reward, terminated or paid_for_success or mark is not None, step.success

    def held_before(self, step: Step, rest: Any) -> bool:
        """Whether success held before an episode's first step. `rest` is the action of a robot that does nothing."""
        if self._on_a_topic:
            return self._true_before
        before, messages = step.previous_observation, step.previous_messages
        with contextlib.suppress(Exception):  # a function may need a goal's result
            return bool(self._values["success"](Step(before, before, messages, messages, rest, 1.0, None, None)))
        return False

    def would_end(self, step: Step) -> bool:
        """Without using up what has happened."""
        happened = set(self._true)
        terminated = self(step, None)[1]
        self._true |= happened
        return terminated

    def reward(self, step: Step) -> float:
        return float(self._values["reward"](step) if "reward" in self._values else bool(step.success))

    def _signal(self, name: str, spec: Any) -> Callable[[Step], Any]:
        if callable(spec):  # an import gives what was recorded
            return spec
        if spec == "manual":
            return lambda step: False
        if spec.classifier:
            self.classifier = classifier = self._observer.classifier(spec.classifier)
            return lambda step: classifier(step.observation)
        if spec.topic is None:
            function = timed(resolve(spec.function, f"{name}.function"))
            return function if name == "reward" else lambda step: truth(function(step), f"{name}: {spec.function}")
        kind = fields.interface_type(spec.type or ("std_msgs/Float64" if name == "reward" else "std_msgs/Bool"))
        if name == "reward":
            self._observer.watch(self._source, spec.topic, kind)
            return lambda step: fields.read(step.messages[spec.topic], spec.field)

        # These may be published only when they happen, so one true since the last step is enough.
        def note(message: Any) -> None:
            if truth(fields.read(message, spec.field), f"{name}: the topic {spec.topic}"):
                self._true.add(name)

        def take(step: Step) -> bool:
            if happened := name in self._true:
                self._true.discard(name)
            return happened

        self._source.listen(spec.topic, kind, note)
        return take

    def _hear(self, topic: str, message: Any) -> None:
        """A bumper that is let go within the step has still been hit."""
        if getattr(self._heard.get(topic), "data", None) is not True:
            self._heard[topic] = message
