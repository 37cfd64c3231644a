"""`ros-offpolicy status` and `ros-offpolicy control`."""

import argparse
import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ros_offpolicy.cli.display import print_status
from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError, suggest
from ros_offpolicy.core.hosts import host_id
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.core.model import validate
from ros_offpolicy.core.settings import FOLLOW, Settings

if TYPE_CHECKING:
    from ros_offpolicy.ros.control.remote import Remote

_SERVICES = (
    "arm",
    "disarm",
    "stop",
    "release",
    "confirm-reset",
    "accept-view",
    "take-over",
    "hand-back",
    "pause",
    "resume",
    "discard",
    "discard-last",
    "checkpoint",
    "success",
    "failure",
    "cancel",
)
_MARKS = ("success", "failure", "discard")
ACTIONS = (*_SERVICES, "attempt", "pin", "unpin", "set", "load")


def main(arguments: argparse.Namespace) -> None:
    given_at = arguments.started
    changes = dict(arguments.overrides)
    where = {key: changes.pop(key) for key in ("config", "namespace", "robot") if key in changes}
    settings = load_settings(where)
    action, *names = arguments.words or [""]
    if arguments.command == "control" and action not in ACTIONS:
        raise SettingsError(f"give one of the actions {', '.join(ACTIONS)}{suggest(action, ACTIONS)}")
    if bool(changes) != (action == "set"):
        raise SettingsError(
            f"{arguments.command} takes only config, namespace and robot; `control set` needs KEY:=VALUE"
        )
    if (episode := getattr(arguments, "episode", None)) is not None and (
        action not in _MARKS or not 0 < episode < 2**48
    ):
        raise SettingsError(f"--episode takes an id from 1 on, and is for {', '.join(_MARKS)}")
    require("ros")
    from ros_offpolicy.ros.control.remote import Remote
    from ros_offpolicy.ros.control.switching import require_one_host

    with contextlib.closing(Remote(settings.namespace)) as remote:
        if arguments.command == "status":
            _show(*remote.status(), arguments.json)
            return
        if action == "attempt":
            _attempt(remote, names)
            return
        if action in _SERVICES:
            answers = _trigger(remote, action, names + ([settings.robot] if settings.robot else []), episode, given_at)
        else:
            node, values = _parameters(action, names, changes)
            if action == "load":
                require_one_host(remote, node, names[1:])
            answers = {key: remote.set(node, key, value) or "done" for key, value in values.items()}
    for name, answer in answers.items():
        if answer.startswith("done"):
            print(f"{name}: {answer}" if action in (*_SERVICES, "unpin") else f"{name} is now {values[name]}")
    if refusals := [f"{name}: {answer}" for name, answer in answers.items() if not answer.startswith("done")]:
        raise Failure("; ".join(refusals))


def _show(learner: wire.Status | None, nodes: list[wire.PolicyNodeStatus], as_json: bool) -> None:
    if as_json:
        values = learner.model_dump() if learner else {}
        print(json.dumps(values | {"policy_nodes": [node.model_dump() for node in nodes]}, indent=2))
        return
    if learner:
        print_status(learner)
    for node in nodes:
        doing = "dry run" if node.dry_run and not node.waiting_for else wire.doing(node.waiting_for, node.control)
        print(f"policy node on {node.host}: {node.policy}, version {node.version}, {node.steps} steps; {doing}")
        print(*(f"  {warning}\n" for warning in node.warnings), sep="", end="")


def _trigger(remote: "Remote", action: str, names: list[str], episode: int | None, given_at: float) -> dict[str, str]:
    from ros_offpolicy.ros.control.switching import switch

    for name in set(names) - {"learner", "policy"}:
        validate(Settings, {"robot": name})
    if action.startswith("discard") and not (names or episode):
        raise SettingsError(f"say whose episode: ros-offpolicy control {action} NAME")
    answers = switch(remote, action.replace("-", "_"), names, episode or 0, given_at)
    if not episode:
        return answers
    return {name: answer for name, answer in answers.items() if answer.startswith("done")} or _edit(
        remote, action, episode
    )


def _attempt(remote: "Remote", names: list[str]) -> None:
    from ros_offpolicy.ros.control.switching import attempt

    answer = attempt(remote, names)
    if not answer.success:
        raise Failure(answer.message)
    print(answer.message)


def _edit(remote: "Remote", word: str, episode: int) -> dict[str, str]:
    """For an episode that its robot no longer holds."""
    from ros_offpolicy.data.catalog import Episodes

    learner = remote.status()[0]
    if not (learner and learner.host_id == host_id()):
        raise Failure(f"no robot holds episode {episode}; give this command on the learner's host, which does")
    episodes = Episodes(learner.run_dir)
    notes = episodes.edit(**{word: [episode]})
    return {episodes.entries([episode])[0]["robot"]: "; ".join([f"done, episode {episode}", *notes])}


def _parameters(action: str, words: list[str], changes: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if action == "load" and words and words[1:] in ([], ["policy"]):
        return "policy", {"policy": FOLLOW if words[0] == FOLLOW else str(Path(words[0]).expanduser().absolute())}
    if action == "pin" and len(words) == 1 and words[0].isdigit():
        return "learner", {"pinned_policy": int(words[0])}
    if action == "unpin" and not words:
        return "learner", {"pinned_policy": 0}
    if action == "set" and not words and all(isinstance(value, int | float | str | None) for value in changes.values()):
        return "learner", {key: -1.0 if value is None else value for key, value in changes.items()}
    raise SettingsError("expected one of: pin VERSION, unpin, set KEY:=NUMBER, load FILE")
