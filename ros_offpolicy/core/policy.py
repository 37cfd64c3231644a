"""A policy file, run by ONNX Runtime."""

import functools
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ros_offpolicy.core import scene
from ros_offpolicy.core.action_queue import ActionQueue, Answer
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import POLICY_FORMAT
from ros_offpolicy.core.spaces import BASE_ACTION, BASE_PLAN, PLANNED_STEPS, Arrays, Spaces, is_image
from ros_offpolicy.core.view import Memory, View

DEMONSTRATED_CHANGE = "demonstrated_change"
NOISE_SCALE = "noise_scale"
SCENES = "scenes"
KEYPOINTS = "keypoints"
FROM_BASE = "from_base"
BASE_STEPS = " base steps"
"""Beside the inputs of a policy that takes `base_plan`: how many actions its base has really planned."""


@functools.lru_cache(maxsize=1)
def _parse_view(spaces: str, options: str) -> View:
    return View(Spaces.parse(json.loads(spaces)), **json.loads(options))


@functools.lru_cache(maxsize=1)
def _parse_change(text: str, shape: tuple[int, ...]) -> np.ndarray:
    change = np.array(json.loads(text), float)
    if change.shape != shape or not ((change >= 0) & (change < np.inf)).all():
        raise ValueError(f"its {DEMONSTRATED_CHANGE} is {text[:80]}, which is no speed for each number of its action")
    return change


def open_session(model: bytes | Path, optimize: bool = False) -> Any:
    """On one thread of the CPU. A small network is loaded sooner, and runs as fast, if it is not optimised."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def draw_noise(shapes: dict[str, Any], random: np.random.Generator) -> Arrays:
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def as_plan(chunk: Any) -> np.ndarray:
    """A base's actions after its first, as a policy takes them. The last is repeated if they are too few."""
    return np.array([chunk[min(step, len(chunk) - 1)] for step in range(1, PLANNED_STEPS + 1)])


class Player:
    """Plays a policy's chunks. As their Proposer, it draws their noise from `seed`."""

    name, timeout = "", math.inf

    def __init__(self, seed: int = 0) -> None:
        self.queue, self._random = ActionQueue(), np.random.default_rng(seed)
        self.from_base: dict[int, bool] = {}
        """Whether each agent's latest chunk was its base policy's."""

    def reset(self, seed: int | None) -> None:
        """Without a seed, the noise goes on, so that episodes are independent."""
        self.queue.keep(())
        self._random = self._random if seed is None else np.random.default_rng(seed)

    def next(self, policy: "Policy", inputs: Arrays) -> np.ndarray:
        """One action for each row of `inputs`."""
        if not policy.chunked:
            return policy.run(["action"], inputs)[0]
        self._policy = policy
        rows = ({key: own[i : i + 1] for key, own in inputs.items()} for i in range(len(inputs[policy.inputs[0]])))
        return np.array([self.queue.next(self, agent, row) for agent, row in enumerate(rows)])

    def ask(self, agent: int, inputs: Arrays) -> Answer:
        answer, noise = Answer(), draw_noise(self._policy.noise, self._random)
        chunks, *from_base = self._policy.run(["actions", *{FROM_BASE} & {*self._policy.outputs}], inputs | noise)
        self.from_base[agent] = any(from_base)
        answer.set_result(chunks[0, : inputs[BASE_STEPS][0]] if self.from_base[agent] else chunks[0])
        return answer


