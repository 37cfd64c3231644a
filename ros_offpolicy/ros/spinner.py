"""A thread that serves a node's callbacks, whatever the other threads are waiting for."""

import threading
from collections.abc import Callable

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node


class Spinner:
    """If a callback raises, `error` holds the exception and `on_error` is called. Other callbacks are still served."""

    def __init__(self, node: Node, on_error: Callable[[], None]) -> None:
        self.error: Exception | None = None
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(node)
        self._node, self._on_error, self._running = node, on_error, True
        self._thread = threading.Thread(target=self._spin, name=f"callbacks of {node.get_name()}", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._running = False
        self.executor.wake()
        self._thread.join()
        self.executor.shutdown()
        self._node.destroy_node()

    def _spin(self) -> None:
        while self._running and self._node.context.ok():
            try:
                self.executor.spin_once(timeout_sec=1.0)
            except Exception as error:
                self.error = self.error or error
                self._on_error()
