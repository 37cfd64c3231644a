"""A LeRobot dataset's transitions are those that a live run would have recorded, or the import says why not."""

import json
import math
import tracemalloc

import av
import numpy as np
import pyarrow
import pytest
from pyarrow import parquet
from scipy.spatial.transform import Rotation

from ros_offpolicy import SettingsError

from support.datasets import (
    ABSOLUTE,
    CAMERA,
    JOINTS,
    POINTER,
    POSITIONS,
    RELATIVE,
    STATE,
    STEP,
    arm,
    episode,
    picture,
    write_lerobot,
    write_video,
)
from support.importing import imported, write_encoder

VIDEO = {"eye": {"dtype": "video", "shape": [64, 64, 3]}}
DEPTH = CAMERA | {"size": [1, 3], "channels": 1, "low": 0.0, "high": 5.0}
LIMITED = {"max_episode_steps": 50}
TARGETS = POSITIONS + STEP


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "dataset"


@pytest.mark.parametrize(
    "names",
    [
        ["elbow", "shoulder"],
        ["elbow.pos", "shoulder.pos"],
        {"motors": ["main_elbow", "main_shoulder"]},
        [["elbow_joint", "shoulder_joint"]],
        {"shoulder": 1, "elbow": 0},
    ],
)
@pytest.mark.parametrize("options", [(), ("--column", "observation=observation.state")])
def test_joints_are_matched_by_name(folder, names, options):
    write_lerobot(folder, episode(observation_state=POSITIONS[:, ::-1], action=TARGETS[:, ::-1]), names=names)
    data, output = imported(folder, *options, **arm(**LIMITED))
    assert np.array_equal(data["observation"], POSITIONS) and np.array_equal(data["action"], TARGETS)
    assert "skipped nothing" in output


def test_joints_are_found_among_others_and_by_their_quantity(folder):
    names = ["wrist.pos", "elbow.vel", "elbow.pos", "shoulder.vel", "shoulder.pos"]
    features = {"observation.state": {"names": names}, "action": {"names": ["grip.pos", *JOINTS[::-1]]}}
    columns = episode(
        observation_state=np.tile(np.float32([0, 1, 2, 3, 2.5]), (6, 1)), action=np.float32([[0.5, 2, 3]] * 6)
    )
    write_lerobot(folder, columns, features=features)
    gripper = {"topic": "grip", "type": "std_msgs/Float64MultiArray", "low": 0, "high": 1, "stop": "hold"}
    data, _ = imported(folder, **arm(STATE, STATE | {"field": "velocity"}, action=[ABSOLUTE, gripper]))
    assert data["observation"][0].tolist() == [2.5, 2, 3, 1] and data["action"][0].tolist() == [3, 2, 0.5]


def test_other_names_are_refused_until_the_user_orders_them(folder):
    write_lerobot(folder, episode(action=TARGETS[:, ::-1]), names=["motor_0", "motor_1"])
    for options in ((), ("--column", "observation=observation.state")):
        with pytest.raises(SettingsError, match=r"with shoulder, elbow\..*motor_0.*--column observation="):
            imported(folder, *options, **arm())
    columns = "--column", "observation=observation.state:0-1", "--column", "action=action:motor_1,action:0"
    data, output = imported(folder, *columns, **arm())
    assert np.array_equal(data["action"], TARGETS) and "action <- action:motor_1, action:motor_0" in output


def test_measurements_and_actions_are_not_taken_for_each_other(folder):
    columns = episode(actions=TARGETS)
    del columns["action"]
    write_lerobot(folder, columns)
    with pytest.raises(SettingsError, match="no column is clearly 'action'"):
        imported(folder, **arm())
    data, _ = imported(folder, "--column", "action=actions", **arm())
    assert np.array_equal(data["observation"], POSITIONS) and np.array_equal(data["action"], TARGETS)


def test_positions_are_not_taken_for_velocities(folder):
    write_lerobot(folder, episode(), names=["shoulder.pos", "elbow.pos"])
    wheels = ABSOLUTE | {"type": "std_msgs/Float64MultiArray", "stop": "zero"}
    for settings in (arm(action=wheels), arm(STATE | {"field": "velocity"})):
        with pytest.raises(SettingsError, match="--column"):
            imported(folder, **settings)


