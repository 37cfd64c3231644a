"""The arguments that every ROS environment takes."""

from pydantic import Field, PositiveFloat

from ros_offpolicy.core.model import Model
from ros_offpolicy.core.settings import Namespace


class RosOptions(Model):
    rate: float = Field(10.0, gt=0, description="Ticks a second, on ROS time.")
    sensor_timeout: float = Field(0.5, gt=0, description="Seconds of silence on a sensor that stop the robot.")
    command_timeout: PositiveFloat | None = Field(
        0.5,
        description="Seconds for which the acting code may be unresponsive while a command stands. "
        "Raise it for a slow reward function; `null` turns it off.",
    )
    max_action_change: PositiveFloat | list[PositiveFloat] | None = Field(
        None, description="From one action to the next."
    )
    autostart: bool = Field(False, description="Move without being armed.")
    topic_namespace: Namespace | None = Field(None, description="In which relative names resolve.")
    use_sim_time: bool = Field(False, description="Follow `clock_topic`, not the wall clock.")
    clock_topic: str = Field("/clock", description="Relative, if each simulator has its own.")
    simulator: list[str] = Field(
        default_factory=list, description="A command to run beside the robot, in `topic_namespace`."
    )
