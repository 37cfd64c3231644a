"""Bags as other programs write them."""

import sqlite3

import mcap.writer
import numpy as np
import pytest
import yaml
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import JointState
from test_msgs.message_fixtures import get_test_msg

from ros_offpolicy import SettingsError
from ros_offpolicy.data.bags.types import Types
from ros_offpolicy.task import fields

from support.bags import drive, robot, ticks, times
from support.datasets import POINTER
from support.importing import STORE, every, imported, serialized, write_bag


def write_mcap(path, entries, **options):
    """With a topic whose schema is unknown, as rosbag2 stores a type that it could not find."""
    with path.open("wb") as file:
        writer, channels = mcap.writer.Writer(file, chunk_size=4000, **options), {}
        writer.start("ros2")
        other = writer.register_channel("/other", "cdr", writer.register_schema("lab/msg/Other", "unknown", b""))
        writer.add_message(other, 0, b"\0\1\0\0\0", 0)
        for time, topic, value in sorted(entries, key=lambda entry: entry[0]):
            kind, data = serialized(value)
            if topic not in channels:
                schema = writer.register_schema(kind, "ros2msg", STORE.generate_msgdef(kind, ros_version=2)[0].encode())
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], round(time * 1e9), data, 0)
        writer.finish()
    return path


@pytest.mark.parametrize("options", [{}, {"use_chunking": False}, {"repeat_channels": False, "repeat_schemas": False}])
def test_a_topic_with_an_unknown_schema_is_ignored_in_any_layout(tmp_path, options):
    assert times(imported(write_mcap(tmp_path / "a.mcap", drive(1, 2), **options), **robot())[0]) == ticks(1, 9)


@pytest.mark.parametrize("compression", list(mcap.writer.CompressionType))
def test_a_file_of_many_chunks_is_read_up_to_its_cut_or_its_damage(tmp_path, compression):
    whole = write_mcap(file := tmp_path / "a.mcap", drive(1, 11), compression=compression).read_bytes()
    half = len(whole) // 2
    for content, said in ((whole[:half], "cut off"), (whole[:half] + b"?" * 900 + whole[half + 900 :], "damaged")):
        file.write_bytes(content)
        data, output = imported(file, "--successful", **robot())
        assert 30 < len(data["step"]) < 70 and times(data) == ticks(1, len(data["step"])) and said in output
        assert not data["success"].any() and not data["terminated"].any() and "skipped nothing" not in output


def test_spare_bytes_after_a_message_are_ignored(tmp_path):
    def joints(time):
        return "sensor_msgs/msg/JointState", serialize_message(JointState(name=["a"], position=[time])) + bytes(4)

    bag = write_bag(tmp_path / "bag", drive(1, 2) + every(50, 1, 2, "/joints", joints))
    options = robot(observations=[{"topic": "joints", "type": "sensor_msgs/JointState", "joints": ["a"]}])
    assert times(imported(bag, **options)[0]) == ticks(1, 9)


def test_no_step_crosses_a_message_that_cannot_be_decoded(tmp_path):
    bag = write_bag(tmp_path / "bag", [*drive(1, 2), (1.35, "/cmd_vel", ("geometry_msgs/msg/Twist", b"\0\1\0\0"))])
    data, output = imported(bag, **robot())
    assert times(data) == ticks(1, 3) + ticks(1.4, 5) and "1 messages on /cmd_vel could not be decoded" in output
    assert "skipped nothing" not in output


@pytest.mark.parametrize(("storage", "namespace"), [("MCAP", ""), ("SQLITE3", ""), ("MCAP", "/tb")])
def test_topics_need_no_leading_slash(tmp_path, storage, namespace):
    entries = [(time, topic[1:], value) for time, topic, value in drive(1, 2, namespace)]
    assert times(imported(write_bag(tmp_path / "bag", entries, storage), **robot())[0]) == ticks(1, 9)


