"""`ros-offpolicy init`."""

import argparse
import shlex
import sys
from pathlib import Path

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.loading import UNKNOWN


def main(arguments: argparse.Namespace) -> None:
    if arguments.overrides:
        raise SettingsError("init takes no settings; --arm, --camera and --leader choose among what it finds")
    output = Path(arguments.output).expanduser()
    if output.exists() or output.is_symlink():
        raise SettingsError(f"{output} exists already, and is never overwritten; choose another --output")
    require("ros")
    from ros_offpolicy.ros.init.choices import Choosing, joints_of
    from ros_offpolicy.ros.init.survey import survey
    from ros_offpolicy.ros.init.writing import printable, settings_file

    robot = Choosing(survey(), _ask).robot(arguments.arm, arguments.camera, arguments.leader)
    text = settings_file(robot)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise Failure(f"cannot write {output}: {error.strerror}") from error
    joints = joints_of(robot.controller)
    lines = [
        f"{'arm' if joints else 'mobile base'}: {robot.controller.topic}" + f", with {', '.join(joints)}" * bool(joints)
    ]
    parts = {"gripper": robot.gripper, "joints": robot.states, "leader": robot.leader, "gamepad": robot.gamepad}
    parts |= {"odometry": robot.odometry, "lidar": robot.lidar, "success": robot.success}
    lines += [f"{name}: {part.topic}" for name, part in parts.items() if part]
    lines += [f"camera: {camera.topic}" for camera in robot.cameras] + [f"note: {note}" for note in robot.notes]
    unknown = any(UNKNOWN in line for line in text.splitlines() if not line.lstrip().startswith("#"))
    first = f"Replace each {UNKNOWN} in it, and then" if unknown else "Read it, and then"
    lines += [f"wrote {output}. {first} run: ros-offpolicy check config:={shlex.quote(str(output))}"]
    print(*map(printable, lines), sep="\n")


def _ask(question: str, answers: list[str]) -> int:
    """Without a terminal, the likeliest is taken."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return 0
    from rich.prompt import IntPrompt

    print(*(f"  {number}. {answer}" for number, answer in enumerate(answers, 1)), sep="\n")
    try:
        return IntPrompt.ask(question, choices=[str(number + 1) for number in range(len(answers))], default=1) - 1
    except EOFError as error:
        raise KeyboardInterrupt from error
