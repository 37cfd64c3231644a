"""What a node tells the ROS environments that it is making, past any factory or wrapper of the user's."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ros_offpolicy.robot.safety import Safety


@dataclass(frozen=True)
class Placement:
    safety: Safety
    topic_namespace: str
    """Used unless the settings or the environment's own arguments give one."""
    name: str = ""
    """`/<namespace>/<robot>` or `/<namespace>/policy`: where the safety services are."""
    overrides: dict[str, Any] = field(default_factory=dict)
    """The settings that win over the environment's own arguments."""
    has_node: bool = True
    """Without a node, the environment offers those services itself."""
    deploying: bool = False
    scored: bool = True
    """A deployment needs no reward, success or ending, unless it is to stop when it is done."""
    attempts: bool = False
    """A deployment of single episodes, which begin at home and have their time limit."""
    recording: bool = False
    """Those are stored, so they need their rewards."""
    dry_run: bool = False
    checking: bool = False
    """A dry run for `check`, which reports some wrong settings with what it has measured."""
    demonstrating: bool = False
    history: int = 0

    @property
    def has_episodes(self) -> bool:
        return self.attempts or not self.deploying


placement: ContextVar[Placement | None] = ContextVar("placement", default=None)
