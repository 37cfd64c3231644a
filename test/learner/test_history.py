"""`history` and `frame_stack`: the robot, the learner and `Policy` build the same from an episode's steps."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest

from ros_offpolicy import Policy, read_transitions, write_transitions
from ros_offpolicy.core import wire
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.learner.training import Training
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.policies import Policies
from ros_offpolicy.robot.safety import Safety

from support.bases import LockStep
from support.data import agents_for, policy_file, random_transitions, settings, small, training_for
from support.network import Network, joined

STACKED = Path(__file__).parents[1] / "fixtures/format_2/stacked"


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [("td3", "support.tasks:Copy"), ("sac", "support.tasks:Fetch"), ("dqn", "ros_offpolicy/PixelReach-v0")],
)
def test_the_learner_and_a_python_program_see_what_the_robot_saw(algorithm, env):
    run = LockStep(small(algorithm, {"frame_stack": 3}, env=env, history=2))
    policy, spaces, rows = Policy(run.file()), run.agents.spaces, np.concatenate([run.play(), run.play()])
    assert rows.dtype["observation"].names == tuple(spaces.inputs)
    for row in rows:
        if row["step"] == 0:
            policy.reset()
        seen = {key: row["observation"][key] for key in spaces.inputs}
        assert policy(seen if spaces.keyed else seen["observation"]) == pytest.approx(row["action"])
    output = run.training.algorithm.actor(run.training.batches.of(np.arange(len(rows))).observations)
    learned = output.argmax(1) if spaces.discrete else output if algorithm == "td3" else output[0].tanh()
    assert learned.detach().numpy() == pytest.approx(spaces.to_unit(rows["action"]), abs=1e-5)


def test_demonstrations_without_either_serve_and_the_executed_action_is_remembered(tmp_path):
    arrays = {"observation": [[1], [2], [7]], "next_observation": [[2], [3], [8]], "action": [[0.22], [0], [0]]}
    arrays |= {"reward": [0, 1, 0], "terminated": [0, 1, 1], "truncated": [0, 0, 0]}
    write_transitions(tmp_path, arrays, given := {"env": "support.tasks:Ladder"})
    run = LockStep(small("td3", {"frame_stack": 2}, history=2, demonstrations={"runs": str(tmp_path)}, **given))
    seen = run.training.replay.samples(np.arange(3))
    assert seen.observations["observation"].tolist() == [[0, 1, 0, 0], [1, 2, 0, 1], [0, 7, 0, 0]]
    assert seen.next_observations["observation"][1].tolist() == [2, 3, 1, -1]

    run.agents.env.unwrapped.info = {"executed_action": [0.22]}
    rows, policy = run.play(), Policy(run.file())
    policy([0])
    policy([1], executed=[0.22])
    assert run.actor._live.view.history == 2 and rows["action"].min() == np.float32(0.22)
    assert policy._memory.inputs["history"].tolist() == [[[0], [1]]]


def test_each_agent_of_a_vector_has_its_own_history():
    chosen = small("td3", env="support.tasks:ladders", env_kwargs={"mode": "NextStep"}, history=2)
    policy, actor, lengths = Policy(policy_file(training_for(chosen, 5))), Actor(agents_for(chosen), Safety()), []
    for _ in range(5):
        actor.act(policy)
        lengths.append({i: np.count_nonzero(m.inputs["history"]) for i, m in actor._live._memories.items()})
    assert lengths == [{0: 1, 1: 1}, {1: 2}, {}, {0: 1}, {1: 1}]


def test_a_run_that_stored_its_stacks_opens_deploys_and_goes_on(tmp_path):
    run = shutil.copytree(STACKED, tmp_path / "run")
    stacks = read_transitions(run)["observation"]
    assert hashlib.sha256(stacks.tobytes()).hexdigest()[:16] == "20a85f62fb2f2b57"  # as release 0.1 reads it
    assert [Policy.load(run / "policy.onnx")(stack) for stack in stacks[:6]] == [2, 3, 2, 3, 1, 3]

    chosen = load_settings({"config": str(run / "config.yaml")})
    agents = agents_for(chosen)
    assert Actor(agents, Safety()).act(Policies(chosen, agents).load(str(run)))
    with Journal.of_run(run) as journal:
        training, old = Training(chosen, journal.spaces()), next(journal.read(stacks=True)).transitions
        for arrival in journal.read():
            training.absorb(arrival)
    assert np.array_equal(training.replay.samples(np.arange(40)).observations["observation"], stacks)

    net = Network(tmp_path, **chosen.dump() | {"run_dir": str(run), "resume": True, "outbox_dir": str(tmp_path)})
    link, (session,) = joined(net, "robot_0", spaces=agents.spaces), Journal(run / "journal.db").sessions()[:1]
    link.report(wire.Batch(session=session.key, first=40, records=old.records()[:2]))  # from its old outbox
    link.hand_over(random_transitions(agents, 1).records()[0])
    net.run(1)
    frames = read_transitions(run)["observation"]
    assert frames.shape == (43, 36, 36, 1) and np.array_equal(frames[:42], stacks[[*range(40), 0, 1], ..., 2:])


def test_a_program_may_still_stack_the_frames_itself():
    policy = Policy(policy_file(training_for(small("td3", {"frame_stack": 2}), 5)))
    assert [policy([0.5]), policy([0.25])] == [policy([0, 0.5]), policy([0.5, 0.25])]
    assert settings(history=3).dump()["history"] == 3
