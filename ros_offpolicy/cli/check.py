"""`ros-offpolicy check`: try settings as far as that is possible without commanding a robot."""

import argparse
import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from ros_offpolicy.cli.plan import make_plan, training_settings
from ros_offpolicy.core import wire
from ros_offpolicy.core.algorithms import learns_to_see
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.findings import Finding
from ros_offpolicy.core.imports import installed, loading_without_gc, require
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.core.settings import FOLLOW, Settings
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.view import View
from ros_offpolicy.learner.intake.roster import misfit
from ros_offpolicy.learner.observers import Observers
from ros_offpolicy.learner.replay.buffer import buffer_size, replay_bytes
from ros_offpolicy.robot.base.delay import delay_of
from ros_offpolicy.robot.deployment import deployed
from ros_offpolicy.robot.make_env import attach_base, is_real_time, make_agents
from ros_offpolicy.robot.outbox import require_room
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.policies import Policies
from ros_offpolicy.robot.safety import Safety
from ros_offpolicy.task.act.channels import Channels

_WORDS = {True: "ok  ", None: "warn", False: "FAIL"}


class Checks:
    """With `policy` set, the checks are those of a deployment; otherwise those of training."""

    def __init__(self, settings: Settings) -> None:
        self.faults: list[Finding] = []
        """Failures and warnings."""
        self._settings = settings
        self._spaces: Spaces | None = None
        self._actuator: Any = None
        self._agents: Any = None
        self._demonstrated_change: Any = None

    def run(self, overrides: dict[str, Any]) -> None:
        settings = self._settings
        self._check("settings", partial(self._plan, overrides))
        self._check("discovery", self._discovery)
        first_of_each = {group: name for name, group in reversed(settings.groups().items())}
        robots = [name for name in settings.local_robots() if name in first_of_each.values()]
        for robot in [settings.robot] if settings.robot or settings.policy else robots:
            self._check(robot or "robot", partial(self._robot, robot))
        if self._spaces and settings.policy:
            self._check("policy", self._policy)
        elif self._spaces:
            self._check("replay", partial(self._replay, self._spaces))
            with loading_without_gc():
                self._check("learner", partial(self._learner, self._spaces))
        if self._spaces and self._actuator:
            self._actuator.set_speed(self._demonstrated_change)
            demonstrated = self._demonstrated_change is not None
            print(
                f"\n{channel_table(self._actuator.channels, self._spaces.interface['rate'], demonstrated)}", flush=True
            )

    def _check(self, name: str, check: Callable[[], str]) -> None:
        try:
            self._print(Finding(True, name, check()))
        except Failure as error:
            self._print(Finding(False, name, str(error)))

    def _print(self, finding: Finding) -> None:
        self.faults += [] if finding.fine else [finding]
        print(f"{_WORDS[finding.fine]}  {finding.name}: {finding.text}", flush=True)

    def _plan(self, overrides: dict[str, Any]) -> str:
        if not self._settings.policy:
            self._settings = training_settings(overrides)
        return f"{len(make_plan('deploy' if self._settings.policy else 'train', overrides).processes)} nodes"

    def _discovery(self) -> str:
        require("ros")
        from ros_offpolicy.ros.control.remote import Remote
        from ros_offpolicy.ros.distributions import discovery_variables, stays_on_this_host
        from ros_offpolicy.ros.topics import STATUS

        with contextlib.closing(Remote(self._settings.namespace)) as remote:
            learner = remote.listen(STATUS, wire.Status)
            remote.wait(lambda: learner, 2.0)
        heard = (
            f"a learner is already running in {learner[0].run_dir}"
            if learner
            else "no learner is running in this namespace"
        )
        if stays_on_this_host() and any(group.remote for group in self._settings.robots.values()):
            raise Failure("there are remote robots, but discovery stays on this host; see docs/many-machines.md")
        variables = discovery_variables() | {"ROS_DOMAIN_ID": os.environ.get("ROS_DOMAIN_ID") or "0"}
        return f"{json.dumps(variables)}; {heard}"

    def _robot(self, robot: str | None) -> str:
        settings, deploying = self._settings, bool(self._settings.policy)
        place = deployed(settings, Safety()) if deploying else Placement(Safety(), f"/{settings.namespace}/{robot}")
        place = dataclasses.replace(place, dry_run=True, checking=True)
        if installed("ros"):
            from ros_offpolicy.ros.sharing import share_ros

            share_ros()
        agents = make_agents(settings, robot, place)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(place.safety.detach)
            cleanup.callback(agents.env.close)
            files: list[Any] = [getattr(agents, "classifier", None)]
            base = None
            if deploying and settings.policy != FOLLOW:
                with contextlib.suppress(Failure):  # the policy's own check says why
                    files.append(Policies(settings, agents).load(settings.policy or ""))
                    base = files[-1].base
            elif not deploying:
                base = attach_base(settings, agents, place.safety)
            connection: Any
            for connection in place.safety.attached:
                from ros_offpolicy.ros.check.preflight import preflight, view

                for finding in preflight(connection):
                    self._print(finding)
                for scenes in (file.scenes for file in files if file and file.scenes and agents.check_view):
                    for finding in view(connection, agents, scenes):
                        self._print(finding)
            if base:
                self._print(
                    delay_of(
                        base, View.of(settings, agents.spaces), agents, is_real_time(settings, robot, place.safety)
                    )
                )
        reason = self._spaces.mismatch(agents.spaces, "the first robot", str(robot)) if self._spaces else None
        if reason := reason or (None if deploying else misfit(settings, agents.spaces)):
            raise Failure(reason)
        require_room(settings.outbox_limit_mb, agents.spaces)
        self._spaces, self._actuator, self._agents = agents.spaces, agents.actuator, agents
        shapes = ", ".join(f"{key} {space.shape}" for key, space in agents.spaces.inputs.items())
        return f"sees {shapes}; acts in {agents.spaces.action}"

    def _policy(self) -> str:
        if self._settings.policy == FOLLOW:
            return "checked when it arrives"
        self._demonstrated_change = (
            Policies(self._settings, self._agents).load(self._settings.policy or "").demonstrated_change
        )
        return "fits the robot"

    def _replay(self, spaces: Spaces) -> str:
        given = self._settings.hyperparameters
        view = View.of(self._settings, spaces)
        held = view.by_id if learns_to_see(self._settings, spaces) else view
        needed, memory = replay_bytes(held.seen, buffer_size(given, held.seen), given.frame_stack or 1)
        return f"{needed / 1e9:.2f} GB when full, of {memory / 1e9:.0f} GB"

    def _learner(self, spaces: Spaces) -> str:
        if not installed("learner"):
            return "not checked: this installation can only act"
        from ros_offpolicy.learner.policies.export import Exporter
        from ros_offpolicy.learner.policies.initial import start_training
        from ros_offpolicy.learner.policies.publishing import as_file

        Observers(self._settings.observers)
        training = start_training(self._settings, spaces)
        training.load_demonstrations()
        self._demonstrated_change = training.demonstrated_change
        exporter = Exporter(training.acting())
        size = len(as_file(training, exporter)(exporter.export(0)))
        return f"{training.describe()}; a policy takes {size / 1e3:.0f} kB"


