"""Base policies, good and bad, and a run in lock-step to try them in."""

import queue
import threading
from pathlib import Path

import numpy as np
import torch

from ros_offpolicy import Policy
from ros_offpolicy.core.outcomes import Outcomes
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.data.episodes import Ledger
from ros_offpolicy.data.importing.new_run import NewRun
from ros_offpolicy.data.journal import Arrival, Journal
from ros_offpolicy.data.selection import recommend
from ros_offpolicy.learner.policies.export import Exporter, base_alone
from ros_offpolicy.learner.policies.publishing import as_file
from ros_offpolicy.learner.run import trials
from ros_offpolicy.learner.threads import configure_torch
from ros_offpolicy.learner.training import Training
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.make_env import attach_base
from ros_offpolicy.robot.recorder import Recorder
from ros_offpolicy.robot.safety import Safety

from support.data import agents_for, unpack, update

ANSWERS, ASKED = queue.SimpleQueue(), []


def prompted(observation):
    ASKED.append(observation)
    return ANSWERS.get()


def half(observation):
    return 0.5 * observation


def misaimed(observation):
    """For Fetch. It arrives only where the thing is near the middle."""
    return np.clip(0.5 * (observation["thing"] * [0.88, 1] - observation["hand"]), -0.06, 0.06)


def misaimed_chunks(observation):
    hand, chunk = observation["hand"], []
    for _ in range(4):
        chunk.append(misaimed(observation | {"hand": hand}))
        hand = hand + chunk[-1]
    return chunk


def idle_chunks(observation):
    return np.zeros((4, 2))


class Chunks:
    def __init__(self):
        self.calls = self.resets = 0

    def reset(self):
        self.resets += 1

    def __call__(self, observation):
        self.calls += 1
        return np.array([[0.1], [0.2], [0.3]]) * self.resets


class Fails:
    """At its fourth call."""

    def __init__(self, how):
        self._how, self._calls = how, 0

    def __call__(self, observation):
        self._calls += 1
        return self._how() if self._calls >= 4 else [0.0]


def raises():
    return {}["joint"]


class Raises(Fails):
    def __init__(self):
        super().__init__(raises)


class Hangs(Fails):
    def __init__(self):
        super().__init__(threading.Event().wait)


class GivesNaN(Fails):
    def __init__(self):
        super().__init__(lambda: [np.nan])


class GivesTwo(Fails):
    def __init__(self):
        super().__init__(lambda: [0.0, 0.0])


def line(slope, inputs=1, dtype=torch.float32):
    network = torch.nn.Linear(inputs, 1, bias=False, dtype=dtype)
    torch.nn.init.constant_(network.weight, slope)
    return network


def write_onnx(path, network, *examples, **options):
    torch.onnx.export(network, examples, path, dynamo=False, **options)
    return str(path)


class LockStep:
    """A robot's Actor and a learner, which take turns by the episode."""

    def __init__(self, settings):
        settings.threads = 1
        configure_torch(settings)
        self.agents, safety = agents_for(settings), Safety()
        self.actor = Actor(self.agents, safety, base=attach_base(settings, self.agents, safety))
        self.training, self.outcomes = Training(settings, self.agents.spaces), Outcomes()
        self.training.load_demonstrations()
        self._exporter, self._recorder = Exporter(self.training.acting()), Recorder(self.agents.spaces, 1)
        self.episodes, self.rows, self._store = Ledger(), [], None
        if self.training.vision:  # which reads its frames from the run's journal
            Path(settings.run_dir).mkdir()
            self._store = NewRun(Journal(Path(settings.run_dir, "journal.db"), writable=True), None, False)

    def file(self, corrects=True):
        return as_file(self.training, self._exporter)(
            self._exporter.export(1) if corrects else base_alone(self.training.view, 0)
        )

    def policy(self):
        return Policy(self._exporter.export(1, self.training.demonstrated_change, self.training.scenes))

    def play(self, exploration=None):
        policy, records = self.policy(), []
        while not (records and self.agents.between_episodes):
            records += [self._recorder.record(step, 1, 0.0, 0.0) for step in self.actor.act(policy, exploration)]
        ids = np.arange(len(records)) + self.episodes.transitions + 1
        arrival = Arrival("a", 1, unpack(records, self.agents.spaces), ids, None)
        if self._store:
            self._store.add("a", "1", self.agents.spaces, records)
            with Journal.of_run(self.training.settings.run_dir) as journal:
                (arrival,) = journal.read(after=int(ids[0]) - 1, images=False)
        self.training.absorb(arrival)
        self.outcomes.note(self.episodes.follow(arrival).ended)
        self.rows.append(arrival.transitions.rows)
        return self.rows[-1]

    def recommended(self):
        return recommend(self.outcomes, 1, [], [], has_base=True).kind

    def learn(self, episodes, known=False):
        while not known and not trials.knows_the_base(self.outcomes):
            self.play(Exploration(base_share=1.0))
        self.training.prepare_with_base(0)
        while self.training.pretrain():
            pass
        self._exporter = Exporter(self.training.acting())
        for _ in range(episodes):
            base, probe, overdue = trials.shares(self.outcomes, close=False)
            how = Exploration(noise_type="normal", noise_std=0.1, base_share=base, probe_share=probe, overdue=overdue)
            how.greedy_every = 5
            update(self.training, len(self.play(how)))
