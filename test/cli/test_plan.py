"""What the commands refuse or change before anything starts."""

import math
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from ros_offpolicy.cli.children import NODE
from ros_offpolicy.cli.launcher import Launcher
from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.loading import load_settings


@pytest.mark.parametrize(
    ("job", "settings", "message"),
    [
        ("train", {"dry_run": True}, "only for deploy"),
        ("robot", {"dry_run": True, "robot": "a"}, "only for deploy"),
        ("train", {"topic_namespace": "/"}, "robot_0 and robot_1 would command the same topics"),
    ],
)
def test_what_would_move_a_robot_by_surprise_is_refused(job, settings, message):
    with pytest.raises(SettingsError, match=message):
        make_plan(job, {"config": "base_velocity"} | settings)


def test_a_deployment_inherits_neither_the_simulator_nor_its_arming(tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(load_settings({"config": "base_velocity"}).dump()))
    (tmp_path / "policy.onnx").touch()
    options = make_plan("deploy", {"policy": str(tmp_path / "policy.onnx")}).settings.options(None)
    assert options.env_kwargs["rate"] and not {"simulator", "autostart"} & set(options.env_kwargs)


@pytest.mark.parametrize(
    ("pinned", "given", "expected"),
    [
        (0, {}, "policy.onnx"),
        (7, {}, "policies/7.onnx"),
        (7, {"config": "pendulum"}, "policies/7.onnx"),
        (7, {"pinned_policy": 0}, "policy.onnx"),
    ],
)
def test_deploying_a_folder_follows_its_pin(tmp_path, pinned, given, expected):
    (tmp_path / "config.yaml").write_text(f"env: Pendulum-v1\npinned_policy: {pinned}")
    with pytest.raises(SettingsError, match=f"no policy file .*{expected}"):
        make_plan("deploy", {"policy": str(tmp_path)} | given)
    (tmp_path / "policies").mkdir()
    (tmp_path / expected).touch()
    assert make_plan("deploy", {"policy": str(tmp_path)} | given).settings.policy == str(tmp_path / expected)


@pytest.mark.parametrize("role", ["collector", "evaluator"])
def test_a_collector_that_has_yet_to_start_counts_as_a_robot_that_is_left(role):
    plan = make_plan("train", {"env": "Pendulum-v1", "role": role})
    assert Launcher(plan, None, None)._has_robots() == (role == "collector")


def test_robots_that_are_slow_to_load_hold_the_next_back_and_a_waiting_environment_does_not(monkeypatch):
    now = 0.0
    monkeypatch.setattr("ros_offpolicy.cli.launcher.time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    plan = make_plan("train", {"env": "Pendulum-v1", "robots": 8})
    launcher = Launcher(plan, None, None)
    launcher._children = {
        process: SimpleNamespace(loading_until=2, starting_until=math.inf) for process in plan.processes[:5]
    }
    now = 100.0
    assert not launcher._has_room()
    launcher._on_news(launcher._children[plan.processes[1]], NODE)
    assert not launcher._has_room()
    now = 104.0
    assert launcher._has_room()


@pytest.mark.parametrize(
    ("cores", "state", "at_once"), [(1, "starting", 1), (2, "starting", 1), (4, "starting", 3), (2, "training", 4)]
)
def test_robots_leave_a_core_to_a_learner_that_is_loading(monkeypatch, cores, state, at_once):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(cores)))
    plan = make_plan("train", {"env": "Pendulum-v1", "robots": 8})
    launcher = Launcher(plan, None, None)
    launcher._learner, robots = SimpleNamespace(state=state), iter(plan.processes[1:])
    while launcher._has_room():
        launcher._children[next(robots)] = SimpleNamespace(loading_until=math.inf, starting_until=math.inf)
    assert len(launcher._children) == at_once


def test_train_starts_its_learner_before_it_loads_numpy_and_ends_it_if_the_settings_are_refused(tmp_path):
    (tmp_path / "ros-offpolicy").write_text(
        "import subprocess, sys\n"
        "from ros_offpolicy.cli.main import main\n"
        "popen, started = subprocess.Popen, []\n"
        "def spy(*given, **options):\n"
        "    started.append(('numpy' in sys.modules, popen(*given, **options)))\n"
        "    return started[-1][1]\n"
        "subprocess.Popen = spy\n"
        "print(main(), [(loaded, child.returncode) for loaded, child in started])\n"
    )
    done = subprocess.run(
        [sys.executable, tmp_path / "ros-offpolicy", "train", "robts:=2"], capture_output=True, text=True
    )
    assert done.stdout == "2 [(False, -9)]\n" and done.stderr.startswith("error: unknown setting 'robts'")
