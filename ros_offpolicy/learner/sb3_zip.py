"""A run's newest checkpoint as a zip that plain Stable-Baselines3 loads."""

import contextlib
import shutil
from pathlib import Path
from typing import Any

from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from ros_offpolicy.core.algorithms import kind_of
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import Demonstrations, Settings
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.learner.algorithms.sb3_models import SpacesOnly, build_model
from ros_offpolicy.learner.checkpoints import load_checkpoint
from ros_offpolicy.learner.policies.export import load_policy_file
from ros_offpolicy.learner.policies.initial import recommended_earlier
from ros_offpolicy.learner.replay.normalizer import Moments
from ros_offpolicy.learner.training import Training

_NOT_IN_SB3 = ("policy_delay", "v_min", "v_max")


def export_zip(settings: Settings, run_dir: Path, output: Path) -> None:
    with contextlib.closing(Journal(run_dir / "journal.db")) as journal:
        spaces, transitions, checkpoint = journal.spaces(), journal.get("transitions", 0), load_checkpoint(run_dir)
        earlier = settings.pinned_policy or recommended_earlier(journal)
        if checkpoint is None and transitions and not journal.last_policy():
            raise SettingsError(f"{run_dir} holds only data; train a policy on it with demonstrations.runs:={run_dir}")
    if spaces is None or checkpoint is None:
        raise SettingsError(f"{run_dir} has no checkpoint yet; ask for one with: ros-offpolicy control checkpoint")
    given, algorithm = settings.hyperparameters, kind_of(settings.algorithm).in_a_zip or settings.algorithm
    policy = f"policies/{earlier}.onnx" if earlier else "policy.onnx"
    output.parent.mkdir(parents=True, exist_ok=True)
    trained = given.model_copy(update={"buffer_size": 1, "prioritized_replay": False, "replay_buffer_kwargs": None})
    settings = settings.model_copy(update={"hyperparameters": trained, "device": "cpu", "tuned_update": False})
    settings.demonstrations, settings.initial_policy = Demonstrations(), None
    training = Training(settings, spaces, checkpoint)
    spaces = training.spaces
    if not training.sb3 or settings.base_policy:
        shutil.copyfile(run_dir / policy, output := output.with_suffix(".onnx"))
        why = "SB3 has no base policies" if training.sb3 else f"{settings.algorithm} is not built on SB3"
        log.info(f"{why}, so there is no zip; wrote its policy file to {output}")
        return
    model = learned = training.sb3.model
    if earlier:
        which = "pinned" if settings.pinned_policy else "recommended"
        load_policy_file(training.acting(), training.algorithm, run_dir / policy)
        log.info(f"the zip acts as the {which} policy {earlier}; its other networks are the newest")
    if algorithm != settings.algorithm:
        network = given.policy_kwargs or {}
        network = {key: value for key, value in network.items() if key not in ("dropout_rate", "n_atoms")}
        plain = trained.model_copy(update={"policy_kwargs": network} | dict.fromkeys(_NOT_IN_SB3))
        same_actor = settings.model_copy(update={"algorithm": algorithm, "hyperparameters": plain})
        kind = resolve(kind_of(algorithm).implementation, "algorithm")
        model = build_model(kind, same_actor, spaces, training.device)
        for actor in filter(None, (model.actor, getattr(model, "actor_target", None))):
            actor.load_state_dict(learned.actor.state_dict())
        log.info(f"SB3 has no {settings.algorithm}: the zip holds the trained actor, with untrained critics")
    model.buffer_size, model.num_timesteps = given.buffer_size, transitions
    with output.open("wb") as file:
        model.save(file)
    log.info(f"wrote {output}; load it with {type(model).__name__}.load")
    if given.normalize:
        beside = output.with_name(f"{output.stem}_vecnormalize.pkl")
        _vec_normalize(training).save(str(beside))
        log.info(f"wrote {beside}; load it with VecNormalize.load")


def _vec_normalize(training: Training) -> VecNormalize:
    normalizer, spaces = training.normalizer, training.spaces
    options = normalizer.options.model_dump() | {"norm_obs": bool(normalizer.keys)}
    keys = normalizer.keys if spaces.keyed else None
    wrapper: Any = VecNormalize(
        DummyVecEnv([lambda: SpacesOnly(spaces)]),
        gamma=training.settings.hyperparameters.gamma,
        norm_obs_keys=keys,
        **options,
    )
    for key, moments in zip(normalizer.keys, normalizer.moments, strict=True):
        _copy(moments, wrapper.obs_rms[key] if spaces.keyed else wrapper.obs_rms)
    _copy(normalizer.returns, wrapper.ret_rms)
    return wrapper


def _copy(moments: Moments, into: RunningMeanStd) -> None:
    into.mean, into.var, into.count = moments.mean.numpy(), moments.var.numpy(), float(moments.count)
