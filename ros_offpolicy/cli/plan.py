"""Which processes each job starts. The commands and the launch files both come through here."""

import json
import re
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ros_offpolicy.cli.children import LEARNER, Process
from ros_offpolicy.core.algorithms import APPRENTICE
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import require_local_disk
from ros_offpolicy.core.imports import installed
from ros_offpolicy.core.loading import config_values, load_settings, policy_file, to_yaml, with_overrides
from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import FOLLOW, TOPICS, Settings, flatten
from ros_offpolicy.data.demonstrations import chosen_by_data
from ros_offpolicy.data.folder import RunFolder
from ros_offpolicy.robot.base import is_file, label_of
from ros_offpolicy.robot.outbox import outbox_folder

DEMO = "pendulum"
_MOST_ON_LOCALHOST = 128
_CROWD = 12
"""With more local robots than this, the robots do not discover each other."""


@dataclass(frozen=True)
class Plan:
    settings: Settings
    processes: list[Process]
    run: str = ""
    """Robots that are started with a learner join that run and no other."""
    variables: dict[str, str] = field(default_factory=dict)

    def handover(self, process: Process) -> bytes:
        """What a node gets in place of the settings file, so that all nodes agree even if that changes."""
        robots = [other.robot for other in self.processes if other.robot]
        crowd = process != LEARNER and len(robots) > _CROWD
        return json.dumps(
            {"settings": to_yaml(self.settings), "run": self.run, "robots": robots, "crowd": crowd}
        ).encode()


def training_settings(overrides: dict[str, Any], default_config: str | None = None, learns: bool = True) -> Settings:
    """With the defaults that follow from stored runs. Only a learner's host has those."""
    settings = load_settings(overrides, default_config)
    if not (learns and installed("learner")):
        return settings
    given = flatten(config_values(overrides, default_config) | overrides)
    given |= dict.fromkeys(key.partition(".")[0] for key in given)
    if defaults := {key: value for key, value in chosen_by_data(settings).items() if key not in given}:
        settings = load_settings(overrides | defaults, default_config)
    taught = settings.demonstrations.runs or settings.base_policy
    if settings.algorithm == APPRENTICE and not (taught and settings.starts_informed()):
        raise SettingsError(
            "apprentice needs demonstrations.runs or a base_policy, and pretrain_updates above 0 or an initial_policy"
        )
    return settings


def make_plan(job: str, overrides: dict[str, Any]) -> Plan:
    if job == "deploy":
        return Plan(deployment_settings(overrides), [Process("policy_node")])
    settings = training_settings(overrides, DEMO if job == "train" else None, learns=job != "robot")
    refuse_deployment_options(settings)
    if settings.base_policy:
        label_of(settings.base_policy.source)  # or the file is not there
    robots = settings.local_robots() if job == "train" else []
    if robots or job == "robot":
        require_local_disk(outbox_folder(settings.outbox_dir), "outbox_dir")
    if job == "robot":
        return Plan(settings, [Process("environment_node", robot_name(settings))])
    for note in settings.notes():
        log.warning(f"note: {note}")
    forget_picked_namespace(settings, overrides)
    folder = RunFolder(settings)
    if folder.live_changes and {"config", "env"} & set(overrides):
        kept = {name: value for name, value in folder.live_changes.items() if name not in overrides}
        log.info(f"keeping what was changed during the run: {kept}")
        settings = with_overrides(settings.dump(), settings.with_strangers_remote(kept))
    require_local_disk(folder.path, "run_dir")
    for robot in robots or list(settings.groups())[:1]:
        settings.require_env(robot)
    _refuse_undiscoverable(settings, robots)
    _refuse_shared_topics(settings, robots)
    _refuse_closed_gate(settings)
    if installed("learner"):  # `check` on a robot's own host has no demonstrations
        folder.provenance.check_demonstrations()
    run = folder.stored_run or uuid.uuid4().hex
    return Plan(settings, [LEARNER, *(Process("environment_node", robot) for robot in robots)], run)


def refuse_deployment_options(settings: Settings) -> None:
    if settings.attempts:
        raise SettingsError("attempts is only for deploy, and this would move the robot without being asked")
    if settings.dry_run:
        raise SettingsError("dry_run is only for deploy, and this would move the robot; `check` commands nothing")