def test_a_bag_s_folder_may_be_named_like_a_file(tmp_path):
    (tmp_path / "all").mkdir()
    write_bag(tmp_path / "all/a.mcap", drive(1, 2))
    write_bag(tmp_path / "all/b", drive(3, 4))
    assert times(imported(tmp_path / "all", **robot())[0]) == ticks(1, 9) + ticks(3, 9)
    assert times(imported(tmp_path / "all/a.mcap", **robot())[0]) == ticks(1, 9)


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_file_is_sorted_by_time_unless_a_reset_turned_its_times_back(tmp_path, storage):
    by_topic = write_bag(tmp_path / "by_topic", drive(1, 2), storage, order=lambda entry: entry[1::-1])
    assert times(imported(by_topic, **robot())[0]) == ticks(1, 9)
    entries = [entry for end in (3, 2) for entry in sorted(drive(1, end), key=lambda entry: entry[0])]
    data, output = imported(write_bag(tmp_path / "reset", entries, storage, order=lambda _: 0, epoch=0), **robot())
    assert times(data) == ticks(1, 20) + ticks(1, 9) and "1 episodes ended at a jump of the clock" in output


def test_the_end_of_a_killed_recorder_s_log_is_no_success(tmp_path):
    file = next(write_bag(tmp_path / "bag", drive(1, 2), "SQLITE3").glob("*.db3"))
    db = sqlite3.connect(file, isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; DELETE FROM messages WHERE id = (SELECT max(id) FROM messages)")
    data, output = imported(tmp_path / "bag", "--successful", **robot())
    db.close()
    assert times(data) == ticks(1, 9) and not data["success"].any() and "cut off" in output


@pytest.mark.parametrize("name", ["Arrays", "BoundedSequences", "Constants", "Empty", "MultiNested", "Strings"])
def test_installed_types_are_decoded_as_rclpy_does(name):
    def flat(value):
        if hasattr(value, "get_fields_and_field_types"):
            names = [name for name in value.get_fields_and_field_types() if not name.startswith(("byte", "structure"))]
            return [part for name in names for part in flat(getattr(value, name))]
        return [part for item in value for part in flat(item)] if np.ndim(value) else [value]

    decode, kind = Types({}).decoder(f"test_msgs/msg/{name}"), fields.interface_type(f"test_msgs/{name}")
    for data in map(serialize_message, get_test_msg(name)):
        assert flat(decode(data)) == flat(deserialize_message(data, kind))
        assert getattr(decode(data), "INT8_CONST", None) == getattr(kind, "INT8_CONST", None)


@pytest.mark.parametrize(
    ("listed", "successes"), [(["bag_0.mcap", "bag_1.mcap"], 0), (["bag/a_0.mcap", "bag/bag_0.mcap"], 1)]
)
def test_a_file_that_the_metadata_lists_is_missed(tmp_path, listed, successes):
    next((bag := write_bag(tmp_path / "bag", drive(1, 2))).glob("*.mcap")).rename(bag / "bag_0.mcap")
    assert "skipped nothing" in imported(bag, **robot())[1]  # it was only renamed
    (bag / "metadata.yaml").write_text(yaml.dump({"rosbag2_bagfile_information": {"relative_file_paths": listed}}))
    data, output = imported(bag, "--successful", **robot())
    assert times(data) == ticks(1, 9) and data["success"].sum() == successes
    assert ".mcap: No such file" in output and "skipped nothing" not in output


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda file: file.unlink(), "No such file"), (lambda file: file.write_bytes(POINTER), "git lfs pull")],
)
def test_a_bag_whose_file_was_not_fetched_is_refused_among_others(tmp_path, storage, spoil, cause):
    (tmp_path / "all").mkdir()
    write_bag(tmp_path / "all/a", drive(1, 2))
    spoil(file := next(write_bag(tmp_path / "all/b", drive(1, 2), storage).glob("b*")))
    with pytest.raises(SettingsError, match=f"{file}.*{cause}"):
        imported(tmp_path / "all", **robot())


def test_a_bag_without_topics_is_called_empty(tmp_path):
    with pytest.raises(SettingsError, match="bag holds no messages"):
        imported(write_bag(tmp_path / "bag", [], "SQLITE3"), **robot())


def test_an_error_names_the_bag(tmp_path):
    (tmp_path / "all").mkdir()
    write_bag(tmp_path / "all/good", drive(1, 2))
    write_bag(tmp_path / "all/idle", drive(1, 2)[:50])
    with pytest.raises(SettingsError, match="all/idle: the bag has no topic /cmd_vel"):
        imported(tmp_path / "all", **robot())
