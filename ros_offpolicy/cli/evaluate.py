"""`ros-offpolicy evaluate`."""

import argparse
import contextlib
import json
import os
import sys

from ros_offpolicy.cli.plan import (
    beside,
    forget_picked_namespace,
    forget_simulator,
    refuse_deployment_options,
)
from ros_offpolicy.core.errors import Interrupted, SettingsError
from ros_offpolicy.core.imports import installed
from ros_offpolicy.core.loading import load_settings, policy_file
from ros_offpolicy.core.output import dropping_output
from ros_offpolicy.core.settings import flatten
from ros_offpolicy.core.signals import Signals
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.base import is_code
from ros_offpolicy.robot.evaluation import evaluate
from ros_offpolicy.robot.make_env import make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.policies import Policies
from ros_offpolicy.robot.safety import Safety


def main(arguments: argparse.Namespace) -> None:
    overrides = arguments.overrides
    episodes = overrides.pop("episodes", arguments.episodes)
    targets = arguments.words or [overrides.get("policy") or overrides.get("run_dir")]
    if len(targets) != 1 or not targets[0]:
        raise SettingsError("say what to evaluate: one run's folder, or one policy file")
    if not isinstance(episodes, int) or episodes < 1:
        raise SettingsError(f"episodes must be a whole number above 0, not {episodes}")
    path = targets[0] if is_code(targets[0]) else policy_file(targets[0], overrides.get("pinned_policy"))
    settings = load_settings(overrides, None if is_code(path) else beside(path))
    refuse_deployment_options(settings)
    forget_picked_namespace(settings, overrides)
    if "config" not in overrides and any(key.endswith("topic_namespace") for key in flatten(overrides)):
        forget_simulator(settings, overrides)
    robot = settings.robot or next(iter(settings.groups()))

    safety, name = Safety(), f"/{settings.namespace}/{robot}"
    # Whatever the environment prints, also from C and at exit, must not get into the JSON.
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with dropping_output(), contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as cleanup:
        if installed("ros"):
            from ros_offpolicy.ros.sharing import share_ros

            share_ros()
        agents = make_agents(settings, robot, Placement(safety, name, name, has_node=False))
        cleanup.callback(safety.detach)
        with contextlib.closing(agents.env):
            if safety.attached:
                Signals().on_stop(safety.close)
            agents.seed = settings.robot_seed("/evaluate")  # no robot's name, so no episode that was trained on
            policy = Policies(settings, agents.spaces, lambda: safety.closing).load(path)
            try:
                result = evaluate(policy, Actor(agents, safety), episodes)
            except Interrupted:
                return
    print(json.dumps({"policy": path, **result}, indent=2), file=output, flush=True)
