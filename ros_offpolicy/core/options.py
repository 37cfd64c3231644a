"""The blocks inside a run's settings: robots, the encoder, a base policy, demonstrations and evaluation."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveFloat, field_validator, model_validator

from ros_offpolicy.core.hyperparameters import Count
from ros_offpolicy.core.model import Model

MAX_ROBOTS = 1000
SERVERS = ("ws://", "wss://")
DEMONSTRATIONS = "demonstrations"
_RESERVED = ("learner", "policy", DEMONSTRATIONS)


def _robot_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name) or len(name) > 64:
        raise ValueError(
            f"{name[:80]!r} is no robot name: use up to 64 letters, digits and single underscores, a letter first"
        )
    if name in _RESERVED:
        raise ValueError(f"the name '{name}' is reserved; call the robot something else")
    return name


def _ros_namespace(name: str) -> str:
    if not re.fullmatch(r"/?|/?[A-Za-z](_?[A-Za-z0-9]|/[A-Za-z])*/?", name):
        raise ValueError(f"{name!r} is no ROS namespace: use letters, digits and single underscores, a letter first")
    return name.strip("/")


RobotName = Annotated[str, AfterValidator(_robot_name)]
Namespace = Annotated[str, AfterValidator(_ros_namespace)]
Role = Literal["collector", "evaluator", "demonstrator"]


class EncoderSpec(Model):
    file: str = Field(description="An ONNX file, which may also stand alone in place of this block.")
    mean: list[float] | None = Field(
        None, description="For one that takes floats: what is taken from each channel, with pixels from 0 to 1."
    )
    std: list[PositiveFloat] | None = Field(None, description="What each channel is then divided by.")
    output: str | None = Field(None, description="The output that holds the features. By default, the first.")

    @model_validator(mode="before")
    @classmethod
    def _file_alone(cls, values: Any) -> Any:
        return {"file": values} if isinstance(values, str) else values

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return value if value is None or isinstance(value, list) else [value]

    @model_validator(mode="after")
    def _both(self) -> "EncoderSpec":
        if (self.mean is None) != (self.std is None):
            raise ValueError("`mean` and `std` go together")
        return self


class Units(Model):
    scale: float | list[float] = Field(1.0, description="The robot's action is the base's times this...")
    offset: float | list[float] = Field(0.0, description="...plus this. Each is one number, or one for each.")
    calibration: str | None = Field(
        None, description="In place of those two: LeRobot's calibration file of an SO-100 or SO-101."
    )
    degrees: bool | None = Field(
        None, description="With `calibration`: whether the base was trained on degrees, or else on -100 to 100."
    )
    observation: str | None = Field(
        None, description="The key of the observation that the base takes in these units too, such as `state`."
    )

    @model_validator(mode="after")
    def _complete(self) -> "Units":
        if self.calibration and (self.degrees is None or (self.scale, self.offset) != (1, 0)):
            raise ValueError("`calibration` needs `degrees: true` or `false`, and takes no `scale` or `offset`")
        if 0 in (self.scale if isinstance(self.scale, list) else [self.scale]):
            raise ValueError("a `scale` cannot be 0")
        return self


class BasePolicy(Model):
    source: str = Field(
        description="An ONNX file, a run's folder, a LeRobot checkpoint's folder, `module:name` or `ws://host:port`. "
        "It may also stand alone in place of this block."
    )
    max_correction: float | None = Field(
        None,
        gt=0,
        le=2,
        description="The most that an action may differ from the base's, as a share of half the action's range.",
    )
    timeout: float = Field(
        15.0, gt=0, description="Seconds after which a base that has not answered counts as hanging."
    )
    inputs: dict[str, str] = Field(
        default_factory=dict, description="For each of the base's names, the key of our observation that it gets."
    )
    constants: dict[str, str | int | float | list[float]] = Field(
        default_factory=dict, description="Inputs that never change, such as `prompt`."
    )
    image_size: list[Annotated[int, Field(ge=1, le=4096)]] | None = Field(
        None, min_length=2, max_length=2, description="Height and width, for a base that does not state its own."
    )
    pixel_range: Literal[1, 255] | None = Field(
        None, description="The value of white, for an ONNX file that takes images as floats."
    )
    output: int | str | None = Field(None, description="The name or number of the output that is the action.")
    units: Literal["robot", "normalized"] | Units | None = Field(
        None, description="Of its actions: `robot`, `normalized` for -1 to 1 over the bounds, or the keys below."
    )

    @field_validator("units", mode="before")
    @classmethod
    def _block(cls, value: Any) -> Any:
        """Or the error would be that of the first choice, a word."""
        return Units.model_validate(value) if isinstance(value, dict) else value

    @model_validator(mode="before")
    @classmethod
    def _source_alone(cls, values: Any) -> Any:
        return {"source": values} if isinstance(values, str) else values


class Success(Model):
    classifier: str = Field(description="A file that `ros-offpolicy classifier` made.")


class RobotOptions(Model):
    """What can be set for all robots, and again for one group."""

    env: str | None = Field(
        None, description="A Gymnasium id, or `module:name`: a callable there, or an id it registers."
    )
    env_kwargs: dict[str, Any] = Field(
        default_factory=dict,
        description="Its arguments. A robot's merge over the shared. "
        "`{robot}`, `{index}` and `{index+2000}` are filled in.",
    )
    real_time: bool | None = Field(None, description="Never pause this robot. By default, true for ROS environments.")
    role: Role = Field("collector", description="An evaluator scores policies; a demonstrator records teleoperation.")
    gated: bool = Field(False, description="Act only on policies that passed evaluation. For costly hardware.")
    autostart: bool | None = Field(None, description="Let a ROS environment move without being armed.")
    topic_namespace: Namespace | None = Field(
        None, description="Of relative topics: `/<namespace>/<robot>`; `/` in `deploy`."
    )
    use_sim_time: bool | None = Field(None, description="ROS environments follow the clock topic.")


class Group(RobotOptions):
    count: Count | None = Field(None, ge=1, le=MAX_ROBOTS, description="Makes `<name>_0`, `<name>_1` and so on.")
    remote: bool = Field(False, description="Started on its own host, not by `train`.")
    replay_share: float | None = Field(None, ge=0, le=1, description="The group's fraction of each batch. Live.")


class Demonstrations(Model):
    runs: list[str] = Field(
        default_factory=list, description="Folders of earlier runs whose transitions to start with."
    )
    replay_share: float = Field(
        0.5, ge=0, le=1, description="Their fraction of each batch, with human overrides; 0.1 for apprentice. Live."
    )

    @field_validator("runs", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        runs = value if isinstance(value, list) else [] if value is None else [value]
        return [str(run) if type(run) is int else run for run in runs]  # a folder may be named after its day


class Evaluation(Model):
    episodes: Count = Field(10, ge=1, description="Episodes in one evaluation. Raise it where returns vary much.")
    interval: Count = Field(
        1000,
        ge=0,
        description="Transitions from one evaluation's start to the next. Raise it to save an evaluator's time.",
    )
    pass_return: float | None = Field(None, description="The mean return that passes. By default, the best so far.")
