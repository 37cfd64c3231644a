"""Demonstrations are all that a run needs: which method it takes, what it imitates, and what it makes of them."""

import gymnasium
import numpy as np
import pytest
import torch

from ros_offpolicy import Policy, SettingsError, write_transitions
from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.loading import parse_yaml, to_yaml, with_overrides
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.learner.algorithms.features import Features
from ros_offpolicy.learner.run.replies import exploration
from ros_offpolicy.learner.run.status import Watch
from ros_offpolicy.learner.threads import configure_torch
from ros_offpolicy.learner.training import Training
from ros_offpolicy.robot.recorder import Recorder

from support.data import SPACES, agents_for, arrival, policy_file, record, settings, small, training_for, unpack, update
from support.network import Network, joined
from support.tasks import Fetch

FETCH = {"env": "support.tasks:Fetch"}
WON, LOST = t.TERMINATED | t.JUDGED | t.SUCCESS, t.TRUNCATED | t.JUDGED


def play(act, episodes, seed, wage=False):
    env, played = Fetch(wage), []
    for number in range(episodes):
        before, over, steps = env.reset(seed=seed + number)[0], False, []
        while not over:
            after, reward, success, truncated, _ = env.step(action := np.clip(act(before), -0.1, 0.1))
            steps.append((before, action, reward, after, success, truncated and not success, success))
            before, over = after, success or truncated
        played.append(steps)
    return played


def demonstrate(folder, wage=False):
    """Ten successes at a third of the arm's speed, and five failures that go the other way."""
    played = play(lambda seen: np.clip(0.5 * (seen["thing"] - seen["hand"]), -0.035, 0.035), 10, 0, wage)
    failed = play(lambda seen: np.array([0.05, -0.05]), 5, 0, wage)
    keys = ("observation", "action", "reward", "next_observation", "terminated", "truncated", "success")
    arrays = dict(zip(keys, zip(*(step for steps in played + failed for step in steps), strict=True), strict=True))
    for side in ("observation", "next_observation"):
        arrays[side] = {key: np.array([seen[key] for seen in arrays[side]]) for key in ("hand", "thing")}
    write_transitions(folder, arrays, FETCH | {"env_kwargs": {"wage": wage}})
    return played


def planned(tmp_path, wage=False, **values):
    given = {"env_kwargs": {"wage": wage}, "demonstrations.runs": str(tmp_path / "shown"), "threads": 1}
    return make_plan("train", FETCH | given | {"run_dir": str(tmp_path / "run")} | values).settings


def pretrained(chosen, checkpoint=None):
    configure_torch(chosen)
    training = Training(chosen, agents_for(chosen).spaces, checkpoint)
    training.load_demonstrations()
    while training.pretrain():
        pass
    return training


def outcome(training, wage=False):
    played = play(Policy(policy_file(training)), 30, 1000, wage)
    return np.mean([steps[-1][-1] for steps in played]), np.mean(list(map(len, played)))


def practise(training, episodes):
    agents, random, count = agents_for(training.settings), np.random.default_rng(0), 0
    recorder, actor = Recorder(agents.spaces, 1), training.algorithm.actor
    for _ in range(episodes):
        records, over = [], False
        while not over:
            unit = actor({key: torch.tensor(value) for key, value in agents.observe().items()})[:, 0].numpy()
            (step,) = agents.step(np.float32(0.1 * np.clip(unit + random.normal(0, 0.1, 2), -1, 1)))
            records.append(recorder.record(step, 1, 0.0, 0.0))
            over = step.terminated or step.truncated
        training.absorb(Arrival("a", 1, unpack(records, agents.spaces), np.arange(len(records)) + count + 1, None))
        update(training, len(records))
        count += len(records)


@pytest.mark.parametrize("wage", [False, True])
def test_it_starts_as_good_as_the_successful_demonstrations_and_never_puts_its_success_off(tmp_path, wage):
    shown = np.mean(list(map(len, demonstrate(tmp_path / "shown", wage))))
    small_and_short = {"pretrain_updates": 400, "hyperparameters.policy_kwargs.net_arch": [64, 64]}
    training = pretrained(planned(tmp_path, wage, **small_and_short))
    assert outcome(training, wage)[0] >= 0.8
    practise(training, 200)
    success, steps = outcome(training, wage)
    assert success >= 0.9 and steps < 1.1 * shown

    resumed = pretrained(training.settings, training.state())
    assert resumed.pretrained == 400 and policy_file(resumed) == policy_file(training)


