"""Settings, records and trained models for tests that start no node."""

import gymnasium
import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.loading import with_overrides
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.robot.make_env import make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.recorder import Recorder
from ros_offpolicy.robot.safety import Safety

SPACES = Spaces.of(gymnasium.spaces.Box(-np.inf, np.inf, (1,)), gymnasium.spaces.Box(-1, 1, (1,)))
_NEEDED = {"d4pg": {"v_min": -4, "v_max": 0}, "droq": {"policy_delay": 2}}


def settings(**values):
    return with_overrides({"env": "support.tasks:Copy"}, values)


def small(algorithm, given=None, network=None, **values):
    base = {
        "gamma": 0.3,
        "learning_rate": 3e-3,
        "batch_size": 64,
        "policy_kwargs": {"net_arch": [32, 32], **(network or {})},
    }
    values.setdefault("env_kwargs", {"discrete": True} if algorithm == "dqn" and "env" not in values else {})
    return settings(algorithm=algorithm, hyperparameters=base | _NEEDED.get(algorithm, {}) | (given or {}), **values)


def agents_for(chosen):
    agents = make_agents(chosen, None, Placement(Safety(), "/"))
    agents.seed = 0
    return agents


def record(state=0.0, *, step=0, episode=0, agent=0, flags=0, reward=1.0, duration=None, ticks=(), policy=1, total=0.0):
    """A step of SPACES from `state` to `state + 1`."""
    duration = (len(ticks) or 1) if duration is None else duration
    header = t.HEADER.pack(agent, episode, step, policy, flags, 0.1, 0.0, duration, reward, total)
    return header + np.float32([state, 0, state + 1]).tobytes() + np.float64(ticks).tobytes()


def unpack(records, spaces=SPACES):
    return t.Transitions.unpack(records, t.record_type(spaces))


def arrival(records, first=1):
    return Arrival("a", 1, unpack(records), np.arange(len(records)) + first, np.zeros(len(records)))


def absorbing(batches, checkpoint=None, **values):
    """A learner in SPACES that has been given these lists of records."""
    from ros_offpolicy.learner.training import Training

    training, first = Training(settings(**values), SPACES, checkpoint), 1
    for records in batches:
        training.absorb(arrival(records, first))
        first += len(records)
    return training


def walk(count, start=0, **options):
    """Consecutive steps of one episode."""
    return unpack([record(state, step=state, **options) for state in range(start, start + count)])


def random_transitions(agents, steps):
    recorder, space = Recorder(agents.spaces, agents.count), agents.spaces.action
    space.seed(0)
    records = []
    for _ in range(steps):
        agents.observe()
        actions = np.array([space.sample() for _ in range(agents.count)])
        records += [recorder.record(step, 1, 0.0, 0.0) for step in agents.step(actions)]
    return unpack(records, agents.spaces)


def training_for(chosen, steps=300, updates=0, checkpoint=None):
    """Trained on the transitions of random actions."""
    from ros_offpolicy.learner.policies.initial import start_training
    from ros_offpolicy.learner.threads import configure_torch

    chosen.threads = 1
    configure_torch(chosen)
    agents = agents_for(chosen)
    transitions = random_transitions(agents, steps)
    training = start_training(chosen, agents.spaces, checkpoint)
    training.absorb(Arrival("robot_0", 1, transitions, np.arange(len(transitions.rows)) + 1, None))
    if updates:
        update(training, updates)
    return training


def update(training, count):
    pacing = Pacing(1, 0, 10_000)
    pacing.updates = training.updates
    training.update(count, pacing)


def weights(training):
    import torch

    own = training.algorithm
    networks = (
        [own.model.policy]
        if training.sb3
        else [own.actor] + [getattr(own, n) for n in ("critics", "targets") if hasattr(own, n)]
    )
    return torch.cat([value.flatten().float() for network in networks for value in network.state_dict().values()])


def policy_file(training, version=1):
    from ros_offpolicy.learner.policies.export import Exporter

    return Exporter(training.acting()).export(version)
