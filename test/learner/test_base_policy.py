"""`base_policy`: it acts as it is, is improved on, and is deployed with its correction."""

import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from benchmarks.metaworld_tasks import columns, play
from ros_offpolicy import Failure, Policy, SettingsError, read_transitions, write_transitions
from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.outcomes import Episode, Outcomes
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.data.selection import recommend
from ros_offpolicy.learner.run.trials import knows_the_base, shares
from ros_offpolicy.learner.training import Training
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.comparison import summary
from ros_offpolicy.robot.evaluation import Evaluation
from ros_offpolicy.robot.policies import Policies
from ros_offpolicy.robot.safety import Safety

from support.bases import LockStep, line, write_onnx
from support.data import agents_for, settings, small, weights
from support.network import Network, joined

ALONE = Exploration(base_share=1.0)
SMALL = {"pretrain_updates": 300, "hyperparameters.policy_kwargs.net_arch": [64, 64]}
HALF = "support.bases:half"


def acted(chosen, source, steps=5):
    agents = agents_for(chosen)
    policy, actor = Policies(chosen, agents).load(source), Actor(agents, Safety())
    return np.ravel([actor.act(policy)[0].action for _ in range(steps)])


@pytest.mark.parametrize("max_correction", [None, 0.5])
def test_a_controller_that_works_half_of_the_time_is_improved(tmp_path, max_correction):
    base = {"source": "support.bases:misaimed", "max_correction": max_correction}
    chosen = settings(env="support.tasks:Fetch", base_policy=base, **SMALL)
    assert chosen.algorithm == "apprentice"
    (run := LockStep(chosen)).learn(90)
    (tmp_path / "p.onnx").write_bytes(run.file())
    agents = agents_for(chosen)
    policies = list(map(Policies(chosen, agents).load, (base["source"], str(tmp_path / "p.onnx"))))
    (evaluation := Evaluation(policies, Actor(agents, Safety()), lambda number: 1000 + number)).run(40)
    before, after = (summary(results)["success_rate"] for results in evaluation.results)
    assert before < 0.65 and after >= 0.85 and run.recommended() == "newest"
    assert bool(policies[1].base) == bool(max_correction)  # one that has replaced its base is deployed without it
    rows = np.concatenate(run.rows)
    corrections = abs(rows["action"] - rows["observation"]["base_action"])
    assert not corrections[rows["flags"] & t.BASE > 0].any()
    assert corrections.max() <= 0.1 * (max_correction or 2) + 1e-6


def test_a_base_that_gives_chunks_stays_a_candidate_and_is_the_only_one_at_first(tmp_path):
    chosen = settings(env="support.tasks:Fetch", base_policy="support.bases:misaimed_chunks", **SMALL)
    (run := LockStep(chosen)).learn(0)
    policy = Policy(run.file())
    assert policy.chunked and policy.metadata["format"] == "4"
    seen, plan = run.agents.env.reset(seed=0)[0], [[0.05, -0.05]] * 4
    assert policy(seen, base_action=plan) == pytest.approx(plan[0], abs=0.015)
    chunks = run.training.algorithm.actor.chunks
    length = int(chunks.length)
    chunks.set_length(6)
    (longer := Policy(run.file())).reset()
    played = [longer(seen, base_action=[[step, step]] * 2)[0] for step in (0.05, 0.05, -0.05)]
    assert played[2] < 0  # no action is played that the base has not planned
    chunks.set_length(length)
    run.learn(80)
    (tmp_path / "p.onnx").write_bytes(run.file())
    agents = agents_for(chosen)
    policies = list(map(Policies(chosen, agents).load, (chosen.base_policy.source, str(tmp_path / "p.onnx"))))
    (evaluation := Evaluation(policies, Actor(agents, Safety()), lambda number: 1000 + number)).run(60)
    before, after = (summary(results)["success_rate"] for results in evaluation.results)
    assert after > before + 0.15 and not (np.concatenate(run.rows)["flags"] & t.PROBE).any()
    resumed = Training(chosen, run.agents.spaces, run.training.state())
    assert torch.equal(weights(resumed), weights(run.training))


