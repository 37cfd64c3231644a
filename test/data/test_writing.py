"""`write_transitions`, and images in the journal."""

import argparse
import contextlib
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from ros_offpolicy import SettingsError, read_transitions, write_transitions
from ros_offpolicy.cli import export
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import Failure
from ros_offpolicy.data.journal import Journal

from support.data import agents_for, random_transitions, record, settings, training_for
from support.datasets import STATE, arm, episode, write_lerobot
from support.importing import imported
from support.network import Network, joined

FIXTURES = Path(__file__).parents[1] / "fixtures"
COPY = {"env": "support.tasks:Copy"}
LEAST = {
    "observation": [[0], [0.1], [0.5], [0.6]],
    "action": [0, 0.5, 0, 0],
    "reward": [1, 2, 3, 4],
    "next_observation": [[0.1], [0.2], [0.6], [0.7]],
    "terminated": [0, 0, 1, 0],
    "truncated": [0, 0, 0, 1],
}


def test_it_is_the_inverse_of_reading_and_a_new_reward_wins(net, tmp_path):
    a, b = joined(net, "a"), joined(net, "b")
    a.hand_over(record(0, ticks=[0.25, 0.75], flags=t.OVERRIDE))
    b.hand_over(record(7, episode=4, agent=2, duration=2.5, flags=t.EVALUATION))
    net.run()
    for more in (
        record(1, step=1, flags=t.TERMINATED | t.JUDGED | t.SUCCESS),
        record(3, episode=1),
        record(episode=1, flags=t.DISCARD),
    ):
        a.hand_over(more)
    net.run()
    data = read_transitions(tmp_path / "run")
    write_transitions(tmp_path / "copy", data, COPY, trust_units=True)
    np.testing.assert_equal(
        {key: list(own) for key, own in read_transitions(tmp_path / "copy").items()},
        {key: list(own) for key, own in data.items()},
    )
    assert data["discarded"].sum() == data["success"].sum() == 1
    write_transitions(tmp_path / "relabelled", data | {"reward": data["reward"] + 4}, COPY, trust_units=True)
    training = training_for(
        settings(
            algorithm="sac",
            demonstrations={"runs": str(tmp_path / "relabelled"), "replay_share": 1},
            **{"hyperparameters.policy_kwargs.net_arch": []},
        ),
        1,
    )
    training.load_demonstrations()
    assert set(training.batches.sample().rewards.flatten().tolist()) == {5}


def test_episodes_are_numbered_at_endings_and_jumps(tmp_path):
    write_transitions(tmp_path / "run", LEAST, COPY)
    data = read_transitions(tmp_path / "run")
    assert (data["episode"].tolist(), data["step"].tolist()) == ([0, 0, 1, 2], [0, 1, 0, 0])
    with pytest.raises(SettingsError, match="is not empty"):
        write_transitions(tmp_path / "run", LEAST, COPY)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"reward": [1, 2, np.nan, 4]}, "transition 2: the reward is not finite"),
        ({"action": [0, 0, 0, 3]}, r"to \[3\], but the settings allow"),
        ({"observation": np.zeros((4, 2))}, r"has the shape \(2,\)"),
        ({"next_observation": [[0]]}, r"lengths \[1, 4\]"),
        ({"truncated": [0]}, "truncated has 1 values"),
        ({"rewards": [0] * 4}, "did you mean 'reward'"),
        ({"robot": ["a b"] * 4}, "no robot name"),
        ({"reward": 1.0}, "reward must hold numbers, one row for each transition, but is 1.0"),
        ({"reward": [1, None, 3, 4]}, "reward must hold numbers"),
        ({"action": [[0], [0, 0], [0], [0]]}, "the rows of action have different shapes"),
        ({"action": [0, np.nan, 0, 0]}, "the actions are not finite in row 1"),
        ({"observation": [[0], [0, 0], [0], [0]]}, "the rows of observation have different shapes"),
        ({"terminated": ["False"] * 4}, "terminated must hold numbers"),
        ({"success": [0, 0.02, 0, 0]}, "success must hold true, false, 0 or 1, but row 1 is 0.02"),
        ({"truncated": [0, 0, np.nan, 0]}, "truncated must hold true, false, 0 or 1, but row 2"),
        ({"episode": [0, 0, -1, -1]}, "episode must hold whole numbers"),
        ({"tick_rewards": 3}, "tick_rewards must hold numbers"),
        ({"frames": np.zeros(4)}, "frames must be a dict"),
        (
            {"observation": [[0], [10], [50], [60]]},
            r"from \[0\.\] to \[60\.\], but the settings allow \[-1\.\] to \[1\.\]",
        ),
    ],
)
def test_bad_arrays_are_named_and_leave_nothing(tmp_path, change, error):
    with pytest.raises(SettingsError, match=error):
        write_transitions(tmp_path / "run", LEAST | change, COPY)
    assert not list(tmp_path.iterdir())


