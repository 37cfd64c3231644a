"""`ros_offpolicy/Topics-v0`: a robot described in YAML."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import Field, field_validator, model_validator

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.model import Model, validate
from ros_offpolicy.ros import fields
from ros_offpolicy.ros.env.base import RosEnv
from ros_offpolicy.ros.env.commands import ActionSpec, Writer
from ros_offpolicy.ros.env.observations import ObservationSpec, Reader
from ros_offpolicy.ros.env.options import RosOptions
from ros_offpolicy.ros.env.resetting import Reset, ResetSpec
from ros_offpolicy.ros.env.subscriber import Subscriber
from ros_offpolicy.ros.env.teleop import Teleop, TeleopSpec
from ros_offpolicy.ros.guard.outlets import Hold

_REFUSED_GOALS = 10


@dataclass(frozen=True)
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


class SignalSpec(Model):
    topic: str | None = Field(None, description="A topic that holds the value.")
    type: str | None = Field(None, description="Its type. By default Float64 for `reward`, else Bool.")
    field: str = Field("data", description="The dotted path of the value.")
    function: str | None = Field(
        None, description="In place of `topic`: `module:function`, from the step to the value."
    )

    @model_validator(mode="after")
    def _one_source(self) -> "SignalSpec":
        if (self.topic is None) == (self.function is None):
            raise ValueError("give either `topic` or `function`")
        return self


class TopicOptions(RosOptions):
    observations: list[ObservationSpec] = Field(min_length=1, description="What the policy sees, in order.")
    action: ActionSpec = Field(description="What it commands.")
    reward: SignalSpec | None = Field(None, description="Needed for training only.")
    terminated: SignalSpec | None = Field(None, description="When an episode is over for good.")
    success: SignalSpec | None = Field(None, description="Whether an episode succeeded, for success rates.")
    reset: ResetSpec | None = Field(
        None, description="`{service: NAME}` or `manual`. Left out, episodes just follow on."
    )
    teleop: TeleopSpec | None = Field(None, description="Human override.")

    @field_validator("reset", mode="before")
    @classmethod
    def _manual(cls, value: Any) -> Any:
        return {} if value == "manual" else value

    @model_validator(mode="after")
    def _one_target(self) -> "TopicOptions":
        if (self.action.topic is None) == (self.action.server is None):
            raise ValueError("action: give either `topic` or `server`")
        if self.action.server and (self.teleop or self.action.stop):
            raise ValueError("teleop and action.stop need an action that is a `topic`; a stop cancels a goal")
        return self


class TopicEnv(RosEnv):
    def __init__(self, **options: Any) -> None:
        self._spec = spec = validate(TopicOptions, options, "env_kwargs")
        self.offpolicy_angles: dict[str, list[float]] = {}
        """Of each lidar's bins. Whoever runs the environment puts those of training here."""
        self._readers = [Reader(entry, self.offpolicy_angles) for entry in spec.observations]
        self._kind = fields.interface_type(spec.action.type, "action" if spec.action.server else "msg")
        self._writer = Writer(spec.action, 1 / spec.rate, self._kind.Goal if spec.action.server else self._kind)
        self._stop = None if spec.action.server else self._writer.stop_command()
        self.action_space = self._writer.space
        self.observation_space = self._join([reader.space for reader in self._readers], _join_spaces, spaces.Dict)
        self._check_options()
        super().__init__(**{key: value for key, value in options.items() if key in RosOptions.model_fields})
        self.offpolicy_interface |= {
            "observations": [label for reader in self._readers for label in reader.labels()],
            "actions": self._writer.labels,
        }
        self._sensors: dict[str, Any] = {}
        self._signals: dict[str, Any] = {}
        self._events: dict[str, bool] = {}
        self._seen: tuple[Any, dict[str, Any]] = (None, {})
        self._before = self._seen
        self._commanded: Any = None
        self._ending: tuple[str | None, Any] = (None, None)
        self._teleop: Teleop | None = None
        self._reset: Reset | None = None
        self._refused_goals = 0
        try:
            self._connect()
        except BaseException:
            self.close()
            raise

    def act(self, action: np.ndarray) -> None:
        spec, message = self._spec.action, self._writer.message(action, self._ros.time.stamp())
        if spec.server:
            self._ending = self.send_goal(spec.server, self._kind, message, spec.timeout)
            self._refused_goals = self._refused_goals + 1 if self._ending[0] in ("rejected", "aborted") else 0
        else:
            with self._safety.lock:  # so that `hold` never holds an action that was not sent
                self._publish(message)
                self._commanded = action

    def stop(self) -> None:
        self._ros.halt()  # each command takes its stop along

    def resting_action(self) -> Any:
        if self._stop != "hold":
            return np.array(self._stop if isinstance(self._stop, list) else [0] * len(self._writer.labels), np.float32)
        return self._positions(math.inf)

    def observe(self) -> Any:
        messages = {topic: sensor.latest for topic, sensor in self._sensors.items()}
        observation = self._join(
            [reader(messages[reader.spec.topic]) for reader in self._readers], np.concatenate, dict
        )
        self._before, self._seen = self._seen, (observation, messages)
        return observation

    def score(self, observation: Any, action: Any, duration: float) -> tuple[float, bool, dict[str, Any]]:
        step = Step(observation, self._before[0], self._seen[1], self._before[1], action, duration, *self._ending)
        values = {name: signal(step) for name, signal in self._signals.items()}
        info: dict[str, Any] = {"outcome": step.outcome} if step.outcome else {}
        if "success" in values:
            info["is_success"] = bool(values["success"])
        return float(values["reward"]), bool(values.get("terminated")), info

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._teleop:
            self._teleop.forget()
        result = super().reset(seed=seed, options=options)
        self._events.clear()
        return result

    def start_episode(self) -> None:
        if self._reset:
            self._reset()
        elif self._spec.reset:
            self.wait_for_manual_reset()
        if self._teleop:
            self._teleop.forget()

    def human_action(self) -> Any:
        return self._teleop and self._teleop.action()

    def _run_act(self, action: Any) -> None:
        self.act(action)  # it commands only through the guard, and waits only in the package's calls

    def _resting_joints(self) -> list[str] | None:
        return [f"the joint '{joint}'" for joint in self._spec.action.joints or ()] if self._stop == "hold" else None

    def _positions(self, max_age: float) -> np.ndarray:
        """Of the commanded joints; NaN where they are not known."""
        positions: dict[str, float] = {}
        for sensor in self._sensors.values():
            if sensor.joints and sensor.latest and sensor.age() <= max_age:
                positions.update(zip(sensor.latest.name, sensor.latest.position, strict=False))
        return np.array([positions.get(joint, math.nan) for joint in self._spec.action.joints or [""]], np.float32)

    def _stop_message(self) -> Any:
        action = self._positions(2 / self.rate) if self._stop == "hold" else self.resting_action()
        return self._writer.message(action if np.isfinite(action).all() else self._commanded, None, stopping=True)

    def _goal_advice(self) -> list[str]:
        """Nav2 rejects every goal while it is inactive, and aborts those that it cannot place on its map."""
        server, (outcome, result), found = self._spec.action.server, self._ending, []
        if self._refused_goals >= _REFUSED_GOALS:
            found.append(
                f"{server} has ended its last {self._refused_goals} goals as {outcome} "
                f"{getattr(result, 'error_msg', '')}".rstrip()
                + "; see whether it is active and localised"
            )
        return found + [f"the goal's {path} is empty; set it in action.constants" for path in self._writer.unframed]

    def _check_options(self) -> None:
        spec, size = self._spec, len(self._writer.labels)
        if np.size(spec.max_action_change or 0) not in (1, size):
            raise SettingsError(f"max_action_change must be one number or {size}")
        observed = {joint for entry in spec.observations for joint in entry.joints or ()}
        if spec.max_action_change and self._stop == "hold" and not set(spec.action.joints or [""]) <= observed:
            raise SettingsError(
                "max_action_change must know where the joints are before the first command: "
                "give action.joints, and observe a JointState with those joints"
            )
        topics: dict[str, str] = {}
        for reader in self._readers:
            for label in reader.labels():
                if (other := topics.setdefault(label, reader.spec.topic)) != reader.spec.topic:
                    raise SettingsError(
                        f"observations: a policy could not tell {other} from {reader.spec.topic}; give each a `name`"
                    )

    def _join(self, parts: list[Any], concatenate: Any, keyed: Any) -> Any:
        """One vector of all that is no image; with images, a Dict in which that vector is `state`."""
        joined = {reader.name: part for reader, part in zip(self._readers, parts, strict=True) if reader.image}
        vectors = [part for reader, part in zip(self._readers, parts, strict=True) if not reader.image]
        if len({*joined, "state"}) + len(vectors) <= len(parts):
            raise SettingsError("observations: give each image a `name` of its own, other than `state`")
        joined |= {"state": concatenate(vectors)} if vectors else {}
        return keyed(joined) if len(joined) > 1 else joined.popitem()[1]

    def _connect(self) -> None:
        spec = self._spec
        for reader in self._readers:
            self._observe_topic(reader.spec.topic, reader.kind, reader.spec.latched)
            self._sensors[reader.spec.topic].joints.update(reader.spec.joints or ())
            self._sensors[reader.spec.topic].invalid.append(reader.invalid)
        if spec.action.topic:
            states = [sensor.topic for sensor in self._sensors.values() if sensor.joints]
            paths = self._writer.joint_paths()
            observed = paths.keys() <= {joint for sensor in self._sensors.values() for joint in sensor.joints}
            hold = Hold(states, paths if observed else {}, 2 / spec.rate) if self._stop == "hold" else None
            stop = self._stop_message if hold else cache(self._stop_message)
            self._publish = self._ros.publisher(spec.action.topic, self._kind, stop, hold)
        elif spec.action.server:
            self._ros.action_server(spec.action.server, self._kind)
            self._ros.advisers.append(self._goal_advice)
        if spec.teleop:
            self._teleop = Teleop(self.node, spec.teleop, spec.action, 1 / spec.rate)
            self._ros.advisers.append(self._teleop.warnings)
        elif self._place.demonstrating:
            raise SettingsError("a demonstrator needs `teleop` in its env_kwargs")
        if self._place.deploying:
            return
        if spec.reset and spec.reset.service:
            self._reset = Reset(spec.reset, self._ros)
        if spec.reward is None:
            raise SettingsError("training needs a `reward` in env_kwargs: {topic: NAME} or {function: module:name}")
        for name in ("reward", "terminated", "success"):
            if signal := getattr(spec, name):
                self._signals[name] = self._signal(name, signal)

    def _observe_topic(self, topic: str, kind: Any, latched: bool = False) -> None:
        if topic not in self._sensors:
            self._sensors[topic] = self.sensor(topic, kind, latched)

    def _signal(self, name: str, spec: SignalSpec) -> Any:
        if spec.topic is None:
            return resolve(spec.function or "", f"{name}.function")
        kind = fields.interface_type(spec.type or ("std_msgs/Float64" if name == "reward" else "std_msgs/Bool"))
        if name == "reward":
            self._observe_topic(spec.topic, kind)
            return lambda step: fields.read(step.messages[spec.topic], spec.field)

        # These may be published only when they happen, so one true since the last step is enough.
        def note(message: Any) -> None:
            if fields.read(message, spec.field):
                self._events[name] = True

        self._ros.subscribers.append(Subscriber(self.node, spec.topic, kind, note, events=True))
        return lambda step: self._events.pop(name, False)


def _join_spaces(boxes: list[spaces.Box]) -> spaces.Box:
    return spaces.Box(np.concatenate([box.low for box in boxes]), np.concatenate([box.high for box in boxes]))
