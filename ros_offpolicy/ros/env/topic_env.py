"""`ros_offpolicy/Topics-v0`: a robot described in YAML."""

import dataclasses
from typing import Any

import numpy as np
from pydantic import Field, field_validator, model_validator

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.model import validate
from ros_offpolicy.ros.env.base import RosEnv
from ros_offpolicy.ros.env.connection import Silence
from ros_offpolicy.ros.env.gamepad import Gamepad
from ros_offpolicy.ros.env.resetting import Reset, ResetSpec
from ros_offpolicy.ros.env.teleop import Teleop, TeleopSpec
from ros_offpolicy.task.options import RosOptions
from ros_offpolicy.task.scorer import Scorer, Step
from ros_offpolicy.task.task import Task, TaskOptions


class TopicOptions(TaskOptions):
    reset: ResetSpec | None = Field(None, description="`manual`, or the keys below. Left out, episodes just follow on.")
    teleop: TeleopSpec | None = Field(None, description="Human override.")

    @field_validator("reset", mode="before")
    @classmethod
    def _manual(cls, value: Any) -> Any:
        return {} if value == "manual" else value

    @model_validator(mode="after")
    def _steerable(self) -> "TopicOptions":
        if getattr(self.action, "server", None) and self.teleop and (self.teleop.axes or not self.teleop.joy):
            raise ValueError("teleop needs an action that is a `topic`, since a step waits for its goal")
        return self


class TopicEnv(RosEnv):
    def __init__(self, **options: Any) -> None:
        self._spec = spec = validate(TopicOptions, options, "env_kwargs")
        self._task = task = Task(spec)
        self._observer, self._actuators = task.observer, task.actuators
        self._cuts = np.cumsum([actuator.space.shape[0] for actuator in self._actuators])[:-1]
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self._reset = spec.reset and Reset(
            spec.reset, self._actuators, np.array(spec.max_action_change or np.inf) * spec.rate
        )
        super().__init__(**{key: value for key, value in options.items() if key in RosOptions.model_fields})
        self.offpolicy_angles = self._observer.angles
        """Of each lidar's bins. Whoever runs the environment puts those of training here."""
        self.offpolicy_interface, self.offpolicy_encoders = task.interface, self._observer.encoders()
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
        return self._task.resting_action()

    def observe(self) -> Any:
        observation, messages = self._observer(lambda: self._task.previous_action(self._executed))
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
        self._scorer = Scorer(ros, self._observer, spec.scoring(), spec.signals)
