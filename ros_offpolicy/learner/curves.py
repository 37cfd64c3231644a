"""TensorBoard curves, against the run's transitions."""

from collections import defaultdict
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.outcomes import Outcomes, rates
from ros_offpolicy.data.journal import Arrival


class Curves:
    def __init__(self, run_dir: Path) -> None:
        self._writer = SummaryWriter(str(run_dir / "tensorboard"), max_queue=1000, flush_secs=5)
        self._outcomes: dict[str, Outcomes] = defaultdict(Outcomes)

    def episodes(self, arrival: Arrival, transitions: int) -> None:
        """One point for the episodes that arrived together."""
        rows = arrival.transitions.rows
        outcomes = self._outcomes[arrival.robot]
        outcomes.follow(arrival.session, rows)
        for name, rate in (
            rates(outcomes.episodes).items() if arrival.transitions.flagged(t.ENDED | t.NO_STEP).any() else ()
        ):
            if rate is not None:
                self._writer.add_scalar(f"{name}/{arrival.robot}", rate, transitions)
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
