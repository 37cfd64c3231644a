"""A success classifier: what it learns from, and what it then judges."""

import numpy as np
import pytest
from sensor_msgs.msg import JointState

from ros_offpolicy import Episodes, SettingsError, read_transitions, write_transitions
from ros_offpolicy.core.classifier import Classifier
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.learner.classifier.fitting import fit
from ros_offpolicy.learner.classifier.labels import marked_episodes

from support.data import agents_for, settings
from support.datasets import arm, reaching
from support.importing import imported
from support.offline import Offline


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    result = fit(*marked_episodes([str(reaching(folder / "marked", 24))], []))
    (folder / "success.onnx").write_bytes(result.model)
    return str(folder / "success.onnx"), result


def test_it_is_judged_on_unseen_episodes_and_scores_a_run_anew_where_no_person_has(trained, tmp_path):
    file, result = trained
    assert result.false_successes == [] and len(result.misses) <= 2 and result.threshold > 0.5
    run = reaching(tmp_path / "new", 12, 1)
    data = read_transitions(run)
    unmarked = (
        data | {"truncated": data["step"] == 7} | dict.fromkeys(("success", "terminated", "reward"), 0 * data["step"])
    )
    write_transitions(tmp_path / "unmarked", unmarked, arm(success="manual"))
    Episodes(tmp_path / "unmarked").mark(2, False)
    imported(tmp_path / "unmarked", **arm(success={"classifier": file}), run_dir=str(tmp_path / "scored"))
    scored = Episodes(tmp_path / "scored").list()
    assert [entry["return"] for entry in scored] == [0, 0, 1, *[0, 1, 1] * 3]
    assert [entry["id"] for entry in scored if not entry["by_classifier"]] == [2]

    Episodes(tmp_path / "scored").mark(3, False)
    names = [episode.name for episode in marked_episodes([str(run), str(tmp_path / "scored")], [])[2]]
    assert names[12:] == [f"{tmp_path / 'scored'}:{number}" for number in (2, 3)]


def test_a_robot_is_paid_by_it_unless_a_person_says_otherwise(trained):
    kwargs = arm(success={"classifier": trained[0]})["env_kwargs"]
    robot = Offline(**kwargs)
    outcomes, joints = [], kwargs["observations"][0]["joints"]
    for position, mark in ((0.2, None), (0.58, None), (0.58, False), (0.2, True)):
        robot.hear(kwargs["observations"][0]["topic"], JointState(name=joints, position=[position, 0.0]))
        outcomes.append(robot.score(mark))
    assert outcomes == [(0, False, False), (1, True, True), (0, True, False), (1, True, True)]


def test_it_is_tied_to_its_observations(trained):
    swapped = arm(success={"classifier": trained[0]})["env_kwargs"]
    swapped["observations"] = [entry | {"joints": entry["joints"][::-1]} for entry in swapped["observations"]]
    with pytest.raises(SettingsError, match="does not fit this robot: observations is"):
        Offline(**swapped)
    with pytest.raises(SettingsError, match="does not fit this robot"):
        agents_for(settings(success={"classifier": trained[0]}))
    with pytest.raises(SettingsError, match="is no classifier"):
        Classifier(__file__, Spaces.of(*[agents_for(settings()).spaces.action] * 2))


def test_it_replaces_the_rewards_of_any_environment(trained):
    agents = agents_for(settings(env="support.tasks:Slider", success={"classifier": trained[0]}))
    agents.observe()
    steps = [agents.step(np.float32([[0.29, 0]]))[0] for _ in range(2)]
    assert [(step.reward, step.terminated, step.info["is_success"]) for step in steps] == [
        (0, False, False),
        (1, True, True),
    ]


def test_too_few_marks_are_refused_with_the_number_needed(tmp_path):
    with pytest.raises(
        SettingsError, match="needs 10 marked episodes, of which 5 succeeded, but there are 6 and 4; record 4"
    ):
        marked_episodes([str(reaching(tmp_path, 6))], [])


def marked(folder, observations, success):
    """Episodes of equal length, which end in a success or not."""
    count, steps = observations.shape[0], observations.shape[1] - 1
    last, success = np.tile(np.arange(steps) == steps - 1, count), np.repeat(success, steps)
    arrays = {
        "observation": observations[:, :-1].reshape(-1, 2),
        "next_observation": observations[:, 1:].reshape(-1, 2),
    }
    arrays |= {"action": np.zeros((count * steps, 2)), "truncated": last & ~success}
    write_transitions(folder, arrays | dict.fromkeys(("reward", "terminated", "success"), last & success), arm())
    return [str(folder)]


def test_one_that_cannot_see_a_success_is_refused(tmp_path):
    runs = marked(tmp_path, np.random.default_rng(0).normal(size=(30, 20, 2)), np.arange(30) < 24)
    with pytest.raises(SettingsError, match=r"no classifier was written.* of 24 successes.*record more episodes"):
        fit(*marked_episodes(runs, []))


def test_episodes_that_show_nothing_but_success_are_refused(tmp_path):
    runs = marked(tmp_path, np.random.default_rng(0).normal(size=(10, 2, 2)), np.ones(10, bool))
    with pytest.raises(
        SettingsError, match="must also see what is no success, but only 0 episodes show that; record 5"
    ):
        marked_episodes(runs, [])
