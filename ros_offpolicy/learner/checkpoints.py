"""`checkpoints/`: tensors and plain values only, so that loading one executes nothing."""

import io
from pathlib import Path
from typing import Any

import torch

from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.files import refuse_newer, write_atomically
from ros_offpolicy.core.log import log

FORMAT = 1
_KEPT = 3


def _paths(run_dir: Path) -> list[Path]:
    return sorted(path for path in (run_dir / "checkpoints").glob("*.pt") if path.stem.isdigit())


def save_checkpoint(run_dir: Path, state: dict[str, Any]) -> None:
    earlier, content = _paths(run_dir), io.BytesIO()
    torch.save({"format": FORMAT, **state}, content)
    number = int(earlier[-1].stem) + 1 if earlier else 1
    write_atomically(run_dir / "checkpoints" / f"{number:08d}.pt", content.getvalue())
    for path in earlier[: 1 - _KEPT]:
        path.unlink()


def load_checkpoint(run_dir: Path) -> dict[str, Any] | None:
    """The newest checkpoint that is whole, or None if the run has none."""
    paths = _paths(run_dir)
    for path in reversed(paths):
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            version = state["format"]
        except Exception as error:  # torch raises many kinds for a damaged file
            log.warning(f"skipping the damaged checkpoint {path} ({type(error).__name__})")
            continue
        refuse_newer(path, version, FORMAT)
        return state
    if paths:
        raise Failure(f"no checkpoint in {paths[0].parent} loads; move them away to learn again from the journal alone")
    return None
