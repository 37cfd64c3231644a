"""An imported action, sent live, makes the motion that was recorded."""

import numpy as np
import pytest

from ros_offpolicy import SettingsError
from ros_offpolicy.envs.arm_world import JOINTS, ArmWorld

from support.bags import header, number, odom, robot, ticks, times, twist
from support.importing import every, imported, message, write_bag

STATE = {"topic": "joint_states", "type": "sensor_msgs/JointState"}
STEPS = {"topic": "arm", "relative_to": "arm", "low": -0.1, "high": 0.1, "limits": {"low": -3, "high": 3}}
ARRAY, TRAJECTORY = {"type": "std_msgs/Float64MultiArray"}, {"type": "trajectory_msgs/JointTrajectory"}
GRIP = {"topic": "grip", "type": "std_msgs/Float64", "low": 0, "high": 0.04}


def array(*values):
    return message("std_msgs/msg/Float64MultiArray", data=values)


def joints(time, **positions):
    return message("sensor_msgs/msg/JointState", header=header(time), name=positions, position=[*positions.values()])


def trajectory(points, stamp=0):
    points = [{"positions": [at], "time_from_start": header(time)["stamp"]} for time, at in points]
    return message("trajectory_msgs/msg/JointTrajectory", header=header(stamp), joint_names=["a"], points=points)


def actions(tmp_path, commands, position, kind):
    states = every(100, 0.9, 2.01, "/joint_states", lambda time: joints(time, a=position(time)))
    options = robot(observations=[STATE | {"joints": ["a"], "name": "arm"}], action=STEPS | kind)
    return imported(write_bag(tmp_path / "bag", states + commands), **options)[0]["action"][:, 0]


@pytest.mark.parametrize(
    "commands",
    [
        every(10, 1, 2, "/arm", lambda time: trajectory([(s, 0.4 * (time + s)) for s in (0, 0.05, 0.1)])),
        every(10, 1, 2, "/arm", lambda time: trajectory([(s, 0.4 * (time + s)) for s in (0, 0.3, 0.6)])),
        every(10, 1, 2, "/arm", lambda time: trajectory([(s, 0.4 * (time + s - 0.5)) for s in (0, 1)], time - 0.5)),
        every(100, 1, 2, "/arm", lambda time: trajectory([(0.01, 0.4 * (time + 0.01))])),
        [(1, "/arm", trajectory([(0.5, 0.6), (2, 1.2)]))],
    ],
    ids=["to the tick's end", "beyond it", "stamped", "streamed", "once"],
)
def test_a_trajectory_counts_where_it_is_at_the_tick_s_end(tmp_path, commands):
    assert actions(tmp_path, commands, lambda time: 0.4 * time, TRAJECTORY) == pytest.approx([0.04] * 10, abs=1e-6)


def step_and_backlog(lag):
    """In steps: a new one, and what a critically damped servo has left of those before."""
    times = np.arange(100) * 0.1 * 2 / lag
    return ((1 + times) * np.exp(-times)).sum()


@pytest.mark.parametrize(
    ("position", "step"),
    [
        (lambda time: 0.4 * time, 0.04),
        (lambda time: 0.4 * (time - 0.01), 0.04),
        (lambda time: 0.4 * (time - 0.04), 0.04 * step_and_backlog(0.035)),
        (lambda time: 0.4 * (time - 0.15), 0.04 * step_and_backlog(0.145)),
    ],
    ids=["stiff", "one message late", "quick", "slow"],
)
def test_a_stream_of_positions_gives_the_step_that_moves_as_far(tmp_path, position, step):
    """Of the lag, 5 ms are the wait for the stream's next message."""
    commands = every(100, 1, 2.01, "/arm", lambda time: array(0.4 * time))
    assert actions(tmp_path, commands, position, ARRAY) == pytest.approx([step] * 10, abs=1e-6)


def test_a_stream_that_presses_on_something_keeps_its_lead(tmp_path):
    commands = every(100, 1, 2, "/arm", lambda _: array(0.53))
    assert actions(tmp_path, commands, lambda _: 0.5, ARRAY) == pytest.approx([0.03] * 10, abs=1e-6)


def test_a_stream_of_velocities_gives_their_mean(tmp_path):
    flicks = every(100, 1, 2, "/cmd_vel", lambda time: twist(0.5 if round(100 * time) % 10 < 3 else 0.1))
    data, _ = imported(write_bag(tmp_path / "bag", every(50, 1, 2, "/odom", odom) + flicks), **robot())
    assert data["action"][:, 0] == pytest.approx([0.22] * 9)


def test_a_velocity_that_a_driver_may_have_dropped_is_skipped(tmp_path):
    bag = write_bag(
        tmp_path / "bag", every(50, 1, 4, "/odom", odom) + every(1 / 1.5, 1.5, 4, "/cmd_vel", lambda _: twist(0.1))
    )
    data, output = imported(bag, **robot())
    assert times(data) == ticks(1.5, 6) + ticks(3, 6) and np.flatnonzero(data["truncated"]).tolist() == [5, 11]
    assert "skipped 12 steps: the last command on cmd_vel was older than command_timeout" in output
    assert times(imported(bag, **robot(command_timeout=None))[0]) == ticks(1.5, 24)


