import inspect
import re

import gymnasium
import pytest

from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.core.algorithms import ALGORITHMS, accepting
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.hyperparameters import Hyperparameters, traits
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.loading import load_settings, parse_arguments, shipped, to_yaml, with_overrides
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.view import View

from support.data import settings

CONFIGS = sorted(shipped().glob("*.yaml"))


def from_text(tmp_path, text, *arguments):
    path = tmp_path / "my config é.yaml"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return load_settings(parse_arguments([f"config:={path}", *arguments]))


def test_numbers_and_names_as_people_write_them(tmp_path):
    text = "env: X\nalgorithm: SAC\n"
    text += "hyperparameters: {learning_rate: %s, gamma: 1, buffer_size: 1e6, policy_kwargs: {net_arch: []}}"
    for rate in ("3e-4", '"3e-4"', "!!float 3e-4"):
        chosen = from_text(tmp_path, text % rate)
        given = chosen.hyperparameters
        assert (chosen.algorithm, given.learning_rate, given.gamma, given.buffer_size) == ("sac", 3e-4, 1.0, 1_000_000)
        assert given.policy_kwargs == {"net_arch": []}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"algoritm": "sac"}, "'algoritm'; did you mean 'algorithm'"),
        ({"hyperparameters.learnig_rate": 1}, "'learnig_rate'; did you mean 'learning_rate'"),
        ({"robots.lab.realtime": True}, "did you mean 'real_time'"),
        ({"gamma": 0.9}, "hyperparameters.gamma"),
        ({"algorithm": "PPO"}, "on-policy.*sac"),
        ({"robots": 0}, "robots"),
        ({"robots": {"../x": {}}}, "no robot name"),
        ({"robots": {"a": {"replay_share": 0.7}, "b": {"replay_share": 0.7}}}, "more than 1"),
        ({"namespace": "a b"}, "no ROS namespace"),
        ({"hyperparameters.gamma": 2}, "hyperparameters.gamma"),
        ({"hyperparameters.learning_rate": "fast"}, "learning_rate"),
        ({"hyperparameters.callback": "a"}, "'callback' cannot apply here: set `observers`"),
        ({"hyperparameters.policy_delay": 2}, "policy_delay does not apply to sac"),
        ({"hyperparameters.prioritized_replay": True}, "prioritized_replay does not apply to sac"),
        ({"hyperparameters.replay_buffer_class": "HerReplayBuffer", "real_time": True}, "reward_function"),
        ({"algorithm": "d4pg"}, "v_min"),
        ({"hyperparameters.frame_stack": 100_000_000}, "frame_stack: .* 1024"),
        ({"hyperparameters.policy_kwargs.net_arch": [10**9]}, "net_arch may be"),
        ({"hyperparameters.policy_kwargs.net_arch": {"pi": [8], "qf": [50_000, 50_000]}}, "net_arch may be"),
        ({"hyperparameters.policy_kwargs.n_critics": 10**8}, "n_critics may be"),
        ({"threads": 10**6}, "threads"),
        ({"total_transitions": 10**20}, "total_transitions"),
        ({"seed": 2**40}, "seed"),
        ({"hyperparameters.n_envs": 1001}, "hyperparameters.n_envs"),
        ({"hyperparameters.gradient_steps": 10**6}, "the limit is"),
        ({"encoder": {"file": "a", "men": 1}}, "encoder: unknown setting 'men'; did you mean 'mean'"),
        ({"algorithm": "xqc", "hyperparameters.policy": "CnnPolicy"}, "xqc has no CnnPolicy"),
        ({"algorithm": "xqc", "hyperparameters.batch_size": 2}, "batch_size of 16 or more"),
        *(
            ({"algorithm": algorithm, "hyperparameters.policy_kwargs.net_arch": sizes}, "net_arch must be")
            for algorithm in ("sac", "xqc")
            for sizes in (64, [8, 0], [8.5], {"pi": [8], "vf": [8]})
        ),
        ({"updates_per_transition": 2, "hyperparameters.gradient_steps": 1}, "give one of them"),
        ({"hyperparameters.policy_kwargs": "dict(a=__import__('os').getpid())"}, "only dict"),
    ],
)
def test_a_wrong_setting_is_named(values, message):
    with pytest.raises(SettingsError, match=message):
        settings(**values)


