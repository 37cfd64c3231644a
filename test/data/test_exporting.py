"""`export --format`: the datasets hold what was recorded, and import as the same."""

import json
import shutil
import subprocess
import sys
from argparse import Namespace
from types import SimpleNamespace

import av
import minari
import numpy as np
import pytest

from ros_offpolicy import Episodes, Failure, SettingsError, read_transitions, write_transitions
from ros_offpolicy.cli import export
from ros_offpolicy.cli.main import parser

from support.datasets import ABSOLUTE, reaching
from support.datasets import arm as absolute_arm
from support.importing import imported, write_encoder

COMPARED = ("action", "reward", "terminated", "truncated", "success", "override", "duration", "step")


def arm(**camera):
    observations = [
        {"topic": "joint_states", "type": "sensor_msgs/JointState", "joints": ["elbow", "wrist"], "name": "arm"},
        {"topic": "tool", "type": "geometry_msgs/PoseStamped", "field": "pose.position"},
        {"topic": "eye", "type": "sensor_msgs/Image", "size": [17, 22], **camera},
    ]
    action = {"topic": "arm", "type": "std_msgs/Float64MultiArray", "relative_to": "arm", "low": -0.1, "high": 0.1}
    kwargs = {"observations": observations, "action": action | {"limits": {"low": -1, "high": 1}}, "success": "manual"}
    return {"env": "ros_offpolicy/Topics-v0", "env_kwargs": kwargs | {"rate": 20}}


def store(folder, settings, channels=3):
    random, steps = np.random.default_rng(0), np.delete(np.arange(21), [6, 13, 20])
    seen = {
        "state": random.uniform(-0.05, 0.05, (21, 5)),
        "eye": random.integers(0, 256, (21, 17, 22, channels), np.uint8),
    }
    arrays = {
        side: {k: v[steps + i] for k, v in seen.items()} for i, side in enumerate(("observation", "next_observation"))
    }
    arrays |= dict.fromkeys(("reward", "terminated", "success"), np.isin(steps, [5, 12])) | {"truncated": steps == 19}
    arrays |= {"action": random.uniform(-0.1, 0.1, (18, 2)), "override": steps % 3 == 0, "duration": 1 + steps / 1000}
    write_transitions(folder, arrays, settings)
    Episodes(folder).discard(2)
    return folder


def exported(run, form):
    arguments = parser().parse_args(["export", "--format", form, "--output", str(run.with_name(form))])
    arguments.words, arguments.overrides = [str(run)], {}
    export.main(arguments)
    return run.with_name(form)


@pytest.mark.parametrize("form", ["lerobot", "minari"])
@pytest.mark.parametrize("camera", ["colour", "grey", "encoded"])
def test_an_export_imports_as_the_same_transitions(tmp_path, form, camera):
    options = {
        "colour": {},
        "grey": {"channels": 1},
        "encoded": {"encoder": write_encoder(tmp_path / "e"), "keep_frames": True},
    }
    settings = arm(**options[camera])
    run = store(tmp_path / "run", settings, 1 if camera == "grey" else 3)
    (again, output), data = imported(exported(run, form), **settings), read_transitions(run)
    kept = ~data["discarded"]
    assert kept.sum() == 12 and "skipped nothing" in output
    assert [key for key in COMPARED if not np.array_equal(again[key], data[key][kept])] == []
    for side in ("observation", "next_observation", *["frames", "next_frames"] * (camera == "encoded")):
        assert all(np.array_equal(again[side][key], part[kept]) for key, part in data[side].items())


def test_lerobots_metadata_names_joints_and_the_rate(tmp_path):
    folder = exported(store(tmp_path / "run", arm()), "lerobot")
    info, stats = (json.loads((folder / "meta" / name).read_text()) for name in ("info.json", "stats.json"))
    assert (info["fps"], info["total_episodes"], info["total_frames"]) == (20, 2, 12)
    assert info["features"]["observation.state"]["names"] == ["elbow.pos", "wrist.pos", "tool.x", "tool.y", "tool.z"]
    assert info["features"]["action"]["names"] == ["elbow", "wrist"]
    data = read_transitions(tmp_path / "run")
    assert stats["action"]["std"] == pytest.approx(data["action"][~data["discarded"]].std(0))
    with pytest.raises(SettingsError, match="exists already"):
        exported(tmp_path / "run", "lerobot")


def test_minaris_own_loader_gives_the_same(tmp_path):
    run = store(tmp_path / "run", arm())
    first, last = minari.MinariDataset(exported(run, "minari") / "data")
    ours = Episodes(run).read(3)
    assert np.array_equal(last.observations["eye"][1:], ours["next_observation"]["eye"])
    assert (
        np.array_equal(last.actions, ours["action"])
        and last.infos["override"][1:].tolist() == ours["override"].tolist()
    )
    assert (first.rewards.sum(), first.terminations[-1], last.truncations[-1]) == (1, True, True)