def test_an_order_without_names_is_said_to_be_assumed(folder):
    data, output = imported(write_lerobot(folder, episode(), names=None), **arm(**LIMITED))
    assert np.array_equal(data["action"], TARGETS)
    assert "action:0, action:1 are shoulder, elbow, in that order" in output and "skipped nothing" not in output


def test_fields_are_matched_by_name(folder):
    features = {"observation.state": {"names": ["qw", "qx", "qy", "qz", "x", "y", "z"]}}
    columns = episode(observation_state=np.float32([[7, 4, 5, 6, 1, 2, 3]] * 6))
    write_lerobot(folder, columns, names=["angular.z", "linear.x"], features=features)
    drive = {"topic": "go", "type": "geometry_msgs/Twist", "fields": ["linear.x", "angular.z"], "low": -3, "high": 3}
    data, _ = imported(folder, **arm({"topic": "pose", "type": "geometry_msgs/PoseStamped"}, action=drive))
    assert data["observation"][0].tolist() == [1, 2, 3, 4, 5, 6, 7] and np.array_equal(data["action"], TARGETS[:, ::-1])


@pytest.mark.parametrize("actions", [TARGETS, np.tile(STEP, (6, 1))], ids=["targets", "steps"])
def test_actions_become_steps(folder, actions):
    data, _ = imported(write_lerobot(folder, episode(action=actions)), **arm(action=RELATIVE))
    assert data["action"] == pytest.approx(np.tile(STEP, (6, 1)), abs=1e-6)


def test_targets_that_might_be_steps_are_refused_until_the_user_says(folder):
    near_zero = np.full((6, 2), 0.04)
    write_lerobot(folder, episode(observation_state=near_zero, action=near_zero + 0.01))
    with pytest.raises(SettingsError, match="--actions targets or --actions steps"):
        imported(folder, **arm(action=RELATIVE))
    for meaning, step in (("targets", 0.01), ("steps", 0.05)):
        assert imported(folder, "--actions", meaning, **arm(action=RELATIVE))[0]["action"] == pytest.approx(step)


@pytest.mark.parametrize(
    ("actions", "entry", "error"),
    [
        (POSITIONS + 0.5, RELATIVE, r"steps from 'joint_states' run from \[0\.5 0\.5\].*widen"),
        (np.tile(STEP, (6, 1)), ABSOLUTE, "If the actions are steps, use `relative_to`"),
    ],
)
def test_actions_of_another_kind_are_refused(folder, actions, entry, error):
    with pytest.raises(SettingsError, match=error):
        imported(write_lerobot(folder, episode(action=actions)), **arm(action=entry))


def test_absolute_poses_become_steps_with_their_rotation(folder):
    start, step = Rotation.from_rotvec([0, 1, 0]), [0.01, 0, -0.02, 0, 0, 0.05]
    poses = [0.3, 0.2, 0.1, *start.as_quat()], [0.31, 0.2, 0.08, *(Rotation.from_rotvec(step[3:]) * start).as_quat()]
    write_lerobot(folder, episode(observation_state=np.array([poses[0]] * 6), action=np.array([poses[1]] * 6)))
    tool = {"topic": "tool", "type": "geometry_msgs/PoseStamped"}
    limits = {"low": -2, "high": 2, "reference": [0, 0, 0, 1]}
    action = tool | {"topic": "go", "relative_to": "tool", "low": [-0.1] * 6, "high": 0.1, "limits": limits}
    data, _ = imported(folder, "--actions", "targets", **arm(tool, action=action))
    assert data["action"][0] == pytest.approx(step, abs=1e-6)


def test_the_previous_action_is_observed_as_it_would_be(folder):
    data, _ = imported(write_lerobot(folder, episode()), **arm(STATE, {"previous": "action"}))
    assert np.array_equal(data["observation"][:, 2:], [POSITIONS[0], *TARGETS[:-1]])


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (arm(STATE | {"low": -3.2, "high": 3.2}), r"from \[ *57\.29.* but the settings allow \[-3\.2 -3\.2\] to"),
        (arm(), r"its joints from \[ *57\.29"),
        (arm(action=RELATIVE), r"from \[ *57\.29.*`limits`"),
    ],
)
def test_degrees_are_refused_until_they_are_scaled(folder, settings, error):
    write_lerobot(folder, episode(observation_state=np.degrees(POSITIONS)))
    with pytest.raises(SettingsError, match=f"{error}.*--scale"):
        imported(folder, **settings)
    data, _ = imported(folder, "--scale", "observation.state=deg", **settings)
    assert data["observation"] == pytest.approx(POSITIONS)


