"""`ros_offpolicy/Topics-v0`: a task on a live robot."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.model import validate
from ros_offpolicy.robot.placement import placement
from ros_offpolicy.ros.env.base import RosEnv
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.ros.env.controllers import Controllers
from ros_offpolicy.ros.env.driver import GuardDriver
from ros_offpolicy.ros.env.resetting import Reset
from ros_offpolicy.ros.env.sensors import late_cameras
from ros_offpolicy.ros.env.teleop import Teleop
from ros_offpolicy.task.act.actuator import Actuator
from ros_offpolicy.task.options import RosOptions, TaskOptions
from ros_offpolicy.task.scorer import Scorer, SignalSpec, Step
from ros_offpolicy.task.task import Task


class _TaskMotion:
    """It commands only through the guard, and waits only in the package's calls."""

    def __init__(self, ros: Connection, actuator: Actuator, driver: GuardDriver) -> None:
        self._ros, self._actuator, self._driver = ros, actuator, driver
        self.executed: Any = None

    def ready(self) -> None:
        self._ros.wait(self._actuator.fresh)
        self._ros.require_robot()

    def limit(self, action: Any, by_person: bool) -> Any:
        plan = self._actuator.plan(action, self._ros.previous_action, by_person, self._driver.busy())
        self._commands, self.executed = plan
        return self.executed

    def send(self, executed: Any) -> None:
        self._actuator.send(self._commands, self._driver)

    def move_to(self, action: Any) -> None:
        """One action outside an episode. Positions that have the default speed limit are ramped all the way."""
        ros, actuator, channels = self._ros, self._actuator, self._actuator.channels
        if self.executed is None:
            ros.wait_for_robot()
        ramped = channels.ramped & np.isinf(channels.max_change)
        with ros.safety.latching():
            self.send(self.limit(action, by_person=False))
        if not ramped.any():
            return
        ros.previous_action = self.executed
        left = np.abs(np.clip(action, actuator.space.low, actuator.space.high) - self.executed)
        for _ in range(math.ceil((left / channels.usual_change)[ramped].max())):
            ros.wait_until(ros.time.now() + 1 / ros.options.rate)
            with ros.safety.latching():
                ros.previous_action = self.limit(action, by_person=False)
            actuator.send([command for command in self._commands if command.entry.channels.ramped.any()], self._driver)


