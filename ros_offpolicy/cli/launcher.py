"""Running a plan: start its processes, show their news, restart crashed simulators, and leave none behind."""

import argparse
import contextlib
import math
import os
import selectors
import shlex
import signal
import sys
import threading
import time
from collections import Counter
from functools import partial

from ros_offpolicy.cli.children import (
    CRASH,
    ERROR,
    LEARNER,
    MOST_BYTES,
    NODE,
    OUTER_LAUNCHER,
    REAL_TIME,
    STATUS,
    Child,
    Process,
)
from ros_offpolicy.cli.display import Display
from ros_offpolicy.cli.plan import Plan, make_plan
from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.output import dropping_output
from ros_offpolicy.core.signals import STOP_SIGNALS, Signals

_MAKING_SECONDS = 3.0
"""An environment that takes longer to make is probably waiting for something, and holds no other robot back."""
_KILL_SECONDS = {"learner_node": 60.0, "environment_node": 20.0, "policy_node": 15.0}


class Launcher:
    def __init__(self, plan: Plan, display: Display, stopped: threading.Event, early: Child | None = None) -> None:
        """`early` is the plan's first process, if that was started before the plan was known."""
        self._plan, self._display, self._stopped, self._early = plan, display, stopped, early
        self._selector = selectors.DefaultSelector()
        self._children: dict[Process, Child] = {}
        self._unstarted = list(plan.processes)
        self._restarts: Counter[Process] = Counter()
        self._stopped_at = math.inf
        self._failure: Failure | None = None
        self._learner: wire.Status | None = None

    def run(self) -> None:
        """Raises the run's failure, once all its processes have ended. It can be called again after an exception."""
        if not self._children and self._stopped_at == math.inf:
            self._start(self._unstarted.pop(0))
        while self._children:
            self._listen(0.1)
            if self._stopped.is_set():
                self._stop()
            # The others wait for the learner's first status: by then it has the namespace and the run's folder.
            while self._unstarted and self._learner and self._stopped_at == math.inf and self._has_room():
                self._start(self._unstarted.pop(0))
            for process, child in list(self._children.items()):
                if child.popen.poll() is not None:
                    self._listen(0)
                    self._ended(process, self._children.pop(process))
                elif time.monotonic() > self._stopped_at + _KILL_SECONDS[process.node]:
                    child.popen.kill()
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()  # type: ignore[union-attr]
        self._selector.close()
        if self._failure:
            raise self._failure

    def _has_room(self) -> bool:
        """Dozens of robots that start at once starve the learner, and race for DDS's ports.

        No robot can act before the learner has loaded torch, so until then that keeps a core to itself.
        """
        now, cores = time.monotonic(), len(os.sched_getaffinity(0))
        robots = [child for process, child in self._children.items() if process.robot]
        loading = sum(child.loading_until > now for child in robots)
        if self._learner and self._learner.state == "starting" and loading >= max(1, cores - 1):
            return False
        return sum(child.starting_until > now for child in robots) < max(4, cores)

    def _start(self, process: Process, simulator: bool = False) -> None:
        early, self._early = self._early, None
        child = self._children[process] = early or Child(process, self._display.relays, self._plan.variables)
        child.simulator = simulator
        child.send(self._plan.handover(process))
        self._selector.register(child.channel, selectors.EVENT_READ, partial(self._on_news, child))
        if child.popen.stdout:
            self._selector.register(child.popen.stdout, selectors.EVENT_READ, partial(self._on_output, child))

    def _listen(self, seconds: float) -> None:
        for _ in range(100):  # until all is read, unless a child never stops printing
            ready = self._selector.select(seconds)
            for key, _ in ready:
                with contextlib.suppress(ConnectionResetError):  # once, if a node ended with its plan unread
                    if data := os.read(key.fd, MOST_BYTES):
                        key.data(data)
                    else:
                        self._selector.unregister(key.fileobj).fileobj.close()  # type: ignore[union-attr]
            if not ready:
                return
            seconds = 0

    def _on_news(self, child: Child, news: bytes) -> None:
        kind, body = news[:1], news[1:]
        if kind == STATUS:
            self._learner = wire.decode(wire.Status, body)
            self._display.show(self._learner)
        elif kind == ERROR:
            child.error = body.decode()
        elif kind == CRASH:
            child.error = f"{child.name} crashed: {body.decode()}"
        elif kind == NODE:
            child.loading_until, child.starting_until = 0.0, time.monotonic() + _MAKING_SECONDS
        elif kind == REAL_TIME:
            child.simulator, child.starting_until = body == b"0", 0.0

    def _on_output(self, child: Child, output: bytes) -> None:
        *lines, child.unfinished_line = (child.unfinished_line + output).split(b"\n")
        for line in lines:
            self._display.say(line.decode(errors="replace"))

    def _ended(self, process: Process, child: Child) -> None:
        code, name, settings = child.popen.returncode, child.name, self._plan.settings
        if self._stopped_at < math.inf and (
            self._failure or process != self._plan.processes[0] or -code in STOP_SIGNALS
        ):
            return
        cause = child.error or (f"{name} was killed by {signal.Signals(-code).name}" if code < 0 else f"{name} crashed")
        ending = self._learner is not None and self._learner.state == "finishing"
        hung = code == -signal.SIGALRM and child.starting_until > 0  # once it has made its robot, that may be real
        if code == 0:
            if process == self._plan.processes[0]:
                self._stop()
        elif process == LEARNER or (code == SettingsError.status and not self._restarts[process]):
            self._fail(SettingsError(cause) if code == SettingsError.status else Failure(cause))
        elif (child.simulator or hung) and self._restarts[process] < settings.restarts and not ending:
            self._restarts[process] += 1
            self._display.say(f"{cause}; starting {name} again ({self._restarts[process]} of {settings.restarts})")
            self._start(process, child.simulator)
        elif LEARNER not in self._plan.processes:
            self._fail(Failure(cause))
        else:
            command = shlex.join(
                ["ros-offpolicy", "robot", f"config:={settings.run_dir}/config.yaml", f"robot:={name}"]
            )
            self._display.say(f"{cause}; {name} stays down until you start it: {command}")
            if not (ending or self._has_robots()):
                self._fail(Failure(f"no robots are left; fix the cause, then go on with resume:=true. {cause}"))

    def _has_robots(self) -> bool:
        """Whether transitions can still come: from our robots, remote ones, or one that joined by itself."""
        settings, known = self._plan.settings, self._learner.robots if self._learner else {}
        joined = {name for name, robot in known.items() if robot.connected}
        elsewhere = (joined | set(settings.groups())) - set(settings.local_robots())
        ours = {process.robot for process in (*self._children, *self._unstarted) if process.robot}
        return any(settings.options(name).role != "evaluator" for name in elsewhere | ours)

    def _fail(self, failure: Failure) -> None:
        self._failure = failure
        self._stop()

    def _stop(self) -> None:
        if self._stopped_at == math.inf:
            self._stopped_at = time.monotonic()
            for child in self._children.values():
                with contextlib.suppress(ProcessLookupError):
                    child.popen.send_signal(signal.SIGINT)


def main(arguments: argparse.Namespace) -> int:
    signals = Signals(int(os.environ.pop(OUTER_LAUNCHER, 0)) or None)
    plan = make_plan(arguments.command, arguments.overrides)
    with dropping_output():
        try:
            with Display(table=LEARNER in plan.processes) as display:
                Launcher(plan, display, signals.stopped, arguments.learner).run()
        except Failure as error:  # here, since a blocked terminal must not keep the command from ending
            print(f"error: {error}", file=sys.stderr)
            return error.status
    return 0
