"""How a robot waits for a base policy's answer."""

import time
from concurrent import futures
from typing import Any

from ros_offpolicy.core.action_queue import Answer
from ros_offpolicy.core.errors import Interrupted
from ros_offpolicy.robot.safety import Safety

_SLICE_SECONDS = 0.02


class RobotPace:
    """A ROS environment holds still meanwhile, and watches for a person. Any other is simply not stepped."""

    def __init__(self, env: Any, safety: Safety, real_time: bool) -> None:
        self.real_time, self._safety = real_time, safety
        self._env = env.unwrapped
        self._wait_in_ros = getattr(self._env, "offpolicy_wait", None)

    def note_step(self) -> None:
        if self._wait_in_ros:
            self._env.offpolicy_without_policy = False

    def is_steered(self) -> bool:
        return bool(self._wait_in_ros and not self._wait_in_ros(lambda: True, 0.0))

    def wait(self, answer: Answer, until: float, hold_after: float) -> bool:
        def done() -> bool:
            return answer.done() or time.monotonic() >= until

        if self._wait_in_ros:
            answer.add_done_callback(self._wake)
            return self._wait_in_ros(done, hold_after)
        while not done():
            if self._safety.closing:
                raise Interrupted("the node's exit")
            futures.wait([answer], _SLICE_SECONDS)
        return True

    def _wake(self, _: Answer) -> None:
        with self._safety.lock:
            self._safety.lock.notify_all()