@pytest.mark.parametrize("form", ["lerobot", "minari"])
def test_an_interrupted_step_splits_its_episode_and_a_run_with_nothing_leaves_nothing(tmp_path, form):
    arrays = {
        "observation": [5, 6, 7, 5],
        "next_observation": [6, 7, 5, 6],
        "action": [5, 6, 7, 5],
        "reward": [0.1, 0, 0, 2],
    }
    arrays |= {"terminated": [0, 0, 0, 1], "truncated": [0] * 4, "interrupted": [0, 1, 0, 0]}
    write_transitions(
        tmp_path / "run", arrays, settings := {"env": "support.tasks:Copy", "env_kwargs": {"discrete": True}}
    )
    Episodes(tmp_path / "run").discard(1)
    with pytest.raises(SettingsError, match="no step to export"):
        exported(tmp_path / "run", form)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    Episodes(tmp_path / "run").restore(1)
    again = imported(exported(tmp_path / "run", form), **settings)[0]
    assert [again[key].tolist() for key in ("action", "reward", "truncated")] == [[5, 7, 5], [0.1, 0, 2], [1, 0, 0]]


def test_a_full_disk_and_ctrl_c_end_an_export_with_an_error_and_leave_nothing(tmp_path, monkeypatch):
    run, output = reaching(tmp_path / "run", 3), tmp_path / "out"
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(Failure, match="No space left"):
        export.main(
            Namespace(
                format="minari",
                words=[str(run)],
                output=str(output),
                task="",
                overrides={},
                calibration=None,
                degrees=False,
            )
        )
    program = "import ros_offpolicy.data.exporting as e, sys; from ros_offpolicy.cli.main import main; import signal;"
    program += "e.signals = lambda rows: signal.raise_signal(signal.SIGINT); sys.exit(main())"
    ended = subprocess.run(
        [sys.executable, "-c", program, "export", run, "--format", "lerobot", "--output", output], check=False
    )
    assert ended.returncode == 1 and list(tmp_path.iterdir()) == [run]


def test_quantiles_are_those_of_all_steps_and_joints_are_named_as_lerobot_commands_them(tmp_path):
    values = np.repeat(np.linspace(-1, 1, 100), 2)[:, None] * [1, 1]
    ends = np.arange(200) % 2 == 1
    arrays = dict.fromkeys(("observation", "next_observation", "action"), values)
    arrays |= dict.fromkeys(("reward", "terminated"), ends) | {"truncated": 0 * ends}
    array = ABSOLUTE | {"type": "std_msgs/Float64MultiArray", "stop": "hold"}
    write_transitions(tmp_path / "run", arrays, absolute_arm(action=array, success="manual"))
    folder = exported(tmp_path / "run", "lerobot")
    info, stats = (json.loads((folder / "meta" / name).read_text()) for name in ("info.json", "stats.json"))
    assert [stats["action"][name][0] for name in ("q01", "q99")] == pytest.approx([-0.98, 0.98], abs=0.01)
    assert info["features"]["action"]["names"] == ["shoulder.pos", "elbow.pos"]


def test_a_videos_pixel_format_is_one_that_its_codec_can_encode_again(tmp_path):
    folder = exported(store(tmp_path / "run", arm()), "lerobot")
    info = json.loads((folder / "meta/info.json").read_text())["features"]["observation.images.eye"]["info"]
    with av.open(next(folder.glob("videos/*/*/*.mp4"))) as video:
        stream = video.streams.video[0]
        assert (stream.codec.canonical_name, stream.pix_fmt) == (info["video.codec"], info["video.pix_fmt"])
    assert info["video.pix_fmt"] in [form.name for form in av.Codec(info["video.codec"], "w").video_formats]


@pytest.mark.parametrize(("output", "listed"), [([], "my_run_minari-v0"), (["--output", "lab/lift-v0"], "lab/lift-v0")])
def test_minari_lists_an_export(tmp_path, monkeypatch, output, listed):
    (root := tmp_path / "datasets").mkdir()
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root))
    monkeypatch.chdir(root)
    arguments = parser().parse_args(["export", "--format", "minari", *output])
    arguments.words, arguments.overrides = [str(reaching(tmp_path / "my run", 3))], {}
    export.main(arguments)
    assert list(minari.list_local_datasets()) == [listed]
    arguments.output = "unversioned"
    with pytest.raises(SettingsError, match="would break Minari's list"):
        export.main(arguments)


def test_an_export_imports_after_lerobots_tools_have_dropped_our_mark(tmp_path):
    folder = exported(run := store(tmp_path / "run", arm()), "lerobot")
    info = json.loads((folder / "meta/info.json").read_text())
    del info["ros_offpolicy"]
    (folder / "meta/info.json").write_text(json.dumps(info))
    again, first = imported(folder, "--actions", "steps", **arm())[0], Episodes(run).read(1)
    assert np.array_equal(again["observation"]["eye"][:6], first["observation"]["eye"]) and again["success"][5]
    assert np.array_equal(again["observation"]["state"][:6], first["observation"]["state"])
