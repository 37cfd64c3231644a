"""What a node tells the ROS environment that it is making, past any factory or wrapper of the user's."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ros_offpolicy.robot.safety import Safety


@dataclass
class Placement:
    safety: Safety
    topic_namespace: str
    """Used unless the settings or the environment's own arguments give one."""
    overrides: dict[str, Any] = field(default_factory=dict)
    """The settings that win over the environment's own arguments."""
    serve_under: str | None = None
    """Where no node offers the safety services: the name under which the environment is to offer them."""
    deploying: bool = False
    dry_run: bool = False
    demonstrating: bool = False
    talks_to_ros: bool = False
    """This and the fields below are set by the environment."""
    autostart: bool = False
    close: Callable[[], None] | None = None


placement: ContextVar[Placement | None] = ContextVar("placement", default=None)
