"""A camera in a MuJoCo world. It casts a ray for each pixel, so it needs no OpenGL."""

from typing import Any

import mujoco
import numpy as np

_COLOURS = {"world": (196, 190, 176), "cube": (214, 48, 38)}
_ARM_COLOUR = (70, 110, 170)
_SKY = (226, 232, 240)
_FIELD = 0.5
"""The tangent of half the angle of view."""


def picture(model: Any, data: Any, eye: np.ndarray, ahead: np.ndarray, up: np.ndarray, size: int) -> np.ndarray:
    """As (size, size, 3) bytes."""
    ahead = ahead / np.linalg.norm(ahead)
    right = np.cross(ahead, up) / np.linalg.norm(np.cross(ahead, up))
    down, across = np.meshgrid(*[np.linspace(-_FIELD, _FIELD, size)] * 2, indexing="ij")
    rays = ahead + across[..., None] * right + down[..., None] * np.cross(ahead, right)
    hit, distances, normals = np.zeros(size**2, np.int32), np.zeros(size**2), np.zeros((size**2, 3))
    mujoco.mj_multiRay(model, data, eye, rays.ravel(), None, True, -1, hit, distances, normals.ravel(), size**2, 3.0)
    colours = [_COLOURS.get(model.body(body).name, _ARM_COLOUR) for body in model.geom_bodyid]
    light = np.where(hit < 0, 1, 0.7 + 0.3 * normals @ (0.45, -0.3, 0.84))
    return (np.array([*colours, _SKY])[hit] * light[:, None]).astype(np.uint8).reshape(size, size, 3)
