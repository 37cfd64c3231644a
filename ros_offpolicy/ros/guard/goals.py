"""One goal of a ROS 2 action, from sending it to its end."""

import threading
from typing import Any

from action_msgs.msg import GoalStatus

_OUTCOMES = {GoalStatus.STATUS_SUCCEEDED: "succeeded", GoalStatus.STATUS_CANCELED: "canceled"}


class Goal:
    """All calls into the action client run on the executor's thread, because rclpy's client is not thread-safe."""

    def __init__(self, client: Any, request: Any, executor: Any, changed: threading.Condition) -> None:
        self.outcome = ""
        """Once it has ended: succeeded, aborted, canceled or rejected."""
        self.result: Any = None
        self._executor, self._changed = executor, changed
        self._handle: Any = None
        self._unwanted = False
        executor.create_task(lambda: client.send_goal_async(request).add_done_callback(self._on_answer))

    def cancel(self) -> None:
        """Returns at once. A goal that the server has not answered yet is cancelled when it does."""
        self._executor.create_task(self._cancel)

    def _cancel(self) -> None:
        self._unwanted = True
        if self._handle is not None and not self.outcome:
            self._handle.cancel_goal_async()

    def _on_answer(self, future: Any) -> None:
        if not future.result().accepted:
            self._end("rejected")
            return
        self._handle = future.result()
        self._handle.get_result_async().add_done_callback(self._on_result)
        if self._unwanted:
            self._cancel()

    def _on_result(self, future: Any) -> None:
        self.result = future.result().result
        self._end(_OUTCOMES.get(future.result().status, "aborted"))

    def _end(self, outcome: str) -> None:
        with self._changed:
            self.outcome = outcome
            self._changed.notify_all()