class TopicEnv(RosEnv):
    def __init__(self, **options: Any) -> None:
        place = placement.get()
        self._task = task = Task(validate(TaskOptions, options, "env_kwargs"), checking=bool(place and place.checking))
        task.actuator.require_ramps()
        self.observation_space, self.action_space = task.observation_space, task.action_space
        super().__init__(**{key: value for key, value in options.items() if key in RosOptions.model_fields})
        self.offpolicy_angles = task.observer.angles
        """Of each lidar's bins. Whoever runs the environment puts those of training here."""
        self.offpolicy_interface, self.offpolicy_encoders = task.interface, task.observer.encoders()
        self.offpolicy_actuator = task.actuator
        """Whoever runs a policy gives it that policy's speed, and explores by its channels."""
        self._seen: tuple[Any, dict[str, Any]] = (None, {})
        self._before = self._seen
        self._scored: list[tuple[Step, float]] = []
        """The episode's last step that was stored, and its reward, once there is one."""
        self._ticks = 0.0
        self._teleop: Teleop | None = None
        self._reset: Reset | None = None
        self._scorer: Scorer | None = None
        self._driver = GuardDriver(self._ros)
        self._motion: _TaskMotion = _TaskMotion(self._ros, task.actuator, self._driver)
        try:
            self._connect()
        except BaseException:
            self.close()
            raise

    @property
    def offpolicy_classifier(self) -> Any:
        return self._scorer.classifier if self._scorer else None

    def offpolicy_frames(self) -> dict[str, np.ndarray]:
        """Each camera's newest, on any thread."""
        observer = self._task.observer
        frames = {key: own.frame(observer.sensors[own.source].latest) for key, own in observer.cameras().items()}
        return {key: np.broadcast_to(frame, (*frame.shape[:2], 3)) for key, frame in frames.items()}

    def offpolicy_cameras(self) -> dict[str, Callable[[int, int], np.ndarray]]:
        """The frames of the latest observation, at any height and width and on any thread."""
        cameras, messages = self._task.observer.cameras().items(), self._seen[1]
        return {key: partial(own.frame_at, messages[own.source]) for key, own in cameras if own.source in messages}

    def act(self, action: np.ndarray) -> None:
        """For a reset function. A step sends its action by itself."""
        self._motion.move_to(action)

    def stop(self) -> None:
        self._driver.halt()
        self._task.actuator.note_stop()
        if self._teleop and self._teleop.leader:
            self._teleop.leader.note_stop()

    def resting_action(self) -> Any:
        return self._task.actuator.rest()

    def observe(self) -> Any:
        observation, messages = self._task.observe(self._motion.executed)
        events = self._scorer.take_events() if self._scorer else {}
        self._before, self._seen = self._seen, (observation, messages | events)
        return observation

    def score(self, observation: Any, action: Any, duration: float) -> tuple[float, bool, dict[str, Any]]:
        assert self._scorer
        marks = self._safety.marks
        step = Step(
            observation, self._before[0], self._seen[1], self._before[1], action, duration, *self._driver.ending
        )
        # A step in which nothing was done stays out of replay, so a mark or a success's pay goes to the one before.
        first, self._ticks = not self._ticks, self._ticks + duration
        mark = None if self._idle else marks.take(self._ticks / self.rate)
        reward, terminated, success = self._scorer(step, mark)
        if not self._idle:
            self._scored[:] = [(step, reward)]
        elif (mark := marks.pending) is not None:
            terminated, success = True, mark
        elif success and terminated:
            self._scored[:], marks.pending, reward = [(step, 0.0)], True, 0.0
        elif not self._scored:
            marks.note_idle()
        info: dict[str, Any] = {"outcome": step.outcome} if step.outcome else {}
        info |= {"trivial": True} if mark and not self._scored else {}
        info |= {"by_classifier": True} if self._scorer.guesses and mark is None else {}
        info |= {"by_person": True} if mark is not None else {}
        if first and success and terminated and mark is None and self._scorer.held_before(step, self.resting_action()):
            info["trivial"] = True
        return reward, terminated, info | ({} if success is None else {"is_success": success})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._safety.marks.end_episode()
        self._motion.executed = None
        result = super().reset(seed=seed, options=options)
        if self._scorer:
            self._scorer.forget()
            self._scored, self._ticks = [], 0.0
            self._safety.marks.begin_episode(partial(self._rescore, self._scored))
        return result

    def start_episode(self) -> None:
        self._motion.executed = None
        if self._reset:
            self._reset(self)
        if self._scorer:
            self._scorer.forget()

    def human_action(self) -> Any:
        return self._teleop and self._teleop.action()

    def _rescore(self, scored: list[tuple[Step, float]], success: bool) -> float:
        """What a late mark adds to the last step's reward."""
        assert self._scorer
        step, before = scored[0]
        scored[0] = step, self._scorer.reward(dataclasses.replace(step, success=success))
        return scored[0][1] - before

    def _connect(self) -> None:
        task, spec, ros = self._task, self._task.spec, self._ros
        task.observer.connect(ros)
        for entry in task.actuator.entries:
            self._driver.claim(entry)
        ros.absent, ros.task = self._driver.absent, task
        ros.controllers = Controllers(ros, task, self._driver)
        ros.wiring.advisers.append(lambda: [] if ros.dry_run else task.actuator.advice())
        ros.wiring.advisers.append(lambda: late_cameras(ros.sensors, spec.rate, self._place.history))
        if spec.teleop:
            self._teleop = ros.teleop = Teleop(ros, spec.teleop, task.actuator, self._place)
            self._safety.leader = self._teleop.leader
        elif self._place.demonstrating:
            raise SettingsError("a demonstrator needs `teleop` in its env_kwargs")
        if not self._place.scored:
            return
        if self._place.attempts:
            if not spec.success:
                raise SettingsError("attempts need a `success` in env_kwargs, which may be `manual`")
            self._reset = Reset(ros, task, self._driver, only_home=True) if task.homing else None
            self._scorer = Scorer(
                spec if self._place.recording else spec.model_copy(update={"reward": None}), task.observer, ros
            )
            return
        if self._place.deploying:
            endings = [given for given in (spec.success, spec.terminated) if isinstance(given, SignalSpec)]
            if not endings:
                raise SettingsError(
                    "stop_when_done needs a `terminated`, or a `success` that is not manual, in env_kwargs"
                )
            topics = [ros.node.resolve_topic_name(given.topic) for given in endings if given.topic]
            ros.wiring.advisers.append(
                lambda: ros.wiring.unpublished(topics, "so stop_when_done cannot stop the robot")
            )
            self._scorer = Scorer(spec.model_copy(update={"reward": None}), task.observer, ros)
            return
        self._reset = Reset(ros, task, self._driver) if spec.reset else None
        if not (spec.reward or spec.success):
            raise SettingsError(
                "training needs a `reward` in env_kwargs, {topic: NAME} or {function: module:name}; or a `success`"
            )
        self._scorer = Scorer(spec, task.observer, ros)
