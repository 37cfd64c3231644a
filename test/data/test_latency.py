"""The estimate of how late a robot answers."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from benchmarks.tasks import Late
from ros_offpolicy import write_transitions
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.data.latency import Latency, advice, describe
from ros_offpolicy.envs.arm_world import ArmWorld
from ros_offpolicy.envs.base_world import BaseWorld
from ros_offpolicy.learner.run.status import Watch
from ros_offpolicy.robot.agents import OneAgent

from support.data import random_transitions
from support.network import Network, joined


def estimate(begin, late, smooth, count=600):
    """`begin` starts an episode, and gives the observation, the command for an action, and a step."""
    random, rows = np.random.default_rng(late), []
    while len(rows) < count:
        (observe, command, step, size), number = begin(), len(rows)
        action, waiting = np.zeros(size), [command(np.zeros(size))] * late
        for place in range(30):
            action = np.clip(smooth * action + random.normal(0, 0.6 * (1 - smooth**2) ** 0.5, size), -1, 1)
            before, (due, *waiting) = observe(), [*waiting, command(action)]
            step(due)
            rows.append((number, place, before, action, observe()))
    spaces = Spaces.of(Box(-np.inf, np.inf, np.shape(before)), Box(-1, 1, action.shape))
    records = np.zeros(len(rows), t.record_type(spaces))
    columns = records["episode"], records["step"], records["observation"]["observation"], records["action"]
    for column, values in zip(
        (*columns, records["next_observation"]["observation"]), zip(*rows, strict=True), strict=True
    ):
        column[:] = values
    (latency := Latency(spaces)).add(1, t.Transitions(records, {}))
    return latency.ticks()


def arm():
    world = ArmWorld(0)

    def tool():
        return np.array(world.pose("tool")[:3])

    return tool, lambda action: tool() + 0.01 * action, lambda place: (world.move_tool(place), world.advance(0.1)), 3


def base():
    world = BaseWorld(0)

    def observe():
        return np.array([*world.velocity(), *np.minimum(world.scan()[::6], 3.5)])

    return observe, lambda action: action * [0.2, 1], lambda speeds: world.drive(*speeds, 0.1), 2


@pytest.mark.parametrize("late", [0, 1, 3])
@pytest.mark.parametrize("smooth", [0, 0.9])
@pytest.mark.parametrize("robot", [arm, base])
def test_on_the_simulated_robots_with_random_and_with_smooth_actions(robot, smooth, late):
    assert estimate(robot, late, smooth) == late


def test_actions_that_do_nothing_or_are_only_echoed_give_no_estimate():
    random = np.random.default_rng(1)

    def deaf():
        state = np.zeros(2)

        def step(action):
            state[:] = random.normal(), action[0]

        return state.copy, lambda action: action, step, 1

    assert estimate(deaf, 0, 0) is None


def test_status_and_stored_runs_name_the_setting_until_it_is_set(tmp_path):
    agents = OneAgent(Late(4))
    transitions, wanted = random_transitions(agents, 300), "a answers about 4 ticks late; set history: 4"
    for history in (0, 4):
        net = Network(tmp_path / str(history), history=history)
        link = joined(net, spaces=agents.spaces)
        for one in transitions.records():
            link.hand_over(one)
        net.run(1)
        status = Watch(net.learner).status("training")
        assert status.robots["a"].latency == 4 and (wanted in str(status.warnings)) == (not history)
        assert (wanted in describe(net.learner.journal)[0]) == (not history)


def test_relative_steps_are_pointed_to_max_lead():
    spaces = Spaces.of(Box(0, 1), Box(0, 1), {"actions": ["position.x+tool"]})
    assert "max_lead" in advice("a", 1, spaces, 1) and not advice("a", 0, spaces, 0)


def test_a_few_transitions_say_nothing(tmp_path):
    arrays = dict.fromkeys(("observation", "next_observation", "action"), np.linspace(0, 1, 20)[:, None])
    write_transitions(
        tmp_path,
        arrays | dict.fromkeys(("reward", "terminated", "truncated"), np.zeros(20)),
        {"env": "support.tasks:Copy"},
    )
    with Journal.of_run(tmp_path) as journal:
        assert describe(journal) == []