def test_each_value_takes_its_own_scale_and_offset(folder):
    write_lerobot(folder, episode(action=(TARGETS - [0, 1]) / [2, 4]))
    data, _ = imported(folder, "--scale", "action=2,4", "--offset", "action=0,1", **arm())
    assert data["action"] == pytest.approx(TARGETS)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("--scale acton=2", "did you mean 'action'"),
        ("--scale action=1,2,3", "one number for action, or 2"),
        ("--scale action=nan", "finite numbers"),
        ("--offset action=much", "finite numbers"),
        ("--column observation", "KEY=VALUE"),
        ("--column action=action:0-2", "no value '0-2', only shoulder, elbow, 0-1"),
        ("--column rewad=next.done", "did you mean 'reward'"),
        ("--actions steps", "relative_to"),
    ],
)
def test_wrong_options_are_named(folder, options, error):
    with pytest.raises(SettingsError, match=error):
        imported(write_lerobot(folder, episode()), *options.split(), **arm())


@pytest.mark.parametrize(("high", "options"), [(1.1, ()), (0.5, ("--trust-units",))])
def test_observations_are_clipped_as_by_a_live_reader(folder, high, options):
    data, _ = imported(write_lerobot(folder, episode()), *options, **arm(STATE | {"low": -2, "high": high}))
    assert np.array_equal(data["observation"], np.minimum(POSITIONS, np.float32(high)))


def shown(data, side="observation"):
    """The rows that each step's state and frame are of."""
    states = np.round((data[side]["state"][:, 0] - 1) * 20).tolist()
    assert np.round(data[side]["eye"].mean((1, 2, 3)) / 20).tolist() == states
    return states


def test_filtered_rows_get_the_frames_at_their_times(folder):
    write_lerobot(folder, {key: values[[0, 1, 3, 4, 5]] for key, values in episode().items()}, features=VIDEO)
    write_video(folder / "videos/chunk-000/eye/episode_000000.mp4", {i: 20 * i for i in range(6)})
    data, output = imported(folder, **arm(STATE, CAMERA, **LIMITED))
    assert shown(data) == [0, 1, 3, 4, 5] and data["duration"].tolist() == [1, 2, 1, 1, 1]
    assert "1 episodes lack some rows" in output and "skipped nothing" not in output


def test_a_row_whose_frame_was_dropped_is_skipped(folder):
    write_lerobot(folder, episode(), features=VIDEO)
    write_video(folder / "videos/chunk-000/eye/episode_000000.mp4", {i: 20 * i for i in (0, 1, 3, 4, 5)})
    data, output = imported(folder, **arm(STATE, CAMERA))
    assert shown(data) == [0, 3, 4, 5] and shown(data, "next_observation") == [1, 4, 5, 5]
    assert data["truncated"][0] and "skipped 2 steps: the dataset has no frame for 'eye'" in output


def write_spans(folder, *spans):
    """Each is an episode's number, its data file, and where it begins and ends in the one video."""
    keys = ("episode_index", "data/file_index", "videos/eye/from_timestamp", "videos/eye/to_timestamp")
    zeros = dict.fromkeys(("data/chunk_index", "videos/eye/chunk_index", "videos/eye/file_index"), 0)
    (folder / "meta/episodes/chunk-000").mkdir(parents=True)
    table = pyarrow.Table.from_pylist([dict(zip(keys, span, strict=True)) | zeros for span in spans])
    parquet.write_table(table, folder / "meta/episodes/chunk-000/file-000.parquet")


@pytest.mark.parametrize("second", [1, 0], ids=["numbered", "same number"])
def test_a_short_video_does_not_run_into_the_next_episode(folder, second):
    write_lerobot(folder, episode(0), episode(second), version="v3.0", features=VIDEO)
    write_spans(folder, (0, 0, 0.0, 0.4), (second, 1, 0.4, 1.0))
    write_video(folder / "videos/eye/chunk-000/file-000.mp4", dict(enumerate(20 * i for i in (*range(4), *range(6)))))
    data, output = imported(folder, **arm(STATE, CAMERA))
    assert shown(data) == [0, 1, 2, *range(6)] and "skipped 3 steps" in output


