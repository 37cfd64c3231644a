"""The `ros-offpolicy` command."""

import argparse
import contextlib
import importlib
import logging
import sys
import time
from collections.abc import Callable

from ros_offpolicy import __version__
from ros_offpolicy.cli.children import early_learner
from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.exiting import ends_surely
from ros_offpolicy.core.log import log

_CONTROLS = """\
  arm | disarm | stop | release | confirm-reset | accept-view [NAME...]
  take-over | hand-back [NAME]    give control to a leader arm, or back to the policy
  pause | resume [NAME...]        robots, or `learner`
  discard | discard-last NAME     a robot's current episode, or its last finished one
  success | failure [NAME]        end a robot's episode with that mark, or amend the one that just ended
  attempt | cancel [policy]       have a policy node with attempts:=true play one episode, or give that up
  checkpoint                      save a checkpoint now
  pin VERSION | unpin             have robots act on a kept policy, or on the newest again
  set KEY:=VALUE                  updates_per_transition, or a replay_share
  load FILE [policy]              give the policy node another policy file
With no NAME, stop, disarm and pause reach every node in the namespace. The others reach only the robots of this
host, and of its learner."""

# Each command's module, its positional words, and what it does.
_COMMANDS = {
    "init": ("init", "", "write the settings for the robot that is running; it moves nothing"),
    "train": ("launcher", "", "start the learner and all local robots"),
    "learner": ("launcher", "", "start the learner alone"),
    "robot": ("launcher", "robot:=NAME", "start one robot"),
    "deploy": ("launcher", "policy:=FILE", "start the policy node"),
    "evaluate": ("evaluate", "POLICY...", "score a policy or compare several, and print JSON"),
    "serve": ("serve", "SOURCE", "offer a large policy to robots, as ws://HOST:PORT"),
    "episodes": ("episodes", "RUN", "list a run's episodes, or discard, mark and cut them"),
    "classifier": ("classifier", "RUN...", "train a success classifier from marked episodes"),
    "ui": ("ui", "FOLDER", "serve a page that shows runs and their episodes (default: runs)"),
    "check": ("check", "", "try the settings without commanding a robot"),
    "status": ("control", "", "show a running fleet"),
    "control": ("control", "ACTION [NAME...]", "control a running fleet"),
    "console": ("console", "", "watch and command a running fleet with single keys"),
    "report": ("report", "RUN...", "draw runs as a picture"),
    "export": ("export", "RUN", "write a zip for Stable-Baselines3, or a LeRobot or Minari dataset"),
    "import": ("importing", "SOURCE run_dir:=FOLDER", "turn a bag or a dataset into a run's transitions"),
    "encoder": ("encoder", "MODEL", "make a camera's encoder from a ResNet (default: timm/resnet18.a1_in1k)"),
}


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # whichever stream that is by now


