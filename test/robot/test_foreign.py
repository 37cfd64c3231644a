"""Environments and hyperparameters as people write them."""

import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from ros_offpolicy import Policy
from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.loading import parse_yaml, to_yaml, with_overrides
from ros_offpolicy.envs.reach import SparseReach, reach_reward
from ros_offpolicy.robot.make_env import make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.safety import Safety

from support.data import agents_for, policy_file, random_transitions, settings, small, training_for

SHOWS = "support.foreign:Shows"


def rows(env, steps=1, **options):
    return random_transitions(agents_for(settings(env=env, env_kwargs=options)), steps).rows


@pytest.mark.parametrize("env", ["support.foreign:Gym", "support.foreign:Gym-v0", "support.foreign:Gym-v1"])
def test_the_older_api(env, caplog):
    assert rows(env, 3)["flags"].tolist() == [0, t.TERMINATED, 0] and "foreign.py" in caplog.text
    assert rows(env, 2, timed_out=True)["flags"].tolist() == [0, t.TRUNCATED]
    with pytest.raises(SettingsError, match=r"step\(\) at .*foreign.py:\d+ must return"):
        rows(env, returns=3)


def test_the_global_generators_are_seeded_for_each_robot():
    def drawn(robot):
        chosen = settings(env="support.foreign:Gym", robots=2)
        agents = make_agents(chosen, robot, Placement(Safety(), "/"))
        agents.seed = chosen.robot_seed(robot)
        return np.array([agents.env.unwrapped.layout, *agents.observe()["observation"][0]])

    assert (drawn("robot_0") == drawn("robot_0")).all() and (drawn("robot_0") != drawn("robot_1")).all()


@pytest.mark.parametrize("value", [[0.25, 0.75], [300, 1], [-1.0, 2.0], [np.nan, 2.0]])
def test_values_that_a_space_of_bytes_would_spoil(value):
    with pytest.raises(SettingsError, match=r"uint8.*values from"):
        rows(SHOWS, space="bytes", value=value)


def test_bytes_given_as_floats(caplog):
    assert rows(SHOWS, space="bytes", value=[0.0, 255.0])["observation"].tolist()[0][0].tolist() == [0, 255]
    assert not caplog.text
    rows(SHOWS, 3, space="bytes", value=[0.5, 200.5])
    assert caplog.text.count("fractions are lost") == 1


def test_action_bounds_that_stand_for_none():
    with pytest.raises(SettingsError, match="limits of the real actuators"):
        rows("support.foreign:Unbounded")


@pytest.mark.parametrize(
    ("info", "flags"),
    [
        ({"success": 1.0}, t.JUDGED | t.SUCCESS),
        ({"succeed": np.False_}, t.JUDGED),
        ({"is_success": False, "success": True}, t.JUDGED),
        ({"success": np.ones(2)}, 0),
        (None, 0),
    ],
)
def test_the_names_of_success(info, flags):
    agents = agents_for(settings(env=SHOWS, env_kwargs={"space": "bytes"}))
    agents.env.unwrapped.info = info
    assert random_transitions(agents, 1).rows["flags"].tolist() == [flags]


@pytest.mark.parametrize("space", ["scalar", "multi", "tuple", "small", "nested"])
def test_any_space_trains_alone_and_in_a_vector(space):
    assert training_for(small("sac", env=SHOWS, env_kwargs={"space": space}), 20, updates=1).updates == 1
    agents = agents_for(settings(env="support.foreign:many_shows", env_kwargs={"space": space}))
    transitions = random_transitions(agents, 3)
    assert not transitions.faults(agents.spaces) and transitions.flagged(t.SUCCESS).all()


def test_a_policy_flattens_as_the_journal_does():
    chosen = small("sac", {"normalize": True}, env=SHOWS, env_kwargs={"space": "nested"})
    policy, agents = Policy(policy_file(training_for(chosen, 20))), agents_for(chosen)
    flat, nested = agents.observe(), agents.env.unwrapped.shown
    assert list(flat) == ["arm/grip", "arm/joint.angles", "pair/0", "pair/1", "keys"]
    assert flat["pair/0"][0].tolist() == nested["pair"][0].tolist() and flat["arm/grip"] == [[nested["arm"]["grip"]]]
    expected = policy.run(["action"], flat)[0][0]
    assert policy(nested) == expected == policy({key: values[0] for key, values in flat.items()})
    with pytest.raises(ValueError, match=r"'arm/grip'.*missing"):
        policy(nested | {"arm": {}})