def test_observations_outside_their_bounds_are_stored_as_they_would_be_live(tmp_path):
    write_transitions(tmp_path / "copy", LEAST | {"observation": [[0], [1], [5], [6]]}, COPY, trust_units=True)
    assert read_transitions(tmp_path / "copy")["observation"].max() == 6
    pairs = {key: np.full((4, 2), 1.1) for key in ("observation", "next_observation", "action")}
    write_transitions(tmp_path / "arm", LEAST | pairs, arm(STATE | {"low": -1, "high": 1}))
    assert read_transitions(tmp_path / "arm")["observation"].max() == 1


def test_an_absurd_rate_is_refused_by_name(tmp_path):
    with pytest.raises(SettingsError, match=r"env_kwargs\.rate"):
        write_transitions(tmp_path / "run", LEAST, arm(rate=1e10))
    with pytest.raises(SettingsError, match=r"env_kwargs\.rate"):
        imported(write_lerobot(tmp_path / "dataset", episode()), **arm(rate=1e10))


def test_a_write_that_fails_gives_advice_for_an_import(tmp_path):
    many = {key: np.concatenate([values] * 2000) for key, values in LEAST.items()}
    write_transitions(tmp_path / "run", many, COPY)
    with pytest.raises(
        Failure, match=r"cannot write .*small: .*full\. Nothing was kept\. Raise journal_limit_mb"
    ) as error:
        imported(tmp_path / "run", **COPY, journal_limit_mb=0.2, run_dir=str(tmp_path / "small"))
    assert "resume" not in str(error.value) and list(tmp_path.iterdir()) == [tmp_path / "run"]


def test_exporting_mere_data_says_to_train_on_it(tmp_path):
    write_transitions(tmp_path / "run", LEAST, COPY)
    with pytest.raises(SettingsError, match=r"holds only data.*demonstrations\.runs"):
        export.main(
            argparse.Namespace(
                format="sb3",
                calibration=None,
                degrees=False,
                words=[str(tmp_path / "run")],
                output=str(tmp_path / "model.zip"),
                overrides={},
            )
        )


def journaled(folder, count, **values):
    """Those transitions, through a robot's link into the run in that folder."""
    net = Network(folder, env="ros_offpolicy/PixelReach-v0", algorithm="dqn", **values)
    agents = agents_for(net.settings)
    link, transitions = joined(net, spaces=agents.spaces), random_transitions(agents, count)
    for one in transitions.records():
        link.hand_over(one)
    net.run(1)
    net.kill_learner()
    return transitions.rows


def stored(run_dir):
    with contextlib.closing(Journal(run_dir / "journal.db")) as journal:
        return np.concatenate([arrival.transitions.rows for arrival in journal.read()])


@pytest.mark.parametrize("stack", [1, 4])
def test_each_frame_is_journaled_once_and_comes_back_as_it_was(tmp_path, stack):
    rows = journaled(tmp_path, 40, **{"hyperparameters.frame_stack": stack})
    assert stored(tmp_path / "run").tobytes() == rows.tobytes()
    with contextlib.closing(sqlite3.connect(tmp_path / "run/journal.db")) as db:
        frames, size = db.execute("SELECT count(*), sum(length(pixels)) FROM frames").fetchone()
        assert db.execute("PRAGMA user_version").fetchone() == (4,)
    assert frames <= 43 and size < frames * 36 * 36 / 4


@pytest.mark.parametrize("fixture", ["format_1/pixels", "format_2/pixels"])
def test_a_stored_run_with_images_opens_and_goes_on(tmp_path, fixture):
    run = shutil.copytree(FIXTURES / fixture, tmp_path / "run")
    before = stored(run)
    assert len(before) == 12 and (before["observation"]["observation"].sum((1, 2, 3)) == 16 * 255).all()
    network = {"hyperparameters.policy": "MlpPolicy", "hyperparameters.policy_kwargs.net_arch": []}
    more = journaled(tmp_path, 5, resume=True, **network)
    assert stored(run).tobytes() == before.tobytes() + more.tobytes()


def test_the_episodes_of_two_runs_stay_apart(tmp_path):
    write_transitions(tmp_path / "one", LEAST, COPY)
    one = read_transitions(tmp_path / "one")
    both = {key: np.concatenate([own, own]) for key, own in one.items()} | {"discarded": np.arange(8) < 4}
    write_transitions(tmp_path / "both", both, COPY)
    assert read_transitions(tmp_path / "both")["discarded"].tolist() == [True] * 4 + [False] * 4
