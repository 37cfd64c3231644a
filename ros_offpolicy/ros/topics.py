"""The topics between robots and the learner, and their quality of service."""

import array
from collections.abc import Callable
from typing import Any, NamedTuple

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_msgs.msg import UInt8MultiArray

from ros_offpolicy.core.wire import Channel
from ros_offpolicy.ros.distributions import no_qos_events
from ros_offpolicy.ros.qos import LATCHED


class Topic(NamedTuple):
    """A topic of encoded messages. Its name is relative to the run's namespace."""

    name: str
    writing: QoSProfile
    reading: QoSProfile

    def subscribe(
        self, node: Node, namespace: str, receive: Callable[[bytes], None], group: Any = None
    ) -> Callable[[], None]:
        """Gives a function that takes what is queued, as the executor does while `group` lets it."""

        def take_all(message: Any = None) -> None:
            """The executor would build its wait set anew for each message that is queued."""
            if message is not None:
                receive(bytes(message.data))
            for _ in range(self.reading.depth):
                with subscription.handle:
                    taken = subscription.handle.take_message(UInt8MultiArray, False)
                if taken is None:
                    return
                receive(bytes(taken[0].data))

        name, options = f"/{namespace}/{self.name}", {"event_callbacks": no_qos_events(), "callback_group": group}
        subscription = node.create_subscription(UInt8MultiArray, name, take_all, self.reading, **options)
        return take_all


class WhileIdle(ReentrantCallbackGroup):
    """Its subscriptions wake the executor only while `idle`."""

    idle = True

    def can_execute(self, entity: Any) -> bool:
        return self.idle


class Sender:
    def __init__(self, node: Node, namespace: str, topic: Topic) -> None:
        name, events = f"/{namespace}/{topic.name}", no_qos_events("Publisher")
        self._publisher = node.create_publisher(UInt8MultiArray, name, topic.writing, event_callbacks=events)

    def __call__(self, payload: bytes) -> None:
        message: Any = UInt8MultiArray()
        message.data = array.array("B", payload)  # anything else is checked element by element
        self._publisher.publish(message)

    def flush(self) -> None:
        self._publisher.wait_for_all_acked(Duration(seconds=0.5))


# One topic for all robots: an executor slows down with every subscription that it waits on.
TRANSITIONS = Topic("transitions", QoSProfile(depth=32), QoSProfile(depth=1000))
STATUS = Topic("status", QoSProfile(depth=1), QoSProfile(depth=4))
POLICY_NODES = Topic("policy_nodes", QoSProfile(depth=1), QoSProfile(depth=64))


def replies(robot: str) -> Topic:
    """Best effort: each reply repeats all that matters, and the next heartbeat gets another."""
    qos = QoSProfile(depth=16, reliability=ReliabilityPolicy.BEST_EFFORT)
    return Topic(f"replies/{robot}", qos, qos)


def policies(channel: Channel) -> Topic:
    return Topic(f"policies/{channel}", LATCHED, LATCHED)
