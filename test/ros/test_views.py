"""A robot's cameras over DDS: one that was moved, and one that is late."""

import array
import json

import numpy as np
import onnx
import pytest
from onnx import helper
from sensor_msgs.msg import Image

from ros_offpolicy.core import scene
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.ros.env.sensors import next_tick_end

from support.cameras import SIDE, backdrop
from support.deploying import TOPICS
from support.patience import wait_until
from support.ros_robot import SPEED

EYE = {"topic": "eye", "type": "sensor_msgs/msg/Image", "size": [SIDE, SIDE]}


def image(pixels):
    return Image(height=SIDE, width=SIDE, step=3 * SIDE, encoding="rgb8", data=array.array("B", pixels.tobytes()))


def bumped(robot, folder):
    """The settings that deploy a policy which drives, and whose camera has been moved since its training."""
    then, observations = np.uint8(backdrop(0)), [SPEED, EYE]
    robot.publish("eye", Image, lambda: image(np.roll(then, 4, 1)))
    env = robot.env(observations=observations)
    spaces = Spaces.of(env.observation_space, env.action_space, env.unwrapped.offpolicy_interface)
    env.close()
    samples = [scene.Sample({"eye": then}, np.zeros(1))] * 3
    speed = onnx.numpy_helper.from_array(np.float32([[0.25, 0]]))
    ends = {"state": (onnx.TensorProto.FLOAT, ["n", 1]), "eye": (onnx.TensorProto.UINT8, ["n", SIDE, SIDE, 3])}
    graph = helper.make_graph(
        [helper.make_node("Constant", [], ["action"], value=speed)],
        "drive",
        [helper.make_tensor_value_info(key, *given) for key, given in ends.items()],
        [helper.make_tensor_value_info("action", onnx.TensorProto.FLOAT, [1, 2])],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    scenes = scene.dump([scene.Scene.of(samples, samples, {"eye": 0.0})])
    helper.set_model_props(
        model, {"format": "1", "version": "1", "spaces": json.dumps(spaces.describe()), "scenes": scenes}
    )
    onnx.save(model, folder / "p.onnx")
    return {"env": TOPICS, "env_kwargs": robot.options(observations=observations), "policy": folder / "p.onnx"}


@pytest.mark.processes
def test_a_moved_camera_is_named_and_nothing_moves_until_a_person_accepts_the_view(fleet, robot):
    given, named = bumped(robot, fleet.folder), "the camera 'eye' has moved by about 8% of its view"
    assert named in fleet.do("check", status=2, **given)
    job = fleet.start("deploy", **given)
    job.wait_for(named)
    fleet.do("control", "release")
    job.wait_until(lambda: job.output.count("acting") >= 2 and job.output.rfind(named) > job.output.rfind("acting"))
    assert not any(robot.speeds())
    fleet.do("control", "accept-view")
    fleet.do("control", "release")
    wait_until(lambda: robot.speed == 0.25)


def late(robot, seconds):
    """Its frames arrive so long after their stamps. Each shows the speed that was commanded by then."""
    speeds = []

    def film():
        now = robot.node.get_clock().now().nanoseconds
        speeds.append((now, robot.speed))
        stamp, speed = next(((at, own) for at, own in reversed(speeds) if at <= now - seconds * 1e9), speeds[0])
        made = image(np.full((SIDE, SIDE, 3), round(200 * speed), np.uint8))
        made.header.stamp.sec, made.header.stamp.nanosec = divmod(stamp, 10**9)
        return made

    robot.publish("eye", Image, film)
    wait_until(lambda: len(speeds) > 100 * seconds)


def test_frames_that_are_older_than_a_tick_are_named_with_the_history_that_makes_up_for_it(robot):
    late(robot, 0.22)
    env = robot.started(observations=[EYE])
    wait_until(
        lambda: env.step(np.zeros(2)) and any("set history: " in own for own in env.unwrapped._safety.warnings())
    )


@pytest.mark.parametrize(("late", "end"), [(0.2, 1), (0.3, 1.05), (0.9, 1.65), (3, 4)])
def test_a_late_frame_costs_the_rate_only_what_a_quarter_of_a_tick_cannot_make_up(late, end):
    assert next_tick_end(0, late, 1) == pytest.approx(end)
