"""`reset.home`: a straight move to the start, with no check for collisions."""

from typing import Any

import numpy as np

from ros_offpolicy.core.errors import Interrupted, SettingsError
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.task.act.actuator import Actuator


class Homing:
    def __init__(
        self,
        actuators: list[Actuator],
        home: list[float],
        speed: Any,
        tolerance: Any,
        timeout: float,
        fastest: np.ndarray,
    ) -> None:
        self._actuators, self._home, self._timeout = actuators, np.array(home), timeout
        sizes = [actuator.space.shape[0] for actuator in actuators]
        self._cuts = np.cumsum(sizes)[:-1]
        if len(home) != sum(sizes) or not {np.size(speed), np.size(tolerance)} <= {1, len(home)}:
            raise SettingsError(
                f"reset: `home` needs {sum(sizes)} numbers, one for each of the action's; "
                "`speed` and `tolerance` need as many, or one"
            )
        absolute = np.repeat([not actuator.steps for actuator in actuators], sizes)
        self._speed, self._tolerance = np.minimum(speed, np.where(absolute, fastest, np.inf)), np.array(tolerance)
        self._labels = [f"{label} of {actuator.name}" for actuator in actuators for label in actuator.labels]
        for actuator, own in zip(actuators, np.split(self._home, self._cuts), strict=True):
            limits = actuator.steps.limits if actuator.steps else actuator.space
            if not actuator.positional or not (actuator.placed or len(own) == 1):
                raise SettingsError(
                    f"reset.home: {actuator.name} must be a position that is observed, with `stop: hold`"
                )
            if not limits.contains(own.astype(np.float32)):
                raise SettingsError(
                    f"reset.home: {own.tolist()} is outside the limits of {actuator.name}, "
                    f"{limits.low} to {limits.high}"
                )

    def __call__(self, ros: Connection, period: float) -> None:
        """All numbers arrive together, at the pace of the slowest. What is not measured counts as where it was sent."""
        ros.wait(lambda: all(actuator.fresh() for actuator in self._actuators))
        start, started, moved = self._positions(), ros.time.now(), 0.0
        if not np.isfinite(start).all():
            self._give_up(ros, f"a position that is not known, {start}")
        seconds = max(period, float((np.abs(self._home - start) / self._speed).max()))
        while moved < seconds or np.any(np.abs(self._positions() - self._home) > self._tolerance):
            if ros.time.now() - started > self._timeout:
                at = self._positions()
                worst = int((np.abs(at - self._home) - self._tolerance).argmax())
                self._give_up(
                    ros,
                    f"not being home after {self._timeout:g} s: {self._labels[worst]} is at {at[worst]:.4g}, "
                    f"not {self._home[worst]:.4g}",
                )
            moved += period  # not the time that has passed, which after a stall would be a leap
            goal = start + min(1.0, moved / seconds) * (self._home - start)
            ros.wait(lambda: all(actuator.fresh() for actuator in self._actuators))
            for actuator, own in zip(self._actuators, np.split(goal, self._cuts), strict=True):
                actuator.approach(own)
            for actuator in self._actuators:
                actuator.send()
            ros.wait_until(ros.time.now() + period)
        ros.halt()

    def _positions(self) -> np.ndarray:
        known = [(actuator.position(), actuator.executed) for actuator in self._actuators]
        homes = np.split(self._home, self._cuts)
        return np.concatenate(
            [next(at for at in (*own, home) if at is not None) for own, home in zip(known, homes, strict=True)]
        )

    def _give_up(self, ros: Connection, reason: str) -> None:
        ros.safety.stop(reason)
        raise Interrupted(reason)
