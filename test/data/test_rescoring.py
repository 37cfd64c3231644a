"""`import RUN` with other functions for reward and success."""

import contextlib
import sqlite3
import sys

import numpy as np
import pytest

from ros_offpolicy import SettingsError, write_transitions
from ros_offpolicy.core import transition as t

from support.datasets import arm
from support.importing import imported
from support.stored import JUDGED, LOST, WON, collected, endings, rules


def test_rewards_are_those_of_the_new_function_and_flags_are_kept(tmp_path):
    helped = [JUDGED, JUDGED | t.OVERRIDE, JUDGED | t.OVERRIDE | t.INTERRUPTED, WON | t.OVERRIDE]
    stopped = [JUDGED | t.EVALUATION, t.INTERRUPTED | t.TRUNCATED | t.EVALUATION, t.DISCARD]
    run = collected(tmp_path / "run", rules(success="far"), helped, stopped)
    data, output = imported(run, **rules(success="far", reward="distance"))
    assert data["reward"].tolist() == [1, 1.5, 2, 12.5, 1, 0] and "scored anew" in output
    assert data["override"].tolist() == [0, 1, 1, 1, 0, 0] and data["interrupted"].tolist() == [0, 0, 1, 0, 0, 1]
    assert data["evaluation"].tolist() == data["discarded"].tolist() == [0, 0, 0, 0, 1, 1]
    with contextlib.closing(sqlite3.connect(next(tmp_path.glob("run */journal.db")))) as db:
        assert db.execute("SELECT total_reward FROM episodes").fetchall() == [(17,), (1,)]


@pytest.mark.parametrize(("success", "ending"), [("near", (2, True, True, 1)), ("never", (4, False, False, 0))])
def test_episodes_end_where_they_now_end(tmp_path, success, ending):
    run = collected(tmp_path / "run", rules(success="far"), *[[JUDGED] * 3 + [WON]] * 2)
    data, output = imported(run, **rules(success=success))
    assert endings(data) == [ending] * 2 and ("skipped 4 steps" in output) == (success == "near")


@pytest.mark.parametrize("old", ["manual", "far"])
def test_a_persons_marks_win_also_in_the_next_import(tmp_path, old):
    late = [JUDGED, JUDGED, JUDGED | t.TRUNCATED, t.AMENDMENT | JUDGED]
    unmarked = [JUDGED, JUDGED, JUDGED | t.TRUNCATED]
    run = collected(tmp_path / "run", rules(success=old), [WON], [JUDGED, JUDGED, LOST], late, unmarked)
    marked = [(1, True, True, 1), (3, True, False, 0), (3, True, False, 0)]
    data, output = imported(run, **rules(success="near"), run_dir=str(tmp_path / "second"))
    assert endings(data) == [*marked, (2, True, True, 1)] and "3 episodes keep a person's mark" in output
    assert endings(imported(tmp_path / "second", **rules(success="never"))[0]) == [*marked, (2, False, False, 0)]


def test_endings_that_might_be_marks_are_said_to_be_assumed(tmp_path):
    run = collected(tmp_path / "run", rules(success="sensed"), [JUDGED, WON])
    data, output = imported(run, **rules(success="never"))
    assert not data["success"].any() and "were not marks" in output and "skipped nothing" not in output


def test_what_needs_messages_is_kept_if_unchanged_and_else_refused(tmp_path):
    old = {"success": "sensed", "terminated": "sensed"}
    run = collected(tmp_path / "run", rules(**old), [JUDGED, WON])
    assert endings(imported(run, **rules(**old, reward="distance"))[0]) == [(2, True, True, 12.5)]
    with pytest.raises(SettingsError, match=r"env_kwargs\.reward has changed.*import a bag.*write_transitions"):
        imported(run, **rules(**old, reward="sensed"))
    with pytest.raises(SettingsError, match=r"env_kwargs\.success has changed"):
        imported(run, **arm(success={"topic": "done"}))


def test_a_kept_reward_may_not_depend_on_a_changed_success(tmp_path):
    run = collected(tmp_path / "run", rules(success="far", reward="sensed"), [JUDGED, JUDGED | t.TRUNCATED])
    with pytest.raises(SettingsError, match="may depend on `success`"):
        imported(run, **rules(success="near", reward="sensed"))


def test_edited_code_is_another_function(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    settings = arm(reward={"function": "edited_rewards:pay"})
    (tmp_path / "edited_rewards.py").write_text("def pay(step):\n    return 0\n")
    run = collected(tmp_path / "run", settings, [0, t.TRUNCATED])
    (tmp_path / "edited_rewards.py").write_text("def pay(step):\n    return 3\n")
    assert imported(run, **settings)[0]["reward"].tolist() == [3, 3]


def test_a_run_of_the_first_release_is_paid_for_success_once(tmp_path):
    settings = arm(success={"topic": "done"})
    run = collected(tmp_path / "run", settings, [JUDGED, JUDGED | t.SUCCESS, JUDGED | t.SUCCESS | t.TRUNCATED])
    with contextlib.closing(sqlite3.connect(run / "journal.db")) as db, db:
        db.execute("DELETE FROM meta WHERE key IN ('tasks', 'code')")
    assert endings(imported(run, **settings)[0]) == [(2, True, True, 1)]


def test_another_environments_rewards_cannot_be_computed(tmp_path):
    arrays = dict.fromkeys(("observation", "next_observation"), np.zeros((1, 3)))
    arrays |= dict.fromkeys(("action", "reward", "terminated", "truncated"), (0,))
    write_transitions(tmp_path / "run", arrays, {"env": "Pendulum-v1"})
    with pytest.raises(SettingsError, match=r"env_kwargs\.g is not set in the run, but 3 here.*write_transitions"):
        imported(tmp_path / "run", env="Pendulum-v1", env_kwargs={"g": 3})
