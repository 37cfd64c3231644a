"""The messages between robots and the learner, as versioned MessagePack maps. docs/formats.md describes them."""

from typing import Annotated, Any, Literal, TypeVar, get_args

import msgpack
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ros_offpolicy.core.model import explain
from ros_offpolicy.core.options import RobotName, Role

FORMAT = 1
MAX_BYTES = 256 * 2**20
_MAX_DEPTH = 16
HEARTBEAT = 0.5
"""Seconds between the reports of a robot with nothing to send."""
SILENCE = 3.0
"""Seconds without a message after which the other side counts as gone."""

Number = Annotated[int, Field(ge=0, lt=2**48)]
Id = Annotated[str, Field(max_length=64)]
Warnings = Annotated[list[Annotated[str, Field(max_length=1000)]], Field(max_length=8)]
Angles = Annotated[dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]], Field(max_length=256)]
Channel = Literal["newest", "candidate", "passed"]
CHANNELS: tuple[Channel, ...] = get_args(Channel)


class WireError(ValueError):
    """The bytes are no message that this release can read."""


class Message(BaseModel):
    """Unknown keys are ignored, so that a later release can add some within one format."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class Hello(Message):
    spaces: dict[str, Any]
    real_time: bool = False
    role: Role = "collector"
    gated: bool = False
    task: Annotated[dict[str, str], Field(max_length=4096)] | None = None
    """See `core/identity.py`. A robot that is written in another language may have none."""


class Batch(Message):
    """Consecutive records of one process start, which may be an earlier one than the sender's."""

    session: Id
    first: Number
    oldest: Number = 0
    records: list[bytes]


class ChangedView(Message):
    """`then` and `now` are rows of RGB pixels, in base64."""

    camera: Annotated[str, Field(max_length=1000)]
    change: Annotated[str, Field(max_length=2000)]
    width: Annotated[int, Field(ge=1, le=256)]
    then: Annotated[str, Field(max_length=2**16)]
    now: Annotated[str, Field(max_length=2**16)]


Views = Annotated[list[ChangedView], Field(max_length=256)]


class Report(Message):
    """From a robot: a heartbeat, which may carry its spaces and its transitions."""

    robot: RobotName
    session: Id
    run: Id = ""
    clock: float = 0.0
    phase: Literal["running", "stopping", "left"] = "running"
    waiting_for: Annotated[str, Field(max_length=1000)] = ""
    control: Id = ""
    policy: Number = 0
    backlog: Number = 0
    dropped: dict[Id, Number] = Field(default_factory=dict)
    warnings: Warnings = Field(default_factory=list)
    views: Views = Field(default_factory=list)
    angles: Angles = Field(default_factory=dict)
    hello: Hello | None = None
    batch: Batch | None = None

    def is_outdated(self) -> bool:
        """Whether a node of release 0.1 sent it. Those spell out a nil `batch`, and say nothing of their task."""
        nil_batch = self.batch is None and "batch" in self.model_fields_set
        return nil_batch and self.hello is not None and "task" not in self.hello.model_fields_set


class Exploration(Message):
    warm_up: bool = False
    epsilon: float = 0.0
    noise_type: Literal["normal", "ornstein-uhlenbeck"] | None = None
    noise_std: float = 0.0
    sde_steps: Number = 1
    base_share: float = 0.0
    probe_share: float = 0.0
    """These two are the chances that an episode is the base policy's own, and that it probes."""
    overdue: Number = 0
    """After so many steps, an episode of the learned policy has probably failed, and searches widely. 0 is never."""
    greedy_every: Number = 0
    """Of so many of the policy's episodes, the last is played without exploring. 0 is none."""


class Reply(Message):
    """From the learner, to one process start of one robot."""

    run: Id
    session: Id
    refusal: str = ""
    acknowledged: dict[Id, Number] = Field(default_factory=dict)
    limit: Number | None = None
    starts: Number = 0
    finished: bool = False
    exploration: Exploration = Exploration()
    angles: Angles = Field(default_factory=dict)
    episode_ids: dict[Id, Number] = Field(default_factory=dict)
    """By their numbers, those of the session's latest episodes. Of a vector environment, only its first agent's."""
    checks_task: bool = True

    def is_outdated(self) -> bool:
        """Whether a learner of release 0.1 sent it."""
        return "checks_task" not in self.model_fields_set


class PolicyMessage(Message):
    run: Id
    version: Number
    model: bytes


