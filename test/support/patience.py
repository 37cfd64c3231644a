"""Deadlines that pass soon on an idle host, and wait for a busy one."""

import signal
import threading
import time
from pathlib import Path


def share_of_the_host():
    """One over the number of threads that want a core now. A sandbox that reports none counts as busy."""
    runnable = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
    return 1 / (runnable or 10)


def wait_until(condition, seconds=20, what=None):
    """`seconds` pass in full only while nothing else runs, so work that is under way gets its time on any machine."""
    started = before = time.monotonic()
    while not (value := condition()):
        assert seconds > 0, f"still waiting; {what() if what else ''}"
        time.sleep(min(0.2, 0.02 + (before - started) / 20))
        now = time.monotonic()
        seconds -= (now - before) * share_of_the_host()
        before = now
    return value


def time_out_unless(finished: threading.Event, seconds):
    """Set off pytest-timeout's alarm early, after `seconds` that are counted as `wait_until` counts them."""
    while not finished.wait(1):
        seconds -= share_of_the_host()
        if seconds < 0 and callable(signal.getsignal(signal.SIGALRM)):
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            return
