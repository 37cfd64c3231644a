"""What a camera's messages become, and when they stop counting."""

import array

import numpy as np
import pytest
from sensor_msgs.msg import Image

from ros_offpolicy import SettingsError

from support.bags import drive, robot
from support.cameras import backdrop
from support.importing import every, imported, message, write_bag
from support.offline import Offline

EYE = {"topic": "eye", "type": "sensor_msgs/msg/Image", "size": [4, 4]}
DEPTH = EYE | {"channels": 1, "low": 0.07, "high": 0.5}
DRIVE = {"topic": "go", "type": "geometry_msgs/msg/Twist", "fields": ["linear.x"], "low": 0, "high": 1}


def image(pixels, encoding="rgb8", stamp=0):
    made = Image(height=len(pixels), width=pixels.shape[1], step=pixels[0].nbytes, encoding=encoding)
    made.header.stamp.sec, made.data = stamp, array.array("B", pixels.tobytes())
    return made


def seen(entry, *given):
    task = Offline(observations=[entry], action=DRIVE)
    task.hear("eye", image(*given))
    return task.task.observe(None)[0]


def test_a_crop_comes_before_the_size_and_must_fit():
    pixels = np.zeros((480, 848, 3), np.uint8)
    pixels[:, 184:424] = 200
    assert seen(EYE | {"crop": [0, 184, 480, 480]}, pixels)[0, :, 0].tolist() == [200, 200, 0, 0]
    with pytest.raises(SettingsError, match="does not fit a frame that is 480 high and 848 wide"):
        seen(EYE | {"crop": [184, 0, 480, 480]}, pixels)


@pytest.mark.parametrize(
    ("value", "encoding", "unit", "name"),
    [(np.uint16(2850), "16UC1", 0.0001, "tenths of a millimetre"), (np.float32(285), "32FC1", 0.001, "millimetres")],
)
def test_depth_in_another_unit_is_refused_until_that_is_given(value, encoding, unit, name):
    with pytest.raises(SettingsError, match=f"gives {name}, add depth_unit: {unit}"):
        seen(DEPTH, np.full((4, 4), value), encoding)
    assert seen(DEPTH | {"depth_unit": unit}, np.full((4, 4), value), encoding).mean() == pytest.approx(127.5, abs=1)


def frames(noise, count):
    return np.uint8(backdrop(0, 32) + np.random.default_rng(0).normal(0, noise, (count, 32, 32, 3)))


@pytest.mark.parametrize(("noise", "counted"), [(2, 10), (0, 20)])
def test_a_frozen_camera_is_silent_but_a_simulators_still_scene_is_not(noise, counted):
    task, shown = Offline(observations=[EYE], action=DRIVE), frames(noise, 10)
    for stamp in range(20):
        task.hear("eye", image(shown[min(stamp, 9)], stamp=1 + stamp))
    assert task.task.observer.sensors["eye"].count == counted


def test_a_frozen_camera_is_a_gap_in_a_bag(tmp_path):
    shown = frames(2, 10)

    def filmed(time):
        pixels, header = (
            shown[min(9, round(10 * time) - 10)].ravel(),
            {"stamp": {"sec": int(time), "nanosec": round(time % 1 * 1e9)}},
        )
        return message("sensor_msgs/msg/Image", header=header, height=32, width=32, encoding="rgb8", data=pixels)

    bag = write_bag(tmp_path / "bag", drive(1, 5) + every(10, 1, 5, "/eye", filmed))
    data, output = imported(bag, **robot(observations=[EYE], reward=None))
    assert len(data["step"]) <= 10 and "frozen" in output
