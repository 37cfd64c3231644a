"""Bags through a robot's own settings. In most, the observation is the time, and the command a tenth of it."""

import math
import sqlite3
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.common import words
from ros_offpolicy import SettingsError, read_transitions

from support.bags import drive, number, odom, robot, ticks, times, twist
from support.importing import every, imported, message, write_bag, write_encoder
from support.ros_robot import DRIVE, SPEED


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("compression", ["NONE", "FILE", "MESSAGE"])
def test_ticks_take_the_command_of_their_middle_and_none_crosses_a_gap(tmp_path, storage, compression):
    bag = write_bag(tmp_path / "bag", drive(1, 2) + drive(4, 5), storage, compression).rename(tmp_path / "my #1 bag")
    data, output = imported(bag, **robot())
    assert times(data) == ticks(1, 10) + ticks(4, 9)
    assert times(data, "next_observation") == [*ticks(1.1, 9), 1.98, *ticks(4.1, 9)]
    commanded = [0.01 + math.floor((time + 0.05) * 15) / 1500 for time in times(data)]
    assert data["action"][:, 0] == pytest.approx(commanded)
    assert data["reward"] == pytest.approx(data["next_observation"][:, 0]) and set(data["duration"]) == {1}
    assert np.flatnonzero(data["truncated"]).tolist() == [9, 18] and "kept 19 transitions of 2 episodes" in output


def test_a_split_bag_needs_no_metadata_and_a_file_serves_alone(tmp_path):
    (folder := tmp_path / "split").mkdir()
    for part, start in ((9, 1), (10, 2)):
        next(write_bag(tmp_path / str(part), drive(start, start + 1)).glob("*.mcap")).rename(folder / f"a_{part}.mcap")
    (folder / "a_11.mcap").touch()
    data, output = imported(folder, **robot())
    assert times(data) == ticks(1, 19) and "a_11.mcap: it is empty" in output
    assert times(imported(folder / "a_10.mcap", **robot())[0]) == ticks(2, 9)


