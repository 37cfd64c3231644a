"""The arguments that every ROS environment takes."""

from pydantic import Field, PositiveFloat, PositiveInt

from ros_offpolicy.core.model import Model
from ros_offpolicy.core.settings import Namespace


class RosOptions(Model):
    rate: float = Field(
        10.0, gt=0, description="Ticks a second, on ROS time. Keep it at or below the slowest sensor's rate."
    )
    sensor_timeout: float = Field(
        0.5, gt=0, description="Seconds of silence on a sensor that stop the robot. Keep it above two of its periods."
    )
    command_timeout: PositiveFloat | None = Field(
        0.5,
        description="Seconds for which the acting code may be unresponsive while a command stands. "
        "Raise it for a slow reward function; `null` turns it off.",
    )
    max_action_change: PositiveFloat | list[PositiveFloat] | None = Field(
        None, description="The most that an action may differ from the one before. Set it to spare the motors."
    )
    max_episode_steps: PositiveInt | None = Field(None, description="Truncates each episode, except in deployment.")
    autostart: bool = Field(False, description="Move without being armed.")
    topic_namespace: Namespace | None = Field(
        None, description="The namespace of relative topic names; `/` for a robot that has none."
    )
    use_sim_time: bool = Field(False, description="Follow `clock_topic`, not the wall clock.")
    clock_topic: str = Field("/clock", description="Relative, if each simulator has its own.")
    simulator: list[str] = Field(
        default_factory=list, description="A command to run beside the robot, in `topic_namespace`."
    )
