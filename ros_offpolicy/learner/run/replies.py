"""How each robot is told to explore: the part of SB3's collection loop that depends on the run's progress."""

from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.wire import Exploration


def exploration(settings: Settings, transitions: int, rank: float, gated: bool) -> Exploration:
    """`rank` runs from 0 to 1 over the robots. A gated robot skips the random phase, which no evaluator has passed."""
    given = settings.hyperparameters
    power = 1 + (given.exploration_spread or 0) * rank
    fallen = 1 if gated else min(1, transitions / (settings.total_transitions * given.exploration_fraction))
    epsilon = given.exploration_initial_eps + fallen * (given.exploration_final_eps - given.exploration_initial_eps)
    return Exploration(
        warm_up=transitions < given.learning_starts and not (gated or (given.use_sde and given.use_sde_at_warmup)),
        epsilon=epsilon**power if settings.algorithm == "dqn" else 0.0,
        noise_type=given.noise_type,
        noise_std=(given.noise_std or 0.0) ** power,
        sde_steps=max(0, given.sde_sample_freq) or given.steps_per_rollout(settings.algorithm) or 0,
    )