@pytest.mark.parametrize(
    ("storage", "compression"), [("MCAP", "NONE"), ("MCAP", "STORAGE"), ("MCAP", "FILE"), ("SQLITE3", "NONE")]
)
def test_what_is_readable_of_a_cut_bag_is_kept(tmp_path, storage, compression):
    bag = write_bag(tmp_path / "bag", drive(1, 21), storage, compression)
    (bag / "metadata.yaml").unlink()
    file = next(bag.iterdir())
    file.write_bytes(file.read_bytes()[: file.stat().st_size // (4 if compression == "STORAGE" else 2)])
    data, output = imported(bag, **robot())
    assert 30 < len(data["step"]) < 190 and times(data) == ticks(1, len(data["step"])) and "cut off" in output


def test_one_silent_sensor_is_a_gap_and_no_command_outlives_it(tmp_path):
    entries = every(50, 1, 2, "/odom", odom) + every(50, 3, 5, "/odom", odom) + every(50, 1, 5, "/level", number)
    bag = write_bag(tmp_path / "bag", [*entries, (1.0, "/cmd_vel", twist(0.1)), (4.0, "/cmd_vel", twist(0.2))])
    options = robot(observations=[SPEED, {"topic": "level", "type": "std_msgs/Float64"}], command_timeout=None)
    assert times(imported(bag, **options)[0]) == ticks(1, 10) + ticks(4, 9)


def test_commands_outside_the_bounds_are_skipped_and_counted(tmp_path):
    commands = every(10, 1, 2, "/cmd_vel", lambda time: twist(0.9 if time in (1.2, 1.3) else 0.5))
    data, output = imported(write_bag(tmp_path / "bag", every(50, 1, 2, "/odom", odom) + commands), **robot())
    assert times(data) == [1, 1.1, *ticks(1.4, 5)] and data["step"].tolist() == [0, 1, 0, 1, 2, 3, 4]
    assert "skipped 2 steps: linear.x was outside the action's bounds, 0 to 0.5" in output


def test_episodes_end_by_their_settings_and_a_reset_after_a_stop_is_no_transition(tmp_path):
    entries = [*every(50, 1, 3, "/odom", odom), (1.25, "/done", message("std_msgs/msg/Bool", data=True))]
    entries += every(10, 1, 1.9, "/cmd_vel", lambda _: twist(0.1)) + every(
        10, 2.3, 2.6, "/cmd_vel", lambda _: twist(0.1)
    )
    entries += [(time, "/cmd_vel", twist(0)) for time in (1.88, 1.93, 1.98, 2.61)]
    options = robot(terminated={"topic": "done"}, success={"topic": "done"}, max_episode_steps=4)
    data, _ = imported(write_bag(tmp_path / "bag", entries), **options)
    assert times(data) == ticks(1, 9) + ticks(2.3, 3) and data["duration"][8] == pytest.approx(0.8)
    assert np.flatnonzero(data["terminated"] & data["success"]).tolist() == [2]
    assert np.flatnonzero(data["truncated"]).tolist() == [6, 8, 11]
    shown, _ = imported(tmp_path / "bag", "--successful", **robot(reward=None, success="manual"))
    assert np.flatnonzero(shown["reward"]).tolist() == np.flatnonzero(shown["terminated"]).tolist() == [11]


def test_simulated_time_and_its_jumps(tmp_path):
    entries = []
    for i, time in enumerate([*range(10, 20), *range(5)]):  # at ten times real time
        clock = message("rosgraph_msgs/msg/Clock", clock={"sec": time // 10, "nanosec": time % 10 * 10**8})
        entries += [(i / 100, "/odom", odom(time / 10)), (i / 100 + 0.001, "/clock", clock)]
        entries.append((i / 100 + 0.002, "/cmd_vel", twist(0.01 + time / 100)))
    data, output = imported(write_bag(tmp_path / "bag", entries), **robot(use_sim_time=True))
    assert times(data) == ticks(1, 9) + ticks(0.1, 3) and "1 episodes ended at a jump" in output
    assert data["action"][:, 0] == pytest.approx(0.01 + data["observation"][:, 0] / 10)


def test_relative_commands_become_deltas_and_a_gripper_holds_its_command(tmp_path):
    def joints(name):
        return lambda time: message("sensor_msgs/msg/JointState", name=[name], position=[time if name == "a" else 0.03])

    def target(time):
        return message("trajectory_msgs/msg/JointTrajectory", joint_names=["a"], points=[{"positions": [time + 0.05]}])

    entries = [*every(50, 1, 2, "/joint_states", joints("a")), *every(50, 1, 2, "/joint_states", joints("finger"))]
    entries += [*every(10, 1, 2, "/arm", target), (1.2, "/grip", number(0.01))]
    state = {"topic": "joint_states", "type": "sensor_msgs/JointState"}
    arm = {"topic": "arm", "type": "trajectory_msgs/JointTrajectory", "relative_to": "arm", "low": -0.05, "high": 0.05}
    grip = {"topic": "grip", "type": "std_msgs/Float64", "joints": ["finger"], "low": 0, "high": 0.04, "stop": "hold"}
    observations = [state | {"joints": ["a"], "name": "arm"}, state | {"joints": ["finger"]}, {"previous": "action"}]
    options = robot(observations=observations, action=[arm | {"limits": {"low": 0, "high": 1}}, grip])
    data, _ = imported(write_bag(tmp_path / "bag", entries), **options)
    assert data["action"] == pytest.approx(np.array([[0.05, 0.03]] * 2 + [[0.05, 0.01]] * 7), abs=1e-6)
    assert np.array_equal(data["next_observation"][:, 2:], data["action"])


def test_transforms_are_joined_through_their_common_frame(tmp_path):
    def link(parent, child, x, turned=False):
        pose = {"translation": {"x": x}, "rotation": {"z": math.sqrt(0.5) * turned, "w": math.sqrt(1 - turned / 2)}}
        one = {"header": {"frame_id": parent}, "child_frame_id": child, "transform": pose}
        return message("tf2_msgs/msg/TFMessage", transforms=[one])

    entries = [(0.5, "/tf_static", link("world", "base", 1, True)), (0.5, "/tf_static", link("arm", "tool", 0.5))]
    entries += drive(1, 3) + every(50, 1, 2, "/tf", lambda time: link("world", "arm", time))
    data, _ = imported(
        write_bag(tmp_path / "bag", entries), **robot(observations=[{"transform": "tool", "frame": "base"}])
    )
    assert data["observation"][2] == pytest.approx([0, -0.7, 0, 0, 0, -math.sqrt(0.5), math.sqrt(0.5)], abs=1e-6)
    assert data["time"][-1] <= 1.5


def fullness(tank):
    return [max(tank.levels) / tank.FULL if tank.levels else 0]


def test_types_that_only_the_bag_defines_need_neither_ros_nor_torch(tmp_path):
    def tank(time):
        return message("lab_msgs/msg/Tank", levels=[0, time], at={"y": 2})

    def image(time):
        return message("sensor_msgs/msg/Image", height=1, width=2, encoding="bgr8", data=[round(10 * time), 0, 7] * 2)

    stamped = every(
        10, 1, 2, "/cmd_vel", lambda _: message("geometry_msgs/msg/TwistStamped", twist={"angular": {"z": 1}})
    )
    bag = write_bag(tmp_path / "bag", every(10, 1, 2, "/tank", tank) + every(10, 1, 2, "/camera", image) + stamped)
    own = {"topic": "tank", "type": "lab_msgs/Tank"}
    camera = {"topic": "camera", "type": "sensor_msgs/Image", "size": [4, 4], "keep_frames": True}
    observations = [
        own | {"field": "at"},
        own | {"field": "levels", "size": 2},
        camera | {"encoder": write_encoder(tmp_path / "e.onnx")},
    ]
    code = "import sys; sys.modules.update(rclpy=None, torch=None, std_msgs=None, sensor_msgs=None, geometry_msgs=None)"
    code += "; from ros_offpolicy.cli.main import main; sys.exit(main())"
    given = words(robot(observations=observations, reward=None) | {"run_dir": tmp_path / "run"})
    subprocess.run([sys.executable, "-c", code, "import", bag, *given], check=True)
    data = read_transitions(tmp_path / "run")
    assert data["observation"]["state"][1] == pytest.approx([0, 2, 0, 0, 1.1]) and data["action"][1].tolist() == [0, 1]
    for side, frames, blue in (("observation", "frames", 11), ("next_observation", "next_frames", 12)):
        assert data[side]["camera"][1].tolist() == data[frames]["camera"][1, 0, 0].tolist() == [7, 0, blue]
    data, _ = imported(bag, **robot(observations=[own | {"function": f"{__name__}:fullness", "size": 1}]))
    assert data["observation"][5] == [0.5]


def test_a_bag_of_humble_has_no_definitions_and_installed_types_serve(tmp_path):
    from rclpy.serialization import serialize_message
    from test_msgs.msg import BasicTypes

    bag = write_bag(tmp_path / "bag", drive(1, 2) + every(10, 1, 2, "/own", number), "SQLITE3")
    with sqlite3.connect(next(bag.glob("*.db3"))) as db:
        db.execute("DROP TABLE message_definitions")
        (own,) = db.execute(
            "UPDATE topics SET type = 'test_msgs/msg/BasicTypes' WHERE name = '/own' RETURNING id"
        ).fetchone()
        db.execute(
            "UPDATE messages SET data = ? WHERE topic_id = ?", (serialize_message(BasicTypes(int8_value=4)), own)
        )
    observations = [SPEED, {"topic": "own", "type": "test_msgs/BasicTypes", "field": "int8_value"}]
    assert imported(bag, **robot(observations=observations))[0]["observation"][0].tolist() == [1, 4]


def test_each_robot_is_found_in_its_namespace(tmp_path):
    bag = write_bag(tmp_path / "bag", drive(1, 2, "/offpolicy/robot_0") + drive(1, 3, "/offpolicy/robot_1"))
    assert imported(bag, robots=3, **robot())[0]["robot"].tolist() == ["robot_0"] * 9 + ["robot_1"] * 19
    with pytest.raises(SettingsError, match="choose with topic_namespace"):
        imported(bag, namespace="other", **robot())
    assert len(imported(write_bag(tmp_path / "one", drive(1, 2, "/tb3")), **robot())[0]["step"]) == 9


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (robot(observations=[SPEED | {"topic": "odon"}]), "no topic /odon.*did you mean '/odom'"),
        (robot(observations=[{"topic": "odom", "type": "std_msgs/Float64"}]), "Odometry in the bag, but a std_msgs"),
        (robot(action=DRIVE | {"high": [0.001, 2]}), "no transitions: skipped 9 steps"),
        (robot(reward={"function": "support.tasks:broken_reward"}), "ZeroDivisionError.*tasks.py"),
        ({"env": "Pendulum-v1"}, "Topics-v0"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(tmp_path, settings, error):
    bag = write_bag(tmp_path / "bag", drive(1, 2))
    with pytest.raises(SettingsError, match=error):
        imported(bag, **settings)
    assert list(tmp_path.iterdir()) == [bag]


def test_a_transform_follows_its_fastest_link(tmp_path):
    def link(parent, child, x):
        pose = {"translation": {"x": x}, "rotation": {"w": 1}}
        return message(
            "tf2_msgs/msg/TFMessage",
            transforms=[{"header": {"frame_id": parent}, "child_frame_id": child, "transform": pose}],
        )

    entries = every(2.5, 0.8, 2, "/tf", lambda _: link("map", "odom", 0)) + every(
        50, 1, 2, "/tf", lambda time: link("odom", "base", time)
    )
    options = robot(observations=[{"transform": "base", "frame": "map"}])
    assert times(imported(write_bag(tmp_path / "bag", entries + drive(1, 2)), **options)[0])[:6] == ticks(1, 6)


def test_zeros_that_keep_coming_slowly_are_actions(tmp_path):
    entries = every(50, 1, 4, "/odom", odom) + every(5, 1, 4, "/cmd_vel", lambda time: twist(0.1 * (not 2 <= time < 3)))
    assert times(imported(write_bag(tmp_path / "bag", entries), **robot())[0]) == ticks(1, 29)


def test_a_folder_of_bags_gives_them_all_and_a_lost_success_is_reported(tmp_path):
    (tmp_path / "all").mkdir()
    write_bag(tmp_path / "all/a", drive(1, 2))
    write_bag(tmp_path / "all/b", [*drive(1, 2), (1.84, "/cmd_vel", twist(9))])
    data, output = imported(tmp_path / "all", "--successful", **robot())
    assert times(data) == ticks(1, 9) + ticks(1, 8) and np.flatnonzero(data["success"]).tolist() == [8]
    assert len(set(data["session"])) == 2 and "1 episodes ended before a skipped step, so not in success" in output


def test_an_idl_definition_with_includes():
    from ros_offpolicy.data.bags.types import Types

    def part(name, body, before=""):
        before += "module lab { module msg {"
        return f"{'=' * 80}\nIDL: lab/msg/{name}\n{before} struct {name} {{ {body} }}; }}; }};\n"

    text = part("Outer", "lab::msg::Inner inner;", '#include "lab/msg/Inner.idl"\n') + part("Inner", "double x;")
    assert Types({"lab/msg/Outer": text}).decoder("lab/msg/Outer")(b"\0\1\0\0" + np.float64(2).tobytes()).inner.x == 2


def test_a_stop_after_an_ending_covers_the_reset_however_soon_commands_go_on(tmp_path):
    commands = every(10, 1, 1.3, "/cmd_vel", lambda _: twist(0.1)) + every(
        20, 1.3, 1.55, "/cmd_vel", lambda _: twist(0)
    )
    commands += [(time, "/cmd_vel", twist(0.1)) for time in (1.56, 1.66, 1.76)]
    bag = write_bag(tmp_path / "bag", every(50, 1, 1.8, "/odom", odom) + commands)
    assert times(imported(bag, **robot(max_episode_steps=3))[0]) == [1, 1.1, 1.2, 1.56, 1.66]


def test_an_ending_that_a_stop_and_a_reset_follow_within_the_tick_is_kept(tmp_path):
    commands = [(1.0, 0.1), (1.1, 0.1), (1.17, 0), (1.22, 0), (1.3, 0.1), (1.4, 0.1)]
    entries = [(time, "/cmd_vel", twist(speed)) for time, speed in commands] + every(50, 1, 1.42, "/odom", odom)
    bag = write_bag(tmp_path / "bag", [*entries, (1.16, "/done", message("std_msgs/msg/Bool", data=True))])
    data, _ = imported(bag, **robot(terminated={"topic": "done"}))
    assert times(data, "next_observation") == [1.1, 1.16, 1.4] and data["terminated"].tolist() == [0, 1, 0]
