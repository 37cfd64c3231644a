"""Refusing numbers from elsewhere that are in other units than the settings'."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ros_offpolicy.core.errors import SettingsError

ROUNDING, NEAR = 1e-5, 0.1
"""How far an action, and a measurement, may be outside its bounds, as shares of their range."""


def within(values: np.ndarray, box: Any, share: float) -> bool:
    """For rows of values. Those that are not finite do not count."""
    low, high = box.low.astype(float), box.high.astype(float)
    one_sided = np.maximum(1, np.minimum(abs(low), abs(high)))
    margin = share * np.where(np.isfinite(high - low), high - low, one_sided)
    return not (np.isfinite(values) & ((values < low - margin) | (values > high + margin))).any()


def extent(values: np.ndarray) -> np.ndarray:
    """Two rows: the least and the most of those that are finite, or NaN."""
    finite = np.where(np.isfinite(values), values, np.nan)
    return np.stack([np.fmin.reduce(finite), np.fmax.reduce(finite)])


def span(low: Any, high: Any) -> str:
    texts = (np.array2string(np.ravel(side), 999, 4, suppress_small=True, threshold=50) for side in (low, high))
    return " to ".join(texts)


def require_near(values: np.ndarray, box: Any, what: str, advice: str) -> None:
    if isinstance(box, spaces.Box) and box.dtype != np.uint8 and not within(values, box, NEAR):
        raise SettingsError(
            f"{what} runs from {span(*extent(values))}, but the settings allow {span(box.low, box.high)}; {advice}"
        )


def require_bounded(actions: np.ndarray, space: Any, what: str, advice: str) -> np.ndarray:
    """The actions in the space's shape and type."""
    if actions.size != len(actions) * np.prod(space.shape):
        raise SettingsError(f"{what} have the shape {actions.shape[1:]}, but the settings' have {space.shape}")
    actions = actions.reshape(len(actions), *space.shape)
    if not (finite := np.isfinite(actions).reshape(len(actions), -1).all(axis=1)).all():
        raise SettingsError(f"{what} are not finite in row {finite.argmin()}, which is {actions[finite.argmin()]}")
    if isinstance(space, spaces.Discrete):
        allowed = f"whole numbers from {space.start} to {space.start + space.n - 1}"
        fits = bool(np.isin(actions, space.start + np.arange(space.n)).all())
    else:
        allowed, fits = span(space.low, space.high), within(actions, space, ROUNDING)
    if not fits:
        raise SettingsError(
            f"{what} run from {span(actions.min(0), actions.max(0))}, but the settings allow {allowed}; {advice}"
        )
    return actions.astype(space.dtype)
