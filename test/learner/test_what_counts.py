"""Discarded episodes and wild rewards, in the statistics that a run learns with; and what the learner decides alone."""

import numpy as np
import pytest
import torch

from ros_offpolicy import write_transitions
from ros_offpolicy.core import transition as t
from ros_offpolicy.learner.algorithms.xqc import XQC
from ros_offpolicy.learner.run.status import Watch

from support.data import absorbing, record, small, training_for
from support.network import joined, send

SCALED = {"algorithm": "xqc", "hyperparameters": {"normalize": True, "policy_kwargs": {"net_arch": [8]}}}


def episode(number, rewards, state=0.0, ending=t.TRUNCATED):
    last, total = len(rewards) - 1, sum(rewards)
    return [
        record(state + i, episode=number, step=i, reward=reward, flags=ending * (i == last), total=total)
        for i, reward in enumerate(rewards)
    ]


def ordinary(count=6):
    return [episode(number, np.random.default_rng(number).uniform(-2, 2, 30)) for number in range(count)]


def discard(number):
    return record(episode=number, flags=t.DISCARD)


def statistics(training):
    return torch.cat([buffer.flatten() for buffer in training.normalizer.buffers()]).tolist()


def divisor(training):
    return 1e-3 / training.normalizer.rewards(torch.tensor([1e-3])).item()


@pytest.mark.parametrize("when", ["together", "later", "half way", "after a checkpoint", "before a checkpoint"])
def test_a_discarded_episode_leaves_the_normaliser_and_the_reward_scale(when):
    wild, kept = episode(9, [100] * 10, state=1e12), ordinary(2)
    parts = {"together": [[*wild, discard(9)]], "half way": [wild[:5], [discard(9)], wild[5:]]}
    batches, checkpoint = [*kept, *parts.get(when, [wild, [discard(9)]])], None
    if when.endswith("checkpoint"):
        checkpoint = absorbing(batches[:-1] if when.startswith("after") else batches, **SCALED).state()
    assert statistics(absorbing(batches, checkpoint, **SCALED)) == pytest.approx(statistics(absorbing(kept, **SCALED)))


def test_a_discard_keeps_what_was_inherited_from_another_run():
    first, second = absorbing(ordinary(), **SCALED), absorbing([], **SCALED)
    second.take_networks(first.state())
    resumed = absorbing([episode(0, [5] * 9, state=70), [discard(0)]], second.state(), **SCALED)
    assert statistics(resumed) == pytest.approx(statistics(first))


def test_a_discarded_demonstration_does_not_decide_what_is_imitated(tmp_path):
    arrays = dict.fromkeys(("observation", "next_observation", "truncated"), np.zeros((4, 1)))
    arrays |= {"action": np.array([[0.7], [0.7], [-0.9], [0]]), "reward": np.array([1, 1, 0, 1000.0])}
    arrays |= {"terminated": np.ones(4), "discarded": np.arange(4) == 3}
    write_transitions(tmp_path / "shown", arrays, {"env": "support.tasks:Copy"})
    training = training_for(small("xqc", demonstrations={"runs": str(tmp_path / "shown")}, pretrain_updates=1), 1)
    training.load_demonstrations()
    assert training.batches.among(training.examples)[1].flatten().tolist() == pytest.approx([0.7] * 64)
    assert training.normalizer.largest < 10


def test_status_leaves_a_discarded_episode_out(net):
    link, judged = joined(net, real_time=True), t.TERMINATED | t.JUDGED
    for data in (*episode(0, [1], ending=judged), *episode(1, [1000], ending=judged | t.SUCCESS), discard(1)):
        link.hand_over(data)
        net.run()
    shown = Watch(net.learner).status("training").robots["a"]
    assert (shown.mean_return, shown.success_rate) == (1, 0)


@pytest.mark.parametrize("place", [0, 3, 6])
@pytest.mark.parametrize("glitches", [[1000], [-1e12], [1000, 300]])
def test_a_wild_reward_does_not_shrink_the_others(place, glitches):
    batches = ordinary()
    batches[place:place] = [episode(10 + i, [0, size, 0]) for i, size in enumerate(glitches)]
    training = absorbing(batches, **SCALED)
    training.batches.sample(5000)
    assert divisor(training) == pytest.approx(divisor(absorbing(ordinary(), **SCALED)))


def test_a_large_reward_counts_once_it_recurs_or_is_a_success_or_the_only_one():
    def paid(count, ending=t.TERMINATED):
        return [episode(10 + i, [0] * 99 + [1000], ending=ending) for i in range(count)]

    unpaid = [episode(number, [0] * 30) for number in range(6)]
    for batches in (ordinary() + paid(3), ordinary() + paid(1, t.TERMINATED | t.SUCCESS), unpaid + paid(1)):
        assert divisor(absorbing(batches, **SCALED)) == pytest.approx(250, rel=1e-3)


class Subclass(XQC):
    pass


def test_a_subclass_of_xqc_has_its_rewards_scaled():
    ours, theirs = (absorbing(ordinary(), algorithm=name) for name in ("xqc", f"{__name__}:Subclass"))
    assert divisor(theirs) == divisor(ours) > 2


def test_advice_on_the_ratio_waits_until_the_rate_has_settled(net):
    link, watch, pacing, advice = joined(net, real_time=True), Watch(net.learner), net.learner.pacing, []
    net.settings.hyperparameters.learning_starts = 200
    for second in range(40):
        send(link, range(10))
        net.run(1)
        pacing.updates += min(pacing.owed(), 1 if second < 22 else 4)
        advice += [warning for warning in watch.status("training").warnings if "updates_per_transition" in warning]
    assert advice and all("to 0.4," in warning for warning in advice)


@pytest.mark.parametrize(("algorithm", "tried"), [("sac", False), ("dqn", True)])
def test_auto_is_the_cpu_for_tuned_networks_and_where_cuda_cannot_run(monkeypatch, caplog, algorithm, tried):
    ones = torch.ones

    def no_kernel(*shape, device=None, **options):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    training = training_for(small(algorithm), 5)
    assert training.device.type == "cpu" and ("cannot run" in caplog.text) == tried
