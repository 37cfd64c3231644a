"""Frames are stored small, and are never all in memory."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import Env
from gymnasium.spaces import Box

from ros_offpolicy import Episodes, SettingsError, read_transitions, write_transitions
from ros_offpolicy.data.exporting import lerobot, stretches
from ros_offpolicy.data.journal import Journal

from support.cameras import backdrop
from support.datasets import ABSOLUTE, CAMERA, RELATIVE, STATE, STEP, arm, episode, picture, write_lerobot
from support.importing import imported, write_encoder

SIDE = 128
FRAME = SIDE * SIDE * 3


class Filmed(Env):
    observation_space, action_space = Box(0, 255, (SIDE, SIDE, 3), np.uint8), Box(-1, 1, (1,))


def filmed(folder, frames, **given):
    steps = len(frames) - 1
    arrays = {"observation": frames[:-1], "next_observation": frames[1:], "action": np.zeros((steps, 1))}
    arrays |= {"reward": np.zeros(steps), "terminated": np.zeros(steps), "truncated": np.arange(steps) == steps - 1}
    write_transitions(folder, arrays, {"env": f"{__name__}:Filmed"} | given)
    return folder


def photos(count):
    return np.clip(backdrop(0, SIDE) + np.random.default_rng(0).normal(0, 3, (count, SIDE, SIDE, 3)), 0, 255).astype(
        "u1"
    )


def stored(run):
    """The frames, and their mean size as a share of a raw one."""
    with Journal.of_run(run) as journal:
        ((count, size),) = journal.query("SELECT count(*), avg(length(pixels)) FROM frames")
    return count, size / FRAME


def test_a_cameras_frames_are_stored_once_in_a_seventh_of_their_size(tmp_path):
    count, share = stored(filmed(tmp_path, frames := photos(11)))
    error = read_transitions(tmp_path)["observation"] - frames[:-1].astype(float)
    assert count == 11 and share < 1 / 7 and error.std() < 4


def test_they_are_exact_on_request_and_where_they_are_no_picture(tmp_path):
    codes = np.random.default_rng(0).integers(0, 4, (3, SIDE, SIDE, 3), np.uint8)
    for name, frames, given in (
        ("asked", photos(3), {"lossless_frames": True}),
        ("codes", codes, {}),
        ("grey", photos(3)[..., [0] * 3], {}),
    ):
        assert np.array_equal(read_transitions(filmed(tmp_path / name, frames, **given))["observation"], frames[:-1])


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return filmed(tmp_path_factory.mktemp("frames") / "long", photos(401), success=None)


def export(run):
    (folder := run.with_name("exported")).mkdir()
    lerobot.write(folder, Episodes(run), stretches(Episodes(run)), "look")


@pytest.mark.parametrize("work", [lambda run: Episodes(run).list(), lambda run: Episodes(run).mark(1, False), export])
def test_a_long_episode_is_listed_marked_and_exported_without_holding_its_frames(long, work):
    tracemalloc.start()
    try:
        work(long)
        assert tracemalloc.get_traced_memory()[1] < 400 * FRAME
    finally:
        tracemalloc.stop()


def test_data_at_a_higher_rate_is_thinned(tmp_path):
    dataset = write_lerobot(tmp_path / "set", episode())
    data, output = imported(dataset, **arm(action=ABSOLUTE, rate=5))
    assert data["observation"][:, 0] == pytest.approx([1, 1.1, 1.2, 1.25]) and "thinned from 10 to 5" in output
    assert data["action"][:, 0] == pytest.approx([1.1, 1.2, 1.25, 1.3])
    steps = imported(dataset, "--actions", "targets", **arm(action=RELATIVE, rate=5))[0]["action"]
    assert steps[0] == pytest.approx(2 * STEP)


def test_a_run_is_scored_anew_with_its_own_encoder_and_no_frames(tmp_path):
    frames = [picture(np.full((4, 4, 3), 10 * i, np.uint8)) for i in range(6)]
    features = {"observation.images.eye": {"dtype": "image", "shape": [4, 4, 3]}}
    dataset = write_lerobot(tmp_path / "set", episode(observation_images_eye=frames), features=features)
    task, other = (arm(STATE, CAMERA | {"encoder": write_encoder(tmp_path / f"{n}.onnx", n)}) for n in (1, 2))
    before = imported(dataset, **task, run_dir=str(tmp_path / "run"))[0]
    assert np.array_equal(imported(tmp_path / "run", **task)[0]["observation"]["eye"], before["observation"]["eye"])
    with pytest.raises(SettingsError, match="holds no frames"):
        imported(tmp_path / "run", **other)
