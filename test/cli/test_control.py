"""Watching, steering and scoring a run, through the real commands and nodes."""

import signal
import sys

import numpy as np
import pytest
from rcl_interfaces.srv import GetParameters
from std_msgs.msg import UInt8MultiArray

from ros_offpolicy import Policy, read_transitions
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.ros import topics

from support.processes import COUNTER, ENDLESS, wait_until

pytestmark = pytest.mark.processes


def test_a_live_learner(fleet, robot):
    """Started as `ros2 run` would, with a parameter file; then joined, refused, watched and controlled."""
    (fleet.folder / "params.yaml").write_text(
        "/**:\n  ros__parameters:\n    seed: 7\n    hyperparameters:\n      gamma: 0.5\n"
    )
    ros = [
        "--ros-args",
        "-r",
        f"__ns:=/{fleet.namespace}",
        "--params-file",
        "params.yaml",
        "-p",
        f"run_dir:={fleet.run_dir}",
    ]
    own = [f"env:={COUNTER}", "hyperparameters.policy_kwargs.net_arch:=[8]", f"total_transitions:={ENDLESS}"]
    own += [
        "env_kwargs.seconds:=0.02",
        "same_task_despite:=env_kwargs.size",
        "hyperparameters.batch_size:=8",
        "updates_per_transition:=0.1",
    ]
    learner = fleet.spawn(sys.executable, "-m", "ros_offpolicy.cli.nodes", "learner_node", *own, *ros)
    shared = {"env": COUNTER, "env_kwargs": {"seconds": 0.02}}
    first = fleet.start("robot", robot="first", **shared)
    fleet.wait_for_more(120)
    request = GetParameters.Request(names=["seed", "hyperparameters.gamma"])
    seed, gamma = robot.call(f"/{fleet.namespace}/learner/get_parameters", GetParameters, request).values
    assert (seed.integer_value, gamma.double_value) == (7, 0.5)

    assert "already in use" in fleet.do("robot", robot="first", status=2, **shared)
    assert "(3,)" in fleet.do("robot", robot="wide", env=COUNTER, env_kwargs={"size": 3, "seconds": 0.02}, status=2)
    assert "refused first" in learner.output and "refused wide" in learner.output
    junk = topics.Sender(robot.node, fleet.namespace, topics.TRANSITIONS)
    wait_until(lambda: junk(b"\x80\x04junk") or "malformed" in learner.output)

    fleet.do("control", "checkpoint")
    version = int(wait_until(lambda: list(fleet.run_dir.glob("policies/*.onnx")))[0].stem)
    fleet.do("control", "pin", version)
    wait_until(lambda: fleet.status()["robots"]["first"]["policy"] == version)
    assert "not kept" in fleet.do("control", "pin", 9999, status=1)
    fleet.do("control", "set", updates_per_transition=0.5)
    fleet.do("control", "set", **{"robots.first.replay_share": 0.5})  # a robot that the settings do not list
    assert "read-only" in fleet.do("control", "set", seed=1, status=1)
    fleet.do("control", "discard-last", "first")
    fleet.do("control", "pause", "first", "learner")
    wait_until(
        lambda: (now := fleet.status())["state"] == "paused" and "pause" in now["robots"]["first"]["waiting_for"]
    )

    for _ in range(50):  # late joins to an idle learner
        heard = []
        late = robot.node.create_subscription(
            UInt8MultiArray, f"/{fleet.namespace}/policies/newest", heard.append, topics.LATCHED
        )
        wait_until(lambda heard=heard: heard)
        robot.on_its_thread(lambda late=late: robot.node.destroy_subscription(late))

    fleet.do("control", "resume", "first", "learner")
    fleet.wait_for_more(10)
    for job in (first, learner):
        job.signal_all(signal.SIGINT)
        job.finish()
    assert read_transitions(fleet.run_dir)["discarded"].sum() == 10
    kept = load_settings({"config": str(fleet.run_dir / "config.yaml")})
    assert (kept.pinned_policy, kept.options("first").replay_share, kept.local_robots()) == (version, 0.5, ["robot_0"])


def test_evaluation_gating_and_what_comes_out_of_a_run(fleet):
    from stable_baselines3 import SAC
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    from support.tasks import Copy

    robots = {"sim": {}, "judge": {"role": "evaluator"}, "lab": {"gated": True}}
    given = {"gamma": 0.1, "learning_rate": 0.003, "ent_coef": 0.02, "normalize": {"norm_reward": False}}
    evaluation = {"episodes": 5, "interval": 0, "pass_return": -2.5}
    job = fleet.start(
        "train",
        env="support.tasks:Copy",
        robots=robots,
        hyperparameters=given,
        evaluation=evaluation,
        total_transitions=ENDLESS,
    )
    fleet.wait_for_more(50, "lab")
    job.signal_all(signal.SIGINT)
    job.finish()
    data, passed = (
        read_transitions(fleet.run_dir),
        {row[0] for row in fleet.query("SELECT policy FROM evaluations WHERE passed")},
    )
    assert set(data["policy"][data["robot"] == "lab"]) <= passed
    assert fleet.summary()["transitions"] == (data["robot"] != "judge").sum()
    assert Policy.load(fleet.run_dir / "best.onnx").version in passed
    starts = data["evaluation"] & (data["step"] == 0)
    judged = [version for (version,) in fleet.query("SELECT policy FROM evaluations")]
    episodes = {tuple(data["observation"][starts & (data["policy"] == version)][:5, 0]) for version in judged}
    assert [len(set(firsts)) for firsts in episodes] == [5], "each policy gets the same five episodes"

    fleet.do("report", fleet.run_dir, "--output", "pictures/run.png")
    assert (fleet.folder / "pictures/run.png").read_bytes().startswith(b"\x89PNG")
    config, version = fleet.run_dir / "config.yaml", Policy.load(fleet.run_dir / "best.onnx").version
    config.write_text(config.read_text().replace("pinned_policy: 0", f"pinned_policy: {version}"))
    assert "pinned" in fleet.do("export", fleet.run_dir, "--output", "model.zip")
    normaliser = VecNormalize.load(str(fleet.folder / "model_vecnormalize.pkl"), DummyVecEnv([Copy]))
    action = SAC.load(fleet.folder / "model.zip").predict(
        normaliser.normalize_obs(np.float32([0.4])), deterministic=True
    )[0]
    assert action == pytest.approx(Policy.load(fleet.run_dir / "best.onnx")([0.4]), abs=1e-5)


def test_a_terminal_gets_a_table(fleet):
    words = ["-m", "ros_offpolicy", "train", *fleet.words(run_dir=fleet.run_dir, total_transitions=120)]
    code = f"import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn([sys.executable, *{words}])))"
    output = fleet.spawn("env", "TERM=xterm", "COLUMNS=120", sys.executable, "-c", code).finish()
    assert "policy age" in output and "━" in output
