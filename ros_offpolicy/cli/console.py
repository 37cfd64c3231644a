"""`ros-offpolicy console`: the fleet's state, and the operator's commands as single keys."""

import argparse
import contextlib
import math
import os
import select
import sys
import termios
import time
import tty
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ros_offpolicy.cli.display import percent
from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.loading import load_settings

if TYPE_CHECKING:
    from ros_offpolicy.ros.control.operator import Operator

_KEYS = {
    "a": ("release", "arm"),
    "c": ("confirm_reset",),
    "t": ("toggle_takeover",),
    "y": ("success",),
    "n": ("failure",),
    "d": ("discard",),
}
_OVERTAKEN = ("release", "stop")
"""A release that is still on its way may undo a later stop, which is therefore sent again."""
_HELP = "SPACE or any other key: stop all   a: arm   c: confirm reset   t: take over, hand back\n"
_HELP += "y: success   n: failure   d: discard   TAB: next robot   q: quit"
_CTRL_C = "\x03"
_ANSWER_SECONDS = 2.0
_AFTER_STOP_SECONDS, _ALONE_SECONDS = 1.0, 0.1
"""A hand that slaps the keyboard hits several keys. So after a stop every key only stops, and any other key waits
to see that it comes alone."""


class Desk:
    """Keys are taken on one thread and the screen is drawn on another, so a blocked terminal holds up no stop."""

    def __init__(self, operator: "Operator", robot: str | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.leaving = False
        self._operator, self._robot, self._clock = operator, robot, clock
        self._key: tuple[str, float] | None = None
        self._calls: list[tuple[str, tuple[str, ...], Any, float]] = []
        """Each one's robot, its action and those that may follow, its future, and when it was made."""
        self._stops: dict[Any, Any] = {}
        self._stopped_at = -math.inf
        self._said: deque[Text] = deque(maxlen=6)

    def press(self, key: str) -> None:
        self.leaving |= key == _CTRL_C
        if key not in (*_KEYS, "\t", "q") or self._key or self._clock() - self._stopped_at < _AFTER_STOP_SECONDS:
            self._stop()
        else:
            self._key = key, self._clock()

    def poll(self) -> None:
        from ros_offpolicy.ros.services import outcome

        if self._key and self._clock() - self._key[1] >= _ALONE_SECONDS:
            (key, _), self._key = self._key, None
            self._obey(key)
        self._judge_stops()
        calls, self._calls = self._calls, []
        for name, actions, future, at in calls:
            if not future.done() and self._clock() - at < _ANSWER_SECONDS:
                self._calls.append((name, actions, future, at))
                continue
            answer = future.result() if future.done() else None
            if actions == _OVERTAKEN:
                self._stop()
                continue
            if answer and actions[1:] and answer.success:  # arming follows a release that worked
                self._ask(name, actions[1:])
            else:
                self._say(f"{name}: {actions[0]}: {outcome(answer)}", outcome(answer).startswith("done"))

    def busy(self) -> bool:
        return bool(self._calls or self._stops or self._key)

    def view(self) -> Group:
        rows: dict[str, tuple[str, ...]] = dict.fromkeys(self._operator.robots(), ("",) * 6)
        warnings = []
        for status in self._operator.statuses():
            warnings += status.warnings
            if isinstance(status, wire.PolicyNodeStatus):
                rows["policy"] = (status.control, "", "", "", "", status.waiting_for)
                continue
            for name, robot in status.robots.items():
                rates = robot.success_rate, robot.assisted_success_rate, robot.intervention_rate
                rows[name] = (robot.control, str(robot.episode or "-"), *map(percent, rates), robot.waiting_for)
        table = Table(
            "", "robot", "in control", "episode", "success", "assisted", "intervention", "waiting for", box=None
        )
        chosen, elsewhere = self._chosen(), self._operator.elsewhere()
        for name, cells in rows.items():
            label = f"{name} (on another host)" if name in elsewhere else name
            table.add_row(*map(Text, (">" if name == chosen else "", label, cells[0] or "-", *cells[1:])))
        shown = table if rows else Text("no robot has been found yet", "yellow")
        return Group(
            shown, *(Text(warning, "yellow") for warning in warnings), Text(), *list(self._said), Text(_HELP, "dim")
        )

    def _obey(self, key: str) -> None:
        if key == "q":
            self.leaving = True
        elif not (robots := self._operator.robots()):
            self._say("no robot has been found", fine=False)
        elif key == "\t":
            self._robot = robots[(robots.index(self._robot) + 1) % len(robots) if self._robot in robots else 0]
        elif (robot := self._chosen()) is None:
            self._say("choose a robot with TAB", fine=False)
        else:
            self._ask(robot, _KEYS[key])

    def _stop(self) -> None:
        self._stops, self._stopped_at, self._key = self._operator.stop_all(), self._clock(), None
        self._calls = [
            (name, _OVERTAKEN, future, at) for name, actions, future, at in self._calls if actions[0] == "release"
        ]
        if not self._stops:
            self._say("stop: no robot has been found", fine=False)

    def _judge_stops(self) -> None:
        from ros_offpolicy.ros.control.addresses import stop_outcome

        answers = [(address, future.result() if future.done() else None) for address, future in self._stops.items()]
        if all(answer for _, answer in answers) or self._clock() - self._stopped_at >= _ANSWER_SECONDS:
            self._stops = {}
            for name in sorted({address.name for address, _ in answers}):
                verdict = stop_outcome([pair for pair in answers if pair[0].name == name])
                self._say(f"{name}: stop: {verdict}", verdict == "done")

    def _chosen(self) -> str | None:
        robots = self._operator.robots()
        return robots[0] if len(robots) == 1 and self._robot is None else self._robot

    def _ask(self, robot: str, actions: tuple[str, ...]) -> None:
        asked = self._operator.ask(robot, actions[0], named=self._robot is not None)
        if isinstance(asked, str):
            self._say(f"{robot}: {actions[0]}: {asked.replace('give its name', 'choose it with TAB')}", fine=False)
        else:
            self._calls += [(robot, actions, future, self._clock()) for future in asked]

    def _say(self, line: str, fine: bool) -> None:
        self._said.append(Text(f"{time.strftime('%H:%M:%S')} {line}", "green" if fine else "bold red"))


@contextlib.contextmanager
def _single_keys(keyboard: int) -> Iterator[None]:
    """Ctrl-C, Ctrl-S and Ctrl-Z become keys too, which stop the robots."""
    before = termios.tcgetattr(keyboard)
    tty.setcbreak(keyboard)
    mode = termios.tcgetattr(keyboard)
    mode[0], mode[3] = mode[0] & ~termios.IXON, mode[3] & ~termios.ISIG
    termios.tcsetattr(keyboard, termios.TCSANOW, mode)
    try:
        yield
    finally:
        termios.tcsetattr(keyboard, termios.TCSANOW, before)


def main(arguments: argparse.Namespace) -> None:
    if arguments.overrides.keys() - {"config", "namespace", "robot"}:
        raise SettingsError("console takes only config, namespace and robot")
    if not sys.stdin.isatty():
        raise SettingsError("console needs a terminal; in a script, use `ros-offpolicy control`")
    settings, keyboard = load_settings(arguments.overrides), sys.stdin.fileno()
    require("ros")
    from ros_offpolicy.ros.control.operator import Operator

    with contextlib.closing(Operator(settings.namespace)) as operator, _single_keys(keyboard):
        desk = Desk(operator, settings.robot)
        with Live(get_renderable=desk.view, refresh_per_second=4, redirect_stderr=False):
            while not desk.leaving or desk.busy():
                if select.select([] if desk.leaving else [keyboard], [], [], 0.02)[0]:
                    for key in os.read(keyboard, 64).decode("latin-1") or _CTRL_C:  # a lost terminal stops too
                        desk.press(key)
                desk.poll()
