"""One rclpy context for our nodes and for an environment that brings its own."""

from typing import Any

import rclpy
from rclpy.signals import SignalHandlerOptions

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.ros.distributions import start_ros

_init = rclpy.init


def share_ros() -> None:
    """Before a user's environment is made. It may count on rclpy being initialised, or call `rclpy.init()` itself.

    That would raise, since we came first. A context of our own would cost each robot a second DDS participant.
    """
    start_ros()
    rclpy.init = _join


def _join(args: list[str] | None = None, *, context: Any = None, **options: Any) -> Any:
    if context not in (None, rclpy.get_default_context()) or not rclpy.ok():
        if context is None:
            options["signal_handler_options"] = SignalHandlerOptions.NO  # as in `start_ros`
        return _init(args=args, context=context, **options)
    if "--ros-args" in (args or ()) or options.get("domain_id") not in (
        None,
        rclpy.get_default_context().get_domain_id(),
    ):
        raise SettingsError(
            "rclpy is running already, so rclpy.init() can take no ROS arguments or domain; "
            "give them to your node as cli_args, and set ROS_DOMAIN_ID"
        )
    return None
