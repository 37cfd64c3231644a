"""`ros-offpolicy episodes`."""

import argparse
import json
import re
from typing import Any

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.data.catalog import FILTERS, Episodes

EDITS = ("discard", "restore", "undo", "success", "failure", "cut")
_HEADINGS = ("id", "robot", "steps", "return", "success", "control", "")


def main(arguments: argparse.Namespace) -> None:
    if len(arguments.words) != 1 or arguments.overrides:
        raise SettingsError("give one run's folder before the options, and no settings")
    if unknown := set(arguments.only) - FILTERS.keys():
        raise SettingsError(f"--only takes {', '.join(FILTERS)}, not '{min(unknown)}'")
    episodes = Episodes(arguments.words[0])
    edits = {name: _places(name, words) for name in EDITS if (words := getattr(arguments, name))}
    notes = episodes.edit(**edits) if edits else []
    entries = episodes.list(advice=not edits)
    if arguments.robot not in (None, *(robots := sorted({entry["robot"] for entry in entries}))):
        raise SettingsError(f"{episodes.folder} has no robot called '{arguments.robot}', only {', '.join(robots)}")
    entries = [entry for entry in entries if all(FILTERS[name](entry) for name in arguments.only)]
    entries = [entry for entry in entries if arguments.robot in (None, entry["robot"])]
    if arguments.json:
        print(json.dumps(entries))
        return
    changed = {number for places in edits.values() for number in places}
    _print([entry for entry in entries if not edits or entry["id"] in changed])
    kept = [entry for entry in entries if not entry["discarded"]]
    wins = sum(bool(entry["success"]) for entry in kept)
    print(
        *notes,
        f"{len(kept)} episodes, of which {wins} succeeded; {len(entries) - len(kept)} more are discarded",
        sep="\n",
    )


def _places(option: str, words: list[str]) -> dict[int, int | None]:
    form = {"cut": "ID:STEP", "success": "ID[:STEP]", "failure": "ID[:STEP]"}.get(option, "ID")
    pattern = {"ID": r"(\d+)()", "ID:STEP": r"(\d+):(\d+)"}.get(form, r"(\d+)(?::(\d+))?")
    places: dict[int, int | None] = {}
    for word in (part for given in words for part in given.split(",") if part):
        if not (found := re.fullmatch(pattern, word)):
            raise SettingsError(f"--{option} takes {form}, not '{word}'; nothing was changed")
        step = int(found[2]) if found[2] else None
        if places.setdefault(int(found[1]), step) != step:
            raise SettingsError(f"--{option} names episode {found[1]} twice; nothing was changed")
    return places


def _print(entries: list[dict[str, Any]]) -> None:
    rows = [_HEADINGS, *map(_cells, entries)] if entries else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(n) if i in (0, 2, 3) else cell.ljust(n)
            for i, (cell, n) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


def _cells(entry: dict[str, Any]) -> tuple[str, ...]:
    success = {True: "yes", False: "no", None: "-"}[entry["success"]] + " (classifier)" * entry["by_classifier"]
    helped = f", {entry['overridden']} steps by a person" * bool(FILTERS["helped"](entry))
    notes = ["discarded" * entry["discarded"] or "edited" * entry["edited"]]
    notes += [
        entry["ending"] * (entry["ending"] in ("stopped", "unfinished")),
        entry["suspect"] and f"look at it: {entry['suspect']}",
    ]
    numbers = str(entry["id"]), entry["robot"], str(entry["steps"]), f"{entry['return']:.4g}"
    return *numbers, success, entry["control"] + helped, "; ".join(filter(None, notes))
