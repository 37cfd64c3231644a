"""A robot that speaks real ROS topics, served from threads of the test process."""

import contextlib
import math
import threading
import time
import uuid

import gymnasium
import rclpy
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.task import Future
from std_msgs.msg import Float64
from std_srvs.srv import Trigger
from test_msgs.action import NestedMessage

from ros_offpolicy.ros.distributions import no_qos_events, start_ros
from ros_offpolicy.ros.qos import NEWEST
from ros_offpolicy.ros.spinner import Spinner

from support.processes import wait_until

SPEED = {"topic": "odom", "type": "nav_msgs/msg/Odometry", "field": "twist.twist.linear.x"}
DRIVE = {
    "topic": "cmd_vel",
    "type": "geometry_msgs/msg/Twist",
    "fields": ["linear.x", "angular.z"],
    "low": [0, -2],
    "high": [0.5, 2],
}
PLAN = {
    "server": "plan",
    "type": "test_msgs/action/NestedMessage",
    "fields": ["nested_field.float64_value"],
    "low": 0,
    "high": 4,
}


def _speed(message):
    return getattr(message, "twist", message).linear.x


class RosRobot:
    """It publishes `odom`, best effort, with the speed that it was last commanded, and a `reward` of 1."""

    def __init__(self, namespace=None, command=Twist):
        start_ros()
        self.namespace = namespace or f"/r{uuid.uuid4().hex[:8]}"
        self.node = rclpy.create_node("robot", namespace=self.namespace)
        self.speed, self.resets, self.goals, self.silent = 0.0, 0, [], set()
        self._sources, self._cleanup = {}, contextlib.ExitStack()
        self.publish("odom", Odometry, self._odom)
        self.publish("reward", Float64, lambda: Float64(data=1.0))
        self.commands = self.listen("cmd_vel", command, lambda message: setattr(self, "speed", _speed(message)))
        self.node.create_service(Trigger, "reset", self._reset)
        self.node.create_timer(0.02, self._tick)
        self._spinner = Spinner(self.node, lambda: None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()
        self._spinner.close()
        assert self._spinner.error is None

    def options(self, **changes):
        """`env_kwargs` for this robot. The time-outs are long, because a busy machine is no fault."""
        options = {
            "observations": [SPEED],
            "action": DRIVE,
            "reward": {"topic": "reward"},
            "rate": 20,
            "sensor_timeout": 30,
            "command_timeout": 30,
        }
        return options | {"topic_namespace": self.namespace, "autostart": True} | changes

    def env(self, **changes):
        env = gymnasium.make("ros_offpolicy/Topics-v0", **self.options(**changes))
        self._cleanup.callback(env.close)
        return env

    def started(self, **changes):
        """An environment that has been reset, and whose commands are sure to be heard."""
        env = self.env(**changes)
        env.reset()
        self.wait_until_heard(env)
        return env

    def wait_until_heard(self, env):
        ros = env.unwrapped._ros
        ros.claim()
        wait_until(
            lambda: ros.commander.matched() and all(self.node.count_publishers(t) > 1 for t in ros.wiring.commanded)
        )

    def publish(self, topic, kind, make, qos=NEWEST):
        self._sources = self._sources | {topic: (self.publisher(topic, kind, qos), make)}

    def publisher(self, topic, kind, qos=NEWEST):
        return self.node.create_publisher(kind, topic, qos, event_callbacks=no_qos_events("Publisher"))

    def listen(self, topic, kind, react=lambda message: None, qos=1000):
        heard = []
        self.node.create_subscription(kind, topic, lambda message: (heard.append(message), react(message)), qos)
        return heard

    def speeds(self):
        return [round(_speed(message), 4) for message in list(self.commands)]

    def call(self, service, kind=Trigger, request=None, seconds=500, repeatable=False):
        """Fast DDS drops an answer if the server has not found a new client within 0.1 s, as on a busy host.

        So clients are kept, and a `repeatable` request is sent again until it is answered.
        """
        known = (client for client in self.node.clients if client.srv_name == service)
        client, futures, sent = next(known, None) or self.node.create_client(kind, service), [], -math.inf
        wait_until(client.service_is_ready)

        def answers():
            nonlocal sent
            if not futures or (repeatable and time.monotonic() - sent > 2):
                futures.append(client.call_async(request or kind.Request()))
                sent = time.monotonic()
            return [future.result() for future in futures if future.done()]

        return wait_until(answers, seconds)[0]

    def serve_goals(self):
        """Goals below 1 succeed, below 2 abort, below 3 are rejected, and the others go on until they are cancelled."""
        waiting = []

        def value(goal):
            return goal.nested_field.float64_value

        async def execute(handle):
            self.goals.append("started")
            if value(handle.request) >= 3:
                cancelled = Future(executor=self._spinner.executor)
                waiting.append((handle, cancelled))
                await cancelled
                handle.canceled()
                self.goals.append("canceled")
            else:
                handle.succeed() if value(handle.request) < 1 else handle.abort()
            return NestedMessage.Result()

        def wake():
            for handle, cancelled in waiting:
                if handle.is_cancel_requested and not cancelled.done():
                    cancelled.set_result(None)

        self.node.create_timer(0.02, wake)
        self._server = ActionServer(
            self.node,
            NestedMessage,
            "plan",
            execute,
            goal_callback=lambda goal: GoalResponse.REJECT if 2 <= value(goal) < 3 else GoalResponse.ACCEPT,
            cancel_callback=lambda handle: CancelResponse.ACCEPT,
        )

    def in_background(self, function):
        """Returns a function that waits for the result."""
        results = []
        thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
        thread.start()
        return lambda: wait_until(lambda: results)[0]

    def on_its_thread(self, function):
        wait_until(self._spinner.executor.create_task(function).done)

    def keep_running(self, function, period):
        stop = threading.Event()

        def loop():
            while not stop.is_set():
                function()
                time.sleep(period)

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        self._cleanup.callback(lambda: (stop.set(), thread.join()))

    def _odom(self):
        message = Odometry()
        message.twist.twist.linear.x = self.speed
        message.pose.pose.position.x = float(self.resets)
        return message

    def _tick(self):
        for topic, (publisher, make) in self._sources.items():
            if topic not in self.silent:
                publisher.publish(make())

    def _reset(self, request, response):
        self.resets += 1
        response.success = True
        return response
