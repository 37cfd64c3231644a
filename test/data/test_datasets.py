"""Datasets that Minari and LeRobot wrote. test/fixtures/lerobot/README.md says what is in that one."""

import json
import shutil
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pyarrow
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from pyarrow import parquet

from ros_offpolicy import SettingsError

from support.importing import imported, write_encoder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IMAGE = spaces.Box(0, 255, (32, 32, 3), np.uint8)


def write_minari(monkeypatch, folder, env, form="hdf5", change=lambda episode: episode, steps=6):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    env, episodes = gymnasium.make(env, max_episode_steps=steps), []
    for seed in range(2):
        env.action_space.seed(seed)
        first, actions = env.reset(seed=seed)[0], [env.action_space.sample() for _ in range(steps)]
        seen, rewards, terminations, truncations, _ = map(list, zip(*map(env.step, actions), strict=True))
        seen = (
            {key: [one[key] for one in (first, *seen)] for key in first} if isinstance(first, dict) else [first, *seen]
        )
        episode = {"observations": seen, "actions": actions, "rewards": rewards}
        episodes.append(EpisodeBuffer(**change(episode | {"terminations": terminations, "truncations": truncations})))
    return minari.create_dataset_from_buffers("mine-v0", episodes, env, data_format=form), folder / "mine-v0"


@pytest.mark.parametrize(
    ("env", "form"), [("Pendulum-v1", "hdf5"), ("ros_offpolicy/SparseReach-v0", "arrow"), ("CartPole-v1", "hdf5")]
)
def test_minari_arrays_are_equal(monkeypatch, tmp_path, env, form):
    dataset, path = write_minari(monkeypatch, tmp_path, env, form)
    data, output = imported(path, env=env)
    for episode in dataset:
        own = data["episode"] == episode.id
        keyed = isinstance(episode.observations, dict)
        for key, values in (episode.observations if keyed else {"observation": episode.observations}).items():
            before, after = (data[side][key] if keyed else data[side] for side in ("observation", "next_observation"))
            assert np.array_equal(before[own], values[:-1]) and np.array_equal(after[own], values[1:])
            assert f"{key} <- {key}" in output
        theirs = episode.actions, episode.rewards, episode.terminations, episode.truncations
        assert all(
            map(np.array_equal, theirs, (data[key][own] for key in ("action", "reward", "terminated", "truncated")))
        )


@pytest.mark.parametrize(("last", "found"), [(True, "marked terminal at the limit of 6"), (False, "mark no ending")])
def test_time_outs_are_told_from_endings(monkeypatch, tmp_path, last, found):
    marks = {"terminations": [False] * 5 + [last], "truncations": [False] * 6}
    _, path = write_minari(monkeypatch, tmp_path, "Pendulum-v1", change=lambda episode: episode | marks)
    data, output = imported(path, env="Pendulum-v1", env_kwargs={"max_episode_steps": 6})
    assert not data["terminated"].any() and np.flatnonzero(data["truncated"]).tolist() == [5, 11] and found in output


def test_a_dataset_that_does_not_fit_is_refused_with_both_values(monkeypatch, tmp_path):
    _, path = write_minari(
        monkeypatch, tmp_path, "Pendulum-v1", change=lambda own: own | {"actions": [np.float32([7])] * 6}
    )
    with pytest.raises(SettingsError, match=r"from \[7\.\] to \[7\.\], but the settings allow \[-2\.\] to \[2\.\]"):
        imported(path, env="Pendulum-v1")
    with pytest.raises(SettingsError, match=r"shape \(2,\)\. The dataset has observation \(3,\)"):
        imported(path, env="MountainCarContinuous-v0")
    metadata = json.loads((path / "data/metadata.json").read_text())
    (path / "data/metadata.json").write_text(json.dumps({key: metadata[key] for key in ("env_spec", "data_format")}))
    with pytest.raises(SettingsError, match="does not state its spaces"):
        imported(path, env="Pendulum-v1")
    assert list(tmp_path.iterdir()) == [path]


