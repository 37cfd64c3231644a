"""What a base policy is given of a robot's observation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.options import BasePolicy, Units
from ros_offpolicy.core.spaces import CAMERAS, FRAMES, is_image
from ros_offpolicy.core.view import HISTORY, View
from ros_offpolicy.robot.base import Description
from ros_offpolicy.robot.base.actions import Actions
from ros_offpolicy.robot.base.inputs import Part, image_size, match, require_known


class Feeds:
    """`frames` has the space of each camera that is behind an encoder."""

    def __init__(
        self, spec: BasePolicy, view: View, frames: dict[str, Any], description: Description, actions: Actions
    ) -> None:
        self._view, self._constants, self._actions = view, spec.constants, actions
        present = view.spaces.inputs | {key + FRAMES: space for key, space in frames.items()}
        parts = [Part(key, space.shape, is_image(space)) for key, space in present.items()]
        self.sizes: dict[str, tuple[int, int] | None] = {}
        if description.takes is None:
            require_known(spec.inputs, None, parts)
            named = {part.key: part for part in parts}
            self.parts = {own: named.get(key + FRAMES, named[key]) for own, key in spec.inputs.items()} or named
        else:
            earlier = [*view.stacked, *[HISTORY] * bool(view.history)]
            parts += [Part(key, (own := view.inputs[key]).shape, is_image(own), stacked=True) for key in earlier]
            takes = {name: shape for name, shape in description.takes.items() if name not in spec.constants}
            self.parts = match(takes, parts, spec.inputs, spec.source)
            self.sizes = {own: image_size(takes[own], part) for own, part in self.parts.items()}
        for own, part in self.parts.items():
            size: Any = self.sizes.get(own) or (spec.image_size if part.is_image and not part.stacked else None)
            self.sizes[own] = None if not size or tuple(size) in (part.shape[:2], part.shape[1:]) else tuple(size)
        self.converted = spec.units.observation if isinstance(spec.units, Units) else None
        """The key that is given in the base's own units."""
        shapes = {part.key: part.shape for part in self.parts.values() if not part.stacked}
        alike = [key for key, shape in shapes.items() if shape == view.spaces.action.shape]
        if isinstance(spec.units, Units) and spec.units.calibration and alike and not self.converted:
            raise SettingsError(
                f"a base in LeRobot's units takes its state in those too; add base_policy.units.observation: {alike[0]}"
            )
        if self.converted and shapes.get(self.converted) != view.spaces.action.shape:
            raise SettingsError(
                f"base_policy.units.observation must have the action's shape, {view.spaces.action.shape}, "
                f"and be one of the base's inputs: {shapes}"
            )

    def __call__(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """`inputs` are a batch of one."""
        observation: dict[str, Any] = dict(self._constants)
        for own, part in self.parts.items():
            values = (inputs[part.key] if part.stacked else self._view.newest(part.key, inputs[part.key]))[0].copy()
            if size := self.sizes[own]:
                camera: Callable[..., Any] | None = inputs.get(CAMERAS, {}).get(part.key.removesuffix(FRAMES))
                values = camera(*size) if camera else _resized(values, *size)
            elif part.key == self.converted:
                values = ((values - self._actions.offset) / self._actions.scale).astype(np.float32)
            observation[own] = values
        return observation


def _resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    require("jpeg")
    from PIL import Image

    axis = 0 if image.shape[0] < image.shape[2] else 2
    planes = (Image.fromarray(plane) for plane in np.moveaxis(image, axis, 0))
    return np.stack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes], axis)
