"""Being told to stop: by SIGINT, by SIGTERM, or by the death of the launcher."""

import os
import select
import signal
import threading
from collections.abc import Callable

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Signals:
    """Calls back from a thread of its own, so a robot is halted even while the main thread is stuck in C code."""

    def __init__(self, launcher: int | None = None) -> None:
        self.stopped = threading.Event()
        self._launcher = launcher
        self._callbacks: list[Callable[[], None]] = []
        self._lock = threading.Lock()
        self._reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._numbers = [number for number in STOP_SIGNALS if not (under_nohup and number == signal.SIGHUP)]
        for number in self._numbers:
            signal.signal(number, lambda *_: None)
        os.register_at_fork(after_in_child=_forget)
        # The launcher starts nodes with these blocked, so that one which comes during the imports waits until here.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        threading.Thread(target=self._watch, name="signals", daemon=True).start()

    def on_stop(self, callback: Callable[[], None]) -> None:
        with self._lock:
            self._callbacks.append(callback)
            if self.stopped.is_set():
                callback()

    def _watch(self) -> None:
        while self._launcher in (None, os.getppid()):
            if select.select([self._reader], [], [], 0.2)[0] and os.read(self._reader, 1)[0] in self._numbers:
                break
        with self._lock:
            self.stopped.set()
            for callback in self._callbacks:
                callback()


def _forget() -> None:
    """An environment's forked workers can be terminated without that stopping the node."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
