"""TensorBoard curves, against the run's transitions."""

from pathlib import Path

from torch.utils.tensorboard import SummaryWriter


class Curves:
    def __init__(self, run_dir: Path) -> None:
        self._writer = SummaryWriter(str(run_dir / "tensorboard"), max_queue=1000, flush_secs=5)

    def add(self, metrics: dict[str, float], transitions: int) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name if "/" in name else f"train/{name}", value, transitions)

    def close(self) -> None:
        self._writer.close()
