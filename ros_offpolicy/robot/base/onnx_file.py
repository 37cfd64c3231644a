"""A base policy that is an ONNX file. It needs none of our metadata: its inputs are found by name, or by shape."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.policy import Policy, open_session
from ros_offpolicy.core.spaces import BASE_ACTION, Arrays
from ros_offpolicy.core.view import HISTORY, View
from ros_offpolicy.robot.base.actions import as_actions, squeezed


class Feed(NamedTuple):
    """Where one of the file's inputs comes from."""

    key: str
    newest: bool
    """It takes only the present observation, not the stack of frames."""
    shape: tuple[int, ...]
    dtype: np.dtype


def open_any(path: Path) -> Any:
    try:
        return open_session(path, optimize=True)
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise SettingsError(f"{path} is no usable policy file: {' '.join(str(error).split())}") from error


def is_ours(session: Any) -> bool:
    return {"format", "spaces"} <= session.get_modelmeta().custom_metadata_map.keys()


class OnnxBase:
    def __init__(self, path: Path, label: str, view: View) -> None:
        self.path, self.label, self._session = path, label, open_any(path)
        if is_ours(self._session):
            _require_alike(Policy.load(path), view, path)
        self.feeds = {given.name: self._feed(given, view) for given in self._session.get_inputs()}
        if len({feed.key for feed in self.feeds.values()}) < len(self.feeds):
            raise self._misfit(view)
        self.output = self._session.get_outputs()[0].name
        blank = {key: np.full((1, *s.shape), getattr(s, "start", 0), s.dtype) for key, s in view.inputs.items()}
        as_actions(np.nan_to_num(self._run(view, blank)), view.spaces, str(path), chunks=False)

    def begin(self, agent: int) -> None:
        """It has no state."""

    def replan(self, agent: int) -> None:
        """It plans nothing ahead."""

    def act(self, agent: int, view: View, inputs: Arrays) -> np.ndarray:
        return as_actions(self._run(view, inputs), view.spaces, str(self.path), chunks=False)[0]

    def _run(self, view: View, inputs: Arrays) -> np.ndarray:
        try:
            given = {
                name: (view.newest(key, inputs[key]) if newest else inputs[key]).reshape(shape).astype(dtype)
                for name, (key, newest, shape, dtype) in self.feeds.items()
            }
            return self._session.run([self.output], given)[0]
        except Exception as error:
            raise Failure(f"the base policy {self.path} failed: {' '.join(str(error).split())}") from error

    def _feed(self, given: Any, view: View) -> Feed:
        kind = given.type.removeprefix("tensor(").removesuffix(")")
        choices = [(key, True, space.shape) for key, space in view.spaces.inputs.items()]
        choices += [(key, False, view.inputs[key].shape) for key in view.stacked]
        choices += [(HISTORY, False, view.inputs[HISTORY].shape)] if view.history and given.name == HISTORY else []
        named = [choice for choice in choices if choice[0] == given.name]
        fitting = [(key, newest, to) for key, newest, shape in named or choices if (to := _fitted(given.shape, shape))]
        if kind not in np.sctypeDict and kind != "float":
            raise SettingsError(f"the input '{given.name}' of {self.path} is a {given.type}, not numbers")
        if len({key for key, *_ in fitting}) != 1:
            raise self._misfit(view)
        return Feed(*fitting[0], np.dtype("float32" if kind == "float" else kind))

    def _misfit(self, view: View) -> SettingsError:
        takes = ", ".join(f"'{given.name}' {tuple(given.shape)}" for given in self._session.get_inputs())
        gives = ", ".join(f"'{key}' {space.shape}" for key, space in view.spaces.inputs.items())
        return SettingsError(
            f"{self.path} takes {takes}, but the robot observes {gives}. Each input must fit one part of that, by its "
            "name or by a shape that no other part has; otherwise call the file from a function, as module:name"
        )


def _fitted(stated: list[Any], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape in which an input takes one observation. A size that is no number is the batch, or may be any."""
    sizes = [size if isinstance(size, int) and size > 0 else None for size in stated]
    batched = (1, *shape)
    if not sizes or (len(sizes) == len(batched) and all(a in (None, b) for a, b in zip(sizes, batched, strict=True))):
        return batched
    fixed = tuple(size or 1 for size in sizes)
    return fixed if squeezed(fixed) == squeezed(shape) else None


def _require_alike(policy: Policy, view: View, path: Path) -> None:
    policy.attach(view.spaces, view.frame_stack)
    if BASE_ACTION in policy.inputs and BASE_ACTION not in policy.spaces.inputs:
        raise SettingsError(
            f"{path} needs its own base policy, {policy.spaces.base.partition('@')[0]}. "
            "Give that as base_policy, and this file's run as initial_policy"
        )
    for key, usual in (("history", 0), ("frame_stack", 1)):
        if (value := getattr(policy.view, key)) not in (usual, getattr(view, key)):
            raise SettingsError(f"{path} was trained with a {key} of {value}; to build on it, set the same")
