"""`ros-offpolicy serve`."""

import argparse
import os

from ros_offpolicy.core.errors import Failure, SettingsError, blame
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.model import validate
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.robot.base import open_source
from ros_offpolicy.robot.base.protocol import KEY_VARIABLE

_OF_THE_SOURCE = ("output", "pixel_range")


def main(arguments: argparse.Namespace) -> None:
    if len(arguments.words) != 1:
        raise SettingsError("say what to serve: a LeRobot checkpoint's folder, an ONNX file, a run or module:name")
    given = {key.removeprefix("base_policy."): value for key, value in arguments.overrides.items()}
    if others := [key for key in given if key not in _OF_THE_SOURCE]:
        raise SettingsError(
            f"serve takes only base_policy.{' and base_policy.'.join(_OF_THE_SOURCE)}; set {others[0]} on the robot"
        )
    spec = validate(BasePolicy, given | {"source": arguments.words[0]}, "base_policy")
    require("remote")
    from ros_offpolicy.robot.base.server import Server, listen

    key = os.environ.get(KEY_VARIABLE, "").strip()
    with listen(arguments.host, arguments.port, key) as listener:
        try:
            server = Server(open_source(spec), listener, key)
        except Failure:
            raise
        except Exception as error:
            raise Failure(f"the base policy {spec.source} raised {blame(error)}") from error
        host, port = listener.getsockname()[:2]
        print(f"serving {spec.source} on ws://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        server.run()