class Policy:
    """A trained policy. Call it with an observation to get its action, and call `reset` as each episode begins.

    Until the first `reset`, it cannot know where episodes end. So it plans anew at each call, and plays no chunk.
    """

    base: Any = None
    """The base policy that an Actor runs for it, if the file does not contain that."""

    demonstrated_change: np.ndarray | None = None
    """Each number's change in a tick at the full speed of its demonstrations. Absolute positions are limited to it."""

    noise_scale: Any = 1.0
    """What the noise of each number is multiplied by, in training."""

    scenes: tuple[scene.Scene, ...] = ()
    """What its cameras saw in training."""

    def __init__(self, model: bytes, source: str = "the policy") -> None:
        try:
            self._session = open_session(model)
            self.metadata = metadata = self._session.get_modelmeta().custom_metadata_map
            if metadata.get("format") not in map(str, range(1, POLICY_FORMAT + 1)):
                raise ValueError(
                    f"its format is {metadata.get('format', 'not stated')}, and this release reads {POLICY_FORMAT}"
                )
            self.version = int(metadata["version"])
            self.view = _parse_view(metadata["spaces"], metadata.get("view", "{}"))
            self.spaces = self.view.spaces
            self.inputs = [value.name for value in self._session.get_inputs()]
            self.outputs = [value.name for value in self._session.get_outputs()]
            self.noise = {value.name: value.shape for value in self._session.get_overridable_initializers()}
            self._try_once()
            self.scenes = scene.parse(metadata.get(SCENES, ""))
            if NOISE_SCALE in metadata:
                self.noise_scale = np.reshape(json.loads(metadata[NOISE_SCALE]), self.spaces.action.shape)
            if DEMONSTRATED_CHANGE in metadata:
                self.demonstrated_change = _parse_change(metadata[DEMONSTRATED_CHANGE], self.spaces.action.shape)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise SettingsError(f"{source} is no usable policy file: {error}") from error
        self._player: Player | None = None
        self._memory: Memory | None = None
        self._action: Any = None

    @property
    def chunked(self) -> bool:
        return "actions" in self.outputs

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Policy":
        try:
            return cls(Path(path).expanduser().read_bytes(), str(path))
        except OSError as error:
            raise SettingsError(f"cannot read the policy file {path}: {error.strerror}") from error

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode so far. With the same seed and observations, the next one has the same actions."""
        self._player = self._player or Player()
        self._player.reset(seed)
        self._memory = self._action = None

    def __call__(self, observation: Any, *, executed: Any = None, base_action: Any = None) -> Any:
        """`executed` is the last action, if the robot did not do just what this returned.

        `base_action` is needed by a policy that was trained on a base which its file does not contain. Of a base that
        gives chunks, pass all that it has planned from now on.
        """
        inputs = self._remember(observation, self._action if executed is None else executed)
        if BASE_ACTION in self.inputs and BASE_ACTION not in inputs:
            if base_action is None:
                name, space = self.spaces.base.partition("@")[0], self.spaces.action
                raise SettingsError(f"this policy corrects {name}; pass that one's action in {space} as `base_action`")
            shape, dtype = self.spaces.action.shape, self.spaces.action.dtype
            chunk = np.asarray(base_action, dtype).reshape(-1, *shape)
            inputs = inputs | {
                BASE_ACTION: chunk[:1],
                BASE_PLAN: as_plan(chunk)[None],
                BASE_STEPS: np.array([len(chunk)]),
            }
        action = (self._player.next(self, inputs) if self._player else self.run(["action"], inputs)[0])[0]
        self._action = action.copy()
        return action

    def run(self, outputs: list[str], inputs: Arrays) -> list[np.ndarray]:
        if BASE_ACTION in inputs:  # a robot has its base's actions even for a policy that no longer takes them
            inputs = {key: values for key, values in inputs.items() if key in self.inputs or key in self.noise}
        if not self.spaces.base or BASE_ACTION in self.inputs:
            return self._session.run(outputs, inputs)
        # The base policy that it contains takes one observation at a time.
        rows = range(len(inputs[self.inputs[0]]))
        results = [self._session.run(outputs, {key: inputs[key][i : i + 1] for key in self.inputs}) for i in rows]
        return [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in zip(*results, strict=True)]

    def keypoints(self, observation: Any) -> Arrays:
        """Where it looks in each camera's frame: rows of down and across, from -1 to 1, and a weight from 0 to 1."""
        inputs = Memory(self.view, observation if self.spaces.keyed else {"observation": observation}).inputs
        cameras = [key for key, space in self.spaces.inputs.items() if is_image(space)]
        return dict(zip(cameras, self.run([KEYPOINTS], inputs)[0][0], strict=True))

    def require_fit(self, robot: Spaces) -> None:
        if reason := self.spaces.mismatch(robot, "the policy", "the robot"):
            raise SettingsError(f"the policy does not fit this robot: {reason}")

    def attach(self, robot: Spaces, frame_stack: int = 1) -> None:
        """From now on, the robot's lidars are read at the angles that this policy was trained on.

        A file of format 1 does not say how many frames it stacks, so that comes from the settings.
        """
        stacking = View(robot, frame_stack=frame_stack)
        if self.view.plain and not stacking.plain and not self.spaces.mismatch(stacking.seen, "", ""):
            self.view = stacking
        else:
            self.require_fit(robot)
        robot.angles.update(self.spaces.angles)

    def _remember(self, observation: Any, action: Any) -> Arrays:
        view = self.view
        by_the_caller = view.stacked and not (view.spaces.keyed or view.history)
        if by_the_caller and np.shape(observation) == view.inputs["observation"].shape:
            return {"observation": np.array(observation, view.spaces.observation.dtype)[None]}
        parts = view.spaces.copy_observation(observation)
        if view.plain:
            return parts
        parts = {key: values[0] for key, values in parts.items()}
        if self._memory:
            self._memory.advance(action, parts)
        self._memory = self._memory or Memory(view, parts)
        return self._memory.inputs

    def _try_once(self) -> None:
        spaces = {BASE_ACTION: self.spaces.action} | self.view.inputs
        blank = {key: np.full((1, *s.shape), getattr(s, "start", 0), s.dtype) for key, s in spaces.items()}
        blank[BASE_PLAN] = as_plan(blank[BASE_ACTION])[None]
        action = self.run(["action"], {key: blank[key] for key in self.inputs})[0]
        contains_base = self.spaces.base and BASE_ACTION not in self.inputs  # which may not be made for zeros
        if action.shape[1:] != self.spaces.action.shape or not (contains_base or np.isfinite(action).all()):
            raise ValueError(f"it gives the action {action[0]}, which is not in its own action space")
