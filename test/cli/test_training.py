"""Whole runs, through the real commands and nodes."""

import json
import signal

import numpy as np
import pytest

from ros_offpolicy import Policy, read_transitions

from support.processes import COUNTER, ENDLESS
from support.tasks import Detour

pytestmark = pytest.mark.processes


def test_durations_decide_what_is_learned(fleet):
    given = {"gamma": 0.9, "learning_rate": 0.01, "target_update_interval": 20, "exploration_final_eps": 0.5}
    settings = {"robots": 2, "total_transitions": 1000, "updates_per_transition": 0.5, "hyperparameters": given}
    output = fleet.do("train", env="support.tasks:Detour", algorithm="dqn", **settings)
    assert Policy.load(fleet.run_dir / "policy.onnx")(0) == Detour.QUICK
    summary = fleet.summary()
    assert summary["transitions"] == sum(robot["transitions"] for robot in summary["robots"].values()) >= 1000
    assert summary["updates"] == (summary["transitions"] - 100) // 2
    assert "finished: " in output and "\x1b" not in output
    assert b"return/robot_" in next((fleet.run_dir / "tensorboard").iterdir()).read_bytes()
    assert json.loads(fleet.do("evaluate", fleet.run_dir, "--episodes", 3))["mean_return"] == 1
    assert "resume:=true" in fleet.do("train", env="support.tasks:Detour", algorithm="dqn", status=2)


def test_no_robot_waits_for_one_that_is_stuck_in_a_step(fleet):
    gate = fleet.folder / "gate"
    robots = {"fast": {"env_kwargs": {"nan_at": 5}}, "stuck": {"env_kwargs": {"wait_for": str(gate)}}}
    paced = {"env_kwargs": {"seconds": 0.005}, "updates_per_transition": 0.1}
    job = fleet.start("train", env=COUNTER, robots=robots, total_transitions=ENDLESS, **paced)
    fleet.wait_for_more(1000, "fast")
    job.wait_until(lambda: fleet.status()["robots"]["stuck"]["policy"] > 2)  # its callbacks are served all the same
    assert fleet.stored("stuck") == 0
    second = fleet.do("train", env=COUNTER, run_dir="second", robots={"other": {}}, status=2)
    assert "namespace:=" in second and not (fleet.folder / "second").exists()

    job.signal_all(signal.SIGINT)
    assert "rejected a transition of fast" in job.finish()
    summary = fleet.summary()
    assert (summary["outcome"], set(summary["robots"]), summary["robots"]["fast"]["rejected"]) == (
        "stopped",
        {"fast", "stuck"},
        1,
    )
    assert np.isfinite(Policy.load(fleet.run_dir / "policy.onnx")([0, 0])).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"robbots": 2}, "did you mean 'robots'"),
        ({"env": "Pendulom-v1", "robots": 3}, "cannot make the environment"),
        ({"env": "CartPole-v1", "robots": 2}, "algorithm:=dqn"),
        ({"env": "Pendulum-v1", "hyperparameters.policy_kwargs.depth": 3}, "'depth'"),
    ],
)
def test_one_clear_message(fleet, settings, message):
    lines = fleet.do("train", status=2, **settings).splitlines()
    errors = [line for line in lines if line.startswith("error")]
    assert errors == lines[-1:] and message in errors[0]


def test_a_hundred_agents_in_one_simulator_with_hindsight(fleet):
    options = {"id": "ros_offpolicy/SparseReach-v0", "num_envs": 100}
    fleet.do(
        "train",
        config="reach_her",
        env="gymnasium:make_vec",
        env_kwargs=options,
        robots=1,
        total_transitions=3500,
        updates_per_transition=0.05,
    )
    data = read_transitions(fleet.run_dir)
    assert set(data["agent"][data["truncated"]]) == set(range(100))
    assert fleet.summary()["updates"] == (len(data["agent"]) - 100) // 20


def test_a_crowd_of_robots_on_one_host_all_connect(fleet):
    job = fleet.start(
        "train", env=COUNTER, env_kwargs={"seconds": 0.5}, robots=13, total_transitions=ENDLESS, policy_interval=30
    )
    job.wait_until(lambda: fleet.query("SELECT count(DISTINCT robot) FROM sessions WHERE transitions > 0") == [(13,)])
    job.signal_all(signal.SIGINT)
    job.finish()


def test_a_time_limit_ends_a_run_that_no_robot_joins(fleet):
    assert "no robot ever joined" in fleet.do("learner", env=COUNTER, time_limit=1)
    assert fleet.summary()["outcome"] == "time_limit"