def channel_table(channels: Channels, rate: float, demonstrated: bool) -> str:
    rows = [("action", "kind", "low", "high", "a policy's speed", "stop")]
    for channel in channels:
        if math.isfinite(channel.max_change):
            speed = f"{min(channel.max_change, channel.rated_change) * rate:.3g}/s (max_action_change)"
        elif math.isfinite(channel.usual_change):
            speed = f"{channel.usual_change * rate:.3g}/s ({'as demonstrated' if demonstrated else 'the default'})"
        elif channel.relative and channel.kind in ("position", "gripper"):
            speed = f"{max(-channel.low, channel.high) * rate:.3g}/s (its bounds)"
        else:
            speed = "not limited"
        kind = f"{channel.kind}, relative" if channel.relative else channel.kind
        rows.append((channel.name, kind, f"{channel.low:g}", f"{channel.high:g}", speed, str(channel.stop)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def main(arguments: argparse.Namespace) -> None:
    checks = Checks(load_settings(arguments.overrides))
    checks.run(arguments.overrides)
    print("\nWhat to change:" if checks.faults else "\nNothing to change.", flush=True)
    faults = sorted(checks.faults, key=lambda fault: fault.fine is None)
    for line in dict.fromkeys(f"- {fault.name}: {fault.remedy or fault.text}" for fault in faults):
        print(line, flush=True)
    if failed := sum(fault.fine is False for fault in checks.faults):
        raise SettingsError(f"{failed} of the checks failed")
