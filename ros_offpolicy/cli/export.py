"""`ros-offpolicy export`."""

import argparse
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ros_offpolicy.core.calibration import to_radians
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.imports import loading_without_gc, require
from ros_offpolicy.core.loading import load_settings


def main(arguments: argparse.Namespace) -> None:
    if len(arguments.words) != 1:
        raise SettingsError("say what to export: one run's folder")
    run_dir, as_zip = Path(arguments.words[0]).expanduser(), arguments.format == "sb3"
    name = f"{run_dir.resolve().name}_{arguments.format}"
    usual = {"sb3": "model.zip", "minari": re.sub(r"[^\w-]", "_", name) + "-v0"}
    output = Path(arguments.output or usual.get(arguments.format, name))
    if (arguments.calibration and arguments.format != "lerobot") or (arguments.degrees and not arguments.calibration):
        raise SettingsError("--calibration is for --format lerobot, and --degrees for --calibration")
    (_zip if as_zip else _dataset)(run_dir, output.expanduser(), arguments)


def _zip(run_dir: Path, output: Path, arguments: argparse.Namespace) -> None:
    if not (run_dir / "config.yaml").is_file():
        raise SettingsError(f"{run_dir} holds no run: there is no config.yaml in it")
    require("learner")
    with loading_without_gc():
        from ros_offpolicy.learner.sb3_zip import export_zip

    try:
        export_zip(load_settings({"config": str(run_dir / "config.yaml")} | arguments.overrides), run_dir, output)
    except OSError as error:
        raise Failure(f"cannot write {output}: {error.strerror}") from error


def _dataset(run_dir: Path, output: Path, arguments: argparse.Namespace) -> None:
    if arguments.overrides:
        raise SettingsError("a dataset holds what was recorded, so it takes no settings")
    require("data")
    from ros_offpolicy.data.catalog import Episodes
    from ros_offpolicy.data.exporting import new_folder, stretches

    episodes, lengths = Episodes(run_dir), list[int]()

    def counted() -> Iterator[Any]:
        for rows in stretches(episodes):
            lengths.append(len(rows))
            yield rows

    if arguments.format == "minari":
        from ros_offpolicy.data.exporting import minari

        write = partial(minari.write, identifier=minari.identifier_of(output))
    else:
        from ros_offpolicy.data.exporting import lerobot

        motors = to_radians(arguments.calibration, arguments.degrees) if arguments.calibration else None
        write = partial(lerobot.write, motors=motors)
    spaces = episodes.spaces()
    with new_folder(output) as folder:
        write(folder, episodes, counted(), arguments.task or run_dir.resolve().name)
        if not lengths:
            raise SettingsError(f"{run_dir} has no step to export: all are discarded or were interrupted")
    print(f"wrote {sum(lengths)} transitions of {len(lengths)} episodes to {output}")
    if arguments.format == "lerobot" and "rate" not in spaces.interface:
        print("this environment states no rate, so the dataset says 10 steps a second")
    if arguments.format == "lerobot" and spaces.positions and not arguments.calibration:
        print("its joints are in the robot's own units; for LeRobot's driver of an SO-101, add --calibration FILE")
    if ("encoders" in spaces.interface or ":encoder " in str(spaces.interface)) and not spaces.frames:
        print("it has the encoder's features but no frames, since keep_frames was not set")
