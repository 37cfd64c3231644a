"""The goals of one ROS 2 action server, from before they are sent until they have ended.

This uses the action's own services, because rclpy's client cannot cancel a goal that is not yet accepted.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from action_msgs.msg import GoalStatus
from action_msgs.srv import CancelGoal
from rclpy.node import Node

_OUTCOMES = {GoalStatus.STATUS_SUCCEEDED: "succeeded", GoalStatus.STATUS_CANCELED: "canceled"}
_REPEAT_SECONDS, _ANSWER_SECONDS = 0.05, 0.5
GIVE_UP_SECONDS = 60.0


@dataclass
class _Goal:
    unsent: Any = None
    answer: Any = None
    result: Any = None
    cancel: Any = None
    """These three are futures."""
    unwanted_since: float = math.inf
    cancelled_at: float = -math.inf
    replaced: bool = False


class Server:
    """For one thread, which calls `poll` often. `wake` is called on the executor's when there is news.

    A goal that is `kept`, as a gripper's, is not cancelled once it is sent, and is forgotten when the next one comes.
    """

    def __init__(self, node: Node, name: str, kind: Any, kept: bool, wake: Callable[[], None] = lambda: None) -> None:
        self.kind, self.kept, self._wake = kind, kept, wake
        self.goals: dict[bytes, _Goal] = {}
        kinds = {"send_goal": kind.Impl.SendGoalService, "get_result": kind.Impl.GetResultService}
        self._clients = {
            part: node.create_client(service, f"{name}/_action/{part}")
            for part, service in (kinds | {"cancel_goal": CancelGoal}).items()
        }

    def ready(self) -> bool:
        return all(client.service_is_ready() for client in self._clients.values())

    def standing(self) -> bool:
        return not self.kept and any(goal.unwanted_since == math.inf for goal in self.goals.values())

    def add(self, key: bytes, request: Any = None) -> None:
        """Without a request, it is a goal that another process may have sent."""
        for goal in self.goals.values() if self.kept else ():
            goal.replaced = True
        self.goals[key] = _Goal(request)

    def cancel(self) -> None:
        for goal in self.goals.values():
            if not self.kept or goal.unsent is not None:
                goal.unwanted_since = min(goal.unwanted_since, time.monotonic())

    def poll(self) -> list[tuple[bytes, str, Any]]:
        """The goals that have just ended, each with its outcome and result."""
        ended = [(key, *end) for key, goal in self.goals.items() if (end := self._advance(key, goal))]
        for key, _, _ in ended:
            del self.goals[key]
        return ended

    def _advance(self, key: bytes, goal: _Goal) -> tuple[str, Any] | None:
        now, unwanted = time.monotonic(), goal.unwanted_since < math.inf
        if goal.replaced:
            for future in filter(None, (goal.answer, goal.result)):
                future.cancel()
            return "canceled", None
        if unwanted and (goal.unsent is not None or now - goal.unwanted_since > GIVE_UP_SECONDS or not self.ready()):
            return "canceled", None
        if goal.unsent is not None and self.ready():
            goal.answer, goal.unsent = self._call("send_goal", key, goal=goal.unsent), None
        answer, cancel, result = (
            f.result() if f and f.done() else None for f in (goal.answer, goal.cancel, goal.result)
        )
        if result:
            return _OUTCOMES.get(result.status, "aborted"), result.result
        if answer and not answer.accepted:
            return "rejected", None
        known = answer or (cancel and (cancel.goals_canceling or cancel.return_code == cancel.ERROR_GOAL_TERMINATED))
        if known and goal.result is None:
            goal.result, goal.cancelled_at = self._call("get_result", key), -math.inf
        if unwanted and now - goal.cancelled_at >= (_REPEAT_SECONDS if cancel else _ANSWER_SECONDS):
            if goal.cancel:
                goal.cancel.cancel()
            goal.cancel, goal.cancelled_at = self._call("cancel_goal", key), now
        return None

    def _call(self, part: str, key: bytes, **values: Any) -> Any:
        request = self._clients[part].srv_type.Request(**values)
        getattr(request, "goal_info", request).goal_id.uuid = list(key)
        future = self._clients[part].call_async(request)
        future.add_done_callback(lambda _: self._wake())
        return future
