"""The package's log as a node's own."""

import logging
from typing import Any

from rclpy.logging import LoggingSeverity
from rclpy.node import Node

from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import Settings


class _ToRos(logging.Handler):
    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy ties a severity to each line that logs, so each needs a line of its own.
        if record.levelno >= logging.ERROR:
            self._logger.error(record.getMessage())
        elif record.levelno >= logging.WARNING:
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())


def log_through(node: Node, settings: Settings) -> None:
    """Send the package's log to the node's logger, and so to /rosout."""
    if settings.log_level != "info":
        node.get_logger().set_level(LoggingSeverity[settings.log_level.upper()])
    log.handlers, log.propagate = [_ToRos(node.get_logger())], False
    log.setLevel(logging.INFO)
