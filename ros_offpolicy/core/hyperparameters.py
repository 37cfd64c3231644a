"""Hyperparameters, under the names of Stable-Baselines3 and rl-baselines3-zoo. Checked without importing torch."""

import contextlib
import itertools
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ros_offpolicy.core.algorithms import APPRENTICE, Kind, accepting, kind_of
from ros_offpolicy.core.literals import parse_literal, with_numbers
from ros_offpolicy.core.model import Model

_WIDEST, _MOST_WEIGHTS = 2**16, 2**28
_NEEDS = {
    "prioritized_replay_alpha": "prioritized_replay",
    "prioritized_replay_beta": "prioritized_replay",
    "sde_sample_freq": "use_sde",
    "use_sde_at_warmup": "use_sde",
}
_ELSEWHERE = {
    "seed": "set `seed` at the top level",
    "device": "set `device` at the top level",
    "env_kwargs": "set `env_kwargs` at the top level",
    "action_noise": "set `noise_type` and `noise_std`",
    "callback": "set `observers`",
    "vec_env_wrapper": "each robot has its own environment, so use `env_wrapper`",
    "tensorboard_log": "curves go to the run's folder",
    "verbose": "set `log_level` at the top level",
}


def _mapping(value: Any) -> Any:
    return with_numbers(parse_literal(value) if isinstance(value, str) else value)


Count = Annotated[int, BeforeValidator(with_numbers), Field(lt=2**48)]
Keywords = Annotated[dict[str, Any], BeforeValidator(_mapping)]


def _key(about: str, default: Any = None, *, passed: bool = True, **bounds: Any) -> Any:
    """If `passed`, it goes to the algorithm's constructor as it is. `ALGORITHMS` says which ones accept it."""
    return Field(default, description=about, json_schema_extra={"passed": passed}, **bounds)


class Normalize(Model):
    norm_obs: bool = Field(True, description="Normalise observations, except images and discrete ones.")
    norm_reward: bool = Field(True, description="Scale rewards by the spread of the discounted return.")
    clip_obs: float = Field(10.0, gt=0, description="Bound of a normalised observation.")
    clip_reward: float = Field(10.0, gt=0, description="Bound of a scaled reward.")


class Hindsight(Model):
    reward_function: str | None = Field(
        None,
        description="`module:function`, called as `(achieved_goal, desired_goal, info)`. "
        "By default, the `compute_reward` of a registered simulator.",
    )
    n_sampled_goal: Count = Field(4, ge=1, description="Relabelled samples for each real one.")
    goal_selection_strategy: Literal["future", "final", "episode"] = Field(
        "future", description="Where in the episode new goals come from: later steps, its last, or any."
    )


