"""Deadlines that pass soon on an idle host, and wait for a busy one."""

import signal
import threading
import time
from pathlib import Path


def share_of_the_host():
    """One over the number of threads that want a core now. A sandbox that reports none counts as busy."""
    runnable = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
    return 1 / (runnable or 10)


def wait_until(condition, seconds=None, what=None):
    """`seconds` are on the clock. Without them it waits for 20, which pass in full only while nothing else runs."""
    left, started = seconds or 20, time.monotonic()
    before = started
    while not (value := condition()):
        assert left > 0, f"still waiting; {what() if what else ''}"
        time.sleep(min(0.2, 0.02 + (before - started) / 20))
        now = time.monotonic()
        left -= (now - before) * (1 if seconds else share_of_the_host())
        before = now
    return value


def time_out_unless(finished: threading.Event, seconds):
    """Set off pytest-timeout's alarm early, after `seconds` that pass in full only while nothing else runs."""
    while not finished.wait(1):
        seconds -= share_of_the_host()
        if seconds < 0 and callable(signal.getsignal(signal.SIGALRM)):
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            return
