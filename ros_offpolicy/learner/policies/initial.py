"""`initial_policy: RUN`: an earlier run's networks, entropy coefficient and normaliser."""

from pathlib import Path
from typing import Any

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.loading import pinned_policy
from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.demonstrations import require_alike
from ros_offpolicy.data.folder import other_networks
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.learner.checkpoints import load_checkpoint
from ros_offpolicy.learner.policies.export import load_policy_file
from ros_offpolicy.learner.training import Training


def start_training(settings: Settings, spaces: Spaces, checkpoint: dict[str, Any] | None = None) -> Training:
    training = Training(settings, spaces, checkpoint)
    if checkpoint is None and (run := settings.initial_run()):
        try:
            _take_over(training, run)
        except SettingsError as error:
            raise SettingsError(f"initial_policy: {error}") from error
    return training


def _take_over(training: Training, run: Path) -> None:
    with Journal.of_run(run) as journal:
        earlier = recommended_earlier(journal)
        require_alike(training.view.spaces, journal.spaces(), str(run))
        if changes := other_networks(journal, training.settings):
            raise SettingsError(f"{run} has other networks: {'; '.join(changes)}. Give the settings that it had")
    if (state := load_checkpoint(run)) is None:
        raise SettingsError(f"{run} has no checkpoint; for its transitions, use demonstrations.runs")
    try:
        training.take_networks(state)
    except (RuntimeError, KeyError, ValueError) as error:
        raise SettingsError(f"the checkpoint of {run} does not fit: {' '.join(str(error).split())[:400]}") from error
    if earlier := pinned_policy(run) or earlier:
        load_policy_file(training.acting(), training.algorithm, run / f"policies/{earlier}.onnx")
    log.info(f"starting from the networks of {run}{f', with its policy {earlier} as the actor' * bool(earlier)}")


def recommended_earlier(journal: Journal) -> int:
    """The version that a run recommends, if that is not the actor in its checkpoint. Otherwise 0."""
    recommended = journal.get("recommended", {})
    return recommended["policy"] if recommended.get("kind") == "earlier" else 0
