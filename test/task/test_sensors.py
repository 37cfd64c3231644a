"""Lidars, cameras and controllers as they really are, without DDS."""

import math
import struct

import cv2
import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CompressedImage, Image, JointState, LaserScan

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.act.writer import Writer
from ros_offpolicy.task.observe.reader import ObservationSpec, Reader

from support.offline import Offline

ORANGE, BLUE = [230, 120, 30], [20, 60, 200]
SCENE = np.uint8([[ORANGE] * 8 + [BLUE] * 8] * 8)


def reader(kind, *angles, **options):
    return Reader(ObservationSpec(topic="t", type=f"sensor_msgs/{kind}", **options), *angles)


def writer(kind, **options):
    return Writer(ActionSpec(topic="t", type=kind, low=-1, high=1, **options), 0.25, fields.interface_type(kind))


def test_zero_is_no_return_where_the_lidar_cannot_measure_it():
    scan = LaserScan(range_min=0.12, ranges=[0.0, 2.0, 0.0, 0.0, math.nan, 0.0, 0.0625, 1.0])
    assert reader("LaserScan", size=4, low=0, high=3)(scan).tolist() == [2, 0, 0, 0.0625]
    assert reader("LaserScan", size=4, low=0, high=3, no_return="high")(scan).tolist() == [2, 3, 3, 0.0625]
    scan.range_min = 0.0
    assert reader("LaserScan", size=4, low=0, high=3)(scan).tolist() == [0, 0, 0, 0.0625]


def scan_of_a_room(first, last, beams):
    """The walls are 1, 2, 3 and 4 m away, a quarter turn each, anticlockwise from straight ahead."""
    step = (last - first) / beams
    quarters = ((first + step * np.arange(beams) + 1e-4) % math.tau) // (math.pi / 2)
    return LaserScan(angle_min=float(first), angle_increment=step, ranges=(quarters + 1).tolist())


@pytest.mark.parametrize("robots", [(-math.pi, math.pi, 360), (-math.pi, math.pi, 720), (math.pi, -math.pi, 360)])
def test_a_scan_is_aligned_to_the_angles_of_training(robots):
    angles = {}
    assert reader("LaserScan", angles, size=4, low=0, high=9)(scan_of_a_room(0, math.tau, 360)).tolist() == [1, 2, 3, 4]
    assert reader("LaserScan", angles, size=4, low=0, high=9)(scan_of_a_room(*robots)).tolist() == [1, 2, 3, 4]
    assert reader("LaserScan", size=4, low=0, high=9)(scan_of_a_room(-math.pi, math.pi, 8)).tolist() == [3, 4, 1, 2]


def test_a_lidar_that_sees_less_than_in_training():
    read = reader("LaserScan", {"t": [0, math.tau]}, size=4, low=0, high=9)
    with pytest.raises(SettingsError, match=r"-2.00 to 2.00 rad, but training covered 0.00 to 6.28"):
        read(scan_of_a_room(-2, 2, 100))
    read(scan_of_a_room(0.02, math.tau - 0.02, 230))
    assert read(scan_of_a_room(0.3, math.tau, 220))[0] == 1


def yuv(picture):
    """BT.601, in the limited range."""
    matrix = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]])
    return np.moveaxis((picture / 255 @ matrix.T + [16, 128, 128]).round().astype(np.uint8), 2, 0)


def encoded(encoding):
    y, u, v = yuv(SCENE)
    chroma = np.stack([u, v], 2)
    if encoding.startswith("bayer"):
        channels = np.tile(np.reshape(["rgb".index(c) for c in encoding[6:10]], (2, 2)), (4, 8))
        pixels = np.take_along_axis(SCENE, channels[..., None], 2)
    elif encoding in ("yuv422", "uyvy", "yuv422_yuy2", "yuyv"):
        pixels = np.stack([y, chroma[:, ::2].reshape(8, 16)][:: 1 if "yuy" in encoding else -1], 2)
    elif encoding.startswith("nv"):
        planes = {"nv12": chroma[::2, ::2], "nv21": chroma[::2, ::2, ::-1], "nv24": chroma}[encoding]
        pixels = np.concatenate([y.ravel(), planes.ravel()])
    else:
        pixels = SCENE if encoding.startswith("rgb") else SCENE[..., ::-1]
        pixels = np.dstack([pixels, pixels[..., :1]]) if "a" in encoding or "C4" in encoding else pixels
    return (pixels * np.uint16(256) + 128).astype(">u2") if "16" in encoding else pixels


@pytest.mark.parametrize(
    "encoding",
    [
        *(f"{order}{bits}" for order in ("rgb", "rgba", "bgr", "bgra") for bits in (8, 16)),
        *(f"bayer_{order}{bits}" for order in ("rggb", "bggr", "gbrg", "grbg") for bits in (8, 16)),
        *("8UC3", "8UC4", "16UC3", "yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21", "nv24"),
    ],
)
def test_every_colour_encoding(encoding):
    image = Image(height=8, width=16, encoding=encoding, is_bigendian=1, data=encoded(encoding).tobytes())
    assert np.abs(reader("Image", size=[1, 2])(image)[0] - np.array([ORANGE, BLUE])).max() <= 2


