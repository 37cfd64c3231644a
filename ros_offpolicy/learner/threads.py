"""How torch uses the learner's process."""

import ctypes
import os

import torch

from ros_offpolicy.core.settings import Settings

MOST_THREADS = 4
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def flush_denormals() -> None:
    """Adam's averages for dead units decay into those, which are slow. ONNX Runtime's first session undoes this."""
    torch.set_flush_denormal(True)


def configure_torch(settings: Settings) -> None:
    spare = len(os.sched_getaffinity(0)) - len(settings.local_robots())
    torch.set_num_threads(settings.threads or max(1, min(MOST_THREADS, spare)))
    flush_denormals()  # before torch starts its threads, which inherit it
    torch.distributions.Distribution.set_default_validate_args(False)
    # Otherwise glibc returns each update's temporaries to the kernel, and the next update faults them in again.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, 128 << 20)
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)
