"""The `ros-offpolicy` command."""

import argparse
import importlib
import logging
import sys

from ros_offpolicy import __version__
from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.exiting import ends_surely
from ros_offpolicy.core.imports import search_current_folder
from ros_offpolicy.core.loading import parse_arguments
from ros_offpolicy.core.log import log

_CONTROLS = """\
  arm | disarm | stop | release | confirm-reset [NAME...]
  pause | resume [NAME...]        robots, or `learner`
  discard | discard-last NAME     a robot's current episode, or its last finished one
  success | failure [NAME]        end a robot's episode with that mark, or amend the one that just ended
  checkpoint                      save a checkpoint now
  pin VERSION | unpin             have robots act on a kept policy, or on the newest again
  set KEY:=VALUE                  updates_per_transition, or a replay_share
  load FILE [policy]              give the policy node another policy file
With no NAME, stop, disarm and pause reach every node in the namespace. The others reach only the robots of this
host, and of its learner."""

# Each command's module, its positional words, and what it does.
_COMMANDS = {
    "train": ("launcher", "", "start the learner and all local robots"),
    "learner": ("launcher", "", "start the learner alone"),
    "robot": ("launcher", "robot:=NAME", "start one robot"),
    "deploy": ("launcher", "policy:=FILE", "start the policy node"),
    "evaluate": ("evaluate", "POLICY", "score a policy, and print JSON"),
    "check": ("check", "", "try the settings without commanding a robot"),
    "status": ("control", "", "show a running fleet"),
    "control": ("control", "ACTION [NAME...]", "control a running fleet"),
    "console": ("console", "", "watch and command a running fleet with single keys"),
    "report": ("report", "RUN...", "draw runs as a picture"),
    "export": ("export", "RUN", "write a zip that Stable-Baselines3 loads"),
    "import": ("importing", "SOURCE run_dir:=FOLDER", "turn a bag or a dataset into a run's transitions"),
    "encoder": ("encoder", "MODEL", "make a camera's encoder from a ResNet (default: timm/resnet18.a1_in1k)"),
}


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # whichever stream that is by now


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="ros-offpolicy", description="Off-policy reinforcement learning for robots on ROS 2."
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, words, about) in _COMMANDS.items():
        settings = "" if name in ("report", "encoder") else " [key:=value...]"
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
    commands.choices["evaluate"].add_argument("--episodes", type=int, default=20, help="how many to play (default: 20)")
    commands.choices["status"].add_argument("--json", action="store_true", help="print JSON")
    commands.choices["report"].add_argument("--output", default="report.png", help="the picture (default: report.png)")
    commands.choices["export"].add_argument("--output", default="model.zip", help="the zip (default: model.zip)")
    commands.choices["encoder"].add_argument("--output", default="resnet18.onnx", help="default: resnet18.onnx")
    stages = "how many of the four to run; later ones know more, but locate less finely (default: 2)"
    commands.choices["encoder"].add_argument("--stages", type=int, choices=range(1, 5), default=2, help=stages)
    importing = commands.choices["import"].add_argument
    importing("--column", action="append", default=[], metavar="KEY=NAME", help="a dataset's columns for a key")
    importing("--scale", action="append", default=[], metavar="COLUMN=FACTOR", help="one, one for each value, or deg")
    importing("--offset", action="append", default=[], metavar="COLUMN=NUMBER", help="is added after the scale")
    importing("--actions", choices=("targets", "steps"), help="what a dataset holds, for an action that is relative_to")
    importing("--trust-units", action="store_true", help="take a dataset's observations even far outside their bounds")
    importing("--successful", action="store_true", help="each episode ends in success, which pays 1 if nothing did")
    return top


@ends_surely
def main() -> int:
    top = parser()
    arguments, words = top.parse_known_args()
    del sys.argv[1:]  # an environment may parse them as its own
    if unknown := [word for word in words if word.startswith("--")]:
        top.error(f"unknown option {unknown[0]}; settings are given as key:=value")
    log.addHandler(_ToStderr())
    log.setLevel(logging.INFO)
    search_current_folder()
    try:
        module, positional, _ = _COMMANDS[arguments.command]
        arguments.words = [word for word in words if ":=" not in word] if positional[:1].isupper() else []
        arguments.overrides = parse_arguments(word for word in words if word not in arguments.words)
        return importlib.import_module(f"ros_offpolicy.cli.{module}").main(arguments) or 0
    except Failure as error:
        print(f"error: {error}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 0