def compressed(form, extension, pixels, header=b""):
    return CompressedImage(format=form, data=header + cv2.imencode(extension, pixels)[1].tobytes())


@pytest.mark.parametrize(
    ("form", "extension", "pixels"),
    [
        ("jpeg", ".jpg", SCENE[..., ::-1]),
        ("rgb8; jpeg compressed bgr8", ".jpg", SCENE[..., ::-1]),
        ("rgb8; tiff compressed ", ".tiff", SCENE),
        ("bayer_grbg8; png compressed ", ".png", encoded("bayer_grbg8")),
    ],
)
def test_compressed_colour(form, extension, pixels):
    seen = reader("CompressedImage", size=[1, 2])(compressed(form, extension, pixels))
    assert np.abs(seen[0] - np.array([ORANGE, BLUE])).max() <= 8


def test_sixteen_bits_as_brightness_and_as_depth():
    millimetres, depth = np.uint16([[1000, 0, 65535]]), {"size": [1, 3], "channels": 1, "low": 0, "high": 5}
    image = Image(height=1, width=3, encoding="mono16", data=millimetres.tobytes())
    assert reader("Image", size=[1, 3], channels=1)(image).ravel().tolist() == [4, 0, 255]
    assert reader("Image", **depth)(image).ravel().tolist() == [51, 0, 255]
    plain = compressed("16UC1; compressedDepth png", ".png", millimetres, bytes(12))
    inverse = compressed("32FC1; compressedDepth", ".png", np.uint16([[90, 0, 1]]), struct.pack("<iff", 0, 100, -10))
    for message in (plain, inverse):
        assert reader("CompressedImage", **depth)(message).ravel().tolist() == [51, 0, 255]


def test_averaging_is_chosen_and_is_part_of_the_interface():
    stripes = Image(height=1, width=4, encoding="mono8", data=bytes([0, 200, 0, 200]))
    nearest, area = (reader("Image", size=[1, 2], channels=1, **more) for more in ({}, {"resize": "area"}))
    assert (nearest(stripes).ravel().tolist(), area(stripes).ravel().tolist()) == ([200, 200], [100, 100])
    assert (nearest.labels(), area.labels()) == (["t:image"], ["t:image:area"])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (Image(height=2, width=2, encoding="rgb8", data=bytes(10)), "10 bytes are no 2x2 image"),
        (Image(encoding="rgb8"), "0 bytes are no 0x0 image"),
        (Image(height=1, width=1, encoding="32SC1", data=bytes(4)), "'32SC1' is not supported"),
        (CompressedImage(format="h264", data=bytes(10)), "'h264' cannot be decoded"),
    ],
)
def test_a_frame_that_cannot_be_read(message, cause):
    with pytest.raises(SettingsError, match=cause):
        reader(type(message).__name__, size=[1, 1])(message)


@pytest.mark.parametrize("quantity", ["velocities", "effort"])
def test_a_trajectory_without_positions(quantity):
    options = {"joints": ["a"], "fields": [quantity]}
    with pytest.raises(SettingsError, match=r"joint_trajectory_controller rejects.*without_positions"):
        writer("trajectory_msgs/JointTrajectory", **options)
    allowed = writer("trajectory_msgs/JointTrajectory", **options, without_positions=True)
    assert list(getattr(allowed.write(np.float32([0.5])).points[0], quantity)) == [0.5]
    assert allowed.labels == [f"{quantity}:a"]


@pytest.mark.parametrize(
    ("paths", "names", "values", "stop"),
    [
        (None, "ab", [0.5, 1], "hold"),
        (["velocity"], "ab", [0.5, 1], "zero"),
        (["effort.1", "effort.0"], "ba", [1, 0.5], ""),
    ],
)
def test_a_joint_state_as_the_command(paths, names, values, stop):
    write = writer("sensor_msgs/JointState", joints=["a", "b"], fields=paths)
    message, quantity = write.write(np.float32([0.5, 1])), (paths or ["position"])[0].partition(".")[0]
    assert (message.name, list(getattr(message, quantity))) == (list(names), values)
    action = {"topic": "t", "type": "sensor_msgs/JointState", "joints": ["a", "b"], "low": -1, "high": 1}
    assert not stop or Offline(action=action | {"fields": paths}).actuator.channels[0].stop == stop
    assert write.read(JointState(name=["x", "b", "a"], **{quantity: [9.0, 1.0, 0.5]})).tolist() == [0.5, 1]


def test_a_goal_without_a_frame_is_noticed():
    class Goal(PoseStamped):
        __slots__ = ()
        pose = PoseStamped()
        get_fields_and_field_types = staticmethod(lambda: {"pose": "geometry_msgs/PoseStamped"})

        def __init__(self):
            type(self).pose = PoseStamped()

    given = {"server": "go", "type": "", "fields": ["pose.pose.position.x"], "low": -1, "high": 1}
    assert Writer(ActionSpec(**given), 1, Goal).unframed == ["pose.header.frame_id"]
    assert Writer(ActionSpec(**given, constants={"pose.header.frame_id": "map"}), 1, Goal).unframed == []
