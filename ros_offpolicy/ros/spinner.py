"""A thread that serves a node's callbacks, whatever the other threads are waiting for."""

import threading
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.task import Future

from ros_offpolicy.core.errors import Failure


class Spinner:
    """If a callback raises, `error` holds the exception and `on_error` is called. Other callbacks are still served."""

    def __init__(self, node: Node, on_error: Callable[[], None]) -> None:
        self.error: Exception | None = None
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(node)
        self._node, self._on_error, self._running = node, on_error, True
        self._thread = threading.Thread(target=self._spin, name=f"callbacks of {node.get_name()}", daemon=True)
        self._thread.start()

    def answer_aside(self, service: Any) -> None:
        """Have a service that may take long answered on a thread of its own, one request at a time."""
        answer = service.callback

        async def aside(*arguments: Any) -> Any:
            done = Future(executor=self.executor)

            def work() -> None:
                try:
                    done.set_result(answer(*arguments))
                except Exception as error:
                    done.set_exception(error)
                self.executor.wake()

            threading.Thread(target=work, name=service.srv_name, daemon=True).start()
            return await done

        service.callback, service.callback_group = aside, MutuallyExclusiveCallbackGroup()
        service.callback_group.add_entity(service)

    def drain(self) -> None:
        """Give the callbacks that are ready to go on their turn."""
        for _ in range(2):
            self.executor.create_task((turn := threading.Event()).set)
            turn.wait(1.0)

    def stop(self) -> None:
        self._running = False
        self.executor.wake()
        self._thread.join()

    def close(self) -> None:
        self.stop()
        self.executor.shutdown()
        self._node.destroy_node()

    def _spin(self) -> None:
        while self._running and self._node.context.ok():
            try:
                self.executor.spin_once(timeout_sec=1.0)
            except Exception as error:
                ended = isinstance(error, ExternalShutdownException)
                self.error = self.error or (Failure("rclpy.shutdown() was called while it ran") if ended else error)
                self._on_error()
