"""The robot that data from elsewhere must fit, as its settings describe it."""

import contextlib
from typing import Any

import gymnasium
import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import installed, require
from ros_offpolicy.core.model import validate
from ros_offpolicy.core.settings import TOPICS, Settings
from ros_offpolicy.core.spaces import FRAMES, Arrays, Spaces
from ros_offpolicy.robot.make_env import as_agents, layers, make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.safety import Safety
from ros_offpolicy.task import fields
from ros_offpolicy.task.options import TaskOptions
from ros_offpolicy.task.task import Task


class Playback(gymnasium.Env):
    """Gives what it is told to, so that encoders and records are a live robot's."""

    def __init__(self, spaces: Spaces, encoders: dict[str, Any], actuator: Any) -> None:
        self.observation_space, self.action_space = spaces.observation, spaces.action
        self.offpolicy_interface, self.offpolicy_encoders = spaces.interface, encoders
        self.offpolicy_actuator = actuator
        self.offpolicy_angles: dict[str, list[float]] = {}
        self.result: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.result

    def step(self, action: Any) -> Any:
        return self.result


class Target:
    def __init__(self, settings: Settings, robot: str | None = None) -> None:
        self.robot = robot = robot or settings.robot or next(iter(settings.groups()))
        self.task: Task | None = None
        self.limit: int | None = None
        """Of an episode's steps."""
        if is_task(settings, robot):
            self.task = task = _task(settings, robot)
            bare = Spaces.of(task.observation_space, task.action_space, task.interface)
            self.playback = Playback(bare, task.observer.encoders(), task.actuator)
            self.limit = task.spec.max_episode_steps
            self.playback.offpolicy_angles = task.observer.angles
        else:
            bare = self._make(settings)
        self.bare, self.agents = bare, as_agents(self.playback, settings)
        self.spaces = self.agents.spaces

    def recorded(self, before: Arrays, after: Arrays) -> tuple[Arrays, Arrays]:
        """Observations as a record holds them. Frames, given for features or beside another encoder's, are encoded."""
        before, after = dict(before), dict(after)
        for key, encoder in getattr(self.agents, "encoders", {}).items():
            source = key + FRAMES if key + FRAMES in before else key
            if len(shape := np.shape(before.get(source, ()))[1:]) != 3:
                continue
            if shape != encoder.frame_space.shape:
                raise SettingsError(
                    f"the frames of '{key}' are {shape}, but its encoder takes {encoder.frame_space.shape}"
                )
            # The brightest, since black frames may look alike to any two encoders.
            row = before[source].reshape(len(before[source]), -1).max(1).argmax()
            features, given = encoder(before[source][row]), before[key][row]
            same = given.shape == features.shape and np.allclose(given, features, atol=1e-4)
            before[key + FRAMES], after[key + FRAMES] = frames = before[source], after[source]
            if not same:  # in turns, since the encoder remembers its last frame
                both = np.array([[encoder(frame) for frame in pair] for pair in zip(*frames, strict=True)])
                before[key], after[key] = both[:, 0], both[:, 1]
        return before, after

    def _make(self, settings: Settings) -> Spaces:
        """As `check` does. It is never reset."""
        plain = settings.model_copy(deep=True, update={"encoder": None, "success": None})
        if settings.require_env(self.robot) == TOPICS:
            for block in (plain, *plain.robots.values()):
                block.env_kwargs.pop("simulator", None)
        place = Placement(Safety(), f"/{settings.namespace}/{self.robot}", dry_run=True)
        agents = make_agents(plain, self.robot, place)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(place.safety.detach)
            cleanup.callback(agents.env.close)
            limits = [getattr(layer, "_max_episode_steps", None) for layer in layers(agents.env)]
        self.playback = Playback(agents.spaces, getattr(agents, "encoders", {}), agents.actuator)
        self.limit = min(filter(None, limits), default=None)
        return agents.spaces


def is_task(settings: Settings, robot: str | None) -> bool:
    """Whether the settings alone describe the robot, so that no environment is made."""
    return settings.require_env(robot) == TOPICS and not settings.hyperparameters.env_wrapper


def _task(settings: Settings, robot: str) -> Task:
    given = {key: value for key, value in settings.env_kwargs_of(robot).items() if key != "teleop"}
    options = settings.options(robot).model_dump(include={"topic_namespace", "use_sim_time"}, exclude_none=True)
    spec = validate(TaskOptions, given | options, "env_kwargs")
    if fields.other_types.get() or installed("ros"):
        return Task(spec)
    require("data")
    from ros_offpolicy.data.bags.types import Types

    with fields.taking_types(Types({})):
        return Task(spec)
