"""The transitions that `xqc` and `sac` need for the shipped tasks. `python -m benchmarks.fewest [TASK-ALGORITHM...]`

SAC has the shipped config. XQC has it too, less the network and the learning rate, so its own defaults serve.
Pendulum is solved when an evaluator's 20 episodes average -200, and the others when 45 of 50 training episodes succeed.
"""

import tempfile

from benchmarks.common import SEEDS, choose, query, save, successes, train

JUDGED = {"robots": {"robot": {"count": 4}, "judge": {"role": "evaluator"}}, "target_return": -200}
TASKS = {
    "pendulum": {"config": "pendulum", "evaluation": {"episodes": 20, "interval": 250}, **JUDGED},
    "reach": {"config": "reach_her", "total_transitions": 6000, "hyperparameters.learning_starts": 100},
    "subgoals": {  # without ROS in between, and as fast as it goes
        "config": "base_subgoals",
        "env": "benchmarks.direct_base:subgoals",
        "env_kwargs": {},
        "hyperparameters.env_wrapper": None,
        "total_transitions": 4000,
    },
}
OWN = {
    "xqc": {"algorithm": "xqc", "hyperparameters.learning_rate": None, "hyperparameters.policy_kwargs": None},
    "sac": {},
}


def needed(task, algorithm, seed):
    with tempfile.TemporaryDirectory() as folder:
        train(folder, TASKS[task] | OWN[algorithm] | {"seed": seed, "threads": 1})
        if task == "pendulum":
            return query(folder, "SELECT min(transitions) FROM evaluations WHERE mean_return >= -200")[0][0]
        return successes(folder, 50)


if __name__ == "__main__":
    for name in choose([f"{task}-{algorithm}" for task in TASKS for algorithm in OWN]):
        save(f"fewest_{name}", [needed(*name.split("-"), seed) for seed in SEEDS])
