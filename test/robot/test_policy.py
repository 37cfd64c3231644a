"""Policy files: loading, scoring and deploying them."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.tasks import constant_policy
from ros_offpolicy import Policy
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.comparison import summary
from ros_offpolicy.robot.deployment import Deployment, lift_time_limits
from ros_offpolicy.robot.evaluation import Evaluation
from ros_offpolicy.robot.safety import Safety

from support.data import SPACES, agents_for, settings


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (b"junk", "no usable policy"),
        (constant_policy(SPACES, [np.nan]), "nan"),
        (constant_policy(SPACES, [0, 0]), "action space"),
    ],
    ids=["junk", "nan", "shape"],
)
def test_a_bad_policy_file(model, message):
    with pytest.raises(SettingsError, match=message):
        Policy(model)


def test_evaluation_gives_each_agent_its_quota():
    agents = agents_for(settings(env="support.tasks:ladders", env_kwargs={"mode": "NextStep"}))
    evaluation = Evaluation([Policy(constant_policy(agents.spaces, [0.1]))], Actor(agents, Safety()), int)
    evaluation.run(10)
    result = summary(evaluation.results[0])
    assert (result["mean_return"], result["mean_ticks"], result["success_rate"]) == (2.5, 4.0, None)


def test_deployment_neither_resets_a_real_robot_nor_stops_at_a_time_limit():
    wrappers = [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 2}}]
    agents, safety = (
        agents_for(settings(env="support.tasks:Ladder", hyperparameters={"env_wrapper": wrappers})),
        Safety(),
    )
    lift_time_limits(agents.env)
    deployment = Deployment(safety)
    deployment.actor, deployment.policy = Actor(agents, safety), Policy(constant_policy(agents.spaces, [0.1]))
    step = agents.step
    agents.step = lambda chosen: (deployment.steps == 19 and safety.close(), step(chosen))[1]
    deployment.run()
    assert (agents.env.unwrapped.resets, agents.env.unwrapped.state[0]) == (1, 20)


def test_a_simulator_that_is_to_stop_when_done_stops_at_a_success_that_ends_no_episode():
    agents = agents_for(settings(env="support.tasks:Ladder", env_kwargs={"info": {"is_success": True}}))
    deployment = Deployment(safety := Safety(), stop_when_done=True)
    deployment.actor, deployment.policy = Actor(agents, safety), Policy(constant_policy(agents.spaces, [0.1]))
    deployment.may_reset, safety.wait_for = True, lambda what: what and safety.close()
    deployment.run()
    assert (deployment.steps, safety.stop_reason) == (1, "its success")


def test_acting_imports_no_torch():
    modules = (
        "cli.nodes",
        "cli.launcher",
        "cli.evaluate",
        "ros.nodes.environment",
        "ros.nodes.policy",
        "ros.env.topic_env",
    )
    code = f"import sys, {', '.join(f'ros_offpolicy.{name}' for name in modules)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "onnxruntime" in loaded
    assert not {"torch", "stable_baselines3"} & set(loaded)