def test_the_last_frame_of_a_file_may_be_stated_as_its_end(folder):
    write_lerobot(folder, episode(), version="v3.0", features=VIDEO)
    write_spans(folder, (0, 0, 0.0, 0.5))
    write_video(folder / "videos/eye/chunk-000/file-000.mp4", {i: 20 * i for i in range(6)})
    assert shown(imported(folder, **arm(STATE, CAMERA))[0]) == [*range(6)]


def test_kept_frames_belong_to_their_features(folder, tmp_path):
    frames = [picture(np.full((8, 8, 3), 20 * i, np.uint8)) for i in range(6)]
    write_lerobot(folder, episode(eye=frames), features={"eye": {"dtype": "image", "shape": [8, 8, 3]}})
    data, _ = imported(folder, **arm(STATE, CAMERA | {"encoder": write_encoder(tmp_path / "e"), "keep_frames": True}))
    assert (
        data["frames"]["eye"][:, 0, 0, 0].tolist() == data["observation"]["eye"][:, 0].tolist() == [*range(0, 120, 20)]
    )


@pytest.mark.parametrize(
    ("seconds", "rate", "durations"),
    [
        ([0, 0.2, 0.4, 0.6, 0.8, 1], 10, [2] * 5),
        ([0, 0.2, 0.4, 0.6, 0.8, 1], 5, [1] * 5),
        ([7, 7.1, 7.25, 7.3, 7.4, 7.5], 10, [1, 1.5, 0.5, 1, 1]),
    ],
)
def test_durations_follow_the_timestamps(folder, seconds, rate, durations):
    data, _ = imported(write_lerobot(folder, episode(timestamp=np.float32(seconds))), **arm(rate=rate))
    assert data["duration"][:5] == pytest.approx(durations, abs=1e-4)
    assert data["seconds"][:5] == pytest.approx(np.diff(seconds), abs=1e-4)


def test_a_long_gap_ends_the_episode(folder):
    data, output = imported(write_lerobot(folder, episode(timestamp=np.array([0, 0.1, 0.2, 3, 3.1, 3.2]))), **arm())
    assert data["episode"].tolist() == [0, 0, 1, 1, 1] and "skipped 1 steps: the next row comes more than" in output


MILLIMETRES = np.uint16([[500, 1500, 4000]])


@pytest.mark.parametrize(
    ("cell", "feature"),
    [
        (picture(MILLIMETRES), {"dtype": "image"}),
        (picture(np.float32(MILLIMETRES / 1000), "TIFF"), {"dtype": "image"}),
        (picture(np.float32(MILLIMETRES), "TIFF"), {"dtype": "image", "info": {"depth_unit": "mm"}}),
        (MILLIMETRES.tolist(), {"dtype": "uint16", "shape": [1, 3]}),
    ],
)
def test_depth_is_converted_as_a_live_cameras_is(folder, cell, feature):
    write_lerobot(folder, episode(eye=[cell] * 6), features={"eye": {"shape": [1, 3, 1]} | feature})
    assert imported(folder, **arm(STATE, DEPTH))[0]["observation"]["eye"][0].ravel() == pytest.approx(
        [25.5, 76.5, 204], abs=0.5
    )
    with pytest.raises(SettingsError, match="a depth image needs `low` and `high`"):
        imported(folder, **arm(STATE, CAMERA))


def test_a_depth_video_is_read_by_its_stated_codes(folder):
    info = {
        "is_depth_map": True,
        "video.depth_min": 0.01,
        "video.depth_max": 10,
        "video.shift": 3.5,
        "video.use_log": True,
    }
    write_lerobot(folder, episode(), features={"eye": VIDEO["eye"] | {"info": info}})
    codes = np.full((64, 64), round(4095 * math.log(7.5 / 3.51) / math.log(13.5 / 3.51)), np.uint16)
    frames = {i: av.VideoFrame.from_ndarray(codes, "gray12le") for i in range(6)}
    write_video(folder / "videos/chunk-000/eye/episode_000000.mp4", frames, "libx265", "gray12le")
    assert (imported(folder, **arm(STATE, DEPTH))[0]["observation"]["eye"] == 204).all()


