"""A simulator that runs beside its robot."""

import ctypes
import signal
import subprocess
import sys

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.output import for_children

_PR_SET_PDEATHSIG = 1


class Simulator:
    """In a session of its own, so that Ctrl-C leaves it alive for the stop command; it dies with this process."""

    def __init__(self, command: list[str], namespace: str) -> None:
        program = [sys.executable if command[0] == "python" else command[0], *command[1:]]
        prctl = ctypes.CDLL(None).prctl
        try:
            self._process = subprocess.Popen(
                [*program, "--ros-args", "-r", f"__ns:={namespace}"],
                stdout=for_children(2),
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        except OSError as error:
            raise SettingsError(f"simulator: cannot run '{command[0]}': {error.strerror}") from error

    def check(self) -> None:
        if self._process.poll() is not None:
            raise Failure(f"the simulator ended with status {self._process.returncode}")

    def close(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
