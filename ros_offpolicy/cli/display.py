"""A run's status in the terminal: a live table, or plain lines where the output is no terminal."""

import contextlib
import math
import sys
import time

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ros_offpolicy.core.wire import RobotStatus, Status, doing

_PLAIN_SECONDS = 5.0
_RATES = ("success", "assisted", "intervention")
_COLUMNS = (
    "transitions",
    "per s",
    "return",
    "demonstrations",
    *_RATES,
    "duration",
    "latency",
    "policy age",
    "backlog",
    "dropped",
    "rejected",
)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _cells(robot: RobotStatus) -> dict[str, str]:
    values = (
        str(robot.transitions),
        f"{robot.rate:.1f}",
        "-" if robot.mean_return is None else f"{robot.mean_return:.4g}",
        str(robot.demonstrations),
        *map(percent, (robot.success_rate, robot.assisted_success_rate, robot.intervention_rate or None)),
        "-" if robot.mean_duration is None else f"{robot.mean_duration:.3g} ({robot.mean_seconds:.2f} s)",
        str(robot.latency or 0),
        "-" if robot.policy_age is None else f"{robot.policy_age:.1f} s",
        *map(str, (robot.backlog, robot.dropped, robot.rejected)),
    )
    return dict(zip(_COLUMNS, values, strict=True))


def _headline(status: Status) -> str:
    parts = [
        f"{status.state}: {status.progress()[0]}",
        f"{status.updates} updates ({status.update_rate:.0f}/s, {status.updates_owed} owed)",
        f"policy {status.policy}" if status.policy else "no policy yet",
    ]
    if status.pinned_policy:
        parts.append(f"pinned to {status.pinned_policy}")
    if status.best_policy:
        parts.append(f"best {status.best_policy} ({status.best_return:.4g})")
    if status.seconds_left is not None:
        parts.append(status.time_left())
    if status.malformed:
        parts.append(f"{status.malformed} malformed messages")
    return ", ".join(parts)


def _plain(status: Status) -> str:
    lines = [_headline(status)]
    for name, robot in status.robots.items():
        cells = _cells(robot)
        facts = [f"{cells.pop('transitions')} transitions", f"{cells.pop('per s')}/s"]
        facts += [f"{key} {value}" for key, value in cells.items() if value not in ("-", "0")]
        state = doing(robot.waiting_for, robot.control)
        lines.append(f"  {name}: {', '.join(facts)}{'' if state == 'acting' else f'; {state}'}")
    return "\n".join([*lines, *_recommended(status)])


def _recommended(status: Status) -> list[str]:
    """A run that has ended says so itself, in its last line."""
    return [str(status.recommended)] if status.recommended and status.state not in ("finished", "stopped") else []


def _table(status: Status, every_column: bool = False) -> RenderableType:
    rows = {name: _cells(robot) for name, robot in status.robots.items()}
    unused = {c for c in _COLUMNS[3:] if all(r[c] == ("-" if c in _RATES else "0") for r in rows.values())}
    hidden = unused & {"demonstrations", "latency", *_RATES} if every_column else unused | {"backlog"}
    columns = [column for column in _COLUMNS if column not in hidden]
    robots = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    robots.add_column("robot", no_wrap=True)
    for column in columns:
        robots.add_column(column, justify="right", no_wrap=True)
    robots.add_column("waiting for")
    for name, robot in status.robots.items():
        awaited = robot.waiting_for or "the end of a takeover" * (
            robot.control == "person" and robot.role == "collector"
        )
        cells = (name, *(rows[name][column] for column in columns), awaited)
        robots.add_row(*map(Text, cells), style=None if robot.connected else "dim")
    progress, warnings = (
        ProgressBar(*status.progress()[1:], width=72),
        (Text(text, "yellow") for text in status.warnings),
    )
    return Group(Text(_headline(status)), progress, Text(), robots, *map(Text, _recommended(status)), *warnings)


class Display:
    def __init__(self, table: bool, relay: bool = False) -> None:
        self.live = Live(auto_refresh=False, redirect_stderr=False) if table and sys.stdout.isatty() else None
        self.relays = relay or bool(self.live)
        """The nodes' lines go through `say`: above the table, or into a notebook."""
        self._printed_at = -math.inf

    def __enter__(self) -> "Display":
        if self.live:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            with contextlib.suppress(OSError):
                self.live.stop()

    def show(self, status: Status) -> None:
        with contextlib.suppress(OSError):  # a closed terminal or pipe must not cost the run
            if self.live:
                self.live.update(_table(status), refresh=True)
            elif status.state != "starting" and (
                time.monotonic() - self._printed_at >= _PLAIN_SECONDS or status.state in ("finished", "stopped")
            ):
                self._printed_at = time.monotonic()
                print(_plain(status), flush=True)

    def say(self, line: str) -> None:
        with contextlib.suppress(OSError):
            if self.live:
                self.live.console.print(Text.from_ansi(line), soft_wrap=True)
            else:
                print(line, file=sys.stderr, flush=True)


def print_status(status: Status) -> None:
    if sys.stdout.isatty():
        Console().print(_table(status, every_column=True))
    else:
        print("\n".join([_plain(status), *status.warnings]))