class RobotStatus(Message):
    role: Role = "collector"
    real_time: bool = False
    connected: bool = False
    waiting_for: str = "its first start"
    transitions: int = 0
    episodes: int = 0
    episode: int = 0
    """The id of its latest episode."""
    demonstrations: int = 0
    """A demonstrator's episodes that have ended and were not discarded."""
    dropped: int = 0
    rejected: int = 0
    backlog: int = 0
    rate: float = 0.0
    mean_return: float | None = None
    success_rate: float | None = None
    assisted_success_rate: float | None = None
    intervention_rate: float | None = None
    control: str = ""
    mean_duration: float | None = None
    mean_seconds: float | None = None
    policy: int = 0
    policy_age: float | None = None
    latency: int | None = None
    """The ticks by which it answers late, as far as its latest transitions show."""
    views: Views = Field(default_factory=list)

    def may_be_moving(self) -> bool:
        """Whether a stop must reach it. One that is frozen or cut off cannot be discovered, but is known here."""
        return self.real_time and (self.connected or "silent for" in self.waiting_for)


class Recommendation(Message):
    """Which policy `policy.onnx` is, and the figures that this rests on."""

    policy: int
    """0 is the base policy."""
    kind: str
    """`newest`, `earlier` or `base`."""
    reason: str
    episodes: int
    success_rate: float | None
    success_interval: list[float] | None
    mean_return: float | None
    trend: str
    """`improving`, `level`, `getting worse`, or empty while there are too few episodes."""
    close_to_base: bool

    def __str__(self) -> str:
        return f"policy.onnx is {self.reason}." + f" Training is {self.trend}." * bool(self.trend)


class Status(Message):
    """From the learner, to whoever watches."""

    run: Id
    learner: Id
    host_id: Id = ""
    """See `core/hosts.py`."""
    uptime: float
    run_dir: str
    state: str
    transitions: int
    total_transitions: int
    updates: int
    updates_owed: int
    update_rate: float
    policy: int
    pinned_policy: int
    best_policy: int
    best_return: float | None
    malformed: int
    base_policy: str = ""
    """How it and the learned policy have done, in words."""
    recommended: Recommendation | None = None
    episodes: int = 0
    """Those that count towards `total_episodes`."""
    total_episodes: int | None = None
    seconds_left: float | None = None
    warnings: list[str]
    robots: dict[str, RobotStatus]

    def progress(self) -> tuple[str, int, int]:
        """In words, and as the total and the count of the limit that applies."""
        if total := self.total_episodes:
            return f"{self.episodes}/{total} episodes, {self.transitions} transitions", total, self.episodes
        return f"{self.transitions}/{self.total_transitions} transitions", self.total_transitions, self.transitions

    def time_left(self) -> str:
        if (left := self.seconds_left) is None:
            return ""
        unit, seconds = ("s", 1) if left < 100 else ("min", 60) if left < 10_000 else ("h", 3600)
        return f"about {left / seconds:.0f} {unit} left"


class PolicyNodeStatus(Message):
    """From a policy node, to whoever watches."""

    id: Id
    host: str
    policy: str
    version: int
    steps: int
    dry_run: bool
    waiting_for: str
    warnings: list[str]
    control: str = ""
    views: Views = Field(default_factory=list)


def doing(waiting_for: str, control: str) -> str:
    """What a robot or a policy node does, in words."""
    return f"waiting for {waiting_for}" if waiting_for else "steered by a person" if control == "person" else "acting"


M = TypeVar("M", bound=Message)


def encode(message: Message) -> bytes:
    return msgpack.packb({"format": FORMAT, **message.model_dump()})


def decode(kind: type[M], payload: bytes) -> M:
    """The message in `payload`. Whatever the bytes are, the only error is WireError."""
    if len(payload) > MAX_BYTES:
        raise WireError(f"{len(payload)} bytes is over the limit of {MAX_BYTES}")
    try:
        values = msgpack.unpackb(payload, max_array_len=2**24, max_map_len=2**16, max_ext_len=0)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise WireError(f"not MessagePack ({type(error).__name__})") from error
    if not isinstance(values, dict) or "format" not in values:
        raise WireError("not a map with a `format`")
    if _too_deep(values):
        raise WireError(f"nested deeper than {_MAX_DEPTH}")
    if values["format"] != FORMAT:
        raise WireError(f"format {str(values['format'])[:20]}, but this release reads format {FORMAT}")
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise WireError(explain(error)[:300]) from error


def _too_deep(values: Any) -> bool:
    level = [values]
    for _ in range(_MAX_DEPTH):
        inner = (item for outer in level for item in (outer.values() if type(outer) is dict else outer))
        level = [item for item in inner if type(item) in (dict, list)]
        if not level:
            return False
    return True