@pytest.mark.parametrize(
    ("algorithm", "given", "ratio"),
    [
        ("sac", {}, 1),
        ("dqn", {}, 0.25),
        ("droq", {}, 20),
        ("sac", {"train_freq": 8}, 1 / 8),
        ("dqn", {"train_freq": 256, "gradient_steps": 128}, 0.5),
        ("dqn", {"gradient_steps": -1}, 1),
        ("td3", {"train_freq": [1, "episode"], "gradient_steps": -1}, 1),
    ],
)
def test_the_update_ratio(algorithm, given, ratio):
    assert settings(algorithm=algorithm, hyperparameters=given).updates_per_transition == ratio


def test_a_block_of_the_zoo(tmp_path):
    text = """
env: X
hyperparameters:
  env_wrapper: gymnasium.wrappers.TimeAwareObservation
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  n_timesteps: !!float 5e4
  policy: 'MlpPolicy'
  learning_rate: lin_7.3e-4
  ent_coef: 'auto'
  train_freq: 8
  gradient_steps: 16
  policy_kwargs: "dict(
    activation_fn=nn.Tanh, log_std_init=-3, net_arch=dict(pi=[64], qf=[400, 300]))"
"""
    chosen = from_text(tmp_path, text)
    assert (chosen.total_transitions, chosen.updates_per_transition) == (50000, 2)
    assert chosen.hyperparameters.policy_kwargs["net_arch"] == {"pi": [64], "qf": [400, 300]}
    assert not chosen.hyperparameters.normalize.norm_reward
    changed = from_text(tmp_path, text, "total_transitions:=9", "hyperparameters.policy_kwargs.log_std_init:=-1")
    assert (changed.total_transitions, changed.hyperparameters.policy_kwargs["log_std_init"]) == (9, -1)


def test_a_robots_options_lie_over_the_shared_ones():
    chosen = settings(
        env_kwargs={"a": 1, "b": {"c": 2, "d": 3}}, robots={"sim": {"count": 2}, "lab": {"env_kwargs": {"b": {"c": 9}}}}
    )
    assert list(chosen.groups()) == ["sim_0", "sim_1", "lab"]
    assert chosen.options("lab").env_kwargs == {"a": 1, "b": {"c": 9, "d": 3}}
    assert chosen.options("stranger").env_kwargs == chosen.env_kwargs
    assert len({chosen.robot_seed(name, starts) for name in chosen.groups() for starts in range(3)}) == 9


def test_only_train_falls_back_on_the_demo_and_the_demo_never_leaks():
    assert len(make_plan("train", {}).processes) == 5
    own = make_plan("train", {"env": "X"})
    assert (len(own.processes), own.settings.hyperparameters) == (2, Hyperparameters())
    for job in ("learner", "robot"):
        with pytest.raises(SettingsError, match="env is required"):
            make_plan(job, {"robot": "a"})


def test_network_file_systems_are_refused(tmp_path, monkeypatch):
    mounts, home = tmp_path / "mounts", tmp_path / "my home"
    escaped = str(home).replace(" ", "\\040")
    mounts.write_text(f"/dev/a / ext4 rw 0 0\nnas:/h {escaped} nfs4 rw 0 0\n/dev/b {escaped}/local xfs rw 0 0\n")
    monkeypatch.setattr("ros_offpolicy.core.files._MOUNTS", mounts)
    (tmp_path / "link").symlink_to(home)
    fine = {"env": "X", "robot": "a", "run_dir": str(home / "local/run"), "outbox_dir": str(tmp_path)}
    for job, key in (("train", "run_dir"), ("learner", "run_dir"), ("train", "outbox_dir"), ("robot", "outbox_dir")):
        assert make_plan(job, fine)
        with pytest.raises(SettingsError, match=f"{key}: .* network file system"):
            make_plan(job, fine | {key: str(tmp_path / "link/new")})


