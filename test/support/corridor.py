"""Each algorithm on a task that it fails unless it discounts by duration."""

import numpy as np

from ros_offpolicy import Policy
from ros_offpolicy.learner.policies.export import Exporter

from support.data import small, training_for, update

CASES = [
    *((name, {"ent_coef": 0.01}) for name in ("sac", "droq", "tqc", "crossq", "xqc")),
    *((name, {}) for name in ("td3", "ddpg", "d4pg", "dqn")),
    ("sac", {"ent_coef": 0.01, "use_sde": True}),
    *((name, {"prioritized_replay": True, "n_steps": 2}) for name in ("dqn", "ddpg", "td3", "d4pg")),
]


def learned(algorithm, given, spoil=lambda batch: batch, **values):
    """Trained in the Corridor on random actions, with an exporter that was made before the first update."""
    targets = {"crossq": {}, "dqn": {"target_update_interval": 20}}.get(algorithm, {"tau": 0.1})
    given = given | targets | {"gamma": 0.9, "learning_rate": 1e-3}
    given |= {"v_min": -2, "v_max": 2} if algorithm == "d4pg" else {}
    task = {"env": "support.tasks:Corridor", "env_kwargs": {"discrete": algorithm == "dqn"}}
    training = training_for(small(algorithm, given, {"net_arch": [64, 64]}, **task, **values), 1000)
    exporter = Exporter(training.acting())
    sample = training.batches.sample
    training.batches.sample = lambda *arguments, **options: spoil(sample(*arguments, **options))
    update(training, 1000 if algorithm == "crossq" else 600)
    return training, Policy(exporter.export(2))


def hurries(policy):
    return [bool(np.all(policy(place) > 0.3)) for place in np.eye(5)[:3]]
