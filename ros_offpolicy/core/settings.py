"""The settings of a run: one model for the file, the command line and ROS parameters."""

import hashlib
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PrivateAttr, field_validator, model_validator

from ros_offpolicy.core.algorithms import ALGORITHMS, APPRENTICE, kind_of
from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.core.hyperparameters import Count, Hyperparameters, for_demonstrations, gather_unknown
from ros_offpolicy.core.literals import with_numbers
from ros_offpolicy.core.options import (
    MAX_ROBOTS,
    BasePolicy,
    Demonstrations,
    EncoderSpec,
    Evaluation,
    Group,
    Namespace,
    RobotName,
    RobotOptions,
    Success,
)
from ros_offpolicy.core.placeholders import PLACEHOLDER, filled

TOPICS = "ros_offpolicy/Topics-v0"
FOLLOW = "learner"
"""The value of `policy` that follows a live learner."""
_ON_POLICY = ("ppo", "a2c", "trpo", "recurrentppo", "ppo_lstm", "maskableppo")
_MOST_RATIO = 10_000
_PRETRAIN_UPDATES = 1500
_APPRENTICE_PRETRAIN_UPDATES = 5000


class Settings(RobotOptions):
    algorithm: str = Field(
        "sac",
        description=f"One of {', '.join(ALGORITHMS)}, or your own as `module:Name`. "
        "With demonstrations or a base policy, the default is apprentice.",
    )
    hyperparameters: Hyperparameters = Field(default_factory=Hyperparameters, description="See below.")
    robots: dict[RobotName, Group] = Field(
        {"robot": Group(count=1)}, description="A number, or names with their options."
    )
    total_transitions: Count = Field(100_000, ge=1, description="The run's length, over all robots.")
    total_episodes: Count | None = Field(
        None, ge=1, description="Stop once so many episodes have ended and were kept. For recording demonstrations."
    )
    updates_per_transition: float = Field(
        1.0,
        ge=0,
        description="Critic updates for each transition; its default is the algorithm's. "
        "Raise it when robot time is dear, "
        "and lower it when the learner falls behind. Live.",
    )
    target_return: float | None = Field(
        None, description="Stop at this evaluation; with no evaluator, mean of 20 episodes."
    )
    time_limit: float | None = Field(None, gt=0, description="Stop after this many seconds, counted anew on resume.")
    seed: Count = Field(0, ge=0, lt=2**32, description="Seeds the learner and, with its name, each robot.")
    run_dir: str | None = Field(None, description="The run's folder. By default, a new one under `runs/`.")
    resume: bool = Field(False, description="Go on with the run in `run_dir`.")
    same_task_despite: list[str] = Field(
        default_factory=list,
        description="Keys, such as `env_kwargs.serial`, that change nothing about a transition. "
        "Robots, resumes and demonstrations may then differ in them.",
    )
    namespace: Namespace = Field("offpolicy", description="The ROS namespace of this run's nodes and topics.")
    device: str = Field("auto", description="The learner's torch device.")
    threads: Count | None = Field(
        None,
        ge=1,
        le=1024,
        description="The learner's CPU threads; by default 1 to 4, by timing. Set it on a shared host.",
    )
    tuned_update: bool = Field(
        True, description="Use the faster update where it applies. False forces plain torch, such as SB3's `train()`."
    )
    initial_policy: str | None = Field(
        None, description="A run's folder whose networks and normaliser to start from, or an SB3 zip."
    )
    base_policy: BasePolicy | None = Field(None, description="A controller that you already have, to improve on.")
    history: Count = Field(
        0, ge=0, le=1024, description="The policy also sees so many of the last actions. For a robot with latency."
    )
    pretrain_updates: Count = Field(
        0,
        ge=0,
        description=f"Updates before the learned policy acts: {_PRETRAIN_UPDATES} with a `base_policy`, or with "
        f"`demonstrations.runs` and no `initial_policy`; {_APPRENTICE_PRETRAIN_UPDATES} for the apprentice without a "
        "base. With 0, only the apprentice imitates.",
    )
    encoder: EncoderSpec | None = Field(
        None, description="A frozen network for all images of an environment. The policy sees its features."
    )
    success: Success | None = Field(
        None, description="`{classifier: FILE}`. Its success ends the episode, and pays 1 in place of the rewards."
    )
    keep_frames: bool = Field(False, description="Also journal the frames that it saw, to try another encoder later.")
    lossless_frames: bool = Field(
        False,
        description="Store a colour camera's frames exactly, not as JPEG. They then take about five times the room.",
    )
    check_view: bool = Field(
        True, description="Stop if a camera's view has changed since training. Set false where it is meant to vary."
    )
    observers: list[str] = Field(
        default_factory=list, description="Classes, as `module:Name`, that are told of episodes, updates and the end."
    )
    demonstrations: Demonstrations = Field(default_factory=Demonstrations, description="See below.")
    evaluation: Evaluation = Field(default_factory=Evaluation, description="See below.")
    pinned_policy: Count = Field(
        0, ge=0, description="A kept version that robots use in place of the newest; 0 is none. Live."
    )
    policy_interval: float = Field(
        kind_of("sac").policy_interval,
        gt=0,
        description="The least seconds between published policies; 2 for the apprentice. Raise it on a slow link.",
    )
    checkpoint_interval: float = Field(
        60.0, gt=0, description="Seconds between checkpoints. A crash costs the updates since the last, but no data."
    )
    journal_limit_mb: float | None = Field(
        None, gt=0, description="Stop the run when the journal reaches this size. For images on a small disk."
    )
    learner_timeout: float = Field(
        300.0,
        gt=0,
        description="Seconds that a real-time robot goes on with no learner. Raise it for long outages.",
    )
    outbox_dir: str | None = Field(None, description="On the robot's host. By default `~/.ros/ros_offpolicy/outbox`.")
    outbox_limit_mb: float = Field(
        1024.0,
        gt=0,
        description="Undelivered data that a robot keeps before it drops new data. Raise it for cameras.",
    )
    restarts: Count = Field(
        3, ge=0, description="Times that a crashed simulator is started again. Set 0 while debugging one."
    )
    robot: RobotName | None = Field(None, description="The robot to run, deploy on, evaluate or check.")
    policy: str | None = Field(
        None, description="For `deploy`: a policy file, a run's folder, or `learner` to follow a live one. Live."
    )
    dry_run: bool = Field(False, description="For `deploy`: compute actions but command nothing.")
    stop_when_done: bool = Field(
        False, description="For `deploy`: stop at a success or a termination, until `control release`."
    )
    attempts: bool = Field(
        False, description="For `deploy`: stand still until the service `attempt` is called, and then play one episode."
    )
    record_dir: str | None = Field(None, description="With `attempts`: a run's folder in which they are recorded.")
    log_level: Literal["debug", "info", "warn", "error"] = Field("info", description="Of the nodes' ROS loggers.")
    _notes: list[str] = PrivateAttr(default_factory=list)

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        if key in Hyperparameters.model_fields:
            return f"unknown setting '{key}'; did you mean 'hyperparameters.{key}'?"
        return super().explain_unknown(key)

    @model_validator(mode="before")
    @classmethod
    def _for_the_algorithm(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if values.get("success") and values.get("env") == TOPICS:  # where it is the same as that of env_kwargs
            kwargs = (values.get("env_kwargs") or {}) | {"success": values["success"]}
            values = values | {"env_kwargs": kwargs, "success": None}
        given, shown = values.get("hyperparameters") or {}, values.get("demonstrations")
        if not isinstance(given, dict):
            return values
        shown, based = shown if isinstance(shown, dict) else {}, bool(values.get("base_policy"))
        if "algorithm" not in values and (based or shown.get("runs")):
            imitates = values.get("pretrain_updates") != 0 and (based or shown.get("replay_share") != 0)
            values = values | {"algorithm": for_demonstrations(given, imitates)}
        algorithm = str(values.get("algorithm")).strip().lower()
        if algorithm == APPRENTICE and given.get("replay_buffer_class"):
            raise ValueError("apprentice does not work with HerReplayBuffer; use algorithm:=sac")
        if ":" in algorithm:
            return values | {"hyperparameters": gather_unknown(given)}
        return values | {"hyperparameters": dict(kind_of(algorithm).defaults) | given}

    @field_validator("observers", "same_task_despite", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("algorithm")
    @classmethod
    def _off_policy(cls, name: str) -> str:
        if re.fullmatch(r"[\w.]+:[\w.]+", name := name.strip()):
            return name
        name = name.lower()
        if name in _ON_POLICY:
            raise ValueError(
                f"{name} is on-policy: it cannot learn from the older policies that asynchronous robots act on. "
                "Use sac for continuous actions or dqn for discrete ones"
            )
        if name not in ALGORITHMS:
            raise ValueError(
                f"'{name}' is not one of {', '.join(ALGORITHMS)}, nor module:Name{suggest(name, ALGORITHMS)}"
            )
        return name

    @field_validator("robots", mode="before")
    @classmethod
    def _groups(cls, robots: Any) -> Any:
        if robots in ("{robot}", "{index}"):  # a mapping of one name, which only looks like a placeholder
            robots = {robots[1:-1]: None}
        if isinstance(robots, dict) and robots:
            return {name: group or {} for name, group in robots.items()}
        count = with_numbers(robots)
        if isinstance(count, bool) or not isinstance(count, int | float) or not 1 <= count <= MAX_ROBOTS:
            raise ValueError(f"expected a number from 1 to {MAX_ROBOTS}, or a mapping of names (got {robots!r})")
        return {"robot": {"count": count}}

    @model_validator(mode="after")
    def _settle(self) -> "Settings":
        if self.algorithm in ALGORITHMS:
            self.hyperparameters.check_for(self.algorithm)
        if "updates_per_transition" not in self.model_fields_set:
            refines = self.base_policy and self.algorithm == APPRENTICE
            self.updates_per_transition = 1.0 if refines else kind_of(self.algorithm).ratio
        if "policy_interval" not in self.model_fields_set:
            self.policy_interval = kind_of(self.algorithm).policy_interval
        if self.updates_per_transition > _MOST_RATIO:
            raise ValueError(
                f"updates_per_transition is {self.updates_per_transition:g}, so the robots would hardly ever move; "
                f"the limit is {_MOST_RATIO}"
            )
        self._settle_members()
        self._settle_demonstrations()
        if not self.namespace:
            raise ValueError("namespace cannot be the root")
        if len(self.groups()) > MAX_ROBOTS:
            raise ValueError(f"robots: a run takes at most {MAX_ROBOTS}")
        shares = sum(group.replay_share or 0 for group in self.robots.values())
        if shares + (self.demonstrations.replay_share if self.demonstrations.runs else 0) > 1 + 1e-9:
            raise ValueError("the values of replay_share add up to more than 1")
        if self.record_dir and not self.attempts:
            raise ValueError("record_dir is for `deploy` with attempts:=true")
        if self.attempts and self.dry_run:
            raise ValueError("a dry run commands nothing, so it can make no attempts")
        if self.keep_frames and not self.encoder:
            raise ValueError("keep_frames does nothing without `encoder`; an entry of `observations` has its own")
        if reason := self.needs_goal_reward():
            raise ValueError(reason)
        return self

    def _settle_demonstrations(self) -> None:
        if self.algorithm == APPRENTICE and "replay_share" not in self.demonstrations.model_fields_set:
            self.demonstrations.replay_share = 0.1  # of its critics' batches; it imitates them in batches of their own
        shown = self.demonstrations.runs and self.demonstrations.replay_share
        if (
            self.base_policy or (shown and not self.initial_policy)
        ) and "pretrain_updates" not in self.model_fields_set:
            longer = self.algorithm == APPRENTICE and not self.base_policy
            self.pretrain_updates = _APPRENTICE_PRETRAIN_UPDATES if longer else _PRETRAIN_UPDATES
        if self.pretrain_updates and not (self.demonstrations.runs or self.base_policy):
            raise ValueError("pretrain_updates needs demonstrations.runs or a base_policy")
        if self.base_policy and not self.pretrain_updates:
            raise ValueError("a base_policy is first imitated, so it needs pretrain_updates above 0")

    def _settle_members(self) -> None:
        """An entry that is named like one robot of a counted group gives that robot options of its own."""
        for name, entry in self.robots.items():
            key, _, index = name.rpartition("_")
            group = self.robots.get(key)
            if group and entry.count is None and index.isdigit() and int(index) < (group.count or 0):
                shared = group.model_dump(exclude_unset=True, exclude={"count", "replay_share"})
                self.robots[name] = Group(**merge(shared, entry.model_dump(exclude_unset=True)))

    def notes(self) -> list[str]:
        """On the keys that were turned into others."""
        return self._notes

    def needs_goal_reward(self, may_be_real: bool = False) -> str | None:
        """Why HER may not make an environment of its own, if it would have to."""
        hindsight = self.hyperparameters.replay_buffer_kwargs
        if not hindsight or hindsight.reward_function:
            return None
        robots = [self.options(name) for name in self.groups()]
        if may_be_real or any(robot.real_time or robot.env == TOPICS for robot in robots):
            cause = "the learner never opens an environment that is real-time or uses ROS"
        elif PLACEHOLDER.search(str(robots[0].env_kwargs)):
            cause = "an environment in the learner would take the first robot's {index} or {robot}"
        else:
            return None
        return f"HER needs replay_buffer_kwargs.reward_function here, because {cause}"

    def groups(self) -> dict[str, str]:
        """Each robot's name, and the name of its group."""
        return _members(self.robots)

    def replay_shares(self) -> dict[str, tuple[str, float | None]]:
        """For each robot that has a share, or else is in a group that has one: that entry's name, and the share."""
        sharing = {key: group for key, group in self.robots.items() if group.replay_share is not None}
        return {name: (key, sharing[key].replay_share) for name, key in _members(sharing).items()}

    def with_strangers_remote(self, changes: dict[str, Any]) -> dict[str, Any]:
        """A robot that joined by itself gets an entry with its share. That must not make `train` start it."""
        named = {name.split(".")[1] for name in changes if name.startswith("robots.")}
        return changes | {f"robots.{robot}.remote": True for robot in named - {*self.robots, *self.groups()}}

    def options(self, robot: str | None) -> Group:
        """The shared options with those of the robot's group over them. Any other name gets the shared ones."""
        entry = self.robots.get(self.groups().get(robot or "", ""), Group()).model_dump(
            exclude_unset=True, exclude_none=True
        )
        shared = {key: getattr(self, key) for key in RobotOptions.model_fields}
        return Group.model_construct(
            **{**shared, **entry, "env_kwargs": merge(self.env_kwargs, entry.get("env_kwargs", {}))}
        )

    def env_kwargs_of(self, robot: str | None) -> dict[str, Any]:
        """With the placeholders filled in. Where no robot is named, they are the first one's."""
        robots = list(self.groups())
        return filled(self.options(robot).env_kwargs, robot or robots[0], robots)

    def starts_informed(self) -> bool:
        """Whether the first policy knows the task, so that robots need no random actions."""
        return bool(self.pretrain_updates or self.initial_run())

    def initial_run(self) -> Path | None:
        path = Path(self.initial_policy or "").expanduser()
        return path if self.initial_policy and not (path.is_file() or path.suffix == ".zip") else None

    def classifier(self, robot: str | None = None) -> str | None:
        """The file that judges that robot's success."""
        given = self.options(robot).env_kwargs.get("success") if self.options(robot).env == TOPICS else None
        return given.get("classifier") if isinstance(given, dict) else self.success.classifier if self.success else None

    def detects_success(self) -> bool:
        """Whether every robot notices a success by itself, with no person to mark it."""
        robots = map(self.options, self.groups())
        return all(robot.env != TOPICS or robot.env_kwargs.get("success") not in (None, "manual") for robot in robots)

    def has_evaluator(self) -> bool:
        return any(self.options(name).role == "evaluator" for name in self.groups())

    def local_robots(self) -> list[str]:
        return [name for name, group in self.groups().items() if not self.robots[group].remote]

    def require_env(self, robot: str | None) -> str:
        env = self.options(robot).env
        if not env:
            raise SettingsError("env is required: give env:=ID, or config:=FILE with an `env` in it")
        return env

    def robot_seed(self, robot: str, number: int = 0) -> int:
        """A seed of the robot's own. `number` counts its starts in a run, or the episodes of an evaluation."""
        return int.from_bytes(hashlib.sha256(f"{self.seed}/{robot}/{number}".encode()).digest()[:4], "little") >> 1

    def dump(self) -> dict[str, Any]:
        """Plain values that validate to these settings again."""
        values = self.model_dump(exclude_none=True)
        values["hyperparameters"] = self.hyperparameters.model_dump(exclude_defaults=True)
        values["hyperparameters"] |= self.hyperparameters.model_dump(include={*dict(kind_of(self.algorithm).defaults)})
        if not self.demonstrations.runs:  # so that the defaults follow, if a run gives these settings some
            values["demonstrations"] = self.demonstrations.model_dump(exclude_unset=True)
            if not self.base_policy:
                del values["pretrain_updates"]
                if self.policy_interval == kind_of(self.algorithm).policy_interval:
                    del values["policy_interval"]
                if self.updates_per_transition == 1 == kind_of(self.algorithm).ratio and not values["hyperparameters"]:
                    del values["updates_per_transition"]
        values["robots"] = {name: group.model_dump(exclude_unset=True) for name, group in self.robots.items()}
        for block in (values, *values["robots"].values()):
            if block.get("topic_namespace") is not None:
                block["topic_namespace"] = f"/{block['topic_namespace']}"
        return values


def _members(entries: dict[str, Group]) -> dict[str, str]:
    """Each robot, with its own entry if it has one, else its group's."""
    members: dict[str, str] = {}
    for key, group in entries.items():
        if group.count is None:
            members[key] = key
        for i in range(group.count or 0):
            members.setdefault(f"{key}_{i}", key)
    return members


def merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted names."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value})
    return flat
