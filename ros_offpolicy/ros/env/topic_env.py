"""`ros_offpolicy/Topics-v0`: a robot described in YAML."""

import dataclasses
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field, field_validator, model_validator

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.model import validate
from ros_offpolicy.ros.env.actuator import Actuator
from ros_offpolicy.ros.env.base import RosEnv
from ros_offpolicy.ros.env.commands import ActionSpec
from ros_offpolicy.ros.env.connection import Silence
from ros_offpolicy.ros.env.gamepad import Gamepad
from ros_offpolicy.ros.env.observations import ObservationSpec
from ros_offpolicy.ros.env.observing import Observer
from ros_offpolicy.ros.env.options import RosOptions
from ros_offpolicy.ros.env.resetting import Reset, ResetSpec
from ros_offpolicy.ros.env.scoring import MessageSpec, Scorer, SignalSpec, Step
from ros_offpolicy.ros.env.teleop import Teleop, TeleopSpec


class TopicOptions(RosOptions):
    observations: list[ObservationSpec] = Field(min_length=1, description="What the policy sees, in order.")
    action: Any = Field(description="What it commands: one entry, or a list whose numbers follow each other.")
    reward: SignalSpec | None = Field(None, description="For training. Without it, `success` pays 1.")
    terminated: SignalSpec | None = Field(None, description="When an episode is over for good.")
    success: SignalSpec | Literal["manual"] | None = Field(
        None, description="Whether an episode succeeded. With `manual`, only a person says so."
    )
    signals: list[MessageSpec] = Field(default_factory=list, description="More topics for the functions of a step.")
    reset: ResetSpec | None = Field(None, description="`manual`, or the keys below. Left out, episodes just follow on.")
    teleop: TeleopSpec | None = Field(None, description="Human override.")

    @field_validator("reset", mode="before")
    @classmethod
    def _manual(cls, value: Any) -> Any:
        return {} if value == "manual" else value

    @model_validator(mode="after")
    def _entries(self) -> "TopicOptions":
        if isinstance(self.action, list) and self.action:
            self.action = [validate(ActionSpec, entry, f"env_kwargs.action.{i}") for i, entry in enumerate(self.action)]
            if len({entry.topic or entry.server for entry in self.action}) < len(self.action):
                raise ValueError("action: two entries command the same topic; join their fields in one")
            return self
        self.action = validate(ActionSpec, self.action, "env_kwargs.action")
        if self.action.server and self.teleop and (self.teleop.axes or not self.teleop.joy):
            raise ValueError("teleop needs an action that is a `topic`, since a step waits for its goal")
        return self