def test_a_hopeless_base_is_left_out_where_the_task_was_shown(tmp_path):
    env = agents_for(settings(env="support.tasks:Fetch")).env
    steps = [step for seed in range(5) for step in play(env, lambda seen: 0.5 * (seen["thing"] - seen["hand"]), seed)]
    write_transitions(tmp_path, columns(steps), given := {"env": "support.tasks:Fetch"})
    given |= {"base_policy": "support.bases:idle_chunks", "demonstrations.runs": str(tmp_path), "pretrain_updates": 5}
    run = LockStep(settings(**given))
    run.play(ALONE)
    run.learn(1, known=True)
    policy = Policy(run.file())
    assert policy.chunked and policy.inputs == ["hand", "thing"] and not policy.spaces.base


def played(*groups):
    """Each group is a kind of episode, its successes and its size. They take turns."""
    turns = sorted((i / count, trial, (i * wins) % count < wins) for trial, wins, count in groups for i in range(count))
    return Outcomes(
        Episode("a", (1, 0, i), 5, success=won, policy=1, ended=True, trial=trial, id=i)
        for i, (_, trial, won) in enumerate(turns, 1)
    )


def test_a_worse_policy_gets_few_episodes():
    worse, better = (played((t.BASE, 16, 20), (0, wins, 20), (t.PROBE, 0, 20)) for wins in (4, 20))
    assert shares(worse, close=False).base == pytest.approx(0.7)
    assert shares(better, close=False)[:2] == (0, 0) and shares(better, close=True).base == 0.2
    assert not knows_the_base(played((t.BASE, 9, 40)))


@pytest.mark.parametrize(
    ("base", "learned", "kind"),
    [
        ((16, 20), (4, 20), "base"),
        ((16, 20), (17, 20), "base"),
        ((16, 20), (20, 20), "newest"),
        ((19, 25), (225, 245), "newest"),
        ((0, 20), (0, 20), "base"),
    ],
)
def test_the_learned_policy_is_deployed_only_if_it_has_proved_better(base, learned, kind):
    assert recommend(played((t.BASE, *base), (0, *learned)), 1, [], [], has_base=True).kind == kind


def test_the_first_episodes_are_the_bases_own_and_the_warm_up_ends_when_it_is_known(tmp_path):
    net = Network(tmp_path, base_policy=HALF, total_transitions=1000)
    run = LockStep(settings(base_policy=HALF))
    link = joined(net, spaces=run.agents.spaces)
    assert (link.reply.exploration.base_share, net.learner.pacing.learning_starts) == (1, 200)
    for _ in range(10):
        for row in run.play(ALONE):
            link.hand_over(row.tobytes())
    net.run(1)
    assert net.learner.pacing.learning_starts == 100 and link.reply.exploration.base_share == 1
    net.offer(2)
    net.run(1)
    assert link.reply.exploration.base_share < 1
    assert (
        "base_policy was support.bases:half, but is not set"
        in joined(net, "b", spaces=agents_for(settings()).spaces).refusal
    )


@pytest.mark.parametrize(
    ("example", "options"),
    [
        (torch.zeros(1, 1), {"opset_version": 11}),
        (torch.zeros(1, dtype=torch.float64), {}),
        (torch.zeros(1, 1), {"input_names": ["x"], "dynamic_axes": {"x": [0]}}),
    ],
)
def test_any_onnx_file_is_contained_and_runs_under_bare_onnx_runtime(tmp_path, example, options):
    source = write_onnx(tmp_path / "clone.onnx", line(3.0, dtype=example.dtype), example, **options)
    chosen = small(
        "sac", {"frame_stack": 2}, history=2, base_policy={"source": source, "max_correction": 0.25, "units": "robot"}
    )
    run = LockStep(chosen)
    rows, policy = run.play(), Policy(run.file())
    assert rows["observation"]["base_action"] == pytest.approx(np.clip(3 * rows["observation"]["observation"], -1, 1))
    assert np.array([policy(seen) for seen in rows["observation"]["observation"]]) == pytest.approx(rows["action"])
    inputs = {"observation": np.float32([[0.9, 0.1]]), "history": np.zeros((1, 2, 1), np.float32)}
    alone, corrected = (onnxruntime.InferenceSession(run.file(flag)).run(None, inputs)[0].item() for flag in (0, 1))
    assert alone == pytest.approx(0.3) and 0 < abs(corrected - alone) <= 0.25 + 1e-6


