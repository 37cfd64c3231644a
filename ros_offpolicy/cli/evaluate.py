"""`ros-offpolicy evaluate`."""

import argparse
import contextlib
import copy
import json
import os
import sys
import time
from typing import Any

from ros_offpolicy.cli.plan import beside, forget_picked_namespace, forget_simulator, refuse_deployment_options
from ros_offpolicy.core.errors import Interrupted, SettingsError
from ros_offpolicy.core.imports import installed
from ros_offpolicy.core.loading import load_settings, policy_file
from ros_offpolicy.core.output import dropping_output
from ros_offpolicy.core.settings import Settings, flatten
from ros_offpolicy.core.signals import Signals
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.base import is_file
from ros_offpolicy.robot.comparison import compare, in_words, summary
from ros_offpolicy.robot.evaluation import Evaluation, Result
from ros_offpolicy.robot.make_env import is_real_time, make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.policies import Policies
from ros_offpolicy.robot.safety import Safety

_MARK_SECONDS, _LAST_MARK_SECONDS = 3.0, 10.0
"""For a person to mark an episode that ran out of time: before the next begins by itself, and after the last."""
_QUIET_SECONDS = 2.0


def main(arguments: argparse.Namespace) -> None:
    overrides = arguments.overrides
    episodes = overrides.pop("episodes", arguments.episodes)
    if not isinstance(episodes, int) or episodes < 1:
        raise SettingsError(f"episodes must be a whole number above 0, not {episodes}")
    paths, settings = _read(arguments.words, overrides)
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
        cleanup.callback(agents.env.close)
        if safety.attached:
            Signals().on_stop(safety.close)
        policies = list(map(Policies(settings, agents, safety).load, paths))
        actor = Actor(agents, safety, real_time=is_real_time(settings, robot, safety))
        # No robot has this name, so no episode was trained on.
        evaluation = Evaluation(policies, actor, lambda n: settings.robot_seed("/evaluate", n), safety.marks.offer)
        safety.marks.numbering = lambda: sum(map(len, evaluation.results))  # as the progress counts them
        progress = Progress(evaluation, paths, episodes, safety, settings.options(robot).env_kwargs)
        try:
            with contextlib.suppress(Interrupted, KeyboardInterrupt):
                evaluation.run(episodes, progress)
        finally:  # robot time is costly, so what was played is kept whatever ended it
            if all(evaluation.results):
                report = _report(paths, [policy.version for policy in policies], evaluation)
                print(json.dumps(report, indent=2), file=output, flush=True)


def _read(words: list[str], overrides: dict[str, Any]) -> tuple[list[str], Settings]:
    """The settings are those of the first policy that lies in a run's folder, unless others are given."""
    base = overrides.get("base_policy") if isinstance(overrides.get("base_policy"), str) else None
    targets = words or list(filter(None, [overrides.get("policy") or overrides.get("run_dir") or base]))
    if not targets and (spec := load_settings(overrides).base_policy):
        targets = [spec.source]
    if not targets:
        raise SettingsError("say what to evaluate: runs' folders, policy files, module:name or ws://host:port")
    paths = [policy_file(name, overrides.get("pinned_policy")) if is_file(name) else name for name in targets]
    foreign = next((path for path in paths if not (is_file(path) and beside(path))), paths[0])
    settings = load_settings(
        overrides | {"policy": foreign}, next(filter(None, (beside(p) for p in paths if is_file(p))), None)
    )
    refuse_deployment_options(settings)
    forget_picked_namespace(settings, overrides)
    settings.policy = paths[0]
    if "config" not in overrides and any(key.endswith("topic_namespace") for key in flatten(overrides)):
        forget_simulator(settings, overrides)
    return paths, settings


class Progress:
    """After each episode: it gives a person time for a mark, and says how far the evaluation is."""

    def __init__(
        self, evaluation: Evaluation, paths: list[str], episodes: int, safety: Safety, task: dict[str, Any]
    ) -> None:
        self._evaluation, self._paths, self._total, self._safety = evaluation, paths, episodes * len(paths), safety
        reset = task.get("reset")
        self._resets_by_hand = reset in ("manual", {}) or (isinstance(reset, dict) and reset.get("then") == "manual")
        self._marked_by_hand, self._said_at = task.get("success") == "manual", time.monotonic()

    def __call__(self, which: int, result: Result) -> None:
        done, safety = sum(map(len, self._evaluation.results)), self._safety
        last, by_hand = done == self._total, self._resets_by_hand
        if safety.attached and ((self._marked_by_hand and (last or not by_hand)) or (last and by_hand)):
            seconds, before = (
                _LAST_MARK_SECONDS if last and result.cut else _MARK_SECONDS,
                copy.copy(result),
            )
            print(f"waiting {seconds:g} s for a mark", flush=True)
            end = time.monotonic() + seconds
            while result == before and not safety.closing and time.monotonic() < end:
                time.sleep(0.05)
        if safety.attached or time.monotonic() - self._said_at > _QUIET_SECONDS:
            self._said_at, outcome = (
                time.monotonic(),
                "success"
                if result.outcome()
                else "ended"
                if result.success is None and not result.stopped
                else "failure",
            )
            print(
                f"episode {done} of {self._total}, {self._paths[which]}: {outcome}, return {result.total_reward:.4g}",
                flush=True,
            )


def _report(paths: list[str], versions: list[int], evaluation: Evaluation) -> dict[str, Any]:
    entries = [
        {"policy": path, "policy_version": version, **summary(results), "repeated": repeated}
        for path, version, results, repeated in zip(
            paths, versions, evaluation.results, evaluation.repeated, strict=True
        )
    ]
    if len(entries) == 1:
        return entries[0]
    comparisons = compare(paths, evaluation.results)
    for entry in entries:
        low, high = entry["success_interval"] or (None, None)
        rate = "" if low is None else f"{entry['success_rate']:.0%} success (95% interval: {low:.0%} to {high:.0%}), "
        print(f"{entry['policy']}: {rate}mean return {entry['mean_return']:.4g}")
    print(*map(in_words, comparisons), sep="\n", flush=True)
    return {"policies": entries, "comparisons": comparisons}
