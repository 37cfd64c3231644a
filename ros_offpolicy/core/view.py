"""What a policy sees beyond the present observation: earlier frames, the last actions, and a base policy's action.

Frames and actions are built from the steps of an episode, on the robot and again in the learner. No record holds them.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import BASE_ACTION, BASE_PLAN, MAX_VALUES, Arrays, Spaces, channel_axis, is_image

HISTORY = "history"
FEATURES = "keypoints of the cameras"
"""The last part of what an algorithm sees, in place of the images, where the run learns an encoder."""
_GOALS = ("achieved_goal", "desired_goal")
"""They are never stacked, since hindsight gives them to a reward function."""


@dataclasses.dataclass(frozen=True)
class View:
    """`spaces` are the robot's. If they have a base policy, the network also sees its action."""

    spaces: Spaces
    history: int = 0
    frame_stack: int = 1
    max_correction: float | None = None

    @classmethod
    def of(cls, settings: Any, spaces: Spaces) -> "View":
        bound = settings.base_policy.max_correction if settings.base_policy else None
        view = cls(spaces, settings.history, settings.hyperparameters.frame_stack or 1, bound)
        sizes = [math.prod(space.shape) for space in spaces.inputs.values()]
        if view.frame_stack * max(sizes) > MAX_VALUES:
            raise SettingsError(
                f"a frame_stack of {view.frame_stack} makes an observation of over {MAX_VALUES} values; lower it"
            )
        if view.frame_stack > 1 and not view.stacked:
            raise SettingsError(f"frame_stack joins observations that are a Box, but this one is {spaces.observation}")
        if bound and spaces.discrete:
            raise SettingsError("base_policy.max_correction is for continuous actions; leave it out")
        for key, used in {
            HISTORY: view.history,
            BASE_ACTION: settings.base_policy,
            BASE_PLAN: settings.base_policy,
        }.items():
            if used and key in spaces.inputs:
                raise SettingsError(f"rename the observation key '{key}', which is the name of an input of the policy")
        return view

    @cached_property
    def plain(self) -> bool:
        return not (self.history or self.stacked or self.spaces.base)

    @cached_property
    def stacked(self) -> dict[str, int]:
        """The axis of each key that is stacked. As in SB3's VecFrameStack, it is an image's channels, else the last."""
        boxes = {key: space for key, space in self.spaces.inputs.items() if isinstance(space, Box)}
        return {key: channel_axis(box) for key, box in boxes.items() if self.frame_stack > 1 and key not in _GOALS}

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """The space of each input of a policy file, but for the base policy's action."""
        inputs = dict(self.spaces.inputs)
        for key, axis in self.stacked.items():
            low, high = (
                np.concatenate([side] * self.frame_stack, axis) for side in (inputs[key].low, inputs[key].high)
            )
            inputs[key] = Box(low, high, dtype=low.dtype.type)
        if self.history:
            inputs[HISTORY] = Box(-1, 1, (self.history, self._width))
        return inputs

    @cached_property
    def seen(self) -> Spaces:
        """What the networks take, and replay holds. A vector stays one, with the actions at its end."""
        if self.plain:
            return self.spaces
        parts = self.inputs | ({BASE_ACTION: Box(-1, 1, (self._width,))} if self.spaces.base else {})
        if self._joins:
            low, high = (
                np.concatenate([getattr(box, side).ravel() for box in parts.values()]) for side in ("low", "high")
            )
            parts = {"observation": Box(low, high)}
        keyed = self.spaces.keyed or len(parts) > 1
        observation = Dict(list(parts.items())) if keyed else parts["observation"]
        return dataclasses.replace(self.spaces, observation=observation, frames={}, base="")

    @cached_property
    def by_id(self) -> "View":
        """With a frame's id in place of each image, as a journal has them."""
        parts = {
            key: Box(-(2**62), 2**62, (1,), np.int64) if is_image(space) else space
            for key, space in self.spaces.inputs.items()
        }
        observation = Dict(list(parts.items())) if self.spaces.keyed else parts["observation"]
        return dataclasses.replace(self, spaces=dataclasses.replace(self.spaces, observation=observation, frames={}))

    def join(self, inputs: dict[str, Any], concatenate: Callable[[list[Any], int], Any]) -> dict[str, Any]:
        """From a batch of a policy file's inputs to one of `seen`. The base's action must have passed `as_inputs`."""
        parts = {key: inputs[key] for key in (*self.inputs, *[BASE_ACTION] * bool(self.spaces.base))}
        if not self._joins:
            return parts
        sizes = [math.prod(part.shape[1:]) for part in parts.values()]
        rows = [part.reshape(-1, int(size)) for part, size in zip(parts.values(), sizes, strict=True)]
        return {"observation": concatenate(rows, 1)}

    def as_inputs(self, actions: np.ndarray) -> np.ndarray:
        """A batch of actions as rows in [-1, 1]. Discrete ones are one-hot."""
        if self.spaces.discrete:
            return np.eye(self._width, dtype=np.float32)[self.spaces.to_unit(actions.ravel())]
        return self.spaces.to_unit(actions.reshape(-1, *self.spaces.action.shape)).reshape(-1, self._width)

    def newest(self, key: str, stacks: np.ndarray) -> np.ndarray:
        """The present observation in a batch of that input."""
        if key not in self.stacked:
            return stacks
        return np.split(stacks, self.frame_stack, self.stacked[key] or 1)[-1]

    @cached_property
    def _width(self) -> int:
        return int(self.spaces.action.n) if self.spaces.discrete else self.spaces.action.low.size

    @cached_property
    def _joins(self) -> bool:
        space = self.spaces.observation
        vector = isinstance(space, Box) and len(space.shape) == 1 and space.dtype == np.float32
        return vector and bool(self.history or self.spaces.base)


class Memory:
    """One episode of one agent. Before its start, frames and actions are zeros."""

    def __init__(self, view: View, observation: Any) -> None:
        self._view = view
        self.inputs: Arrays = {key: np.zeros((1, *space.shape), space.dtype) for key, space in view.inputs.items()}
        """A batch of one. Each step makes new arrays."""
        self.advance(None, observation)

    def advance(self, action: Any, observation: Any) -> None:
        """`observation` has each part under its key, with no batch. `action` is the executed one, or None."""
        view, inputs = self._view, {}
        for key in view.spaces.inputs:
            inputs[key] = now = np.array(observation[key])[None]
            if key in view.stacked:
                axis = view.stacked[key] or 1
                inputs[key] = np.concatenate([np.split(self.inputs[key], [now.shape[axis]], axis)[1], now], axis)
        if view.history:
            inputs[HISTORY] = history = np.zeros_like(self.inputs[HISTORY])
            history[0, :-1] = self.inputs[HISTORY][0, 1:]
            if action is not None:
                history[0, -1] = view.as_inputs(np.asarray(action))[0]
        self.inputs = inputs
