"""Stops, crashes and resuming, with real processes."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from ros_offpolicy import Policy, read_transitions

from support.processes import COUNTER, ENDLESS, finished_steps, stored_steps

pytestmark = pytest.mark.processes
ROOT = Path(__file__).parents[2]


def test_ctrl_c_loses_nothing_and_resume_goes_on(fleet):
    options = {"log": str(fleet.folder), "seconds": 0.002}
    job = fleet.start("train", env=COUNTER, env_kwargs=options, robots=2, total_transitions=ENDLESS)
    fleet.wait_for_more(500)
    job.signal_all(signal.SIGINT)
    job.finish()
    first = fleet.summary()
    assert first["transitions"] == sum(finished_steps(fleet).values())
    for extension in (300, 200):  # the second extends a finished run
        before = fleet.summary()
        output = fleet.do("train", resume=True, total_transitions=before["transitions"] + extension)
        assert f"resumed at {before['updates']} updates" in output
    summary = fleet.summary()
    assert summary["updates"] == summary["transitions"] - 100 >= first["transitions"] + 400
    assert set(stored_steps(fleet).values()) == {1} and len(stored_steps(fleet)) == sum(finished_steps(fleet).values())
    assert "gamma was 0.99" in fleet.do("train", resume=True, status=2, **{"hyperparameters.gamma": 0.5})


def test_a_simulator_is_restarted_a_real_robot_is_not_and_an_empty_fleet_says_so(fleet):
    robots = {"sim": {}, "real": {"real_time": True}}
    output = fleet.start("train", env=COUNTER, env_kwargs={"crash_at": 7}, robots=robots, restarts=2).finish(
        1, tracebacks=True
    )
    assert "the gearbox broke" in output and "error: no robots are left" in output
    assert "RuntimeError: the gearbox broke (in step at" in output.splitlines()[-1]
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


def test_a_damaged_outbox_is_named(fleet):
    shutil.copytree(ROOT / "test/fixtures/format_1/run", fleet.run_dir)
    (damaged,) = shutil.copytree(ROOT / "test/fixtures/format_1/outbox", fleet.folder / "outbox").iterdir()
    damaged.write_bytes(b"junk" * 1000)
    given = {"config": fleet.run_dir / "config.yaml", "total_transitions": 600, "outbox_dir": damaged.parent}
    output = fleet.do("train", resume=True, status=2, **given)
    assert f"{damaged} is damaged" in output.splitlines()[-1] and damaged.stat().st_size == 4000
