"""`ros-offpolicy import`."""

import argparse
import signal
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from ros_offpolicy.core.errors import Failure, SettingsError, blame
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.data.datasets.conversion import Conversion
from ros_offpolicy.data.importing.new_run import NewRun, new_run
from ros_offpolicy.data.importing.runs import recode
from ros_offpolicy.data.importing.steps import Steps
from ros_offpolicy.data.importing.target import Target


class Import:
    def __init__(
        self, settings: Settings, arguments: argparse.Namespace, run: NewRun, show: Callable[[float], None]
    ) -> None:
        self._settings, self._successful, self._run, self._show = settings, arguments.successful, run, show
        self._mapped = {key: names.split(",") for key, _, names in (word.partition("=") for word in arguments.column)}
        self._steps: list[Steps] = []
        self._notes: list[str] = []

    def source(self, path: Path) -> None:
        if (path / "journal.db").is_file():
            if self._mapped or self._successful:
                raise SettingsError("--column and --successful are not for a run; change it with write_transitions")
            return recode(path, Target(self._settings), self._run, self._show)
        require("data")
        from ros_offpolicy.data.bags.files import bag_files

        if (path / "meta/info.json").is_file():
            from ros_offpolicy.data.datasets.lerobot import LeRobot

            return self._dataset(LeRobot(path, self._mapped))
        if folder := next((own for own in (path / "data", path) if (own / "metadata.json").is_file()), None):
            from ros_offpolicy.data.datasets.minari import Minari

            return self._dataset(Minari(folder))
        if bags := [path] if bag_files(path) else [own for own in sorted(path.glob("*/")) if bag_files(own)]:
            return self._bags(bags)
        raise SettingsError(
            f"{path} is no rosbag2 (.mcap or .db3), Minari dataset (data/metadata.json), LeRobot dataset "
            "(meta/info.json) or run (journal.db)"
            + "; convert a ROS 1 bag with rosbags-convert"
            * (path.suffix == ".bag")
        )

    def account(self) -> list[str]:
        skipped, endings = (
            sum((getattr(own, name) for own in self._steps), Counter[str]()) for name in ("skipped", "endings")
        )
        skipped["a value is not finite"] += sum(session.rejected for session in self._run.store.sessions.values())
        lines = [f"{count} episodes ended {how}" for how, count in endings.most_common()]
        lines += [f"skipped {count} steps: {why}" for why, count in skipped.most_common() if count] or [
            "skipped nothing"
        ]
        if endings and not (self._successful or any(own.rewarded for own in self._steps)):
            lines.append("all rewards are 0; add --successful if each episode ends in success, or relabel them")
        return lines + list(dict.fromkeys(self._notes))

    def _sink(self, target: Target, done: Callable[[], float]) -> Steps:
        self._steps.append(Steps(target, self._run, self._successful, lambda: self._show(done())))
        return self._steps[-1]

    def _dataset(self, dataset: Any) -> None:
        conversion = Conversion(dataset, target := Target(self._settings), self._mapped, self._successful)
        for key, source in (
            {key: ", ".join(names) for key, names in conversion.columns.items()} | dataset.sources
        ).items():
            print(f"{key} <- {source}")
        conversion.run(steps := self._sink(target, lambda: conversion.done / max(1, dataset.episodes)))
        steps.flush()
        self._notes += [f"{count} episodes {what}" for what, count in conversion.found.items()]
        if dataset.rate and "rate" not in target.spaces.interface:
            self._notes.append(f"the dataset has {dataset.rate:g} steps a second; this environment states no rate")

    def _bags(self, paths: list[Path]) -> None:
        from ros_offpolicy.data.bags.robots import Bags

        if self._mapped:
            raise SettingsError("--column is for datasets; a bag's topics are those in env_kwargs")
        bags = Bags(self._settings, self._run.scratch, self._sink)
        for path in paths:
            bags.read(path)
        self._notes += bags.notes


def main(arguments: argparse.Namespace) -> None:
    if len(arguments.words) != 1:
        raise SettingsError("say what to import: one bag, one Minari or LeRobot dataset, or one run's folder")
    if not (source := Path(arguments.words[0]).expanduser()).exists():
        raise SettingsError(f"there is no {source}")
    if not arguments.overrides.get("run_dir"):
        raise SettingsError("say where the transitions go: add run_dir:=FOLDER")
    settings, run_dir = load_settings(arguments.overrides), Path(arguments.overrides["run_dir"]).expanduser()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with new_run(settings, run_dir) as run:
            with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
                bar = progress.add_task("importing", total=1)
                job = Import(settings, arguments, run, lambda done: progress.update(bar, completed=done))
                job.source(source)
                progress.update(bar, completed=1)
            if not run.store.last_id:
                raise SettingsError(f"{source} gave no transitions: {_joined(job.account())}")
    except KeyboardInterrupt as error:
        raise Failure("the import was interrupted, and nothing was kept") from error
    except Failure:
        raise
    except Exception as error:  # each format's library has its own, and a user's function may raise any
        raise SettingsError(f"cannot import {source}: {blame(error)}") from error
    episodes = sum(robot["episodes"] for robot in run.summary["robots"].values())
    print(
        f"kept {run.summary['transitions']} transitions of {episodes} episodes in {run_dir}", *job.account(), sep="\n"
    )


def _joined(lines: Iterable[str]) -> str:
    return (
        "; ".join(line for line in lines if line != "skipped nothing") or "it holds no action between two observations"
    )
