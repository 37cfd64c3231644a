"""Hyperparameters, under the names of Stable-Baselines3 and rl-baselines3-zoo. Checked without importing torch."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ros_offpolicy.core.literals import parse_literal, with_numbers
from ros_offpolicy.core.model import Model

ALGORITHMS = ("sac", "td3", "ddpg", "dqn", "droq", "tqc", "crossq", "d4pg")
_ENTROPY = ("sac", "droq", "tqc", "crossq")
_DETERMINISTIC = ("td3", "ddpg", "d4pg")
_CONTINUOUS = _ENTROPY + _DETERMINISTIC
_TARGETS = tuple(name for name in ALGORITHMS if name != "crossq")
_PRIORITIES = ("dqn", *_DETERMINISTIC)

_NEEDS = {
    "prioritized_replay_alpha": "prioritized_replay",
    "prioritized_replay_beta": "prioritized_replay",
    "sde_sample_freq": "use_sde",
    "use_sde_at_warmup": "use_sde",
}
_ELSEWHERE = {
    "n_envs": "set `robots`",
    "seed": "set `seed` at the top level",
    "device": "set `device` at the top level",
    "env_kwargs": "set `env_kwargs` at the top level",
    "action_noise": "set `noise_type` and `noise_std`",
    "callback": "there is no collection loop to call it from",
    "vec_env_wrapper": "each robot has its own environment, so use `env_wrapper`",
    "tensorboard_log": "curves go to the run's folder",
    "verbose": "set `log_level` at the top level",
}


def _mapping(value: Any) -> Any:
    return with_numbers(parse_literal(value) if isinstance(value, str) else value)


Count = Annotated[int, BeforeValidator(with_numbers)]
Keywords = Annotated[dict[str, Any], BeforeValidator(_mapping)]


def _key(
    about: str, default: Any = None, *, only: tuple[str, ...] = ALGORITHMS, sb3: bool = True, **bounds: Any
) -> Any:
    """A hyperparameter of the algorithms in `only`. With `sb3`, it goes to the algorithm's constructor as it is."""
    return Field(default, description=about, json_schema_extra={"only": list(only), "sb3": sb3}, **bounds)


class Normalize(Model):
    norm_obs: bool = Field(True, description="Normalise observations, except images and discrete ones.")
    norm_reward: bool = Field(True, description="Scale rewards by the spread of the discounted return.")
    clip_obs: float = Field(10.0, gt=0, description="Bound of a normalised observation.")
    clip_reward: float = Field(10.0, gt=0, description="Bound of a scaled reward.")


class Hindsight(Model):
    reward_function: str = Field(description="`module:function`, called as `(achieved_goal, desired_goal, info)`.")
    n_sampled_goal: Count = Field(4, ge=1, description="Relabelled samples for each real one.")
    goal_selection_strategy: Literal["future", "final", "episode"] = Field("future", description="As in SB3.")