def test_more_robots_than_localhost_discovery_finds_are_refused(monkeypatch):
    assert make_plan("train", {"env": "X", "robots": 128}) and make_plan("learner", {"env": "X", "robots": 500})
    for given in ({"env": "X", "robots": 129}, {"env": "ros_offpolicy/Topics-v0", "robots": 65}):
        with pytest.raises(SettingsError, match="robots: localhost discovery finds 128"):
            make_plan("train", given)
    monkeypatch.setenv("ROS_DISCOVERY_SERVER", "127.0.0.1:11811")
    assert make_plan("train", {"env": "X", "robots": 129})


def test_a_stack_of_frames_that_is_too_large_is_named():
    with pytest.raises(SettingsError, match="a frame_stack of 1000"):
        View.of(
            with_overrides({}, {"hyperparameters.frame_stack": 1000}),
            Spaces.of(*[gymnasium.spaces.Box(0, 1, (200, 200))] * 2),
        )


def test_paths_on_the_command_line_stay_text():
    assert parse_arguments(["run_dir:=007", "config:=a #1: b", "seed:=7"]) == {
        "run_dir": "007",
        "config": "a #1: b",
        "seed": 7,
    }


def resolved(chosen):
    """The settings, with a topic environment's arguments as that environment reads them."""
    from ros_offpolicy.task.options import TaskOptions

    values = chosen.dump()
    if "observations" in chosen.env_kwargs:
        steps = int(values["env_kwargs"].pop("max_episode_steps"))
        values["env_kwargs"] = TaskOptions.model_validate(values["env_kwargs"]), steps
    return values


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_shipped_configs_however_they_are_saved(tmp_path, path):
    text, clean = path.read_text(), load_settings({"config": path.stem})
    lines = [
        line if "num_envs" in line else re.sub(r"(?<=[ \[])(-?\d[\d.e-]*)(?=[,\]}]|\s*$|  #)", r'"\1"', line)
        for line in text.split("\n")
    ]
    variants = [
        text.replace("\n", "\r\n"),
        f"\ufeff{text}",
        f"# réglé à Zürich\n{text}",
        "\n".join(lines),
        text.encode("utf-16"),
    ]
    for variant in (*variants, to_yaml(clean)):
        assert resolved(from_text(tmp_path, variant)) == resolved(clean)
    assert with_overrides(clean.dump(), {}).dump() == clean.dump()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: X\nseed: 1\nseed: 2\n", "line 3: the key 'seed' is given twice"),
        ("env: X\nhyperparameters:\n\tgamma: 1\n", "line 3: a tab"),
        ("env: !!python/object/apply:os.getpid []", "line 1"),
        ("# é\nenv: X".encode("latin-1"), "save it as UTF-8"),
        ("", "key: value"),
    ],
)
def test_a_broken_file_is_explained(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        from_text(tmp_path, text)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_table_of_hyperparameters_agrees_with_the_constructors(algorithm):
    taken = {}
    for kind in reversed(resolve(ALGORITHMS[algorithm].implementation, "algorithm").__mro__):
        if kind.__name__ not in ("object", "ABC", "BaseAlgorithm", "OffPolicyAlgorithm"):
            taken |= inspect.signature(kind.__init__).parameters
    for key, field in Hyperparameters.model_fields.items():
        the_learners = algorithm in ("xqc", "apprentice") and key in ("gamma", "learning_starts", "batch_size")
        if traits(key)["passed"] and algorithm in accepting(key) and not the_learners:
            assert field.default in (None, taken[key].default), key