def _refuse_closed_gate(settings: Settings) -> None:
    options = [settings.options(name) for name in settings.groups()]
    if not any(robot.gated for robot in options):
        return
    if all(robot.role != "evaluator" for robot in options):
        raise SettingsError("a gated robot would wait for ever: add a robot with role: evaluator")
    if settings.evaluation.pass_return is None:
        raise SettingsError("a gated robot needs evaluation.pass_return, the mean return that a policy must reach")
    if all(robot.gated or robot.role == "evaluator" for robot in options) and not (
        settings.initial_policy or settings.pretrain_updates or settings.resume
    ):
        raise SettingsError("gated robots alone would wait for ever: add one that is not gated, or an initial_policy")


def _refuse_undiscoverable(settings: Settings, robots: list[str]) -> None:
    needed = len(robots) + sum(settings.options(name).env == TOPICS for name in robots)
    if needed <= _MOST_ON_LOCALHOST or not installed("ros"):
        return
    from ros_offpolicy.ros.distributions import discovery_variables, stays_on_this_host

    if not discovery_variables() or stays_on_this_host():
        raise SettingsError(
            f"robots: localhost discovery finds {_MOST_ON_LOCALHOST} robots and guards, and these are {needed}; "
            "start fewer on this host, or use a Discovery Server (docs/many-machines.md)"
        )


def _refuse_shared_topics(settings: Settings, robots: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in robots:
        options = settings.options(name)
        kwargs = settings.env_kwargs_of(name)
        inner = kwargs.pop("topic_namespace", None)
        place = inner if options.topic_namespace is None else options.topic_namespace
        key = repr((options.env, str(place).strip("/"), kwargs.get("action", kwargs)))
        if place is not None and (other := seen.setdefault(key, name)) != name:
            raise SettingsError(f"{other} and {name} would command the same topics; give each its own topic_namespace")


def robot_name(settings: Settings) -> str:
    if not settings.robot:
        raise SettingsError("say which robot this is: add robot:=NAME")
    settings.require_env(settings.robot)
    return settings.robot


def beside(policy: str) -> str | None:
    """The config of the run that a policy file lies in, if it does."""
    folder = Path(policy).expanduser().parent
    config = (folder.parent if folder.name == "policies" else folder) / "config.yaml"
    return str(config) if config.is_file() else None


def deployment_settings(overrides: dict[str, Any]) -> Settings:
    policy = overrides.get("policy")
    inherited = None
    if policy and policy != FOLLOW and is_file(policy):
        overrides = overrides | {"policy": policy_file(policy, overrides.get("pinned_policy"))}
        inherited = None if {"config", "env"} & set(overrides) else beside(overrides["policy"])
    settings = load_settings(overrides, inherited)
    if not settings.policy:
        raise SettingsError(f"say what to deploy: add policy:=FILE, or policy:={FOLLOW} to follow a live learner")
    if settings.policy != FOLLOW:
        forget_picked_namespace(settings, overrides)
    if inherited:
        forget_simulator(settings, overrides)
    settings.require_env(settings.robot)
    return settings


def pick_namespace() -> str:
    return f"simulated_{uuid.uuid4().hex[:12]}"


def forget_picked_namespace(settings: Settings, overrides: dict[str, Any]) -> None:
    """It was picked for one simulated run. A real robot that inherited it would miss a plain `control stop`."""
    if "namespace" not in overrides and re.fullmatch(r"simulated_[0-9a-f]{12}", settings.namespace):
        settings.namespace = Settings.model_fields["namespace"].default
        settings.model_fields_set.discard("namespace")


def forget_simulator(settings: Settings, overrides: dict[str, Any]) -> None:
    """That a training run started a simulator and armed it says nothing about the robot which is there now."""
    given = {key.rpartition(".")[2] for key in flatten(overrides)}
    for block in (settings, *settings.robots.values()):
        for key in {"autostart", "simulator"} - given:
            block.env_kwargs.pop(key, None)
        if "autostart" not in given:
            block.autostart = None