class Hyperparameters(Model):
    """A value of None leaves the algorithm's own default in force."""

    policy: Literal["MlpPolicy", "CnnPolicy", "MultiInputPolicy"] | None = _key(
        "The network. By default it follows the observation space.", sb3=False
    )
    policy_kwargs: Keywords | None = _key(
        "Network options. Classes are given as `module:name` or `nn.Tanh`.", sb3=False
    )
    learning_rate: float | str | None = _key("A number, or `lin_3e-4` to fall to 0 over the run.", sb3=False)
    buffer_size: Count = _key("Transitions in replay, over all robots.", 1_000_000, sb3=False, ge=1)
    learning_starts: Count = _key("Transitions of random actions, over all robots.", 100, ge=0)
    batch_size: Count | None = _key("Samples in an update.", ge=1)
    gamma: float = _key("The discount of one tick.", 0.99, ge=0, le=1)
    tau: float | None = _key("Step of the target networks.", only=_TARGETS, gt=0, le=1)
    n_steps: Count = _key("Transitions in a return, within one robot's episode.", 1, sb3=False, ge=1, le=100)
    train_freq: Any = _key("With `gradient_steps`, gives `updates_per_transition`.", sb3=False)
    gradient_steps: Count | None = _key("Updates in `train_freq` transitions; -1 is one each.", sb3=False, ge=-1)
    n_timesteps: Count | None = _key("The zoo's name for `total_transitions`.", sb3=False, ge=1)
    optimize_memory_usage: bool = _key("Either way, replay holds each observation once.", False, sb3=False)
    normalize: Normalize | None = _key("`true`, or the options below.", sb3=False)
    env_wrapper: list[str | dict[str, Keywords]] | None = _key("Wrappers, each a name or `name: options`.", sb3=False)
    frame_stack: Count | None = _key("Observations to join, oldest first.", sb3=False, ge=1)
    replay_buffer_class: Literal["HerReplayBuffer"] | None = _key("Turns hindsight relabelling on.", sb3=False)
    replay_buffer_kwargs: Hindsight | None = _key("The options of relabelling, below.", sb3=False)
    prioritized_replay: bool = _key("Sample by TD error.", False, only=_PRIORITIES, sb3=False)
    prioritized_replay_alpha: float = _key("Exponent of priorities.", 0.6, only=_PRIORITIES, sb3=False, ge=0, le=1)
    prioritized_replay_beta: float = _key(
        "Exponent of importance weights.", 0.4, only=_PRIORITIES, sb3=False, ge=0, le=1
    )
    exploration_spread: float | None = _key(
        "Robot i of N raises its epsilon or noise to the power 1 + spread * i / (N - 1).",
        only=_PRIORITIES,
        sb3=False,
        ge=0,
    )
    noise_type: Literal["normal", "ornstein-uhlenbeck"] | None = _key("Action noise.", only=_CONTINUOUS, sb3=False)
    noise_std: float | None = _key("Its scale, with actions in [-1, 1].", only=_CONTINUOUS, sb3=False, ge=0)
    ent_coef: float | str | None = _key("A number, `auto`, or `auto_0.1` to start from 0.1.", only=_ENTROPY)
    target_entropy: float | Literal["auto"] | None = _key("The entropy that `auto` aims for.", only=_ENTROPY)
    use_sde: bool = _key("Explore with gSDE.", False, only=_ENTROPY)
    sde_sample_freq: Count = _key("Steps between new gSDE noise; -1 follows `train_freq`.", -1, only=_ENTROPY)
    use_sde_at_warmup: bool = _key("Use gSDE, not random actions, before `learning_starts`.", False, only=_ENTROPY)
    target_update_interval: Count | None = _key(
        "Between target updates: transitions for DQN, else updates.", only=("sac", "tqc", "dqn"), ge=1
    )
    policy_delay: Count | None = _key("Critic updates to one actor update.", only=("td3", "crossq", "droq"), ge=1)
    target_policy_noise: float | None = _key("Noise on target actions.", only=("td3",), ge=0)
    target_noise_clip: float | None = _key("Bound of that noise.", only=("td3",), ge=0)
    top_quantiles_to_drop_per_net: Count | None = _key("Truncation of the targets.", only=("tqc",), ge=0)
    exploration_fraction: float = _key("Part of the run over which epsilon falls.", 0.1, only=("dqn",), gt=0, le=1)
    exploration_initial_eps: float = _key("The first epsilon.", 1.0, only=("dqn",), ge=0, le=1)
    exploration_final_eps: float = _key("The last epsilon.", 0.05, only=("dqn",), ge=0, le=1)
    max_grad_norm: float | None = _key("Bound of the gradient's norm.", only=("dqn",), gt=0)
    v_min: float | None = _key("The lowest return that the critic can express. Required.", only=("d4pg",))
    v_max: float | None = _key("The highest. Required.", only=("d4pg",))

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
        if (self.replay_buffer_class is None) != (self.replay_buffer_kwargs is None):
            raise ValueError(
                "HER needs both replay_buffer_class: HerReplayBuffer and replay_buffer_kwargs.reward_function"
            )
        if self.replay_buffer_class and (self.n_steps > 1 or self.prioritized_replay):
            raise ValueError("HerReplayBuffer works neither with n_steps above 1 nor with prioritized_replay")
        return self

    def check_for(self, algorithm: str) -> None:
        """Refuse what `algorithm` would ignore or lacks."""
        for key in self.model_dump(exclude_defaults=True):
            if algorithm not in (only := traits(key)["only"]):
                raise ValueError(f"hyperparameters.{key} does not apply to {algorithm}, only to {', '.join(only)}")
        if algorithm == "d4pg" and (self.v_min is None or self.v_max is None or self.v_min >= self.v_max):
            raise ValueError("d4pg needs hyperparameters.v_min below v_max: the range of the task's discounted return")
        if self.exploration_spread and algorithm != "dqn" and not 0 < (self.noise_std or 0) < 1:
            raise ValueError("hyperparameters.exploration_spread needs a noise_std between 0 and 1")

    def for_constructor(self) -> dict[str, Any]:
        return {key: value for key, value in self.model_dump(exclude_defaults=True).items() if traits(key)["sb3"]}

    def steps_per_rollout(self, algorithm: str) -> int | None:
        """SB3's `train_freq` in transitions, or None where it counts episodes."""
        if isinstance(self.train_freq, list):
            return None
        return self.train_freq or (4 if algorithm == "dqn" else 1)


def traits(key: str) -> Any:
    return Hyperparameters.model_fields[key].json_schema_extra