def test_a_file_that_does_not_fit_is_refused_with_both_shapes(tmp_path):
    with pytest.raises(SettingsError, match=r"takes 'x' \(1, 5\), but the robot observes 'observation' \(1,\)"):
        acted(settings(), write_onnx(tmp_path / "a.onnx", line(1, 5), torch.zeros(1, 5), input_names=["x"]))
    with pytest.raises(SettingsError, match=r"gives the shape \(1, 3\), but the robot's action has \(1,\)"):
        acted(settings(), write_onnx(tmp_path / "b.onnx", torch.nn.Linear(1, 3), torch.zeros(1, 1)))
    with pytest.raises(SettingsError, match="there is no policy file"):
        make_plan("train", {"env": "support.tasks:Copy", "base_policy": "absent.onnx"})


def test_chunks_are_played_in_turn_and_end_with_their_episode():
    assert acted(settings(), "support.bases:Chunks", 12) == pytest.approx([0.1, 0.2, 0.3] * 3 + [0.1, 0.2, 0.4])


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("Raises", r"raised KeyError: 'joint' .*raises at .*bases\.py"),
        ("Hangs", r"has not returned after 0\.3 s"),
        ("GivesNaN", "not finite"),
        ("GivesTwo", r"shape \(2,\), but the robot's action has \(1,\)"),
    ],
)
def test_a_bad_base_stops_the_robot_after_its_last_step_was_handed_over(name, error):
    run, halts = LockStep(small("sac", base_policy={"source": f"support.bases:{name}", "timeout": 0.3})), []
    run.actor._safety.halt, policy = lambda: halts.append(True), Policy(run.file())
    assert len([run.actor.act(policy, ALONE)[0] for _ in range(3)]) == 3
    with pytest.raises(Failure, match=error):
        run.actor.act(policy, ALONE)
    assert halts and run.agents.env.unwrapped.steps == 3


def test_a_changed_base_is_refused_and_a_policy_file_imports_nothing(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (code := tmp_path / "my_base.py").write_text("def act(observation):\n    return [0.25]\n")
    net = Network(tmp_path, base_policy="my_base:act", algorithm="sac")
    run, file = LockStep(net.settings), str(tmp_path / "p.onnx")
    joined(net, spaces=run.agents.spaces)
    net.kill_learner()
    (tmp_path / "p.onnx").write_bytes(run.file(corrects=False))
    assert acted(net.settings, file, 1) == Policy.load(file)([0.0], base_action=[0.25]) == [0.25]
    del sys.modules["my_base"]
    for refused in (lambda: acted(settings(), file), lambda: Policy.load(file)([0.0])):
        with pytest.raises(SettingsError, match="this policy corrects my_base:act"):
            refused()
    with pytest.raises(SettingsError, match="imports nothing"):
        Policies(settings(), run.agents).load("my_base:act", may_import=False)
    code.write_text("def act(observation):\n    return [0.5]\n")
    for refused in (lambda: acted(net.settings, file), net.start_learner):
        with pytest.raises(SettingsError, match="the code of the base_policy my_base:act has changed"):
            refused()
    assert "my_base" not in sys.modules


def test_the_learner_does_not_run_the_base_for_demonstrations(tmp_path):
    arrays = {"observation": [[0.5], [1.0]], "next_observation": [[1.0], [-1.0]], "action": [[0.125], [0.125]]}
    arrays |= {"reward": [0, 1], "terminated": [0, 1], "truncated": [0, 0]}
    write_transitions(tmp_path, arrays, {"env": "support.tasks:Copy"})
    chosen = settings(base_policy={"source": HALF, "max_correction": 1}, demonstrations={"runs": str(tmp_path)})
    seen = LockStep(chosen).training.replay.samples(np.arange(2)).observations["observation"]
    assert seen.tolist() == [[0.5, 0.125], [1.0, 0.125]]


@pytest.mark.processes
def test_a_whole_run_whose_policy_outlives_its_bases_file(fleet):
    given = {"env": "support.tasks:Copy", "total_transitions": 600, "pretrain_updates": 20, "history": 1}
    output = fleet.do("train", base_policy=write_onnx(fleet.folder / "b.onnx", line(0.5), torch.zeros(1, 1)), **given)
    assert "apprentice on cpu" in output and "policy.onnx is" in output
    data = read_transitions(fleet.run_dir)
    assert data["base"][:60].all() and not data["base"].all()
    assert data["base_action"] == pytest.approx(0.5 * data["observation"])
    (fleet.folder / "b.onnx").unlink()
    output = fleet.do("evaluate", fleet.run_dir, "--episodes", 2)
    assert json.loads(output[output.index("{") :])["mean_return"] > -10