def test_features_are_the_differences_that_the_demonstrations_close():
    played = play(lambda seen: 0.3 * (seen["thing"] - seen["hand"]), 10, 0)
    features = Features(Fetch.observation_space)
    features.fit([{key: torch.tensor(np.array([s[0][key] for s in e])) for key in ("hand", "thing")} for e in played])
    pairs = {tuple(column.nonzero().flatten().tolist()) for column in features.differences.T if column.any()}
    assert pairs == {(0, 2), (1, 3)}


def test_one_demonstration_of_one_step_is_enough_to_start(tmp_path):
    arrays = dict.fromkeys(("observation", "next_observation", "reward", "truncated"), np.zeros((1, 1)))
    arrays |= {"action": np.full((1, 1), 0.5), "terminated": np.ones(1)}
    write_transitions(tmp_path / "shown", arrays, {"env": "support.tasks:Copy"})
    shown = {"demonstrations.runs": str(tmp_path / "shown"), "pretrain_updates": 100}
    training = pretrained(settings(algorithm="apprentice", threads=1, **shown))
    update(training, 4)
    assert Policy(policy_file(training))([0.0]) == pytest.approx([0.5], abs=0.05)


@pytest.mark.parametrize(
    ("given", "algorithm"),
    [
        ({}, "apprentice"),
        ({"hyperparameters": {"gamma": 0.9, "normalize": True, "policy_kwargs": {"net_arch": [8]}}}, "apprentice"),
        ({"algorithm": "sac"}, "sac"),
        ({"hyperparameters.ent_coef": "auto_0.01"}, "sac"),
        ({"hyperparameters.policy_kwargs.activation_fn": "nn.Tanh"}, "sac"),
        ({"initial_policy": "old.zip"}, "sac"),
        ({"pretrain_updates": 0}, "sac"),
        ({"hyperparameters.noise_std": 0.05, "hyperparameters.policy_delay": 1}, "apprentice"),
        ({"robots": {"a": {"replay_share": 0.6}}}, "apprentice"),
    ],
)
def test_the_method_follows_from_the_settings(tmp_path, given, algorithm):
    demonstrate(tmp_path / "shown")
    chosen = planned(tmp_path, **given)
    assert chosen.algorithm == algorithm
    informed = not given.keys() & {"initial_policy", "pretrain_updates"}
    assert bool(chosen.pretrain_updates) == informed == (not exploration(chosen, 0, 0, False).warm_up)


def test_its_defaults_give_way_to_settings_and_survive_being_stored(tmp_path):
    demonstrate(tmp_path / "shown")
    assert (planned(tmp_path).hyperparameters.n_steps, exploration(planned(tmp_path), 0, 0, False).noise_std) == (
        3,
        0.1,
    )
    stored = with_overrides(parse_yaml(to_yaml(planned(tmp_path, **{"hyperparameters.n_steps": 1})), "it"), {})
    assert (stored.algorithm, stored.hyperparameters.n_steps) == ("apprentice", 1)
    with pytest.raises(SettingsError, match=r"apprentice needs demonstrations\.runs"):
        make_plan("train", FETCH | {"algorithm": "apprentice"})
    assert make_plan("robot", FETCH | {"algorithm": "apprentice", "robot": "a"})
    assert planned(tmp_path, config=str(tmp_path / "shown/config.yaml")).dump() == planned(tmp_path).dump()


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_a_resumed_run_keeps_its_algorithm_and_does_not_begin_to_imitate(tmp_path, algorithm):
    demonstrate(tmp_path / "shown")
    given = FETCH | {"env_kwargs": {"wage": False}, "demonstrations": {"runs": str(tmp_path / "shown")}}
    net = Network(tmp_path / "old", algorithm=algorithm, pretrain_updates=0, **given)
    joined(net)
    net.kill_learner()
    config = net.folder.path / "config.yaml"
    config.write_text(config.read_text().replace("pretrain_updates: 0\n", ""))  # as release 0.1 wrote it
    for values in ({}, given):
        resumed = make_plan("train", values | {"run_dir": str(net.folder.path), "resume": True}).settings
        assert (resumed.algorithm, resumed.pretrain_updates) == (algorithm, 0)