def test_a_small_image_with_a_cnn_says_what_to_set():
    with pytest.raises(SettingsError, match=r"36x36.*MlpPolicy"):
        training_for(small("sac", {"policy": "CnnPolicy"}, env=SHOWS, env_kwargs={"space": "small"}), 2)


def test_placeholders_quoted_or_not():
    text = """
robots: {sim: {count: 2}, real: {env_kwargs: {id: {index}}}}
env_kwargs:
  port: {index+2000}
  topic: {robot}/scan
  more: ["{index}", host:{index+1}, {name: sim_{index}}, "{other} {index-1}"]
"""
    chosen = with_overrides(parse_yaml(to_yaml(with_overrides(parse_yaml(text.encode("utf-8-sig"), ""), {})), ""), {})
    assert chosen.env_kwargs_of("sim_1") == {
        "port": 2001,
        "topic": "sim_1/scan",
        "more": [1, "host:2", {"name": "sim_1"}, "{other} {index-1}"],
    }
    assert (chosen.env_kwargs_of("real")["id"], chosen.env_kwargs_of(None)["port"]) == (2, 2000)
    with pytest.raises(SettingsError, match="stranger has no number"):
        chosen.env_kwargs_of("stranger")
    assert list(with_overrides(parse_yaml("robots: {robot}", ""), {}).groups()) == ["robot"]


@pytest.mark.processes
def test_an_environment_with_its_own_node_and_arguments(fleet):
    own = {"env": "support.foreign:with_its_own_node", "env_kwargs": {"port": "{index+2000}", "name": "{robot}"}}
    output = fleet.do("check", robots={"a": {}, "b": {}}, **own, **{"hyperparameters.buffer_size": 100})
    assert "made a_2000" in output and "made b_2001" in output and "Nothing to change" in output
    assert "made robot_1_2001" in fleet.do("train", robots=2, total_transitions=120, **own)
    evaluate = [sys.executable, "-m", "ros_offpolicy", "evaluate", fleet.run_dir, "--episodes", "2"]
    assert json.loads(subprocess.check_output(evaluate))["episodes"] == 2
    deployed = fleet.start("deploy", policy=fleet.run_dir, autostart=True)
    deployed.wait_for("acting")
    deployed.signal_all(2)
    assert "stopped after" in deployed.finish()


EPISODIC = {"train_freq": [1, "episode"], "gradient_steps": 50}
LIMITED = [{"gymnasium.wrappers.time_limit.TimeLimit": {"max_episode_steps": 200}}]


@pytest.mark.parametrize(
    ("block", "beside", "robots", "ratio", "note"),
    [
        ({"n_envs": 2, "train_freq": 8, "gradient_steps": 10}, {}, 2, 0.625, "n_envs: 2 became robots: 2"),
        ({"n_envs": 2}, {"robots": 3}, 3, 1, "`robots` decides"),
        (EPISODIC | {"env_wrapper": LIMITED}, {}, 1, 0.25, "of up to 200 steps"),
        (EPISODIC, {}, 1, 1, "length is not set"),
        (EPISODIC, {"updates_per_transition": 2}, 1, 2, "the ratio is given"),
    ],
)
def test_the_zoos_keys_for_collection(block, beside, robots, ratio, note, caplog):
    chosen = make_plan("train", {"env": "Pendulum-v1", "hyperparameters": block, **beside}).settings
    again = with_overrides(parse_yaml(to_yaml(chosen), ""), {})
    assert (len(again.groups()), again.updates_per_transition, again.notes()) == (robots, ratio, [])
    assert note in caplog.text and agents_for(again)


class Goals(SparseReach):
    made = 0

    def __init__(self, **options):
        super().__init__()
        Goals.made += 1

    def compute_reward(self, achieved, desired, info):
        return 7 + reach_reward(achieved, desired, info)


gymnasium.register("Goals-v0", Goals, max_episode_steps=5)
HER = {"replay_buffer_class": "HerReplayBuffer"}


def test_hindsight_takes_a_registered_simulators_reward():
    assert training_for(small("sac", HER, env="Goals-v0"), 20).batches.sample(200).rewards.max() == 7


@pytest.mark.parametrize(
    "given",
    [
        {"env": "Goals-v0", "real_time": True},
        {"env": "Goals-v0", "robots": {"sim": {}, "arm": {"real_time": True}}},
        {"env": "Goals-v0", "env_kwargs": {"port": "{index}"}},
        {"env": "ros_offpolicy.envs.reach:SparseReach"},
    ],
)
def test_the_learner_opens_nothing_that_may_be_hardware(given):
    made = Goals.made
    with pytest.raises(SettingsError, match="reward_function"):
        training_for(small("sac", HER, **given), 2)
    assert Goals.made == made
