"""Before anything moves, the nodes that take the commands are asked what they will make of them."""

import contextlib

import numpy as np
import pytest
import rclpy
from geometry_msgs.msg import TwistStamped
from rclpy.parameter_service import ParameterService
from std_msgs.msg import Float64MultiArray
from std_srvs.srv import Trigger

from ros_offpolicy import SettingsError
from ros_offpolicy.ros.spinner import Spinner

from support.common_arm import ACTION, COMMON, NAMES, RosArm
from support.deploying import TOPICS
from support.offline import STEPS
from support.processes import wait_until
from support.ros_robot import DRIVE

AT = [0.6, -0.6, 0.9]
RELATIVE = STEPS | {"topic": ACTION["topic"], "limits": {"low": -2, "high": 2}}


@pytest.fixture
def controller(robot):
    """Makes a node with parameters, which subscribes as a controller does."""
    with contextlib.ExitStack() as cleanup:

        def make(name="position_controller", topic="~/commands", kind=Float64MultiArray, served=True, **parameters):
            node = rclpy.create_node(name, namespace=robot.namespace, start_parameter_services=served)
            node.declare_parameters("", list(parameters.items()))
            node.create_subscription(kind, topic, lambda message: None, 1)
            cleanup.callback(Spinner(node, lambda: None).close)
            return node

        yield make


@pytest.mark.parametrize(("action", "stay"), [(ACTION, AT), (RELATIVE, [0, 0, 0])])
def test_the_controllers_own_order_is_used_for_commands_and_for_the_stop(robot, controller, action, stay):
    order = ["lift", "gripper", "pan"]
    controller(joints=order)
    arm = RosArm(robot, *AT, order=order)
    env = arm.env(action=action)
    env.reset()
    env.step(np.float32(stay))
    env.close()
    assert arm.commands(2) == pytest.approx(np.array([AT] * 2))


def stay(env):
    env.act(np.float32(AT))


def test_a_reset_function_moves_nothing_before_the_controller_is_asked(robot, controller):
    order = ["lift", "gripper", "pan"]
    controller(joints=order)
    arm = RosArm(robot, *AT, order=order)
    arm.env(reset={"function": f"{__name__}:stay"}).reset()
    assert arm.commands()[0] == pytest.approx(AT)


def test_a_controller_whose_parameters_are_discovered_late_is_waited_for(robot, controller):
    order = ["lift", "gripper", "pan"]
    node = controller(served=False, joints=order)
    arm = RosArm(robot, *AT, order=order)
    env = arm.env()
    reset = robot.in_background(env.reset)
    wait_until(lambda: node.count_clients(f"{node.get_fully_qualified_name()}/get_parameters"))
    ParameterService(node)
    reset()
    env.step(np.float32(AT))
    assert arm.commands()[0] == pytest.approx(AT)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"joints": ["pan", "lift", "elbow"]}, "takes the joints .*elbow"),
        ({"joints": NAMES, "interface_name": "velocity"}, "takes each joint's velocity"),
    ],
)
def test_a_controller_that_would_mean_something_else_gets_no_command(robot, controller, parameters, message):
    controller(**parameters)
    arm = RosArm(robot, *AT)
    with pytest.raises(SettingsError, match=message):
        arm.env().reset()
    assert not arm.heard


@pytest.mark.parametrize("teleop", [None, {"topic": ACTION["topic"]}])
def test_a_leader_that_commands_the_controller_itself_is_named_at_the_start(robot, teleop):
    arm = RosArm(robot, *AT)
    robot.publish(ACTION["topic"], Float64MultiArray, lambda: Float64MultiArray(data=AT), qos=1)
    with pytest.raises(SettingsError, match=f"{robot.namespace}/robot.* the limits and the stop"):
        arm.env(teleop=teleop).reset()


def test_an_inactive_controller_is_named_and_waited_for(robot, controller):
    services = pytest.importorskip("controller_manager_msgs.srv")
    state = pytest.importorskip("controller_manager_msgs.msg").ControllerState(name="position_controller")
    state.state = "inactive"
    controller(joints=NAMES).create_service(
        services.ListControllers,
        "controller_manager/list_controllers",
        lambda request, response: services.ListControllers.Response(controller=[state]),
    )
    env = RosArm(robot, *AT).env()
    reset = robot.in_background(env.reset)
    wait_until(lambda: "position_controller to be activated; it is inactive" in env.unwrapped._safety.waiting_for)
    state.state = "active"
    reset()


def test_servo_is_started_and_its_unit_is_named(robot, controller):
    started = []
    servo = controller("servo_node", "~/delta_twist_cmds", TwistStamped, **{"moveit_servo.command_in_type": "unitless"})
    servo.create_service(Trigger, "~/start_servo", lambda request, response: started.append(1) or response)
    env = robot.env(action=DRIVE | {"topic": "servo_node/delta_twist_cmds", "type": "geometry_msgs/msg/TwistStamped"})
    env.reset()
    env.reset()
    assert started == [1] and "as shares of its `scale`" in env.unwrapped._safety.warnings()[0]


@pytest.mark.processes
def test_check_prints_the_table_and_what_the_controller_says(robot, controller, fleet):
    controller(joints=["pan", "lift", "elbow"])
    RosArm(robot, *AT)
    output = fleet.do("check", status=2, env=TOPICS, env_kwargs=robot.options(**COMMON), policy="learner")
    rows = [" ".join(line.split()) for line in output.splitlines()]
    assert "pan position -1.8 1.8 1.8/s (the default) hold" in rows
    assert "gripper gripper 0 1.8 0.9/s (the default) last" in rows
    assert "list the same joints" in output.partition("What to change")[2]
