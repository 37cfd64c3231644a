"""Whom a command reaches where several people's robots share a namespace, and when a host counts as alone."""

from types import SimpleNamespace

import pytest
from std_srvs.srv import Trigger

from ros_offpolicy.core.hosts import host_id
from ros_offpolicy.ros.control.addresses import discover, reachable
from ros_offpolicy.ros.distributions import is_served, start_ros, stays_on_this_host

from support.patience import wait_until

HERE, THERE, ELSEWHERE, OLD = host_id(), "aaaaaaaa", "bbbbbbbb", ""


def reached(robots, named=(), learner_on=None):
    paths = [
        f"/offpolicy/{name}{hidden}/{action}"
        for name, host in robots
        for hidden in ("", f"/_commander_{host}12345678", f"/_commander_{host}12345678/guard_1")
        for action in ("stop", "arm")
    ]
    node = SimpleNamespace(get_service_names_and_types=lambda: [(path, []) for path in paths], count_services=len)
    learner = learner_on and SimpleNamespace(host_id=learner_on, robots={"field": SimpleNamespace(connected=True)})
    found = reachable(discover(node, "offpolicy"), "arm", named, learner)
    return {name: to if isinstance(to, str) else [address.host for address in to] for name, to in found.items()}


@pytest.mark.parametrize("named", [(), ["policy"]])
def test_of_two_with_one_name_only_this_hosts_is_armed(named):
    assert reached([("policy", HERE), ("policy", THERE)], named) == {"policy": [HERE]}


def test_another_hosts_robot_must_be_named_or_belong_to_this_hosts_learner():
    robots = [("field", THERE)]
    assert "give its name" in reached(robots)["field"] and "give its name" in reached(robots, (), THERE)["field"]
    assert reached(robots, ["field"]) == reached(robots, (), HERE) == {"field": [THERE]}
    assert "several other hosts" in reached([*robots, ("field", ELSEWHERE)], ["field"])["field"]


def test_an_older_node_is_told_to_upgrade():
    assert "upgrade this node" in reached([("policy", OLD)], ["policy"])["policy"]


@pytest.mark.parametrize(
    ("variable", "value"),
    [("RMW_IMPLEMENTATION", "rmw_zenoh_cpp"), ("FASTDDS_DEFAULT_PROFILES_FILE", "peers.xml")],
)
def test_claims_are_announced_unless_the_middleware_is_known_to_stay_here(monkeypatch, variable, value):
    start_ros()
    assert stays_on_this_host()
    monkeypatch.setenv(variable, value)
    assert not stays_on_this_host()


@pytest.mark.parametrize("before_jazzy", [False, True])
def test_a_service_that_has_only_a_client_is_not_served(robot, before_jazzy):
    node = robot.node
    node.create_client(Trigger, "gone")
    asked = SimpleNamespace(get_publishers_info_by_topic=node.get_publishers_info_by_topic) if before_jazzy else node
    wait_until(lambda: is_served(asked, f"{robot.namespace}/reset"))
    wait_until(lambda: f"{robot.namespace}/gone" in dict(node.get_service_names_and_types()))
    assert not is_served(asked, f"{robot.namespace}/gone")
