"""What is remembered of the cameras' views, and what counts as a change."""

import numpy as np
from gymnasium.spaces import Box, Dict

from ros_offpolicy import Episodes
from ros_offpolicy.core.scene import Sample, Scene, changes
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.scenes import with_latest
from ros_offpolicy.robot.scene_watch import SceneWatch

from support.cameras import Table, backdrop, episodes, record

VIEWS = {"front": np.uint8(backdrop(0)), "wrist": np.uint8(backdrop(1))}
SCENES = [[Scene.of([Sample(VIEWS, np.zeros(1))] * 3, [Sample(VIEWS, np.ones(1))] * 3, dict.fromkeys(VIEWS, 0.0))]]


def said(watch, numbers):
    return [words for number in numbers if (words := watch.look(SCENES, Sample(VIEWS, np.array([number])), "step"))]


def test_a_still_picture_is_frozen_only_beside_steady_motion_and_a_person_may_overrule_that():
    watch = SceneWatch(None)
    assert not said(watch, [1, 0, 0, 1, 0, 1, 0, 0])
    assert "'front' is frozen" in said(watch, [0.2, 0.4, 0.6, 0.8])[0]
    watch.accept()
    assert not said(watch, np.linspace(0, 1, 9))


def test_a_plain_picture_that_has_changed_in_this_episode_may_stay_the_same_until_the_next():
    """As when a simulated wrist camera sees only the cube that it lifts, against a floor of one colour."""
    held = np.full_like(VIEWS["wrist"], 180)
    held[8:16, 8:16] = 40
    noisy = held + np.random.default_rng(0).integers(3, size=held.shape, dtype=np.uint8)
    for picture, in_this_episode in (held, False), (noisy, True):
        first, later = {"wrist": VIEWS["wrist"]}, {"wrist": picture}
        scenes = [[Scene.of([Sample(first, np.zeros(1))] * 3, [Sample(later, np.ones(1))] * 3, {"wrist": 0.0})]]
        watch, lift = SceneWatch(None), [Sample(later, np.array([number])) for number in np.linspace(0.1, 0.9, 9)]
        assert not watch.look(scenes, Sample(first, np.zeros(1)), "start")
        assert any("frozen" in watch.look(scenes, sample, "step") for sample in lift) == in_this_episode
        watch.look(scenes, Sample(first, np.zeros(1)), "start")
        watch.look(scenes, lift[0], "start")
        assert any("frozen" in watch.look(scenes, sample, "step") for sample in lift)


def test_accepting_one_cameras_view_keeps_the_others():
    watch, moved = SceneWatch(None), {"front": np.roll(VIEWS["front"], 4, 1)}
    assert watch.look(SCENES, Sample(moved | {"wrist": np.uint8(backdrop(2))}, np.ones(1)), "success")
    watch.accept()
    assert not watch.look(SCENES, Sample(VIEWS | moved, np.zeros(1)), "start")


def test_a_camera_that_was_bumped_during_the_recording_is_still_watched(tmp_path):
    played = episodes(10)
    for seen in {id(step[i]): step[i] for steps in played[8:] for step in steps for i in (0, 3)}.values():
        seen["front"] = np.roll(seen["front"], 4, 1)
    run, start = Episodes(record(tmp_path, played)), Table().reset(seed=0)[0]
    views = [start | {"front": np.roll(start["front"], shift, 1)} for shift in (0, 4, -4)]
    found = [changes(with_latest([], run), Sample.of(seen, run.spaces()), starting=True) for seen in views]
    assert [list(own) for own in found] == [[], [], ["front"]]


def test_no_encoders_features_count_as_the_robots_numbers():
    parts = Dict({"state": Box(-1, 1, (2,)), "eye": Box(-1, 1, (3,))})
    for interface in ({"observations": ["odom:x", "eye:image:encoder 12"]}, {"encoders": {"eye": "encoder 12"}}):
        assert len(Sample.numbers_of(parts.sample(), Spaces.of(parts, Box(-1, 1), interface))) == 2