@pytest.mark.parametrize(
    ("gripper", "observed", "before", "said"),
    [
        ({"joints": ["finger"], "stop": "last"}, ["finger"], 0.04, "skipped nothing"),
        ({"stop": "hold"}, ["finger"], 0.04, "grip was taken to be at the joint 'finger'"),
        ({"stop": "hold"}, [], 0.02, "grip was taken to be in the middle of its bounds"),
    ],
)
def test_steps_before_a_gripper_s_first_command_are_kept(tmp_path, gripper, observed, before, said):
    def state(time):
        return joints(time, a=0.5, finger=0.0402 if time < 8.1 else 0.016)

    entries = every(20, 0, 9, "/joint_states", state) + every(20, 9.7, 10, "/joint_states", state)
    entries += [*every(10, 0, 10, "/arm", lambda _: array(0.5)), (8, "/grip", number(0))]
    observations = [STATE | {"joints": ["a"], "name": "arm"}, *(STATE | {"joints": [joint]} for joint in observed)]
    options = robot(observations=observations, action=[STEPS | ARRAY, GRIP | gripper])
    data, output = imported(write_bag(tmp_path / "bag", entries), **options)
    assert data["action"][:, 1] == pytest.approx([before] * 80 + [0] * 12)  # its grip outlasts the gap
    assert said in output and ("skipped nothing" in output) == (said == "skipped nothing")


def pose(time, place, frame="base"):
    given = {"position": dict(zip("xyz", place, strict=True)), "orientation": {"w": 1}}
    return message("geometry_msgs/msg/PoseStamped", header=header(time) | {"frame_id": frame}, pose=given)


POSES = robot(
    observations=[{"topic": "tool", "type": "geometry_msgs/PoseStamped", "field": "pose.position", "name": "arm"}],
    action=STEPS | {"type": "geometry_msgs/PoseStamped"},
)


def test_poses_in_another_frame_than_the_measured_one_are_refused(tmp_path):
    entries = every(50, 1, 2, "/tool", lambda time: pose(time, [0, 0, 0]))
    entries += every(10, 1, 2, "/arm", lambda time: pose(time, [0, 0, 0.01], "world"))
    with pytest.raises(SettingsError, match="commanded in the frame 'world', but 'arm' is measured in 'base'"):
        imported(write_bag(tmp_path / "bag", entries), **POSES)


def playback_error(folder, seed, cartesian, reach=0.1):
    """Metres between the ends of a streamed move of about that reach, and of its import played back as steps."""
    random, world, entries = np.random.default_rng(seed), ArmWorld(0), []

    def measured():
        return np.array(world.pose("tool")[:3] if cartesian else world.joints()[0][:4])

    def command(values):
        (world.move_tool if cartesian else world.move_joints)(values)

    start, (way, bend) = measured(), random.normal(size=(2, len(measured())))
    scale = reach if cartesian else reach / 0.3  # the tool is about 0.3 m from the joints
    for i in range(251):
        time, part = 1 + i / 100, (1 - np.cos(np.pi * min(1, i / 200))) / 2
        target = start + scale * part * (way / np.linalg.norm(way) + (1 - part) * bend / np.linalg.norm(bend))
        state = pose(time, measured()) if cartesian else joints(time, **dict(zip(JOINTS, measured(), strict=False)))
        entries.append((time, "/tool" if cartesian else "/joint_states", state))
        entries.append((time, "/arm", pose(time, target) if cartesian else array(*target)))
        command(target)
        world.advance(0.01)
    options = robot(observations=[STATE | {"joints": JOINTS[:4], "name": "arm"}], action=STEPS | ARRAY)
    data, _ = imported(write_bag(folder / "bag", entries), **(POSES if cartesian else options))
    end, world = world.pose("tool")[:3], ArmWorld(0)
    for action in data["action"]:
        command(measured() + action)
        world.advance(0.1)
    return np.linalg.norm(np.subtract(world.pose("tool")[:3], end))


@pytest.mark.parametrize("cartesian", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_a_streamed_move_of_the_simulated_arm_plays_back_within_5_mm(tmp_path, seed, cartesian):
    assert playback_error(tmp_path, seed, cartesian) < 0.005


def test_an_array_whose_joints_are_in_another_order_than_the_settings_say_is_refused(tmp_path):
    states = every(100, 0.9, 2.01, "/joint_states", lambda time: joints(time, elbow=-0.5 * time, pan=0.3 * time))
    bag = write_bag(tmp_path / "bag", states + every(10, 1, 2, "/arm", lambda time: array(0.31 * time, -0.52 * time)))

    def options(*order):
        action = ARRAY | {"topic": "arm", "joints": order, "low": -2, "high": 2, "stop": "hold"}
        return robot(observations=[STATE | {"joints": ["elbow", "pan"]}], action=action)

    with pytest.raises(SettingsError, match=r"follow the joints \['pan', 'elbow'\]"):
        imported(bag, **options("elbow", "pan"))
    assert imported(bag, **options("pan", "elbow"))[0]["action"][0] == pytest.approx([0.31, -0.52])
