"""`ros-offpolicy ui`."""

import argparse
import socket
from pathlib import Path

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.loading import load_settings


def main(arguments: argparse.Namespace) -> None:
    if len(arguments.words) > 1 or arguments.overrides.keys() - {"config", "namespace"}:
        raise SettingsError("ui takes one folder, and of the settings only config and namespace")
    folder = Path(arguments.words[0] if arguments.words else "runs").expanduser()
    if not folder.is_dir() and (arguments.words or folder.exists()):  # `runs` may appear with the first run
        raise SettingsError(f"{folder} is no folder; give the one that holds your runs")
    classifier = Path(arguments.classifier).expanduser() if arguments.classifier else None
    if classifier and not classifier.is_file():
        raise SettingsError(f"--classifier: there is no file {classifier}")
    namespace = load_settings(arguments.overrides).namespace
    require("ui")
    from ros_offpolicy.ui.runs import Runs
    from ros_offpolicy.ui.server import serve

    try:
        listener = socket.create_server((arguments.host, arguments.port))
    except (OSError, OverflowError) as error:
        raise SettingsError(
            f"cannot listen on {arguments.host}:{arguments.port}: {error}; try another --host or --port"
        ) from error
    serve(
        Runs(folder, classifier),
        namespace,
        listener,
        socket.gethostname() if arguments.host == "0.0.0.0" else arguments.host,
    )