def _options_of_episodes(add: Callable[..., object]) -> None:
    add("--json", action="store_true", help="print JSON")
    add("--robot", help="list only this robot's")
    kinds = "list only those that are kept, discarded, successes, failures, unmarked, suspect, edited or helped"
    add("--only", nargs="+", default=[], metavar="KIND", help=kinds)
    for name, words, about in (
        ("discard", "ID", "leave these out of everything"),
        ("restore", "ID", "take back a discard; or if there is none, all marks and cuts"),
        ("success", "ID[:STEP]", "mark as a success at its last step, or at that one; steps count from 0"),
        ("failure", "ID[:STEP]", "mark as a failure"),
        ("cut", "ID:STEP", "leave out the steps after that one"),
        ("undo", "ID", "take back the latest edit"),
    ):
        add(f"--{name}", nargs="+", action="extend", metavar=words, help=about)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="ros-offpolicy", description="Off-policy reinforcement learning for robots on ROS 2."
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, words, about) in _COMMANDS.items():
        settings = "" if name in ("init", "report", "encoder", "episodes", "classifier") else " [key:=value...]"
        commands.add_parser(
            name,
            prog=f"ros-offpolicy {name}",
            help=about,
            description=f"{about[0].upper()}{about[1:]}.",
            usage=f"%(prog)s {words}".rstrip() + f"{settings} [options]",
            epilog=f"actions:\n{_CONTROLS}"
            if name == "control"
            else settings and "docs/settings.md lists config:=FILE and the keys.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
    describing = commands.choices["init"].add_argument
    describing("--output", default="robot.yaml", help="default: robot.yaml; it is never overwritten")
    describing("--arm", metavar="TOPIC", help="the topic on which the arm, or a mobile base, takes its commands")
    describing("--camera", action="append", metavar="TOPIC", help="once for each camera (default: all colour cameras)")
    describing("--leader", metavar="TOPIC", help="a leader arm's joint states")
    commands.choices["evaluate"].add_argument("--episodes", type=int, default=20, help="how many to play (default: 20)")
    marked = "the episode that success, failure or discard is for (default: the one when the command was given)"
    commands.choices["control"].add_argument("--episode", type=int, metavar="ID", help=marked)
    commands.choices["status"].add_argument("--json", action="store_true", help="print JSON")
    commands.choices["report"].add_argument("--output", default="report.png", help="the picture (default: report.png)")
    exporting = commands.choices["export"].add_argument
    exporting("--format", choices=("sb3", "lerobot", "minari"), default="sb3", help="default: sb3")
    exporting("--output", help="the zip (default: model.zip), or the dataset's folder")
    exporting("--task", help="a sentence that tells a dataset's users what the robot does")
    _options_of_episodes(commands.choices["episodes"].add_argument)
    commands.choices["classifier"].add_argument("--output", default="success.onnx", help="default: success.onnx")
    keys = "the parts of a Dict observation to use (default: all)"
    commands.choices["classifier"].add_argument("--keys", nargs="+", default=[], metavar="KEY", help=keys)
    serving = commands.choices["ui"].add_argument
    serving("--host", default="127.0.0.1", help="the address to listen on (default: this computer only)")
    serving("--port", type=int, default=8765, help="default: 8765; 0 takes a free one")
    serving("--classifier", metavar="FILE", help="show its probabilities, in place of those of each run's own")
    offering = commands.choices["serve"].add_argument
    offering("--host", default="127.0.0.1", help="default: this computer only; any other needs ROS_OFFPOLICY_API_KEY")
    offering("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    commands.choices["encoder"].add_argument("--output", default="resnet18.onnx", help="default: resnet18.onnx")
    stages = "how many of the four to run; later ones know more, but locate less finely (default: 2)"
    commands.choices["encoder"].add_argument("--stages", type=int, choices=range(1, 5), default=2, help=stages)
    importing = commands.choices["import"].add_argument
    importing("--column", action="append", default=[], metavar="KEY=NAME", help="a dataset's columns for a key")
    importing("--scale", action="append", default=[], metavar="COLUMN=FACTOR", help="one, one for each value, or deg")
    importing("--offset", action="append", default=[], metavar="COLUMN=NUMBER", help="is added after the scale")
    for add in (importing, exporting):
        add("--calibration", metavar="FILE", help="LeRobot's, of an SO-100 or SO-101: it converts the joints' units")
        add("--degrees", action="store_true", help="with --calibration: the dataset has degrees, not -100 to 100")
    importing("--actions", choices=("targets", "steps"), help="what a dataset holds, for an action that is relative_to")
    importing("--trust-units", action="store_true", help="take a dataset's observations even far outside their bounds")
    importing("--successful", action="store_true", help="each episode ends in success, which pays 1 if nothing did")
    return top


def _dispatch(arguments: argparse.Namespace, words: list[str]) -> int:
    """What needs NumPy is imported only here, so that an early learner loads meanwhile."""
    from ros_offpolicy.core import registration  # noqa: F401
    from ros_offpolicy.core.imports import search_current_folder
    from ros_offpolicy.core.loading import parse_arguments

    search_current_folder()
    module, positional, _ = _COMMANDS[arguments.command]
    arguments.words = [word for word in words if ":=" not in word] if positional[:1].isupper() else []
    arguments.overrides = parse_arguments(word for word in words if word not in arguments.words)
    return importlib.import_module(f"ros_offpolicy.cli.{module}").main(arguments) or 0


@ends_surely
def main() -> int:
    top = parser()
    arguments, words = top.parse_known_args()
    arguments.started = time.monotonic()
    del sys.argv[1:]  # an environment may parse them as its own
    if unknown := [word for word in words if word.startswith("--")]:
        top.error(f"unknown option {unknown[0]}; settings are given as key:=value")
    log.addHandler(_ToStderr())
    log.setLevel(logging.INFO)
    try:
        with early_learner() if arguments.command in ("train", "learner") else contextlib.nullcontext() as learner:
            arguments.learner = learner
            return _dispatch(arguments, words)
    except Failure as error:
        print(f"error: {error}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        if unfinished := arguments.command in (
            "init",
            "export",
            "classifier",
            "encoder",
            "report",
            "episodes",
            "control",
            "check",
        ):
            print(f"error: {arguments.command} was interrupted before it had finished", file=sys.stderr)
        return int(unfinished)
    except BrokenPipeError:  # `| head`
        return 0
