"""From actions to commands within all limits, their stops, and back."""

import math

import numpy as np
import pytest
from builtin_interfaces.msg import Duration, Time
from geometry_msgs.msg import Twist, Vector3
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from ros_offpolicy.core.errors import Interrupted, SettingsError
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.bags.types import Types
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.act.writer import Writer

from support.offline import ABSOLUTE, ARRAY, GRIP, JOINTS, POSE, STEPS, TOOL, TRAJECTORY, Offline, pose

DOWN = Rotation.from_euler("x", math.pi)
DRIVE = {
    "topic": "cmd_vel",
    "type": "geometry_msgs/msg/Twist",
    "fields": ["linear.x", "angular.z"],
    "low": -1,
    "high": 1,
}
STATE = TRAJECTORY | {"type": "sensor_msgs/msg/JointState"}
HAND = ABSOLUTE | {"stop": "last"}
WORKSPACE = {"low": [-1] * 3 + [-0.3] * 3, "high": [1] * 3 + [0.3] * 3, "reference": DOWN.as_quat().tolist()}
YAW = POSE | {"fields": ["orientation.z"], "limits": {"low": -0.5, "high": 0.5}}
JOY = {"topic": "joy", "type": "sensor_msgs/msg/Joy"}


def test_steps_start_from_the_raw_position_and_each_entry_has_its_stop():
    arm = Offline(0.4375, 2.0, observations=[JOINTS | {"low": -1, "high": 1}, {"previous": "action"}])
    assert arm.task.observe(None)[0].tolist() == [0.4375, 1, 0, 0, 0.25]
    assert arm.step([1, 1, 0.5]) == arm.task.observe(arm.previous)[0][2:].tolist() == [0.0625, 0, 0.5]
    arm.step([1, -1, 0.25])
    arm.halt()
    assert arm.arrays() == [[0.5, 2], [0.5, 1.875], [0.4375, 2]]
    assert [message.data for message in arm.sent("grip")] == [0.5, 0.25, 0.25]


def test_max_lead():
    arm = Offline(0.25, 0, action=ARRAY | {"joints": ["a", "b"], "low": -1, "high": 1, "max_lead": [0.125, 0.5]})
    assert [arm.step([1, -0.25]) for _ in range(5)] == arm.arrays()
    assert arm.arrays()[0] == pytest.approx([0.35, -0.1]) and arm.arrays()[2:] == [[0.375, -0.25]] * 3


@pytest.mark.parametrize(("lead", "speed"), [(None, 0.5), (0.05, 1.0)])
def test_steps_with_max_lead_keep_their_speed_on_an_arm_that_is_a_tick_late(lead, speed):
    arm = Offline(0, 0, action=STEPS | {"max_lead": lead})
    for _ in range(21):
        arm.step([0.02, -0.02])
        arm.place(*[(0, 0), *arm.arrays()][-2])
    assert arm.arrays()[-2] == pytest.approx([0.4 * speed, -0.4 * speed], abs=1e-5)


def test_steps_never_lead_a_blocked_joint_by_more_and_start_from_the_measurement_after_a_stop():
    arm = Offline(0, 0, action=STEPS | {"max_lead": [0.25, 0.5]})
    assert [arm.step([0.125, 0.125])[0] for _ in range(4)] == [0.125, 0.125, 0, 0]
    assert arm.arrays()[-1] == [0.25, 0.5] and arm.step([-0.125, 0]) == [-0.125, 0]
    arm.place(-0.5, 0)  # pushed away
    assert arm.step([0.125, 0]) == [0, 0] and arm.arrays()[-1] == [-0.25, 0.5]
    arm.halt()
    arm.step([0.125, 0])
    assert arm.arrays()[-1] == [-0.375, 0]


def test_with_max_lead_a_sagging_arm_does_not_sink_and_a_leaders_target_is_met():
    arm, height = Offline(observations=[TOOL], action=POSE | {"limits": WORKSPACE, "max_lead": 0.05}), 0.1
    for _ in range(10):
        arm.hear("tool", pose(DOWN, 0, 0, height))
        arm.step([0] * 6)
        height = arm[-1][1].pose.position.z - 0.005
    assert height == pytest.approx(0.095)
    target = arm.actuator.entries[0].command(pose(DOWN, 0, 0, 0.11), 0)
    arm.step(arm.actuator.invert([target]), by_person=True)
    assert arm[-1][1].pose.position.z == pytest.approx(0.11)
    assert arm.actuator.labels != Offline(observations=[TOOL], action=POSE | {"limits": WORKSPACE}).actuator.labels


