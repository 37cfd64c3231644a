"""TensorBoard curves, against the run's transitions."""

from pathlib import Path
from statistics import fmean

from torch.utils.tensorboard import SummaryWriter

from ros_offpolicy.data.episodes import RECENT, Ledger, rates
from ros_offpolicy.data.journal import Arrival


class Curves:
    def __init__(self, run_dir: Path) -> None:
        self._writer = SummaryWriter(str(run_dir / "tensorboard"), max_queue=1000, flush_secs=5)
        self._episodes = Ledger(2 * RECENT)

    def episodes(self, arrival: Arrival, transitions: int) -> None:
        """One point for the episodes that arrived together."""
        changes, values = self._episodes.follow(arrival), {}
        if changes.ended or changes.discarded or changes.amended:
            values = rates(self._episodes.finished(arrival.robot)[-RECENT:])
        if ended := [episode for episode in changes.ended if not episode.discarded]:
            values["return"] = fmean(episode.total_reward for episode in ended)
            values["episode_steps"] = fmean(episode.last_step + 1 for episode in ended)
            values["duration"] = arrival.transitions.rows["duration"].mean()
            if any(episode.success is not None for episode in ended):
                values["success"] = fmean(bool(episode.success) for episode in ended)
        for name, value in values.items():
            if value is not None:
                self._writer.add_scalar(f"{name}/{arrival.robot}", value, transitions)

    def training(self, metrics: dict[str, float], transitions: int) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name if "/" in name else f"train/{name}", value, transitions)

    def close(self) -> None:
        self._writer.close()