def test_depth_in_eight_bits_is_refused(folder):
    write_lerobot(folder, episode(eye=[picture(np.uint8([[1, 2, 3]]))] * 6), features={"eye": {"dtype": "image"}})
    with pytest.raises(SettingsError, match="8 bits"):
        imported(folder, **arm(STATE, DEPTH))


@pytest.mark.parametrize("joined", [False, True], ids=["two files", "one file"])
def test_episodes_with_one_number_stay_two(folder, joined):
    one = episode(next_done=np.zeros(6, bool))
    files = [{key: np.concatenate([values, values]) for key, values in one.items()}] if joined else [one, one]
    data, _ = imported(write_lerobot(folder, *files), **arm())
    assert data["episode"].tolist() == [0] * 5 + [1] * 5
    assert np.array_equal(data["next_observation"], [*POSITIONS[1:]] * 2)


def test_an_episode_past_the_limit_is_noted(folder):
    data, output = imported(write_lerobot(folder, episode()), **arm(max_episode_steps=4))
    assert len(data["reward"]) == 6 and "1 episodes are longer than max_episode_steps" in output


def test_episodes_whose_files_are_missing_are_not_passed_over(folder):
    (write_lerobot(folder, episode(0), episode(1)) / DATA).unlink()
    _, output = imported(folder, **arm(**LIMITED))
    assert "1 episodes are in its files, of the 2 that it lists" in output and "skipped nothing" not in output


DATA, INFO, FILM = "data/chunk-000/episode_000000.parquet", "meta/info.json", "videos/chunk-000/eye/episode_000000.mp4"


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        (DATA, lambda content: content[:-20], "footer"),
        (DATA, lambda _: POINTER, "git lfs pull"),
        (FILM, lambda _: POINTER, "git lfs pull"),
        (FILM, lambda content: content[:100], "Invalid data|End of file"),
        (INFO, lambda _: b"", "it is empty"),
        (INFO, lambda _: b"[1]", "LeRobot did not write it"),
        (INFO, lambda _: b'{"name": "a game"}', "LeRobot did not write it"),
        (INFO, lambda content: content.replace(b'"fps"', b'"rate"'), "it lacks 'fps'"),
        (INFO, lambda content: content.replace(b'"fps": 10', b'"fps": 0'), "its fps is 0"),
        (INFO, lambda content: content.replace(b"v2.1", b"v1.6"), "convert it to v2 or v3"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(folder, file, change, cause):
    write_lerobot(folder, episode(), features=VIDEO)
    write_video(folder / FILM, {i: 20 * i for i in range(6)})
    (folder / file).write_bytes(change((folder / file).read_bytes()))
    with pytest.raises(SettingsError, match=f"{file}.*({cause})"):
        imported(folder, **arm(STATE, CAMERA))
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"action": np.where(np.arange(6)[:, None] == 2, np.nan, TARGETS)}, "are not finite in row 2"),
        ({"next_reward": np.array([0, np.inf, 0, 0, 0, 0])}, "next.reward is not finite in row 1"),
        ({"next_success": np.full(6, 0.02)}, "next.success gave 0.02"),
        ({"timestamp": np.array([0, 0.1, 0.3, 0.2, 0.4, 0.5])}, "do not rise after row 2"),
        ({"timestamp": np.zeros(6)}, "do not rise after row 0"),
    ],
)
@pytest.mark.parametrize("action", [ABSOLUTE, RELATIVE], ids=["absolute", "relative"])
def test_a_bad_value_is_named_with_its_file(folder, change, cause, action):
    with pytest.raises(SettingsError, match=f"{DATA}.*{cause}"):
        imported(write_lerobot(folder, episode(**change)), **arm(action=action))


def test_a_row_that_is_not_finite_splits_its_episode(folder):
    write_lerobot(folder, episode(observation_state=np.where(np.arange(6)[:, None] == 2, np.nan, POSITIONS)))
    data, output = imported(folder, **arm(action=RELATIVE))
    assert data["episode"].tolist() == [0, 1, 1, 1] and "skipped 2 steps: 'observation' is not finite" in output


def test_a_success_pays_once(folder):
    data, _ = imported(write_lerobot(folder, episode(next_success=np.arange(6) > 2)), **arm())
    assert data["reward"].tolist() == data["terminated"].tolist() == [0, 0, 0, 1]


def height(step):
    return float(step.observation[0])


