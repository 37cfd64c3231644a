"""`ros-offpolicy import`."""

import argparse
import math
import signal
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from ros_offpolicy.core.errors import Failure, SettingsError, blame
from ros_offpolicy.core.imports import installed, require
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.data import latency
from ros_offpolicy.data.datasets import FORMATS, Dataset, open_dataset
from ros_offpolicy.data.datasets.conversion import Conversion, Options
from ros_offpolicy.data.importing.job import Job
from ros_offpolicy.data.importing.new_run import new_run
from ros_offpolicy.data.importing.runs import copy_run
from ros_offpolicy.data.importing.target import is_task
from ros_offpolicy.data.journal import Journal

_FOR_DATASETS = ("column", "scale", "offset", "calibration", "degrees", "actions", "trust_units")


def main(arguments: argparse.Namespace) -> None:
    if len(arguments.words) != 1:
        raise SettingsError("say what to import: one bag, one Minari or LeRobot dataset, or one run's folder")
    if not (source := Path(arguments.words[0]).expanduser()).exists():
        raise SettingsError(f"there is no {source}")
    if not arguments.overrides.get("run_dir"):
        raise SettingsError("say where the transitions go: add run_dir:=FOLDER")
    settings, run_dir = load_settings(arguments.overrides), Path(arguments.overrides["run_dir"]).expanduser()
    if installed("ros") and not is_task(settings, settings.robot or next(iter(settings.groups()))):
        from ros_offpolicy.ros.sharing import share_ros

        share_ros()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with new_run(settings, run_dir) as run:
            with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
                bar = progress.add_task("importing", total=1)
                job = Job(settings, run, arguments.successful, lambda done: progress.update(bar, completed=done))
                _import(source, job, arguments)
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
    with Journal.of_run(run_dir) as journal:
        job.notes.update(latency.describe(journal))
    print(
        f"kept {run.summary['transitions']} transitions of {episodes} episodes in {run_dir}", *job.account(), sep="\n"
    )


def _import(path: Path, job: Job, given: argparse.Namespace) -> None:
    if (path / "journal.db").is_file():
        _refuse(given, (*_FOR_DATASETS, "successful"), "a run; change it with write_transitions")
        copy_run(path, job)
    elif dataset := open_dataset(path):
        _dataset(dataset, job, given)
    else:
        _bags(path, job, given)


def _dataset(dataset: Dataset, job: Job, given: argparse.Namespace) -> None:
    numbers = _numbers("--scale", given.scale), _numbers("--offset", given.offset)
    options = Options(_lists("--column", given.column), *numbers, given.actions, given.trust_units)
    options = options._replace(calibration=given.calibration, degrees=given.degrees)
    conversion = Conversion(dataset, job, options)
    for key in (*conversion.columns.frames, *conversion.columns.values):
        print(f"{key} <- {conversion.columns.describe(key)}")
    conversion.run()


def _bags(path: Path, job: Job, given: argparse.Namespace) -> None:
    require("data")
    from ros_offpolicy.data.bags.files import bag_files
    from ros_offpolicy.data.bags.robots import Bags

    if not (paths := [path] if bag_files(path) else [inner for inner in sorted(path.glob("*/")) if bag_files(inner)]):
        formats = ", ".join(f"{reader.partition(':')[2]} dataset ({signs[0]})" for reader, signs in FORMATS.items())
        advice = "; convert a ROS 1 bag with rosbags-convert" if path.suffix == ".bag" else ""
        raise SettingsError(f"{path} is no rosbag2 (.mcap or .db3), {formats} or run (journal.db){advice}")
    _refuse(given, _FOR_DATASETS, "a bag, whose topics are those in env_kwargs")
    bags = Bags(job)
    for inner in paths:
        bags.read(inner)


def _refuse(given: argparse.Namespace, options: Iterable[str], source: str) -> None:
    if names := [name for name in options if getattr(given, name)]:
        raise SettingsError(f"--{names[0].replace('_', '-')} is not for {source}")


def _lists(option: str, words: list[str]) -> dict[str, list[str]]:
    found = {key: values.split(",") for key, _, values in (word.partition("=") for word in words)}
    if len(found) < len(words) or any("" in values for values in found.values()):
        raise SettingsError(f"{option} takes KEY=VALUE[,VALUE...], once for each key, not {' '.join(words)}")
    return found


def _numbers(option: str, words: list[str]) -> dict[str, list[float]]:
    try:
        found = {
            column: [math.radians(1) if text == "deg" else float(text) for text in texts]
            for column, texts in _lists(option, words).items()
        }
        if all(math.isfinite(number) for numbers in found.values() for number in numbers):
            return found
    except ValueError:
        pass
    raise SettingsError(f"{option} takes finite numbers, or `deg` for degrees, not {' '.join(words)}")


def _joined(lines: Iterable[str]) -> str:
    return (
        "; ".join(line for line in lines if line != "skipped nothing") or "it holds no action between two observations"
    )
