"""What a node tells the ROS environment that it is making, past any factory or wrapper of the user's."""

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
    """Where no node does so: the run's namespace, in which the environment is to offer the safety services itself."""
    deploying: bool = False
    dry_run: bool = False
    demonstrating: bool = False
    talks_to_ros: bool = False
    """Set by the environment."""


placement: ContextVar[Placement | None] = ContextVar("placement", default=None)