def test_networks_that_are_taken_over_go_on_from_the_acting_one_and_are_not_cloned_anew(tmp_path):
    demonstrate(tmp_path / "shown")
    first = pretrained(planned(tmp_path, pretrain_updates=2))
    first.algorithm.actor.flow[-1].bias.fill_(5)  # as a pin would
    chosen = planned(tmp_path, pretrain_updates=50, initial_policy=str(tmp_path / "run"))
    second = Training(chosen, first.spaces)
    second.take_networks(first.state())
    second.load_demonstrations()
    while second.pretrain():
        pass
    assert Policy(policy_file(second))(Fetch().reset(seed=0)[0]) == pytest.approx([0.1, 0.1], abs=0.005)


def test_a_recording_ends_once_its_last_kept_episode_has_had_time_for_a_discard(tmp_path):
    net = Network(tmp_path, total_episodes=2)
    link = joined(net, real_time=True, role="demonstrator")
    for number, flags in enumerate([WON, t.TRUNCATED | t.INTERRUPTED, LOST]):
        link.hand_over(record(episode=number, flags=flags))
    net.run(5)
    assert Watch(net.learner).status("training").robots["a"].demonstrations == 2
    link.hand_over(record(episode=2, flags=t.DISCARD))
    net.run(11)
    assert not net.learner.ending.reason
    link.hand_over(record(episode=3, flags=WON))
    net.run(11)
    assert net.learner.ending.reason == "total_episodes"


class Lessons:
    """A learner in SPACES. Each step's state says which it is, so that what is imitated can be read off."""

    def __init__(self, tmp_path, success=(True, False), rewards=(2.0, 0)):
        arrays = {"observation": np.array([[0.0], [1]]), "next_observation": np.zeros((2, 1)), "reward": rewards}
        arrays |= {"action": np.zeros((2, 1)), "terminated": np.ones(2), "truncated": np.zeros(2), "success": success}
        write_transitions(tmp_path / "shown", arrays, {"env": "support.tasks:Unbounded"})
        self.training = Training(small("sac", demonstrations={"runs": str(tmp_path / "shown")}), SPACES)
        self.training.load_demonstrations()
        self.episodes = 0

    def episode(self, *steps, total=0.0):
        """Each step is its state and its flags."""
        number, self.episodes = self.episodes, self.episodes + 1
        records = [record(state, step=i, episode=number, flags=f, total=total) for i, (state, f) in enumerate(steps)]
        self.training.absorb(arrival(records))

    def ask(self, flags):
        self.training.absorb(arrival([record(episode=self.episodes - 1, flags=flags)]))

    def imitated(self):
        return set(self.training.batches.among(self.training.examples)[0].flatten().tolist())


def test_successes_and_corrections_are_imitated_but_no_failure_and_no_mistake_that_was_corrected(tmp_path):
    lessons = Lessons(tmp_path)
    assert lessons.imitated() == {0}
    lessons.episode((10, 0), (11, WON))
    lessons.episode((20, 0), (21, LOST))
    lessons.episode((30, 0), (31, t.OVERRIDE), (32, WON))
    lessons.episode((40, 0), (41, t.OVERRIDE), (42, LOST))
    lessons.episode((50, t.OVERRIDE), (51, t.OVERRIDE | LOST))
    lessons.episode((60, t.EVALUATION | WON))
    assert lessons.imitated() == {0, 10, 11, 31, 41}
    lessons.episode((70, LOST))
    lessons.ask(t.AMENDMENT | t.JUDGED | t.SUCCESS)
    assert 70 in lessons.imitated()
    lessons.ask(t.DISCARD)
    assert 70 not in lessons.imitated()


