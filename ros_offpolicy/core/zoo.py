"""The keys of rl-baselines3-zoo that describe collection. Loading turns them into the settings that do so here."""

import math
from typing import Any

from pydantic import Field

from ros_offpolicy.core.algorithms import kind_of
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.hyperparameters import Count
from ros_offpolicy.core.model import Model, validate
from ros_offpolicy.core.options import MAX_ROBOTS
from ros_offpolicy.core.settings import Settings


class Zoo(Model):
    n_timesteps: Count | None = Field(None, ge=1, description="Becomes `total_transitions`.")
    n_envs: Count | None = Field(None, ge=1, le=MAX_ROBOTS, description="Becomes `robots`, unless that is set.")
    gradient_steps: Count | None = Field(
        None, ge=-1, description="Updates in `train_freq` transitions; -1 is one each. Gives `updates_per_transition`."
    )


def translated(values: dict[str, Any]) -> Settings:
    """The settings, with a note on each key whose meaning had to be chosen. The zoo's keys leave `values`."""
    block = values["hyperparameters"] if isinstance(values.get("hyperparameters"), dict) else {}
    zoo = validate(Zoo, {key: block.pop(key) for key in Zoo.model_fields if key in block}, "hyperparameters")
    settings, notes = validate(Settings, values), []
    changes: dict[str, Any] = {"total_transitions": zoo.n_timesteps} if zoo.n_timesteps else {}
    if zoo.n_envs and "robots" in values:
        notes.append(f"n_envs is {zoo.n_envs}, but `robots` decides how many run")
    elif zoo.n_envs:
        changes["robots"] = zoo.n_envs
        notes.append(f"n_envs: {zoo.n_envs} became robots: {zoo.n_envs}")
    ratio, reason = _ratio(settings, zoo, is_set="updates_per_transition" in values)
    if ratio is not None:
        changes["updates_per_transition"] = ratio
    if reason:
        notes.append(
            f"{reason}, so updates_per_transition is {settings.updates_per_transition if ratio is None else ratio:g}"
        )
    for key, source in (
        ("total_transitions", "n_timesteps"),
        ("updates_per_transition", "gradient_steps / train_freq"),
    ):
        if key in values and key in changes and not math.isclose(ours := getattr(settings, key), changes[key]):
            raise SettingsError(f"{key} is {ours:g} but hyperparameters.{source} is {changes[key]:g}; give one of them")
    settings = validate(Settings, values | changes) if changes else settings
    settings.notes().extend(notes)
    return settings


def _ratio(settings: Settings, zoo: Zoo, is_set: bool) -> tuple[float | None, str]:
    """The updates for each transition, if the zoo's keys say; and why, if that had to be chosen."""
    given, updates, envs = settings.hyperparameters, zoo.gradient_steps, zoo.n_envs or 1
    if updates is None and (is_set or given.train_freq is None):
        return None, ""
    if rollout := given.steps_per_rollout(kind_of(settings.algorithm)):
        if updates == -1:
            return 1.0, ""
        reason = f"train_freq counts steps of all {envs} environments" if envs > 1 else ""
        return (1 if updates is None else updates) / (rollout * envs), reason
    if updates is None or updates == -1:
        return 1.0, "updates follow each transition, not each episode"
    if is_set:
        return None, "train_freq counts episodes, and the ratio is given"
    if longest := _episode_steps(settings):
        return updates / (given.train_freq[0] * longest), f"train_freq counts episodes, of up to {longest} steps"
    return 1.0, "train_freq counts episodes, whose length is not set"


def _episode_steps(settings: Settings) -> int | None:
    wrappers = [entry for entry in settings.hyperparameters.env_wrapper or () if isinstance(entry, dict)]
    blocks = [settings.env_kwargs, *(options for entry in wrappers for options in entry.values())]
    return min((int(float(steps)) for block in blocks if (steps := block.get("max_episode_steps"))), default=None)