class Arm(gymnasium.Env):
    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(agent_pos=spaces.Box(-99, 99, (3,)), pixels=spaces.Dict(front=IMAGE, wrist=IMAGE))


@pytest.fixture
def lerobot(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures/lerobot", tmp_path / "dataset")


def test_lerobot_arrays_are_equal(lerobot):
    data, output = imported(lerobot, env=f"{__name__}:Arm")
    rows = np.array([0, 1, 2, 3, 4, 5, 6, 7])  # the second episode's last has no next observation
    assert np.array_equal(data["observation"]["agent_pos"], np.float32(rows[:, None] + [0, 0.25, 0.5]))
    assert data["next_observation"]["agent_pos"][:, 0].tolist() == [1, 2, 3, 3, 5, 6, 7, 8]
    assert np.array_equal(data["action"], np.float32(rows[:, None] / [10, -10]))
    assert data["reward"].tolist() == data["terminated"].tolist() == [0, 0, 0, 1, 0, 0, 0, 0] and data["truncated"][-1]
    assert (data["observation"]["pixels/wrist"] == (rows[:, None] * [20, 0, 10])[:, None, None]).all()
    assert data["observation"]["pixels/front"].mean((1, 2)) == pytest.approx(rows[:, None] * [0, 25, 25] + 20, abs=4)
    assert "pixels/front <- observation.images.front" in output and "agent_pos <- observation.state" in output
    assert "1 episodes mark no ending" in output and "skipped 1 steps" in output


def test_lerobot_columns_by_hand_into_a_ros_robots_settings(lerobot, tmp_path):
    camera = {
        "topic": "eye",
        "type": "sensor_msgs/Image",
        "size": [8, 8],
        "encoder": write_encoder(tmp_path / "e.onnx"),
    }
    observations = [{"topic": "pose", "type": "geometry_msgs/Quaternion"}, camera]
    action = {"topic": "go", "type": "std_msgs/Float64MultiArray", "low": [-1, -1], "high": 1, "stop": "zero"}
    given = {"env": "ros_offpolicy/Topics-v0", "env_kwargs": {"observations": observations, "action": action}}
    columns = "--column", "eye=observation.images.wrist", "--column", "state=observation.state,observation.grip"
    data, _ = imported(lerobot, *columns, "--successful", **given)
    assert data["observation"]["state"][2].tolist() == [2, 2.25, 2.5, -2] and data["observation"]["eye"][2, 0] == 40
    assert np.flatnonzero(data["reward"] == 1).tolist() == np.flatnonzero(data["success"]).tolist() == [3]
    with pytest.raises(SettingsError, match="no column is clearly 'eye'"):
        imported(lerobot, **given)
    with pytest.raises(SettingsError, match="has 10 steps a second, but the settings have a rate of 20"):
        imported(lerobot, *columns, **given, **{"env_kwargs.rate": 20})
    next(lerobot.glob("videos/*/*/*.mp4")).unlink()
    with pytest.raises(SettingsError, match=r"file-000\.mp4"):
        imported(lerobot, env=f"{__name__}:Arm")


@pytest.mark.parametrize("done", [[3], [3, 7, 8]])
def test_a_success_on_lerobots_last_frame_is_kept(lerobot, done):
    path, info = next(lerobot.glob("data/*/*")), json.loads((lerobot / "meta/info.json").read_text())
    table = parquet.read_table(path).drop_columns("next.done")
    marks = {"next.done": np.isin(range(9), done), "next.success": np.arange(9) == 8}
    parquet.write_table(pyarrow.table(dict(zip(table.column_names, table.columns, strict=True)) | marks), path)
    info["features"]["next.success"] = info["features"].pop("next.reward")
    (lerobot / "meta/info.json").write_text(json.dumps(info))
    data, _ = imported(lerobot, env=f"{__name__}:Arm")
    assert np.flatnonzero(data["terminated"]).tolist() == [3, 8] and np.flatnonzero(data["reward"]).tolist() == [8]