def test_residual_control():
    planned = {"topic": "planned", "type": DRIVE["type"], "field": "linear.x"}
    residual = {"fields": ["linear.x"], "low": -0.125, "high": 0.125, "limits": {"low": 0, "high": 1}}
    base = Offline(observations=[planned], action=DRIVE | residual | {"relative_to": "planned"})
    base.hear("planned", Twist(linear=Vector3(x=0.25)))
    base.step([1])
    base.halt()
    assert [message.linear.x for message in base.sent("cmd_vel")] == [0.375, 0]


@pytest.mark.parametrize("action", [TRAJECTORY, TRAJECTORY | {"stop": [1.0, 1.0]}, STATE | {"stop": [1.0, 1.0]}])
def test_the_first_command_is_one_change_from_the_measured_joints(action):
    arm = Offline(1.2, 1.2, action=action | {"low": 1.0, "high": 1.5}, max_action_change=0.05)
    assert arm.step([1.0, 1.5]) == pytest.approx([1.15, 1.25])


def test_a_grippers_first_command_starts_from_its_joint_and_later_ones_from_the_last():
    arm = Offline(0.5, 0, action=[GRIP | {"joints": ["a"], "stop": "last"}], max_action_change=0.125)
    assert arm.step([0]) == [0.375]
    arm.halt()
    assert arm.step([0]) == [0.25]


def test_one_observed_joint_in_a_list_says_whether_it_is_a_gripper():
    finger = TRAJECTORY | {"topic": "grip", "joints": ["b"]}
    with pytest.raises(SettingsError, match="`stop: last` if it is a gripper"):
        Offline(action=[STEPS, finger])
    robot = Offline(0, 0.25, action=[STEPS, finger | {"stop": "last"}])
    robot.step([0, 0, 0])
    robot.halt()
    assert robot.arrays("grip") == [[0], [0]]


def test_a_joint_outside_its_bounds_is_not_yanked_inside():
    arm = Offline(2.04, 3.0, action=TRAJECTORY, max_action_change=0.05)
    with pytest.raises(Interrupted, match="the joint 'b' resting at 3"):
        arm.step([0, 0])
    assert not arm


@pytest.mark.parametrize(
    "action",
    [
        TRAJECTORY,
        STATE,
        STATE | {"fields": ["position.0", "position.1"]},
        ABSOLUTE | {"low": 1.0, "high": 1.5},
        ABSOLUTE | {"max_lead": 0.1},
        ABSOLUTE | {"topic": "forward_position_controller/commands"},
        STEPS,
        {"topic": "goal", "type": "geometry_msgs/msg/PoseStamped", "fields": ["pose.position.z"], "low": 0, "high": 1},
        {"topic": "goal", "type": "geometry_msgs/msg/Point", "fields": ["z"], "low": 0, "high": 1},
    ],
)
def test_positions_never_stop_with_zero(action):
    with pytest.raises(SettingsError, match=r"would send it to the position 0 at once.*use `hold`"):
        Offline(action=action | {"stop": "zero"})


@pytest.mark.parametrize(
    "action",
    [
        ABSOLUTE | {"stop": "zero"},
        ABSOLUTE | {"topic": "velocity_controller/commands", "low": 1, "stop": "zero"},
        STATE | {"fields": ["velocity"], "low": 1},
        STATE | {"fields": ["effort"], "stop": "zero"},
    ],
)
def test_velocities_and_stated_efforts_do(action):
    arm = Offline(1, 1, action=action)
    arm.step([1.5, 1.5])
    arm.halt()
    assert arm.actuator.entries[0].writer.read(arm[-1][1]).tolist() == [0, 0]