class Hyperparameters(Model):
    """A value of None leaves the algorithm's own default in force."""

    policy: Literal["MlpPolicy", "CnnPolicy", "MultiInputPolicy"] | None = _key(
        "The network. By default it follows the observation space.", passed=False
    )
    policy_kwargs: Keywords | None = _key(
        "Network options. Classes are given as `module:name` or `nn.Tanh`.", passed=False
    )
    learning_rate: float | str | None = _key("A number, or `lin_3e-4` to fall to 0 over the run.", passed=False)
    buffer_size: Count = _key(
        "Transitions in replay, over all robots. The default shrinks if images would not fit in memory.",
        1_000_000,
        passed=False,
        ge=1,
    )
    learning_starts: Count | None = _key(
        "Transitions before learning, over all robots: 100, or more for xqc. "
        "They are random, unless a run or pretraining gave a policy.",
        ge=0,
    )
    batch_size: Count | None = _key("Samples in an update. Larger is steadier, and slower.", ge=1, le=2**20)
    gamma: float = _key(
        "The discount of one tick. The policy looks about 1 / (1 - gamma) ticks ahead.", 0.99, ge=0, le=1
    )
    tau: float | None = _key(
        "How far the target networks follow in each update. Lower is steadier, and slower.", gt=0, le=1
    )
    n_steps: Count = _key(
        "Transitions in a return, within one robot's episode. 2 to 5 spread late rewards faster.",
        1,
        passed=False,
        ge=1,
        le=100,
    )
    train_freq: Any = _key("With `gradient_steps`, gives `updates_per_transition`.", passed=False)
    optimize_memory_usage: bool = _key("Either way, replay holds each observation once.", False, passed=False)
    normalize: Normalize | None = _key(
        "`true`, or the options below. For observations or rewards far from a scale of 1.", passed=False
    )
    env_wrapper: list[str | dict[str, Keywords]] | None = _key(
        "Wrappers, each a name or `name: options`.", passed=False
    )
    frame_stack: Count | None = _key(
        "Observations to join, oldest first. For when one does not show speeds.", passed=False, ge=1, le=1024
    )
    replay_buffer_class: Literal["HerReplayBuffer"] | None = _key("Turns hindsight relabelling on.", passed=False)
    replay_buffer_kwargs: Hindsight | None = _key("The options of relabelling, below.", passed=False)
    prioritized_replay: bool = _key(
        "Sample by TD error. It helps where few transitions are rewarded.", False, passed=False
    )
    prioritized_replay_alpha: float = _key(
        "Exponent of priorities: 0 samples evenly, 1 in proportion to the error.", 0.6, passed=False, ge=0, le=1
    )
    prioritized_replay_beta: float = _key(
        "Exponent of importance weights: 1 undoes all the bias of priorities.", 0.4, passed=False, ge=0, le=1
    )
    exploration_spread: float | None = _key(
        "Robot i of N raises its epsilon or noise to the power 1 + spread * i / (N - 1).",
        passed=False,
        ge=0,
    )
    noise_type: Literal["normal", "ornstein-uhlenbeck"] | None = _key(
        "Noise added to actions. TD3, DDPG and D4PG do not explore without it.", passed=False
    )
    noise_std: float | None = _key(
        "The scale of that noise, with actions in [-1, 1]. 0.1 is usual. It also scales a base policy's probes. "
        "For absolute positions with demonstrations or a base policy, it is a share of a tick's motion.",
        passed=False,
        ge=0,
    )
    ent_coef: float | str | None = _key(
        "The weight of entropy: a number, `auto`, or `auto_0.1` to start from 0.1. Higher explores more."
    )
    target_entropy: float | Literal["auto"] | None = _key(
        "The entropy that `auto` aims for; by default minus the action's size. Raise it to explore longer."
    )
    use_sde: bool = _key("Explore with gSDE, whose smooth noise is kinder to motors.", False)
    sde_sample_freq: Count = _key("Steps between new gSDE noise; -1 follows `train_freq`.", -1)
    use_sde_at_warmup: bool = _key("Use gSDE, not random actions, before `learning_starts`.", False)
    target_update_interval: Count | None = _key("Between target updates: transitions for DQN, else updates.", ge=1)
    policy_delay: Count | None = _key(
        "Critic updates to one actor update. Raise it to save time at a high ratio.", ge=1
    )
    target_policy_noise: float | None = _key(
        "Noise on target actions, which keeps the actor from exploiting narrow peaks of value.", ge=0
    )
    target_noise_clip: float | None = _key("The bound of that noise, with actions in [-1, 1].", ge=0)
    top_quantiles_to_drop_per_net: Count | None = _key(
        "Highest quantiles left out of each target. Raise it if values are overestimated.", ge=0
    )
    exploration_fraction: float = _key(
        "Part of the run over which epsilon falls. Raise it to explore longer.", 0.1, gt=0, le=1
    )
    exploration_initial_eps: float = _key("The chance of a random action at the start.", 1.0, ge=0, le=1)
    exploration_final_eps: float = _key("The chance of a random action once it has fallen.", 0.05, ge=0, le=1)
    max_grad_norm: float | None = _key("Bound of the gradient's norm. Lower it if the loss spikes.", gt=0)
    v_min: float | None = _key("The lowest return that the critic can express. Required.")
    v_max: float | None = _key("The highest return that the critic can express. Required.")
    algorithm_kwargs: Keywords | None = _key(
        "More arguments for an algorithm of your own. With one, any key that is not listed here is put in this.",
        passed=False,
    )

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        return f"'{key}' cannot apply here: {_ELSEWHERE[key]}" if key in _ELSEWHERE else super().explain_unknown(key)

    @field_validator("learning_rate", "ent_coef", mode="before")
    @classmethod
    def _number_or_form(cls, value: Any, info: Any) -> Any:
        prefix = "lin_" if info.field_name == "learning_rate" else "auto_"
        value = with_numbers(value)
        number = with_numbers(value.removeprefix(prefix)) if isinstance(value, str) else value
        if value is None or (value, prefix) == ("auto", "auto_"):
            return value
        if isinstance(number, int | float) and (number > 0 or (value, prefix) == (0, "auto_")):
            return value
        raise ValueError(f"expected a number above 0, or one after '{prefix}' (got {value!r})")

    @field_validator("train_freq", mode="before")
    @classmethod
    def _frequency(cls, value: Any) -> Any:
        value = with_numbers(value)
        count, unit = value if isinstance(value, list) and len(value) == 2 else (value, "step")
        if value is not None and not (isinstance(count, int) and count > 0 and unit in ("step", "episode")):
            raise ValueError(f'expected a whole number above 0, or [1, "episode"] (got {value!r})')
        return count if unit == "step" else value

    @field_validator("normalize", "replay_buffer_kwargs", mode="before")
    @classmethod
    def _block(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = parse_literal(re.sub("^(true|false)$", lambda word: word[0].title(), value))
        return ({} if value else None) if isinstance(value, bool) else value

    @field_validator("env_wrapper", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | dict) else value

    @model_validator(mode="after")
    def _combinations(self) -> "Hyperparameters":
        if (self.noise_type is None) != (self.noise_std is None):
            raise ValueError("noise_type and noise_std go together")
        given = self.model_dump(exclude_defaults=True)
        for key, needed in _NEEDS.items():
            if key in given and needed not in given:
                raise ValueError(f"{key} does nothing without {needed}: true")
        if isinstance(self.ent_coef, int | float) and self.target_entropy not in (None, "auto"):
            raise ValueError("target_entropy does nothing with a fixed ent_coef")
        if self.replay_buffer_class:
            self.replay_buffer_kwargs = self.replay_buffer_kwargs or Hindsight()
        elif self.replay_buffer_kwargs:
            raise ValueError("replay_buffer_kwargs does nothing without replay_buffer_class: HerReplayBuffer")
        if self.replay_buffer_class and (self.n_steps > 1 or self.prioritized_replay):
            raise ValueError("HerReplayBuffer works neither with n_steps above 1 nor with prioritized_replay")
        return self

    def check_for(self, algorithm: str, subclass: bool = False) -> None:
        """Refuse what the built-in `algorithm` would ignore or lacks. Or what a `subclass` of it would."""
        if self.algorithm_kwargs and not subclass:
            raise ValueError(f"hyperparameters.algorithm_kwargs is for an algorithm of your own, not {algorithm}")
        for key in self.model_dump(exclude_defaults=True):
            if algorithm not in (only := accepting(key)):
                raise ValueError(f"hyperparameters.{key} does not apply to {algorithm}, only to {', '.join(only)}")
        if algorithm == "d4pg" and (self.v_min is None or self.v_max is None or self.v_min >= self.v_max):
            raise ValueError("d4pg needs hyperparameters.v_min below v_max: the range of the task's discounted return")
        if self.policy == "CnnPolicy" and not kind_of(algorithm).images:
            raise ValueError(f"{algorithm} has no CnnPolicy: set hyperparameters.policy:=null, and use an `encoder`")
        if algorithm == "xqc" and (self.batch_size or 16) < 16:
            raise ValueError("xqc normalises by each batch, so it needs a hyperparameters.batch_size of 16 or more")
        if not subclass:
            _check_network(self.policy_kwargs or {})
        if self.exploration_spread and algorithm != "dqn" and not 0 < (self.noise_std or 0) < 1:
            raise ValueError("hyperparameters.exploration_spread needs a noise_std between 0 and 1")

    def for_constructor(self) -> dict[str, Any]:
        given = self.model_dump(exclude_defaults=True)
        return {key: value for key, value in given.items() if traits(key)["passed"]} | (self.algorithm_kwargs or {})

    def steps_per_rollout(self, kind: Kind) -> int | None:
        """SB3's `train_freq` in transitions, or None where it counts episodes."""
        if isinstance(self.train_freq, list):
            return None
        return self.train_freq or kind.train_freq


def _check_network(options: dict[str, Any]) -> None:
    """One that is far too large would take minutes to fill the memory."""
    sizes = options.get("net_arch") or []
    for widths in (sizes.get("pi"), sizes.get("qf")) if isinstance(sizes, dict) else (sizes,):
        if not (isinstance(widths, list | tuple) and all(isinstance(size, int) and size > 0 for size in widths)):
            raise ValueError(
                "hyperparameters.policy_kwargs.net_arch must be widths, such as [64, 64], "
                f"or {{pi: [64], qf: [64, 64]}} (got {sizes!r})"
            )
        if max(widths, default=0) > _WIDEST or sum(a * b for a, b in itertools.pairwise(widths)) > _MOST_WEIGHTS:
            raise ValueError(
                f"hyperparameters.policy_kwargs.net_arch may be {_WIDEST} wide, with {_MOST_WEIGHTS} weights at most"
            )
    for key, most in (("n_critics", 1000), ("n_quantiles", 10_000), ("n_atoms", 10_000)):
        if isinstance(options.get(key), int | float) and options[key] > most:
            raise ValueError(f"hyperparameters.policy_kwargs.{key} may be {most} at most (got {options[key]})")


def traits(key: str) -> Any:
    return Hyperparameters.model_fields[key].json_schema_extra


def for_demonstrations(values: dict[str, Any], imitates: bool) -> str:
    """The algorithm for settings that name none: the apprentice, unless these hyperparameters are another's."""
    for algorithm in (APPRENTICE, "sac", "dqn")[not imitates :]:
        with contextlib.suppress(ValueError):
            given = Hyperparameters.model_validate(dict(kind_of(algorithm).defaults) | values)
            given.check_for(algorithm)
            plain = (given.policy_kwargs or {}).keys() <= {"net_arch", "n_critics"} and not given.replay_buffer_class
            if plain or algorithm != APPRENTICE:
                return algorithm
    return "sac"  # whose check says what is wrong


def gather_unknown(values: Any) -> Any:
    """For an algorithm of the user's own, whose constructor is the judge of them."""
    if not isinstance(values, dict):
        return values
    unknown = {key: value for key, value in values.items() if key not in {*Hyperparameters.model_fields, *_ELSEWHERE}}
    known = {key: value for key, value in values.items() if key not in unknown}
    return known | {"algorithm_kwargs": _mapping(known.get("algorithm_kwargs") or {}) | unknown} if unknown else known