def test_without_success_the_return_says_what_is_good(tmp_path):
    lessons = Lessons(tmp_path, (False, False))
    lessons.episode((10, t.TRUNCATED), total=1.5)
    lessons.episode((20, t.TRUNCATED), total=0.5)
    assert lessons.imitated() == {0, 10}


def test_a_few_steps_of_costs_are_not_the_best_episode(tmp_path):
    costs = np.array([*[-1.0] * 20, -1.5, -1.5])
    arrays = dict.fromkeys(("observation", "next_observation"), np.arange(22.0)[:, None] // 10)
    arrays |= {"action": np.zeros((22, 1)), "reward": costs, "terminated": np.zeros(22)}
    write_transitions(
        tmp_path, arrays | {"truncated": np.isin(range(22), [9, 19, 21])}, {"env": "support.tasks:Unbounded"}
    )
    training = Training(small("sac", demonstrations={"runs": str(tmp_path)}), SPACES)
    training.load_demonstrations()
    stopped = [record(5, total=-0.1), record(6, step=1, flags=t.TRUNCATED | t.INTERRUPTED, total=-0.1)]
    training.absorb(arrival(stopped))
    assert set(training.batches.among(training.examples)[0].flatten().tolist()) == {0, 1}


def test_with_neither_marks_nor_rewards_the_robots_failures_are_no_examples(tmp_path, caplog):
    lessons = Lessons(tmp_path, (False, False), (0, 0))
    for _ in range(60):
        lessons.episode((10, LOST))
    assert lessons.imitated() == {0, 1} and lessons.training.examples.need == 1
    assert "no demonstration has a success or a reward" in caplog.text


def test_imitation_ends_only_when_results_earn_it_and_comes_back_when_they_fall(tmp_path):
    lessons = Lessons(tmp_path)
    for number in range(100):
        lessons.episode((1, WON if number % 4 else LOST))
    for _ in range(30):
        lessons.episode((1, 0), (2, t.OVERRIDE), (3, WON))
    assert lessons.training.examples.need == 1
    for _ in range(60):
        lessons.episode((1, WON))
    assert lessons.training.examples.need == 0
    for _ in range(13):
        lessons.episode((1, LOST))
    assert lessons.training.examples.need == 1


@pytest.mark.parametrize(("algorithm", "tuned"), [("sac", True), ("sac", False), ("td3", True), ("xqc", True)])
def test_no_scale_of_rewards_overpowers_another_algorithms_imitation(tmp_path, algorithm, tuned):
    """The demonstrations succeed with -0.8 where they see 0.8, and the rewards pull the other way."""
    arrays = dict.fromkeys(("observation", "next_observation"), np.linspace(-1, 1, 20)[:, None])
    arrays |= {"action": -0.8 * arrays["observation"], "reward": np.full(20, -1e3), "truncated": np.zeros(20)}
    arrays |= dict.fromkeys(("terminated", "success"), np.ones(20))
    write_transitions(tmp_path / "shown", arrays, {"env": "support.tasks:Copy"})
    shown = {"demonstrations": {"runs": str(tmp_path / "shown")}, "pretrain_updates": 100, "tuned_update": tuned}
    training = training_for(small(algorithm, **shown))
    training.load_demonstrations()
    while training.pretrain():
        pass
    update(training, 300)
    assert Policy(policy_file(training))([0.8]) == pytest.approx([-0.64], abs=0.2)
    training.examples.need = 0
    update(training, 300)
    assert Policy(policy_file(training))([0.8]) > -0.3


@pytest.mark.parametrize("episodes", [1, 3, 7, 10, 11, 13])
def test_numbers_that_never_change_make_no_pair_though_their_means_are_rounded(episodes):
    constants = torch.tensor([0.24, 0.74, 0.11, 0.74, 1234.56, 1234.56, 0.0]).expand(20, -1)
    shown = [torch.cat([constants, torch.full((20, 1), float(i))], 1) for i in range(episodes)]
    features = Features(gymnasium.spaces.Box(-np.inf, np.inf, (8,)))
    features.fit(shown, torch.cat(shown))
    assert not features.differences.any() and features(shown[0]).isfinite().all()
