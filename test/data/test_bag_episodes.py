"""Where a bag's episodes end, which of them are successes, and how long its steps last."""

import math

import numpy as np
import pytest

from ros_offpolicy import SettingsError

from support.bags import clock, drive, header, odom, robot, ticks, times, twist
from support.importing import every, imported, message, write_bag
from support.ros_robot import SPEED

PLACE = SPEED | {"field": "pose.pose.position.x"}
DEMONSTRATION = robot(reward=None, success="manual")


def at(x, stamp=0):
    return message("nav_msgs/msg/Odometry", header=header(stamp), pose={"pose": {"position": {"x": x}}})


def forward(start, stop):
    return every(10, start, stop, "/cmd_vel", lambda _: twist(0.2))


def stop(time):
    return [(time, "/cmd_vel", twist(0))]


def successes(data):
    ends = np.flatnonzero(data["terminated"] | data["truncated"])
    assert np.array_equal(data["reward"], data["terminated"]) and np.array_equal(data["reward"], data["success"])
    return data["success"][ends].astype(int).tolist()


@pytest.mark.parametrize("last", [[], stop(7)], ids=["the commands cease", "a stop"])
def test_of_a_demonstration_with_pauses_and_a_gap_only_the_end_is_a_success(tmp_path, last):
    entries = every(50, 1, 5, "/odom", odom) + every(50, 6, 9, "/odom", odom)
    entries += forward(1, 2) + stop(2) + forward(2.5, 3) + stop(3) + forward(4, 7) + last
    data, output = imported(write_bag(tmp_path / "bag", entries), "--successful", **DEMONSTRATION)
    assert successes(data) == [0, 0, 0, 1] and "2 episodes ended at a stop, so not in success" in output


def test_a_step_limit_a_dead_sensor_and_a_missing_file_are_no_success(tmp_path):
    bag = write_bag(tmp_path / "bag", drive(1, 3))
    limited = robot(reward=None, success="manual", max_episode_steps=8)
    assert successes(imported(bag, "--successful", **limited)[0]) == [0, 0, 1]
    (bag / "bag_1.mcap").touch()
    assert successes(imported(bag, "--successful", **DEMONSTRATION)[0]) == [0]
    dead = write_bag(tmp_path / "dead", every(50, 1, 2, "/odom", odom) + forward(1, 3))
    assert successes(imported(dead, "--successful", **DEMONSTRATION)[0]) == [0]


def test_a_stop_that_a_reset_follows_ends_a_demonstration(tmp_path):
    entries = every(50, 1, 5, "/odom", lambda time: at(min(time, 2) if time < 3 else time - 3))
    bag = write_bag(tmp_path / "bag", entries + forward(1, 2) + stop(2) + forward(4, 5))
    assert successes(imported(bag, "--successful", **DEMONSTRATION)[0]) == [1, 1]


@pytest.mark.parametrize(
    ("x", "stamp", "clocked"),
    [(0.5, lambda time: time, False), (0.01, lambda time: time % 2, False), (0.01, lambda _: 0, True)],
    ids=["the position jumps", "stamps go back", "the clock goes back"],
)
def test_no_step_crosses_a_reset(tmp_path, x, stamp, clocked):
    entries = every(50, 0, 4, "/clock", lambda time: clock(time % 2)) if clocked else []
    entries += every(50, 0, 4, "/odom", lambda time: at(x * (time % 2), stamp(time))) + forward(0, 4)
    data, output = imported(write_bag(tmp_path / "bag", entries), **robot(observations=[PLACE]))
    assert (data["next_observation"] > data["observation"]).all() and len(data["step"]) >= 37
    assert data["truncated"].sum() == 2 and ("at a reset, where odom jumped" in output or clocked)


def test_a_start_lost_messages_and_a_wheel_that_wraps_are_no_reset(tmp_path):
    def wheel(time):
        return message("sensor_msgs/msg/JointState", name=["a"], position=[9 * time % math.tau])

    entries = [entry for entry in every(20, 0, 3, "/odom", lambda t: at(3 * max(0, t - 1))) if not 2 < entry[0] < 2.4]
    bag = write_bag(tmp_path / "bag", entries + every(50, 0, 3, "/wheel", wheel) + forward(0, 3))
    observations = [PLACE, {"topic": "wheel", "type": "sensor_msgs/JointState", "joints": ["a"]}]
    assert imported(bag, **robot(observations=observations))[0]["truncated"].sum() == 1


