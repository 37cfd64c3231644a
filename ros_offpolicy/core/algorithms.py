"""What each built-in algorithm is and accepts. The settings, the learner and the manual all read this table."""

from typing import Any, NamedTuple

from ros_offpolicy.core.spaces import Spaces, is_image

_OURS = "ros_offpolicy.learner.algorithms"
_NOISE = ("noise_type", "noise_std")
_ENTROPY = (*_NOISE, "ent_coef", "target_entropy", "use_sde", "sde_sample_freq", "use_sde_at_warmup")
_APE_X = ("prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta", "exploration_spread")
APPRENTICE = "apprentice"
EPSILON = ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps")


class Kind(NamedTuple):
    about: str
    implementation: str
    """The class, as `module:Name`."""
    keys: tuple[str, ...]
    """Its hyperparameters, beyond those that no algorithm lists, which all accept."""
    with_priorities: str = ""
    """The class that serves for `prioritized_replay`."""
    tuned: str = ""
    """The class that can do its updates."""
    in_a_zip: str = ""
    """Where SB3 has no class for its critics: the algorithm that has the same actor."""
    ratio: float = 1.0
    """The default of `updates_per_transition`."""
    policy_interval: float = 0.25
    """That setting's default."""
    train_freq: int = 1
    discrete: bool = False
    dict_observations: bool = True
    images: bool = True
    batch_size: int = 256
    """For one that is not SB3's."""
    value_bound: float = 0.0
    """If above 0, rewards are scaled so that returns stay within it."""
    defaults: tuple[tuple[str, Any], ...] = ()
    """Of hyperparameters that the learner or the robots apply."""


ALGORITHMS = {
    "sac": Kind("SB3's", "stable_baselines3:SAC", (*_ENTROPY, "tau", "target_update_interval"), tuned="TunedSAC"),
    "td3": Kind(
        "SB3's",
        "stable_baselines3:TD3",
        (*_NOISE, *_APE_X, "tau", "policy_delay", "target_policy_noise", "target_noise_clip"),
        f"{_OURS}.prioritized:PrioritizedTD3",
        tuned="TunedTD3",
    ),
    "ddpg": Kind(
        "SB3's", "stable_baselines3:DDPG", (*_NOISE, *_APE_X, "tau"), f"{_OURS}.prioritized:PrioritizedDDPG", "TunedTD3"
    ),
    "dqn": Kind(
        "SB3's",
        "stable_baselines3:DQN",
        (*EPSILON, *_APE_X, "tau", "target_update_interval", "max_grad_norm"),
        f"{_OURS}.prioritized:PrioritizedDQN",
        ratio=0.25,
        train_freq=4,
        discrete=True,
    ),
    "droq": Kind(
        "SAC with dropout and LayerNorm in the critics, for slow robots",
        f"{_OURS}.droq:DroQ",
        (*_ENTROPY, "tau", "policy_delay"),
        tuned="TunedDroQ",
        in_a_zip="sac",
        ratio=20.0,
    ),
    "tqc": Kind(
        "sb3-contrib's",
        "sb3_contrib:TQC",
        (*_ENTROPY, "tau", "target_update_interval", "top_quantiles_to_drop_per_net"),
    ),
    "crossq": Kind("sb3-contrib's", "sb3_contrib:CrossQ", (*_ENTROPY, "policy_delay"), dict_observations=False),
    "xqc": Kind(
        "SAC with batch normalisation and categorical critics, for the fewest transitions",
        f"{_OURS}.xqc:XQC",
        (*_NOISE, "ent_coef", "target_entropy", "tau", "policy_delay"),
        tuned="TunedXQC",
        images=False,
        batch_size=128,
        value_bound=5.0,
    ),
    APPRENTICE: Kind(
        "A flow that clones `demonstrations.runs` in chunks, and critics that improve on them",
        f"{_OURS}.apprentice.algorithm:Apprentice",
        (*_NOISE, "tau", "policy_delay"),
        tuned="TunedTrainer",
        ratio=0.5,
        policy_interval=2.0,  # its policy is a slow average, and so large that loading it delays a tick
        images=False,
        batch_size=128,
        value_bound=1.25,
        defaults=(("n_steps", 3), ("noise_type", "normal"), ("noise_std", 0.1)),
    ),
    "d4pg": Kind(
        "DDPG with a categorical critic, projected with each sample's own discount",
        f"{_OURS}.d4pg:D4PG",
        (*_NOISE, *_APE_X, "tau", "v_min", "v_max"),
        f"{_OURS}.d4pg:D4PG",
        in_a_zip="ddpg",
    ),
}


def kind_of(algorithm: str) -> Kind:
    """One of the user's own gets the defaults."""
    return ALGORITHMS.get(algorithm) or Kind("", algorithm, ())


def accepting(key: str) -> list[str]:
    """The built-in algorithms that a hyperparameter applies to."""
    return [name for name, kind in ALGORITHMS.items() if key in kind.keys] or list(ALGORITHMS)


def warm_up_of(algorithm: str, spaces: Spaces | None) -> int:
    """The default of `learning_starts`.

    XQC makes much of its first few transitions. With many joints, those may all be of a robot that has fallen over, and
    it then learns to get along like that for good.
    """
    return max(100, min(5000, 60 * spaces.action.low.size**2)) if spaces and algorithm == "xqc" else 100


def learns_to_see(settings: Any, spaces: Spaces) -> bool:
    """Whether the run trains an encoder of its own, so that its algorithm takes no images."""
    single = (settings.hyperparameters.frame_stack or 1) == 1
    return settings.algorithm == APPRENTICE and single and any(map(is_image, spaces.inputs.values()))


def misfit_of(algorithm: str, spaces: Spaces, encodes: bool = False) -> str | None:
    """Why a built-in algorithm cannot learn in these spaces. A run that `encodes` learns to see their images."""
    kind = ALGORITHMS.get(algorithm)
    if kind and spaces.discrete != kind.discrete:
        return f"{algorithm} cannot act in {spaces.action}; use algorithm:={'dqn' if spaces.discrete else 'sac'}"
    if kind and spaces.keyed and not kind.dict_observations:
        return f"{algorithm} cannot take a Dict observation; use sac, or flatten it with an env_wrapper"
    if kind and not kind.images and any(map(is_image, spaces.inputs.values())) and not encodes:
        beside = " beside a frame_stack" * (algorithm == APPRENTICE)
        return f"{algorithm} takes no raw images{beside}; give them an `encoder`, or use sac"
    return None
