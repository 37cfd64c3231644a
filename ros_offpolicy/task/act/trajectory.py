"""Where a JointTrajectory has its joints at some time, as ros2_control's trajectory controller follows it."""

from typing import Any

import numpy as np

from ros_offpolicy.task import stamps
from ros_offpolicy.task.act.writer import Writer


class Trajectory:
    """It arrives at `now`, with the joints at `start`. Its own start is `delay` seconds later, or earlier."""

    def __init__(self, message: Any, writer: Writer, start: np.ndarray, now: float, delay: float) -> None:
        self._message, self._writer, self._start, self._now = message, writer, start, now
        self._times = [now + delay + stamps.seconds(point.time_from_start) for point in message.points]
        self.ends_at = self._times[-1]

    def at(self, time: float, slack: float) -> np.ndarray:
        """A single point that is due within `slack` counts as reached: a live robot's are due at the tick's end."""
        after = int(np.searchsorted(self._times, time, "right"))
        if after == len(self._times) or (len(self._times) == 1 and self.ends_at - time <= slack):
            return self._point(len(self._times) - 1)[0]
        to, speed_to = self._point(after)
        if after:
            began, (start, speed) = self._times[after - 1], self._point(after - 1)
        else:
            began, start, speed = self._now, np.where(np.isnan(self._start), to, self._start), speed_to
        seconds = self._times[after] - began
        part = max(0.0, time - began) / seconds if seconds > 0 else 1.0
        line = start + part * (to - start)
        # With velocities at both ends it is a cubic spline, which differs from the line by this.
        bend = (
            part * (1 - part) * ((1 - part) * (seconds * speed - to + start) - part * (seconds * speed_to - to + start))
        )
        return line + np.nan_to_num(bend) if self._writer.array == "positions" else line

    def _point(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        read = self._writer.read
        return read(self._message, f"points.{index}.{self._writer.array}"), read(
            self._message, f"points.{index}.velocities"
        )
