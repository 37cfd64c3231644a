import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from ros_offpolicy import Policy, VariableHorizon
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.learner.exploring import exploration
from ros_offpolicy.robot.deployment import Deployment, lift_time_limits
from ros_offpolicy.robot.evaluation import evaluate
from ros_offpolicy.robot.exploration import Explorer
from ros_offpolicy.robot.safety import Interrupted, Safety, limit

from support.data import SPACES, agents_for, constant_policy, policy_file, random_transitions, settings, training_for
from support.tasks import Ladder

ZERO = {"observation": np.zeros((1, 1), np.float32)}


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


def test_wrappers_and_stacked_frames():
    wrappers = [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 2}}]
    chosen = settings(env="support.tasks:Ladder", hyperparameters={"env_wrapper": wrappers, "frame_stack": 3})
    rows = random_transitions(agents_for(chosen), 2).rows
    assert (rows["next_observation"]["observation"][1].tolist(), rows["flags"][1]) == ([0, 1, 2], t.TRUNCATED)


@pytest.mark.parametrize("env", ["Pendulom-v1", "no_such_module:Env", "support.tasks:Nothing", "os:getpid"])
def test_an_environment_that_cannot_be_made(env):
    with pytest.raises(SettingsError, match=f"cannot make the environment '{env}'"):
        agents_for(settings(env=env))


def actions(policy, how, seed=0, count=2000, observation=ZERO):
    explorer = Explorer(policy.spaces, 1, seed)
    return np.ravel([explorer.act(policy, observation, how) for _ in range(count)])


def test_warm_up_and_action_noise():
    policy = Policy(constant_policy(SPACES, [0.25]))
    assert set(actions(policy, Exploration())) == {0.25}
    assert actions(policy, Exploration(warm_up=True)).std() == pytest.approx(3**-0.5, abs=0.02)
    normal = actions(policy, Exploration(noise_type="normal", noise_std=0.1))
    assert (normal.mean(), normal.std()) == pytest.approx((0.25, 0.1), abs=0.01)
    drifting = actions(policy, Exploration(noise_type="ornstein-uhlenbeck", noise_std=0.1))
    assert np.diff(drifting).std() == pytest.approx(0.01, rel=0.1)


def test_sac_samples_as_sb3_does():
    training = training_for(settings(), 10)
    ours = actions(Policy(policy_file(training)), Exploration())
    theirs = training.model.predict(np.zeros((2000, 1), np.float32))[0]
    assert (ours.mean(), ours.std()) == pytest.approx((theirs.mean(), theirs.std()), abs=0.05)


def test_gsde_noise_is_new_every_four_steps_and_differs_between_robots():
    chosen = settings(hyperparameters={"use_sde": True, "sde_sample_freq": 4})
    policy, how = Policy(policy_file(training_for(chosen, 10))), exploration(chosen, 1000, 0, False)
    one, other = (actions(policy, how, seed, 12).reshape(3, 4) for seed in (1, 2))
    assert (one == one[:, :1]).all()
    assert len({*one[:, 0], *other[:, 0]}) == 6


def test_epsilon_falls_with_the_fleets_transitions_and_spreads_as_in_ape_x():
    plain = settings(algorithm="dqn", total_transitions=1000)
    assert [exploration(plain, n, 0, False).epsilon for n in (0, 50, 999)] == pytest.approx([1, 0.525, 0.05])
    assert (exploration(plain, 0, 0, True).epsilon, exploration(plain, 0, 0, True).warm_up) == (
        pytest.approx(0.05),
        False,
    )
    given = {"exploration_initial_eps": 0.4, "exploration_final_eps": 0.4, "exploration_spread": 7}
    apex = settings(algorithm="dqn", hyperparameters=given)
    assert [exploration(apex, 0, rank, False).epsilon for rank in (0, 1)] == pytest.approx([0.4, 0.4**8])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (b"junk", "no usable policy"),
        (constant_policy(SPACES, [np.nan]), "nan"),
        (constant_policy(SPACES, [0, 0]), "action space"),
    ],
    ids=["junk", "nan", "shape"],
)
def test_a_bad_policy_file(model, message):
    with pytest.raises(SettingsError, match=message):
        Policy(model)


def test_evaluation_gives_each_agent_its_quota():
    agents = agents_for(settings(env="support.tasks:ladders", env_kwargs={"mode": "NextStep"}))
    result = evaluate(Policy(constant_policy(agents.spaces, [0.1])), agents, 10)
    assert (result["mean_return"], result["mean_ticks"], result["success_rate"]) == (2.5, 4.0, None)


def test_deployment_neither_resets_a_real_robot_nor_stops_at_a_time_limit():
    wrappers = [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 2}}]
    agents, safety = (
        agents_for(settings(env="support.tasks:Ladder", hyperparameters={"env_wrapper": wrappers})),
        Safety(),
    )
    lift_time_limits(agents.env)
    deployment = Deployment(safety)
    deployment.agents, deployment.policy = agents, Policy(constant_policy(agents.spaces, [0.1]))
    step = agents.step
    agents.step = lambda chosen: (deployment.steps == 19 and safety.close(), step(chosen))[1]
    deployment.run()
    assert (agents.env.unwrapped.resets, agents.env.unwrapped.state[0]) == (1, 20)


def test_limits():
    space = gymnasium.spaces.Box(-1, 1, (2,))
    assert limit([5, -0.5], space).tolist() == [1, -0.5]
    assert limit([1, -1], space, np.zeros(2), 0.25).tolist() == [0.25, -0.25]
    with pytest.raises(Interrupted, match="not finite"):
        limit([np.nan, 0], space)


def test_an_emergency_stop_is_latched_and_a_pressed_button_cannot_be_released():
    safety, halts = Safety(lambda: 0.0), []
    safety.halt = lambda: halts.append(1)
    safety.button("/own", True)
    safety.button("/fleet", False)
    safety.arm()
    with pytest.raises(ValueError, match="/own still says true"):
        safety.release()
    safety.button("/own", False)
    assert "release" in safety.obstacle()
    safety.release()
    assert (safety.obstacle(), halts) == ("", [1])


def test_acting_imports_no_torch():
    modules = "cli.nodes", "cli.launcher", "cli.evaluate", "ros.environment_node", "ros.policy_node", "ros.topic_env"
    code = f"import sys, {', '.join(f'ros_offpolicy.{name}' for name in modules)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "onnxruntime" in loaded
    assert not {"torch", "stable_baselines3"} & set(loaded)


def test_a_quoted_number_reaches_an_environment_that_expects_a_number():
    assert agents_for(settings(env="Pendulum-v1", env_kwargs={"g": "9.5"})).env.unwrapped.g == 9.5
    assert agents_for(settings(env="gymnasium:make_vec", env_kwargs={"id": "Pendulum-v1", "num_envs": "3"})).count == 3