def test_a_step_waits_for_a_slow_sensor(tmp_path):
    data, _ = imported(write_bag(tmp_path / "bag", every(4, 1, 3, "/odom", odom) + forward(1, 3)), **robot())
    assert times(data, "next_observation") == [1.25 + i / 4 for i in range(7)] and set(data["duration"]) == {2.5}


def link(parent, child, stamp, x=0, yaw=0):
    pose = {"translation": {"x": x}, "rotation": {"z": math.sin(yaw / 2), "w": math.cos(yaw / 2)}}
    one = {"header": header(stamp) | {"frame_id": parent}, "child_frame_id": child, "transform": pose}
    return message("tf2_msgs/msg/TFMessage", transforms=[one])


def test_a_transform_whose_stamp_stands_still_is_a_gap(tmp_path):
    entries = every(50, 1, 5, "/tf", lambda time: link("odom", "base", min(time, 2), x=time)) + forward(1, 5)
    options = robot(observations=[{"transform": "base", "frame": "odom"}])
    data, output = imported(write_bag(tmp_path / "bag", entries), **options)
    assert times(data) == ticks(1, 10) and "1 episodes ended at a gap" in output


def test_a_transform_is_interpolated_to_its_oldest_link_as_in_tf2(tmp_path):
    entries = every(10, 0.5, 2, "/tf", lambda time: link("map", "odom", time, x=time, yaw=time / 2))
    entries += every(50, 0.5, 2, "/tf", lambda time: link("odom", "base", time - 0.03, x=1)) + forward(1, 2)
    options = robot(observations=[{"transform": "base", "frame": "map"}])
    seen = imported(write_bag(tmp_path / "bag", entries), **options)[0]["next_observation"][0]
    half = 1.07 / 2
    assert seen == pytest.approx(
        [1.07 + math.cos(half), math.sin(half), 0, 0, 0, math.sin(half / 2), math.cos(half / 2)]
    )


def test_a_transform_that_the_bag_never_completes_is_named(tmp_path):
    entries = every(50, 1, 2, "/tf", lambda time: link("base", "tool", time)) + forward(1, 2)
    with pytest.raises(SettingsError, match="never gave the transform from odom to tool on /tf"):
        imported(write_bag(tmp_path / "bag", entries), **robot(observations=[{"transform": "tool", "frame": "odom"}]))


def test_a_transform_goes_on_after_a_reset_turned_its_stamps_back(tmp_path):
    entries = every(50, 1, 5, "/tf", lambda time: link("odom", "base", 1 + (time - 1) % 2, x=time / 100))
    options = robot(observations=[{"transform": "base", "frame": "odom"}])
    data, output = imported(write_bag(tmp_path / "bag", entries + forward(1, 5)), **options)
    assert len(data["step"]) >= 37 and "1 episodes ended at a reset" in output


@pytest.mark.parametrize("clocked", [True, False])
def test_time_that_ran_slowly_is_refused_without_use_sim_time(tmp_path, clocked):
    entries = every(50, 4, 8, "/odom", lambda time: at(time / 4, 0 if clocked else time / 4)) + forward(4, 8)
    entries += every(50, 4, 8, "/clock", lambda time: clock(time / 4)) if clocked else []
    bag = write_bag(tmp_path / "bag", entries)
    with pytest.raises(SettingsError, match=r"bag: .* ran at 0.25 seconds a second.* at 1,.*use_sim_time:=true"):
        imported(bag, **robot())
    data, output = imported(bag, **robot(observations=[PLACE], use_sim_time=True))
    assert times(data) == ticks(1, 9) and ("time follows the stamps on /odom" in output) != clocked


@pytest.mark.parametrize(
    "given",
    [
        {"terminated": {"topic": "done"}},
        {"success": {"topic": "done"}},
        {"signals": [{"topic": "done", "type": "std_msgs/Bool", "event": True}]},
    ],
)
def test_a_topic_of_endings_that_was_not_recorded_is_refused(tmp_path, given):
    with pytest.raises(SettingsError, match="no topic /tb3/done"):
        imported(write_bag(tmp_path / "bag", drive(1, 2, "/tb3")), **robot(**given))