def heard(step):
    return step.messages["joint_states"].position[0]


def test_the_settings_functions_score_it_unless_they_need_messages(folder):
    write_lerobot(folder, episode(next_reward=np.full(6, 7.0)))
    by_height, by_message = (arm(reward={"function": f"{__name__}:{name}"}, **LIMITED) for name in ("height", "heard"))
    assert imported(folder, **by_height)[0]["reward"].tolist() == POSITIONS[1:, 0].tolist()
    assert imported(folder, "--column", "reward=next.reward", **by_height)[0]["reward"].tolist() == [7] * 6
    data, output = imported(folder, **by_message)
    assert data["reward"].tolist() == [7] * 6 and "`reward` of the settings needs messages" in output
    assert "skipped nothing" not in output


def test_memory_does_not_grow_with_the_dataset(tmp_path):
    noise = picture(np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8))
    peaks, features = [], {"eye": {"dtype": "image", "shape": [128, 128, 3]}}
    for count in (2, 12, 48):
        episodes = [episode(number, eye=[noise] * 6) for number in range(count)]
        columns = {key: [cell for one in episodes for cell in np.asarray(one[key]).tolist()] for key in episodes[0]}
        folder = write_lerobot(tmp_path / str(count), columns, features=features)
        tracemalloc.start()
        imported(folder, **arm(STATE, CAMERA))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2**20


@pytest.mark.parametrize("action", [ABSOLUTE, RELATIVE])
def test_actions_that_only_copy_the_state_become_the_next_state(folder, action):
    data, output = imported(write_lerobot(folder, episode(action=POSITIONS)), **arm(action=action))
    wanted = POSITIONS[1:] if action is ABSOLUTE else np.diff(POSITIONS, axis=0)
    assert data["action"][:5] == pytest.approx(wanted, abs=1e-6) and "the next row's state" in output


SO_101 = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
SO_101_ARM = arm(STATE | {"joints": SO_101}, action=ABSOLUTE | {"joints": SO_101})


def so_101(folder, value):
    """Each motor's range is half a turn around the middle, and the first is reversed."""
    motor = {"id": 1, "homing_offset": -700, "range_min": 1024, "range_max": 3072}
    motors = {name: motor | {"drive_mode": int(name == SO_101[0])} for name in SO_101}
    (calibration := folder.with_name("arm.json")).write_text(json.dumps(motors))
    rows = np.tile(np.float32([value] * 5 + [25]), (6, 1))
    write_lerobot(folder, episode(observation_state=rows, action=rows), names=[f"{name}.pos" for name in SO_101])
    return "--calibration", str(calibration)


@pytest.mark.parametrize(
    ("value", "more", "degrees"), [(50, [], [-45, 45]), (50, ["--degrees"], [50, 50]), (120, [], [120, 120])]
)
def test_an_so_101s_dataset_imports_with_its_calibration(folder, value, more, degrees):
    data = imported(folder, *so_101(folder, value), *more, **SO_101_ARM)[0]
    for values in (data["observation"], data["action"]):
        assert np.degrees(values[0, [0, 1, 5]]) == pytest.approx([*degrees, -45], abs=0.1)


def test_deg_is_refused_for_an_so_101(folder):
    so_101(folder, 50)
    with pytest.raises(SettingsError, match="--calibration FILE"):
        imported(folder, "--scale", "observation.state=deg", "--scale", "action=deg", **SO_101_ARM)


@pytest.mark.parametrize("options", [[], ["--scale", "action=1,0.02"], ["--scale", "action=1,-1"]])
def test_a_gripper_that_is_told_to_stay_stays(folder, options):
    joints = {"joints": ["shoulder", "gripper"]}
    rows = np.float32([POSITIONS[:, 0] + 0.01, [1, 0, 1, 1, 2, 1]]).T
    write_lerobot(folder, episode(observation_state=POSITIONS * [1, 0], action=rows), names=joints["joints"])
    settings = arm(STATE | joints, action=ABSOLUTE | joints | {"low": [-3, 0], "high": [3, 0.04]})
    opened = np.array([1, 0, 0, 0, 1, 1])
    wanted = 0.04 * (1 - opened if "action=1,-1" in options else opened)
    assert imported(folder, *options, **settings)[0]["action"][:, 1] == pytest.approx(wanted)
