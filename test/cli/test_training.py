"""Whole runs, through the real commands and nodes."""

import json
import os
import random
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from rcl_interfaces.srv import GetParameters
from std_msgs.msg import UInt8MultiArray

from ros_offpolicy import Policy, read_transitions
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.ros import topics

from support.processes import wait_until
from support.tasks import Detour

pytestmark = pytest.mark.processes
COUNTER = "support.tasks:Counter"
ENDLESS = 10**9
ROOT = Path(__file__).parents[2]


def stored_steps(fleet):
    """How often each step of each Counter process is in the journal."""
    return Counter((int(pid), int(step)) for step, pid in read_transitions(fleet.run_dir)["next_observation"])


def finished_steps(fleet):
    return {int(path.stem): path.stat().st_size for path in fleet.folder.glob("*.steps")}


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
    job = fleet.start("train", env=COUNTER, robots=robots, total_transitions=ENDLESS)
    fleet.wait_for_more(1000, "fast")
    wait_until(lambda: fleet.status()["robots"]["stuck"]["policy"] > 2)  # its callbacks are served all the same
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


def test_ctrl_c_loses_nothing_and_resume_goes_on(fleet):
    options = {"log": str(fleet.folder), "seconds": 0.002}
    job = fleet.start("train", env=COUNTER, env_kwargs=options, robots=2, total_transitions=ENDLESS)
    fleet.wait_for_more(500)
    job.signal_all(signal.SIGINT)
    job.finish()
    first = fleet.summary()
    assert first["transitions"] == sum(finished_steps(fleet).values())
    for extension in (300, 600):  # the second extends a finished run
        output = fleet.do("train", resume=True, total_transitions=first["transitions"] + extension)
        assert f"resumed at {first['updates']} updates" in output or extension == 600
    summary = fleet.summary()
    assert summary["updates"] == summary["transitions"] - 100 >= first["transitions"] + 500
    assert set(stored_steps(fleet).values()) == {1} and len(stored_steps(fleet)) == sum(finished_steps(fleet).values())
    assert "gamma was 0.99" in fleet.do("train", resume=True, status=2, **{"hyperparameters.gamma": 0.5})


def test_sigkills_cost_only_the_tail_of_a_killed_robot(fleet):
    shared = {"env": COUNTER, "env_kwargs": {"log": str(fleet.folder), "seconds": 0.02}, "total_transitions": ENDLESS}
    starts = {
        "learner": lambda **more: fleet.start("learner", checkpoint_interval=0.2, **shared, **more),
        "real": lambda: fleet.start("robot", robot="real", real_time=True, **shared),
        "sim": lambda: fleet.start("robot", robot="sim", **shared),
    }
    jobs, killed = {name: start() for name, start in starts.items()}, set()
    fleet.wait_for_more(20, "real")
    for victims in random.Random(0).sample([["learner"], ["sim"], ["learner", "real"]], 3):
        for name in victims:
            killed |= set(jobs[name].processes())
            jobs[name].signal_all(signal.SIGKILL)
            jobs[name].popen.wait()
        for name in victims:
            jobs[name] = starts[name](resume=True) if name == "learner" else starts[name]()
        for name in ("real", "sim"):
            pid = jobs[name].node("environment_node")
            wait_until(lambda pid=pid: finished_steps(fleet).get(pid, 0) > 20)
            fleet.wait_for_more(20, name)
    for name in ("real", "sim", "learner"):
        jobs[name].signal_all(signal.SIGTERM)
        jobs[name].finish()
    stored = stored_steps(fleet)
    assert set(stored.values()) == {1}
    for pid, finished in finished_steps(fleet).items():
        steps = sorted(step for own, step in stored if own == pid)
        assert steps == list(range(1, len(steps) + 1))
        assert finished - len(steps) < (50 if pid in killed else 1)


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
    errors = [line for line in fleet.do("train", status=2, **settings).splitlines() if line.startswith("error")]
    assert len(errors) == 1 and message in errors[0]


def test_a_simulator_is_restarted_a_real_robot_is_not_and_an_empty_fleet_says_so(fleet):
    robots = {"sim": {}, "real": {"real_time": True}}
    output = fleet.start("train", env=COUNTER, env_kwargs={"crash_at": 7}, robots=robots, restarts=2).finish(
        1, tracebacks=True
    )
    assert "the gearbox broke" in output and "error: no robots are left" in output
    assert {name: robot["transitions"] for name, robot in fleet.summary()["robots"].items()} == {"sim": 21, "real": 7}


