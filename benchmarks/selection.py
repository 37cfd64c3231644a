"""How well a run chooses its policy. `python -m benchmarks.selection`

Each simulated run has 250 episodes of a policy whose true success follows a shape. With a base policy, that one plays
first, and again while the two are close. Exploring costs a policy a tenth of its successes.
"""

import os

import numpy as np

from benchmarks.common import save
from ros_offpolicy.core import transition as t
from ros_offpolicy.core.outcomes import Episode, Outcomes
from ros_offpolicy.data.selection import LEAST_EPISODES, recommend
from ros_offpolicy.learner.run.trials import CLOSE_SHARE

EPISODES = 250
SHAPES = {
    "rising": ([0, 0.7, 1], [0.4, 0.9, 0.92], None),
    "rising to the end": ([0, 1], [0.3, 0.9], None),
    "flat": ([0, 1], [0.7, 0.7], None),
    "98% falling to 76%": ([0, 0.3, 0.65, 0.85, 1], [0.6, 0.98, 0.98, 0.76, 0.76], None),
    "85% falling to 65%": ([0, 0.2, 0.65, 0.8, 1], [0.5, 0.85, 0.85, 0.65, 0.65], None),
    "never above the base": ([0, 0.5, 1], [0.3, 0.6, 0.6], 0.75),
    "rising above the base": ([0, 0.5, 1], [0.5, 0.92, 0.92], 0.68),
}


def simulate(shape, seed):
    """The true success of the recommended policy, of the best one, and of the starting one."""
    places, rates, base = SHAPES[shape]
    truth, random, outcomes = (
        np.interp(np.linspace(0, 1, EPISODES), places, rates),
        np.random.default_rng(seed),
        Outcomes(),
    )
    kept, close = range(1, EPISODES, LEAST_EPISODES), True

    def play(version, trial, rate):
        number, success = outcomes.revision + 1, bool(random.random() < rate)
        outcomes.note(
            [Episode("a", (0, 0, number), 9, success=success, policy=version, ended=True, trial=trial, id=number)]
        )

    for _ in range(25 if base else 0):
        play(1, t.BASE, base)
    for version, rate in enumerate(truth, 1):
        greedy = version % 5 == 0
        play(version, t.GREEDY * greedy, rate * (1 if greedy else 0.9))
        while base and close and random.random() < CLOSE_SHARE:
            play(version, t.BASE, base)
        if base and version % 25 == 0:
            close = recommend(outcomes, version, kept, [], True).close_to_base
    chosen = recommend(outcomes, EPISODES, kept, [], bool(base)).policy
    return truth[chosen - 1] if chosen else base, max(truth.max(), base or 0), base or truth[0]


def shares(shape, seeds):
    chosen, best, start = np.array([simulate(shape, seed) for seed in seeds]).T
    return {
        "near_the_best": float(np.mean(chosen >= best - 0.05)),
        "below_the_start": float(np.mean(chosen < start - 0.05)),
    }


if __name__ == "__main__":
    first = int(os.environ.get("FIRST_SEED", 1000))
    save("selection", {shape: shares(shape, range(first, first + 1000)) for shape in SHAPES})
