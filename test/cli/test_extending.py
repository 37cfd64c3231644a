"""The three seams, by the manual's own examples."""

import json
import signal
import sys

import pytest

import ros_offpolicy
from ros_offpolicy import Policy, SettingsError
from ros_offpolicy.cli.train import _to_merge_over
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.core.settings import merge

from support import tasks
from support.manual import FILES
from support.processes import COUNTER, SMALL

pytestmark = pytest.mark.processes


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


def test_an_algorithm_of_ones_own_trains_resumes_exports_and_deploys_while_wandb_observes(fleet):
    assert len(FILES["tiny_ddpg.py"].splitlines()) < 60
    fleet.do("train", config="tiny.yaml", total_transitions=1000)
    output = fleet.do("train", config="tiny.yaml", resume=True, total_transitions=1500, observers="tracking:Wandb")
    assert "resumed at 900 updates" in output and "dropped" not in output
    (logged,) = fleet.folder.glob("wandb/offline-run-*/*.wandb")
    assert all(word in logged.read_bytes() for word in (b"return/robot_0", b"critic_loss", b"total_transitions"))
    assert "wrote its policy file" in fleet.do("export", fleet.run_dir, "--output", "out/cart.zip")
    policy = Policy.load(fleet.folder / "out/cart.onnx")
    assert policy([2.0])[0] < -0.5 and policy([-2.0])[0] > 0.5
    job = fleet.start("deploy", policy=fleet.run_dir, autostart=True)
    job.wait_for("acting")
    job.signal_all(signal.SIGINT)
    job.finish()


def test_a_sweep_runs_two_at_once_from_a_script_with_no_guard(fleet):
    assert "{'learning_rate': " in fleet.spawn(sys.executable, "sweep.py").finish()
    runs = [load_settings({"config": str(path)}) for path in fleet.folder.glob("runs/*/config.yaml")]
    assert len({run.namespace for run in runs} - {"offpolicy"}) == 2
    assert {str(run.hyperparameters.policy_kwargs) for run in runs} == {"{'net_arch': [64, 64]}"}


def test_train_takes_classes_and_tells_observers_of_everything(tmp_path, capsys):
    summary = ros_offpolicy.train(
        env=tasks.Copy,
        robots={"sim": {}, "judge": {"role": "evaluator"}},
        evaluation={"episodes": 2},
        observers=[tasks.Clumsy, tasks.Diary],
        total_transitions=200,
        run_dir=tmp_path / "run",
        **SMALL,
    )
    assert summary == json.loads((tmp_path / "run/summary.json").read_text()) | {"run_dir": str(tmp_path / "run")}
    told = json.loads((tmp_path / "diary.json").read_text())
    episodes = [episode for episode in told["episodes"] if episode["robot"] == "sim"]
    assert len(episodes) == summary["robots"]["sim"]["episodes"] >= 20
    assert {(episode["steps"], episode["success"], episode["return"] < 0) for episode in episodes} == {(10, None, True)}
    assert told["updates"][-1]["n_updates"] == summary["updates"] and told["updates"][-1]["critic_loss"] > 0
    assert len(told["evaluations"][-1]["returns"]) == 2 and told["end"] == summary
    assert capsys.readouterr().err.count("Clumsy is dropped, because its on_episode raised KeyError") == 1


def test_train_raises_and_keeps_the_default_namespace_for_ros(tmp_path):
    with pytest.raises(SettingsError, match="cannot import"):
        ros_offpolicy.train(env=lambda: None)
    with pytest.raises(SettingsError, match="observers: cannot import"):
        ros_offpolicy.train(env=COUNTER, observers=["nowhere:Nothing"], real_time=True)
    with pytest.raises(SettingsError, match="did you mean 'rate'"):
        ros_offpolicy.train(env="support.ros_tasks:TwoWheels", env_kwargs={"rat": 1}, run_dir="ros")
    assert load_settings({"config": "ros/config.yaml"}).namespace == "offpolicy"


def test_keywords_merge_over_a_zoo_block():
    given = {"config": "zoo.yaml", "total_transitions": 400, "hyperparameters": {"policy_kwargs": {"n_critics": 3}}}
    merged = load_settings(merge(_to_merge_over(given), given))
    network = merged.hyperparameters.policy_kwargs
    assert (merged.total_transitions, network["n_critics"], network["net_arch"]) == (400, 3, [64, 64])
