"""`ros-offpolicy export`."""

import argparse
from pathlib import Path

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.imports import loading_without_gc, require
from ros_offpolicy.core.loading import load_settings


def main(arguments: argparse.Namespace) -> None:
    if len(arguments.words) != 1:
        raise SettingsError("say what to export: one run's folder")
    run_dir, output = Path(arguments.words[0]).expanduser(), Path(arguments.output).expanduser()
    if not (run_dir / "config.yaml").is_file():
        raise SettingsError(f"{run_dir} holds no run: there is no config.yaml in it")
    require("learner")
    with loading_without_gc():
        from ros_offpolicy.learner.sb3_zip import export_zip

    try:
        export_zip(load_settings({"config": str(run_dir / "config.yaml")} | arguments.overrides), run_dir, output)
    except OSError as error:
        raise Failure(f"cannot write {output}: {error.strerror}") from error
