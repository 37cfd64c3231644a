"""Making environments, and what is recorded of their steps."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from ros_offpolicy import VariableHorizon
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import Failure, SettingsError

from support.data import agents_for, random_transitions, settings
from support.tasks import Ladder


def ladder(steps, **options):
    return random_transitions(agents_for(settings(env="support.tasks:Ladder", env_kwargs=options)), steps)


def pairs(rows):
    return list(
        zip(rows["observation"]["observation"][:, 0], rows["next_observation"]["observation"][:, 0], strict=True)
    )


def test_truncation_keeps_the_true_last_observation_though_the_array_is_reused():
    rows = ladder(8).rows
    assert pairs(rows) == [*((i, i + 1) for i in range(7)), (0, 1)]
    assert rows[["episode", "step", "flags", "episode_return"]][6:].tolist() == [
        (0, 6, t.TRUNCATED, 7.0),
        (1, 0, 0, 1.0),
    ]


def test_the_horizon_keys():
    transitions = ladder(1, info={"tick_rewards": [1, 1, 1], "executed_action": [0.1]})
    assert transitions.rows[["duration", "reward"]].tolist() == [(3, 3)]
    assert transitions.rows["action"][0] == pytest.approx([0.1])
    assert ladder(1, info={"duration": 0.5}).rows["duration"] == [0.5]
    with pytest.raises(Failure, match=r"is 2, but .* holds 3"):
        ladder(1, info={"tick_rewards": [1, 1, 1], "duration": 2})


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_every_autoreset_mode_gives_the_same_streams(mode):
    rows = random_transitions(
        agents_for(settings(env="support.tasks:ladders", env_kwargs={"mode": mode.value})), 9
    ).rows
    first, second = (rows[rows["agent"] == agent][:6] for agent in (0, 1))
    assert pairs(first) == [(0, 1), (1, 2)] * 3
    assert pairs(second) == [(0, 1), (1, 2), (2, 3)] * 2
    assert (first["episode"].tolist(), set(first["duration"]), set(second["duration"])) == (
        [0, 0, 1, 1, 2, 2],
        {2.5},
        {1},
    )


def test_variable_horizon():
    def climb(observation, goal, tick):
        return [0.1] if observation[0] < goal else None

    env = VariableHorizon(Ladder(9), climb, gymnasium.spaces.Discrete(20), max_ticks=4, idle_action=[0])
    env.reset()
    steps = [env.step(goal) for goal in (3, 3, 19, 19)]
    assert [(step[1], step[3], step[4]["duration"]) for step in steps] == [
        (3, False, 3),
        (1, False, 1),
        (4, False, 4),
        (1, True, 1),
    ]
    assert steps[0][4]["tick_rewards"] == [1, 1, 1]


def test_wrappers_apply_but_a_record_holds_no_stack():
    wrappers = [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 2}}]
    chosen = settings(env="support.tasks:Ladder", hyperparameters={"env_wrapper": wrappers, "frame_stack": 3})
    rows = random_transitions(agents_for(chosen), 2).rows
    assert (rows["next_observation"]["observation"][1].tolist(), rows["flags"][1]) == ([2], t.TRUNCATED)


@pytest.mark.parametrize("env", ["Pendulom-v1", "no_such_module:Env", "support.tasks:Nothing", "os:getpid"])
def test_an_environment_that_cannot_be_made(env):
    with pytest.raises(SettingsError, match=f"cannot make the environment '{env}'"):
        agents_for(settings(env=env))


def test_a_quoted_number_reaches_an_environment_that_expects_a_number():
    assert agents_for(settings(env="Pendulum-v1", env_kwargs={"g": "9.5"})).env.unwrapped.g == 9.5
    assert agents_for(settings(env="gymnasium:make_vec", env_kwargs={"id": "Pendulum-v1", "num_envs": "3"})).count == 3


@pytest.mark.parametrize(
    ("inner", "duration", "ticks"),
    [({"duration": 2}, 6, [1, 0] * 3), ({"tick_rewards": [2, 3]}, 6, [2, 3] * 3), ({"duration": 2.5}, 7.5, None)],
)
def test_variable_horizon_adds_up_inner_durations(inner, duration, ticks):
    env = VariableHorizon(Ladder(3, inner), lambda *_: [0.1], gymnasium.spaces.Discrete(1))
    env.reset()
    _, reward, _, _, info = env.step(0)
    assert (info["duration"], info.get("tick_rewards"), reward) == (duration, ticks, sum(ticks or [3]))


def test_an_error_in_the_users_code_shows_where():
    with pytest.raises(SettingsError, match=r"KeyError: 'port' \(in unbuildable at .*tasks\.py:\d+"):
        agents_for(settings(env="support.tasks:unbuildable"))


def test_any_class_takes_max_episode_steps():
    assert ladder(3, max_episode_steps=2).rows["flags"].tolist() == [0, t.TRUNCATED, 0]


def test_variable_horizon_keeps_tick_rewards_over_the_jitter_of_a_ros_environment():
    inner = Ladder(3, {"duration": 1.1})
    inner.offpolicy_interface = {"rate": 10}
    env = VariableHorizon(inner, lambda *_: [0.1], gymnasium.spaces.Discrete(1))
    env.reset()
    assert env.step(0)[4] == {"duration": 3, "tick_rewards": [1, 1, 1]}


@pytest.mark.parametrize(("terminated", "info"), [(0.02, {}), (False, {"is_success": 0.02}), (False, {"success": 0.5})])
def test_a_probability_is_neither_a_success_nor_an_end(terminated, info):
    agents = agents_for(settings(env="support.tasks:Ladder"))
    observation = agents.observe()["observation"][0]
    agents.env.step = lambda action: (observation, 0.0, terminated, False, info)
    with pytest.raises(SettingsError, match="only true, false, 0 or 1 counts"):
        agents.step(np.zeros((1, 1), np.float32))