def test_a_real_robot_is_started_again_only_if_it_hung_before_it_could_move(fleet):
    options = {"marker": str(fleet.folder / "hung")}
    job = fleet.start("robot", robot="lab", env="support.tasks:hangs_once", env_kwargs=options, real_time=True)
    job.wait_for("starting lab again (1 of 3)")
    job.wait_for("waiting for a learner")
    os.kill(job.node("environment_node"), signal.SIGALRM)
    assert "error: lab was killed by SIGALRM" in job.finish(1)


def test_weights_that_become_nan_are_never_published(fleet):
    output = fleet.do("train", env=COUNTER, status=1, **{"hyperparameters.learning_rate": 1e30})
    assert "no longer finite" in output and not (fleet.run_dir / "checkpoints").exists()
    assert np.isfinite(Policy.load(fleet.run_dir / "policy.onnx")([0, 0])).all()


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
    learner = fleet.spawn(sys.executable, "-m", "ros_offpolicy.cli.nodes", "learner_node", *own, *ros)
    shared = {"env": COUNTER, "env_kwargs": {"seconds": 0.01}}
    first = fleet.start("robot", robot="first", **shared)
    fleet.wait_for_more(120)
    request = GetParameters.Request(names=["seed", "hyperparameters.gamma"])
    seed, gamma = robot.call(f"/{fleet.namespace}/learner/get_parameters", GetParameters, request).values
    assert (seed.integer_value, gamma.double_value) == (7, 0.5)

    assert "already in use" in fleet.do("robot", robot="first", status=2, **shared)
    assert "(3,)" in fleet.do("robot", robot="wide", env=COUNTER, env_kwargs={"size": 3}, status=2)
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


def test_forty_robots_on_one_host_all_connect(fleet):
    job = fleet.start(
        "train", env=COUNTER, env_kwargs={"seconds": 0.5}, robots=40, total_transitions=ENDLESS, policy_interval=30
    )
    wait_until(
        lambda: fleet.query("SELECT count(DISTINCT robot) FROM sessions WHERE transitions > 0") == [(40,)],
        250,
        lambda: job.output,
    )
    job.signal_all(signal.SIGINT)
    job.finish()


def test_a_stored_run_of_format_1_opens_whole(fleet):
    shutil.copytree(ROOT / "test/fixtures/format_1/run", fleet.run_dir)
    outbox = shutil.copytree(ROOT / "test/fixtures/format_1/outbox", fleet.folder / "outbox")
    expected = json.loads((ROOT / "test/fixtures/format_1/expected.json").read_text())
    assert read_transitions(fleet.run_dir)["reward"].sum() == pytest.approx(expected["reward_sum"])
    assert Policy.load(fleet.run_dir / "policy.onnx")([1, 0, 0]) == pytest.approx(expected["action"], abs=1e-5)
    assert "loaded the demonstrations" in fleet.do(
        "train",
        env="Pendulum-v1",
        run_dir="student",
        total_transitions=110,
        **{"demonstrations.runs": [str(fleet.run_dir)]},
    )
    output = fleet.do(
        "train", config=fleet.run_dir / "config.yaml", resume=True, total_transitions=600, outbox_dir=outbox
    )
    assert f"resumed at {expected['updates']} updates, with {expected['transitions']} transitions" in output
    assert f"delivering {expected['undelivered']} transitions" in output


@pytest.mark.parametrize(
    ("arguments", "status"), [(["total_transitions:=150", "hyperparameters.gamma:=0.9"], 0), (["sed:=1"], 2)]
)
def test_the_launch_file(fleet, arguments, status):
    pytest.importorskip("launch_ros")
    words = fleet.words(run_dir=fleet.run_dir)
    output = fleet.spawn("ros2", "launch", ROOT / "launch/train.launch.py", *words, *arguments).finish(status)
    assert "did you mean 'seed'" in output if status else fleet.summary()["transitions"] >= 150


def test_a_terminal_gets_a_table(fleet):
    words = ["-m", "ros_offpolicy", "train", *fleet.words(run_dir=fleet.run_dir, total_transitions=120)]
    code = f"import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn([sys.executable, *{words}])))"
    output = fleet.spawn("env", "TERM=xterm", "COLUMNS=120", sys.executable, "-c", code).finish()
    assert "policy age" in output and "━" in output
