"""The keys of rl-baselines3-zoo that describe collection, turned into the settings that do so here."""

import math
from typing import TYPE_CHECKING

from ros_offpolicy.core.algorithms import kind_of

if TYPE_CHECKING:
    from ros_offpolicy.core.settings import Settings


def settle_collection(settings: "Settings") -> list[str]:
    """Returns a note on each key whose meaning had to be chosen. The keys are gone afterwards."""
    given = settings.hyperparameters
    steps, envs, updates = given.n_timesteps, given.n_envs, given.gradient_steps
    given.n_timesteps = given.n_envs = given.gradient_steps = None
    if steps and "total_transitions" in settings.model_fields_set and steps != settings.total_transitions:
        raise ValueError(
            f"total_transitions is {settings.total_transitions} but hyperparameters.n_timesteps is {steps}"
        )
    settings.total_transitions = steps or settings.total_transitions
    notes = []
    if envs and "robots" in settings.model_fields_set:
        notes.append(f"n_envs is {envs}, but `robots` decides how many run")
    elif envs:
        settings.robots = {"robot": settings.robots["robot"].model_copy(update={"count": envs})}
        notes.append(f"n_envs: {envs} became robots: {envs}")
    if reason := _settle_ratio(settings, updates, envs or 1):
        notes.append(f"{reason}, so updates_per_transition is {settings.updates_per_transition:g}")
    return notes


def _settle_ratio(settings: "Settings", updates: int | None, envs: int) -> str:
    given, kind = settings.hyperparameters, kind_of(settings.algorithm)
    explicit = "updates_per_transition" in settings.model_fields_set
    if updates is None and (explicit or given.train_freq is None):
        settings.updates_per_transition = settings.updates_per_transition if explicit else kind.ratio
        return ""
    rollout, reason = given.steps_per_rollout(kind), ""
    if updates == -1 or (rollout is None and updates is None):
        ratio, reason = 1.0, "updates follow each transition, not each episode" * (rollout is None)
    elif rollout is None:
        if explicit:
            return "train_freq counts episodes, and the ratio is given"
        longest = _episode_steps(settings)
        ratio = (updates or 0) / (given.train_freq[0] * longest) if longest else 1.0
        reason = f"train_freq counts episodes, {f'of up to {longest} steps' if longest else 'whose length is not set'}"
    else:
        ratio = (1 if updates is None else updates) / (rollout * envs)
        reason = f"train_freq counts steps of all {envs} environments" * (envs > 1)
    if explicit and not math.isclose(ratio, settings.updates_per_transition):
        raise ValueError(
            f"updates_per_transition is {settings.updates_per_transition:g} "
            f"but gradient_steps / train_freq is {ratio:g}; give one of them"
        )
    settings.updates_per_transition = ratio
    return reason


def _episode_steps(settings: "Settings") -> int | None:
    wrappers = [entry for entry in settings.hyperparameters.env_wrapper or () if isinstance(entry, dict)]
    blocks = [settings.env_kwargs, *(options for entry in wrappers for options in entry.values())]
    return min((int(float(steps)) for block in blocks if (steps := block.get("max_episode_steps"))), default=None)
