"""Chunks of actions are played in turn, and what a stop, a takeover or an episode's end made stale is dropped."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from benchmarks.tasks import constant_policy
from ros_offpolicy import Policy
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.safety import Safety

from support.data import SPACES, agents_for, settings


def counting(spaces=SPACES, start=0.0, noisy=0.0):
    """Its chunk is 0.1, 0.2 and 0.3 above `start`, as docs/formats.md describes it."""
    model = onnx.ModelProto.FromString(constant_policy(spaces, [start + 0.1]))
    graph, floats = model.graph, onnx.TensorProto.FLOAT
    values = {"steps": np.float32([[[0], [0.1], [0.2]]]), "actor.noise": np.zeros(1, "f"), "noisy": np.float32(noisy)}
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in values.items())
    graph.node.append(helper.make_node("Mul", ["noisy", "actor.noise"], ["drawn"]))
    graph.node.append(helper.make_node("Sum", ["action", "steps", "drawn"], ["actions"]))
    graph.input.append(helper.make_tensor_value_info("actor.noise", floats, [1]))
    graph.output.append(helper.make_tensor_value_info("actions", floats, [1, 3, 1]))
    return Policy(model.SerializeToString())


class Robot:
    def __init__(self, env="support.tasks:Copy", seed=0, **values):
        self.agents, self.safety = agents_for(settings(env=env, **values)), Safety()
        self.actor, self.policy = Actor(self.agents, self.safety, seed), counting(self.agents.spaces)

    def play(self, steps, how=None, **info):
        env, step = self.agents.env, self.agents.env.step
        env.step = (lambda action: (*step(action)[:4], info)) if info else step
        played = [round(float(self.actor.act(self.policy, how)[0].action[0]), 3) for _ in range(steps)]
        env.step = step
        return played


@pytest.mark.parametrize("how", [None, Exploration()])
def test_a_chunk_is_played_to_its_end_but_not_past_the_episodes(how):
    assert Robot().play(12, how) == [0.1, 0.2, 0.3] * 3 + [0.1, 0.1, 0.2]


@pytest.mark.parametrize("info", [{"override": True}, {"interrupted": "a silent sensor"}])
def test_a_takeover_or_an_interruption_drops_the_rest(info):
    robot = Robot()
    assert robot.play(1) + robot.play(2, **info) + robot.play(2) == [0.1, 0.2, 0.1, 0.1, 0.2]


def test_nothing_that_was_planned_before_a_stop_is_played_after_it():
    robot = Robot()
    robot.play(1)
    robot.safety.stop("a test")
    robot.safety.release()
    assert robot.play(2) == [0.1, 0.2]


@pytest.mark.parametrize(("how", "played"), [(None, [0.6, 0.7, 0.8]), (Exploration(), [0.2, 0.3, 0.6])])
def test_a_new_policy_acts_at_once_in_deployment_and_at_the_chunks_end_in_training(how, played):
    robot = Robot()
    robot.play(1, how)
    robot.policy = counting(start=0.5)
    assert robot.play(3, how) == played


def test_each_agent_of_a_vector_has_its_own_chunk():
    robot = Robot("support.tasks:ladders", env_kwargs={"mode": "NextStep"})
    played = {0: [], 1: []}
    for step in (step for _ in range(7) for step in robot.actor.act(robot.policy)):
        played[step.agent].append(round(float(step.action[0]), 3))
    assert played == {0: [0.1, 0.2, 0.1, 0.2, 0.1], 1: [0.1, 0.2, 0.3, 0.1, 0.2, 0.3]}


def test_a_seed_repeats_an_episode_and_python_plays_it_as_a_robot_does():
    def on_a_robot(seed):
        robot = Robot(seed=seed)
        robot.policy = counting(noisy=0.1)
        return robot.play(6)

    (policy := counting(noisy=0.1)).reset(7)
    assert on_a_robot(7) == [round(float(policy([0.0])[0]), 3) for _ in range(6)] != on_a_robot(8)


def test_a_program_that_never_says_where_episodes_begin_gets_no_stale_action():
    policy = counting()
    assert [policy([0.0])[0] for _ in range(3)] == pytest.approx([0.1] * 3)


def test_a_chunk_for_the_observation_from_before_a_real_robots_stop_ends_after_one_step():
    robot = Robot()
    robot.actor = Actor(robot.agents, robot.safety, real_time=True)
    robot.play(1)
    robot.safety.stop("a test")
    robot.safety.release()
    assert robot.play(3) == [0.1, 0.1, 0.2]
