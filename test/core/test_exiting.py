"""A process ends, whatever a library does while Python is finalised."""

import subprocess
import sys

import pytest

PROGRAM = """
import atexit, ctypes, sys
from ros_offpolicy.core import exiting

class Stuck:
    def __del__(self, wait_with_the_gil=ctypes.PyDLL(None).pause):
        wait_with_the_gil()

@exiting.ends_surely
def main():
    global stuck
    stuck = Stuck()
    atexit.register(print, "saved")
    return {status}

exiting._SECONDS = 1
sys.exit(main())
"""


@pytest.mark.parametrize("status", [0, 2])
def test_a_hang_at_the_exit_loses_neither_status_nor_output(status):
    ended = subprocess.run([sys.executable, "-c", PROGRAM.format(status=status)], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stdout) == (status, b"saved\n")
