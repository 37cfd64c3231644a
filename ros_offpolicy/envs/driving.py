"""The tasks of the ready configs for real bases: a start for your own."""

import math
from typing import Any

_BINS, _TOO_CLOSE = 24, 0.2
_RADIUS, _STRAYED = 0.5, 1.5


def too_close(step: Any) -> bool:
    """From the observation, not the message: many lidars give 0 where nothing is in range."""
    return bool(step.observation[:_BINS].min() < _TOO_CLOSE)


def roam(step: Any) -> float:
    """Drive forward, and keep clear."""
    twist = step.messages["odom"].twist.twist
    return -10.0 if too_close(step) else (5 * twist.linear.x - 0.1 * abs(twist.angular.z)) * step.duration


def strayed(step: Any) -> bool:
    return bool(step.observation[0] > _STRAYED)


def circle(step: Any) -> float:
    """Go round the origin of `odom`, anticlockwise. The observation begins with `navigation.dock`, then the speed."""
    distance, _, sine, speed = step.observation[:4].tolist()
    return -10.0 if strayed(step) else (1 + 3 * speed * sine - math.fabs(distance - _RADIUS)) * step.duration