def test_rotations_compose_and_their_limits_never_flip():
    arm, now, random = Offline(observations=[TOOL], action=POSE | {"limits": WORKSPACE}), DOWN, np.random.default_rng(0)
    offsets = []
    for i in range(500):
        arm.hear("tool", pose(Rotation.from_quat(now.as_quat() * (-1) ** i)))
        assert arm.task.observe(None)[0][3] > 0.9
        executed = np.array(arm.step([0, 0, 0, *random.normal(0.05 * (-1) ** (i // 100), 0.1, 3)]))
        turned = Rotation.from_quat(arm.actuator.entries[0].steps.pose(arm[-1][1])[3:])
        assert (turned * now.inv()).as_rotvec() == pytest.approx(executed[3:], abs=1e-7)
        assert abs(executed).max() <= 0.125
        now = turned
        offsets.append((now * DOWN.inv()).as_rotvec())
    assert np.min(offsets, 0) == pytest.approx([-0.3] * 3, abs=1e-4)
    assert np.max(offsets, 0) == pytest.approx([0.3] * 3, abs=1e-4)


def test_the_limits_of_a_rotation_hold_over_several_starts():
    with pytest.raises(SettingsError, match=r"needs `limits.reference`.*check"):
        Offline(observations=[TOOL], action=YAW)
    measured = pose(Rotation.identity())
    for _ in range(3):
        arm = Offline(observations=[TOOL], action=YAW | {"limits": YAW["limits"] | {"reference": [0, 0, 0, 1]}})
        for _ in range(6):
            arm.hear("tool", measured)
            arm.step([1])
            measured = arm[-1][1]
        assert fields.yaw(measured.pose.orientation) == pytest.approx(0.5)


def test_held_axes_move_to_their_constants_a_step_at_a_time():
    constants = {"pose.position.z": 0.25, "pose.orientation.yaw": 1.0}
    flat = {"fields": ["position.x", "position.y"], "constants": constants, "limits": {"low": 0, "high": 0.5}}
    arm = Offline(observations=[TOOL | {"field": "pose.position"}], action=POSE | flat)
    measured = pose(Rotation.identity(), 0.25, 0.5, 0.75)
    for _ in range(21):
        arm.hear("tool", measured)
        arm.step([1, 1])
        measured = arm[-1][1]
    assert [message.pose.position.z for message in arm.sent("target")[:5]] == [0.625, 0.5, 0.375, 0.25, 0.25]
    yaws = [fields.yaw(message.pose.orientation) for message in arm.sent("target")]
    assert yaws == pytest.approx([*np.arange(1, 21) * 0.05, 1])
    arm.halt()
    assert arm[-1][1] == measured and (measured.header.frame_id, measured.pose.position.x) == ("base", 0.5)


@pytest.mark.parametrize("axes", [["position.x"], ["position.x", "orientation.z"]])
def test_an_arm_that_sags_does_not_sink_until_a_person_moves_it(axes):
    limits = {"low": -1, "high": 1, "reference": [0, 0, 0, 1]}
    arm = Offline(observations=[TOOL], action=POSE | {"fields": axes, "limits": limits})
    height, tilt = 0.5, Rotation.identity()
    for i in range(30):
        arm.hear("tool", pose(Rotation.from_euler("x", 0.01) * tilt, 0, 0, height - 0.01))
        arm.step([0] * len(axes))
        sent = arm.actuator.entries[0].steps.pose(arm[-1][1])
        height, tilt = sent[2], Rotation.from_quat(sent[3:])
        if i % 10 == 9:
            arm.halt()
    assert (height, tilt.magnitude()) == pytest.approx((0.49, 0.01))
    arm.hear("tool", pose(DOWN * DOWN, 0, 0, 0.9))
    arm.step([0] * len(axes))
    assert arm[-1][1].pose.position.z == 0.9


def test_a_pose_in_another_frame_or_with_nan_is_not_sent():
    action = POSE | {"limits": {"low": 0, "high": 1}, "constants": {"header.frame_id": "world"}}
    arm, measured = Offline(observations=[TOOL | {"field": "pose.position"}], action=action), pose(DOWN)
    arm.hear("tool", measured)
    with pytest.raises(SettingsError, match=r"in the frame 'world', but 'tool' is measured in 'base'"):
        arm.step([0, 0, 0])
    measured.pose.orientation.w = math.nan
    with pytest.raises(Interrupted, match="not finite"):
        arm.step([0, 0, 0])
    assert not arm


KINDS = {
    "twist": DRIVE,
    "stamped twist": DRIVE | {"type": "geometry_msgs/msg/TwistStamped"},
    "array": ABSOLUTE,
    "trajectory": TRAJECTORY,
    "trajectory of velocities": TRAJECTORY | {"fields": ["velocities"], "without_positions": True},
    "joint state": STATE,
    "joint velocities": STATE | {"fields": ["velocity"]},
    "absolute pose": POSE | {"relative_to": None, "fields": ["pose.position.x", "pose.orientation.yaw"]},
    "joint steps": STEPS,
    "trajectory steps": STEPS | {"type": TRAJECTORY["type"]},
    "cartesian steps": POSE | {"low": [-0.1] * 3, "limits": {"low": -0.3, "high": 0.3}},
    "steps and turns": POSE | {"limits": WORKSPACE},
    "yaw": YAW | {"limits": YAW["limits"] | {"reference": WORKSPACE["reference"]}},
    "list": [STEPS, DRIVE, GRIP],
}


@pytest.mark.parametrize("change", [None, 0.05])
@pytest.mark.parametrize("kind", KINDS)
def test_inverting_a_plan_gives_its_action(kind, change):
    change = None if kind == "absolute pose" else change
    unslowed = KINDS[kind] if kind == "list" else KINDS[kind] | {"rate_limit": False}
    arm = Offline(observations=[JOINTS, TOOL], action=unslowed, max_action_change=change)
    random, space, previous, whole = np.random.default_rng(0), arm.actuator.space, None, 0
    for tick in range(50):
        arm.place(*random.uniform(-0.45, 0.45, 2))
        arm.hear(
            "tool", pose(Rotation.from_rotvec(random.uniform(-0.25, 0.25, 3)) * DOWN, *random.uniform(-0.25, 0.25, 3))
        )
        action = random.uniform(space.low, space.high).astype(np.float32)
        commands, previous = arm.actuator.plan(action, previous)
        heard = [command.entry.command(command.message, tick / 10) for command in commands]
        assert arm.actuator.invert(heard, (tick + 1) / 10) == pytest.approx(previous, abs=1e-6)
        whole += np.allclose(previous, action, atol=1e-6)
    assert change or whole > 25, "most actions pass no limit"


def trajectory(*points, stamp=0, **more):
    message = JointTrajectory(joint_names=["b", "a"])
    message.header.stamp = Time(sec=stamp)
    for seconds, a in points:
        due = Duration(sec=int(seconds), nanosec=round(seconds % 1 * 1e9))
        message.points.append(JointTrajectoryPoint(positions=[0.0, a], time_from_start=due, **more))
    return message


@pytest.mark.parametrize(
    ("message", "step"),
    [
        (trajectory((0, 0.25), (0.05, 0.27), (0.1, 0.29), (0.15, 0.31)), 0.04),
        (trajectory((0, 0.25), (0.2, 0.33)), 0.04),
        (trajectory((2, 1.05)), 0.04),
        (trajectory((0.11, 0.29)), 0.04),
        (trajectory((0.4, 0.506), velocities=[0.0, 0.0]), 0.04),
        (trajectory((0, -0.15), (1, 0.25), (2, 0.65), stamp=99), 0.04),
    ],
    ids=["several points", "between two", "far off", "due about then", "a spline", "begun a second ago"],
)
def test_a_trajectory_counts_where_it_is_at_the_ticks_end(message, step):
    arm = Offline(0.25, 0, action=STEPS | {"type": TRAJECTORY["type"]})
    command = arm.actuator.entries[0].command(message, 7.0, stamp_now=100.0)
    assert arm.actuator.invert([command], 7.1) == pytest.approx([step, 0], abs=1e-6)


def test_a_joint_jog_names_its_joints_and_stops_with_zero():
    jog = "string[] joint_names\nfloat64[] displacements\nfloat64[] velocities\nfloat64 duration"
    action = TRAJECTORY | {"type": "control_msgs/msg/JointJog"}
    with fields.taking_types(Types({action["type"]: jog})):
        for given in ({}, {"fields": ["velocities.0", "velocities.1"], "stop": "zero"}):
            arm = Offline(0, 0, action=action | given)
            arm.step([1, -1])
            arm.halt()
            assert [(m.joint_names, list(m.velocities)) for _, m in arm] == [
                (["a", "b"], [1, -1]),
                (["a", "b"], [0, 0]),
            ]
        with pytest.raises(SettingsError, match="list them in `joints`"):
            Offline(action=action | {"joints": None, "fields": ["velocities"], "stop": "zero"})


def test_a_parallel_grippers_goal_holds_arrays():
    """Its goal has one field, a JointState called `command`."""

    class Goal:
        get_fields_and_field_types = staticmethod(lambda: {"command": "sensor_msgs/JointState"})

        def __init__(self):
            self.command = JointState()

    given = {"fields": ["command.position"], "joints": ["finger"], "constants": {"command.effort": [20]}}
    spec = ActionSpec(server="gripper", type="control_msgs/action/ParallelGripperCommand", low=0, high=1, **given)
    goal = Writer(spec, 0.1, Goal).write(np.float32([0.25]))
    assert goal.command == JointState(name=["finger"], position=[0.25], effort=[20.0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action": [GRIP, STEPS | {"relative_to": "arms"}]}, r"action.1 \(arm\): no observation.*did you mean 'arm'"),
        ({"action": STEPS | {"low": [-1] * 3}}, r"action \(arm\): it has 3 numbers, but the observation 'arm' has 2"),
        ({"action": STEPS | {"joints": ["b", "a"]}}, "but those of 'arm' are"),
        ({"action": [STEPS | {"limits": None}]}, r"action.0: arm needs both `relative_to` and the command's `limits`"),
        ({"action": STEPS | {"low": 0.1}}, "0 must lie between"),
        ({"action": [GRIP, GRIP]}, "the same topic"),
        ({"action": GRIP | {"max_lead": 0.1}}, "whose `joints` are observed"),
        ({"action": POSE | {"relative_to": "arm", "limits": {"low": 0, "high": 1}}}, "a transform or a Pose"),
        ({"action": ABSOLUTE | {"grippers": ["c"]}}, "`grippers` names c"),
        ({"action": ABSOLUTE | {"grippers": ["a"], "stop": "zero"}}, "`grippers` is for positions"),
        (
            {"action": ARRAY | {"low": [-1, -1], "high": 1, "stop": "hold"}, "max_action_change": 0.1},
            "where the joints",
        ),
        ({"action": ABSOLUTE | {"stop": None}}, "`stop: zero` for velocities"),
        ({"action": STATE | {"fields": ["effort"]}}, "say how efforts stop"),
        ({"action": TRAJECTORY | {"fields": ["effort"], "without_positions": True}}, "say how efforts stop"),
        ({"action": ABSOLUTE | {"topic": "effort_controller/commands", "stop": None}}, "say how efforts stop"),
        ({"action": ABSOLUTE | {"topic": "forward_velocity_controller/commands"}}, "is for positions"),
        ({"action": DRIVE | {"stop": "hold"}}, "is for positions"),
        ({"action": DRIVE | {"low": [0, 0, 0]}}, "one number or 2"),
        ({"teleop": JOY | {"axes": [0], "timeout": None}}, "needs a `timeout`"),
        ({"observations": [{"transform": "tool"}]}, "needs a `frame`"),
        ({"observations": [TOOL | {"topic": "left/tool"}, TOOL | {"topic": "right/tool"}]}, "give each a `name`"),
        ({"observations": [JOINTS | {"feld": "x"}]}, "observations.0: unknown setting 'feld'"),
        ({"observations": [JOINTS, {"topic": "eye", "type": "sensor_msgs/Image", "size": [10**5] * 2}]}, "at most"),
        ({"sensor_timout": 1}, "did you mean 'sensor_timeout'"),
        ({"rate": 1e10}, "rate: .* 10000"),
    ],
)
def test_wrong_settings_name_their_entry(changes, message):
    with pytest.raises(SettingsError, match=message):
        Offline(**changes)


def test_a_policy_is_refused_where_its_numbers_mean_something_else():
    def spaces(action):
        task = Offline(action=action).task
        return Spaces.of(task.observation_space, task.action_space, task.interface)

    trained, absolute = spaces(STEPS), spaces(ABSOLUTE | {"low": -0.125, "high": 0.125})
    assert "actions is ['a+arm', 'b+arm'] for the policy" in trained.mismatch(absolute, "the policy", "it")
    assert trained.mismatch(spaces(STEPS | {"limits": {"low": -0.5, "high": 0.5}}), "", "") is None
