"""TensorBoard curves, against the run's transitions."""

from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from ros_offpolicy.core import transition as t
from ros_offpolicy.learner.storage.journal import Arrival


class Curves:
    def __init__(self, run_dir: Path) -> None:
        self._writer = SummaryWriter(str(run_dir / "tensorboard"), max_queue=1000, flush_secs=5)

    def episodes(self, arrival: Arrival, transitions: int) -> None:
        """One point for the episodes that arrived together."""
        rows = arrival.transitions.rows
        ended = rows[arrival.transitions.flagged(t.ENDED)]
        if len(ended):
            values = {
                "return": ended["episode_return"],
                "episode_steps": ended["step"] + 1,
                "duration": rows["duration"],
            }
            if (ended["flags"] & t.JUDGED).any():
                values["success"] = ended["flags"] & t.SUCCESS > 0
            for name, column in values.items():
                self._writer.add_scalar(f"{name}/{arrival.robot}", column.mean(), transitions)

    def training(self, metrics: dict[str, float], transitions: int) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name if "/" in name else f"train/{name}", value, transitions)

    def close(self) -> None:
        self._writer.close()
