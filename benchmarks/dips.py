"""Whether SAC loses Pendulum more often with stale policies or the tuned update. `python -m benchmarks.dips [NAME...]`

Four robots are simulated in this process, so that only one thing differs at a time, with the `pendulum` config's
64x64 networks. Every 128 transitions the policy plays the same 20 episodes.
A dip is a mean below -400 after one above -200.
"""

import copy
from collections import deque

import gymnasium
import numpy as np
import torch

from benchmarks.common import SEEDS, choose, save
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.training import Training, configure_torch
from ros_offpolicy.robot.agents import ManyAgents
from ros_offpolicy.robot.recorder import Recorder

TRANSITIONS = 8000
CASES = {
    "lockstep": (1, 0, {}),
    "stale": (32, 2, {}),  # each robot takes 32 steps on one policy, as pacing lets it, and that is 256 updates old
    "general": (1, 0, {"tuned_update": False}),
}
STARTS = np.random.default_rng(0).uniform([-np.pi, -1], [np.pi, 1], (20, 2)).T


@torch.no_grad()
def score(actor):
    """Pendulum-v1's equations, for all episodes at once."""
    (angle, speed), total = STARTS, 0.0
    for _ in range(200):
        seen = torch.tensor(np.stack([np.cos(angle), np.sin(angle), speed], 1), dtype=torch.float32)
        torque = 2 * actor(seen)[0].tanh().numpy()[:, 0]
        total -= np.mean(((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2)
        speed = np.clip(speed + (15 * np.sin(angle) + 3 * torque) * 0.05, -8, 8)
        angle = angle + speed * 0.05
    return float(total)


def curve(seed, burst, age, given, transitions=TRANSITIONS):
    settings = load_settings({"config": "pendulum", "seed": seed, "threads": 1} | given)
    configure_torch(settings)
    agents = ManyAgents(gymnasium.make_vec("Pendulum-v1", 4, "sync", {"autoreset_mode": "SameStep"}))
    agents.seed, training, recorder = 4 * seed, Training(settings, agents.spaces), Recorder(agents.spaces, 4)
    pacing, actor, scores = Pacing(1, 100, transitions), training.algorithm.actor, {}
    policies = deque(maxlen=age + 1)
    while pacing.transitions < transitions:
        policies.append(copy.deepcopy(actor) if age else actor)
        records = []
        for _ in range(burst):
            with torch.no_grad():
                mean, std = policies[0](torch.tensor(agents.observe()["observation"]))
            unit = torch.normal(mean, std).tanh() if pacing.transitions >= 100 else 2 * torch.rand(4, 1) - 1
            records += [recorder.record(step, 1, 0.0, 0.0) for step in agents.step(2 * unit.numpy())]
        ids = pacing.transitions + np.arange(len(records))
        training.absorb(Arrival("robot", 1, t.Transitions.unpack(records, t.record_type(agents.spaces)), ids, None))
        pacing.transitions += len(records)
        if pacing.owed():
            training.update(pacing.owed(), pacing)
        if pacing.transitions % 128 == 0:
            scores[pacing.transitions] = score(actor)
    return scores


def outcome(scores):
    solved = next((at for at, mean in scores.items() if mean > -200), None)
    return {
        "solved_at": solved,
        "least_since": solved and round(min(mean for at, mean in scores.items() if at >= solved)),
    }


if __name__ == "__main__":
    for name in choose(CASES):
        runs = [outcome(curve(seed, *CASES[name])) for seed in SEEDS]
        save(f"dips_{name}", {"dips": sum((run["least_since"] or 0) < -400 for run in runs), "runs": runs})