class TopicEnv(RosEnv):
    def __init__(self, **options: Any) -> None:
        self._spec = spec = validate(TopicOptions, options, "env_kwargs")
        self._observer = Observer(spec.observations)
        self._actuators = actuators = _make_actuators(spec, self._observer)
        self._cuts = np.cumsum([actuator.space.shape[0] for actuator in actuators])[:-1]
        low, high = (np.concatenate([getattr(own.space, side) for own in actuators]) for side in ("low", "high"))
        self.action_space = spaces.Box(low, high)
        self.observation_space = self._observer.space(self.action_space)
        if np.size(spec.max_action_change or 0) not in (1, len(low)):
            raise SettingsError(f"max_action_change must be one number or {len(low)}")
        self._reset = spec.reset and Reset(
            spec.reset, actuators, np.array(spec.max_action_change or np.inf) * spec.rate
        )
        super().__init__(**{key: value for key, value in options.items() if key in RosOptions.model_fields})
        self.offpolicy_angles = self._observer.angles
        """Of each lidar's bins. Whoever runs the environment puts those of training here."""
        self.offpolicy_interface |= {
            "observations": self._observer.labels(),
            "actions": [
                f"{own.spec.name or own.name.lstrip('/')}:{label}" if len(actuators) > 1 else label
                for own in actuators
                for label in own.labels
            ],
        }
        self._seen: tuple[Any, dict[str, Any]] = (None, {})
        self._before = self._seen
        self._executed: Any = None
        self._scored: tuple[Step, float] | None = None
        self._teleop: Teleop | Gamepad | None = None
        self._scorer: Scorer | None = None
        try:
            self._connect()
        except BaseException:
            self.close()
            raise

    def act(self, action: np.ndarray) -> None:
        if action is not self._executed:  # given by hand, so it has passed no limit yet
            self._limited(action)
        for actuator in self._actuators:
            actuator.send()

    def stop(self) -> None:
        self._ros.halt()  # each command takes its stop along

    def resting_action(self) -> Any:
        rests = [(own.rest(), (own.space.low + own.space.high) / 2) for own in self._actuators]
        return np.concatenate([middle if rest is None else rest for rest, middle in rests]).astype(np.float32)

    def observe(self) -> Any:
        observation, messages = self._observer(self._previous_action)
        self._before, self._seen = (
            self._seen,
            (observation, messages | (self._scorer.take_events() if self._scorer else {})),
        )
        return observation

    def score(self, observation: Any, action: Any, duration: float) -> tuple[float, bool, dict[str, Any]]:
        assert self._scorer
        goals, marks = self._actuators[0].goals, self._safety.marks
        ending = goals.ending if goals else (None, None)
        step = Step(observation, self._before[0], self._seen[1], self._before[1], action, duration, *ending)
        # A step in which nothing was done stays out of replay, so the mark goes on to the one before it.
        reward, terminated, success = self._scorer(step, None if self._idle else marks.take())
        if not self._idle:
            self._scored = step, reward
        elif (mark := marks.pending) is not None:
            terminated, success = True, mark
        info: dict[str, Any] = {"outcome": step.outcome} if step.outcome else {}
        return reward, terminated, info | ({} if success is None else {"is_success": success})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._safety.marks.end_episode()
        self._executed = None
        if self._teleop:
            self._teleop.forget()
        result = super().reset(seed=seed, options=options)
        if self._scorer:
            self._scorer.forget()
            self._safety.marks.begin_episode(self._rescore)
            self._scored = None
        return result

    def start_episode(self) -> None:
        if self._reset:
            self._reset(self)
        if self._teleop:
            self._teleop.forget()

    def human_action(self) -> Any:
        return self._teleop and self._teleop.action()

    def _previous_action(self) -> np.ndarray:
        action = self.resting_action() if self._executed is None else self._executed
        return np.clip(action, self.action_space.low, self.action_space.high)  # type: ignore[attr-defined]

    def _rescore(self, success: bool) -> float:
        """What a late mark adds to the last step's reward."""
        assert self._scorer and self._scored
        step, before = self._scored
        self._scored = step, self._scorer.reward(dataclasses.replace(step, success=success))
        return self._scored[1] - before

    def _decide_and_act(self, action: Any, info: dict[str, Any]) -> Any:
        self._ros.wait(lambda: all(actuator.fresh() for actuator in self._actuators))
        if absent := self._absent_server():
            raise Silence(f"the absence of {absent}")
        return super()._decide_and_act(action, info)

    def _wait_for_sensors(self) -> None:
        self._wait_naming(self._absent_server)
        super()._wait_for_sensors()

    def _absent_server(self) -> str:
        return next(filter(None, (own.goals.absent() for own in self._actuators if own.goals)), "")

    def _limit(self, action: Any) -> Any:
        def parts(values: Any) -> Any:
            if values is None:
                return [None] * len(self._actuators)
            return np.split(np.broadcast_to(values, self.action_space.shape or ()), self._cuts)

        each = map(
            parts,
            (
                np.reshape(action, self.action_space.shape or ()),
                self._ros.previous_action,
                self._spec.max_action_change,
            ),
        )
        self._executed = np.concatenate(
            [own.prepare(*given) for own, *given in zip(self._actuators, *each, strict=True)]
        )
        return self._executed

    def _run_act(self, action: Any) -> None:
        self.act(action)  # it commands only through the guard, and waits only in the package's calls

    def _connect(self) -> None:
        spec, ros = self._spec, self._ros
        self._observer.connect(ros)
        for actuator in self._actuators:
            actuator.connect(ros)
        if spec.teleop:
            self._teleop = (Gamepad if spec.teleop.joy else Teleop)(ros, spec.teleop, self._actuators)
            ros.advisers.append(self._teleop.warnings)
        elif self._place.demonstrating:
            raise SettingsError("a demonstrator needs `teleop` in its env_kwargs")
        if self._place.deploying:
            return
        if self._reset:
            self._reset.connect(ros)
        if not (spec.reward or spec.success):
            raise SettingsError(
                "training needs a `reward` in env_kwargs, {topic: NAME} or {function: module:name}; or a `success`"
            )
        given = {name: getattr(spec, name) for name in ("reward", "terminated", "success")}
        self._scorer = Scorer(ros, self._observer, given, spec.signals)


def _make_actuators(spec: TopicOptions, observer: Observer) -> list[Actuator]:
    listed, actuators = isinstance(spec.action, list), []
    for i, entry in enumerate(spec.action if listed else [spec.action]):
        try:
            own = Actuator(entry, 1 / spec.rate, observer, listed)
            gripper = len(own.labels) == 1 and (listed or own.stop == "last")
            unplaced = entry.topic and own.stop in ("hold", "last") and not (own.placed or gripper)
            if spec.max_action_change and unplaced:
                raise SettingsError(
                    "max_action_change must know where the joints are before the first command: "
                    "give `joints`, observe a JointState with those joints, and use `stop: hold`"
                )
        except SettingsError as error:
            where = f"action{f'.{i}' * listed} ({entry.topic or entry.server})"
            raise SettingsError(f"{where}: {str(error).removeprefix('action: ')}") from error
        actuators.append(own)
    return actuators
