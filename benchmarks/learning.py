"""What each method learns: three seeds (or SEEDS), the final policy, 200 new episodes.

`python -m benchmarks.learning [NAME...]`
"""

import statistics
import tempfile
from pathlib import Path

from benchmarks.common import SEEDS, choose, evaluate, save, train


def zoo(env, algorithm, **values):
    """rl-baselines3-zoo's values for this task, under its own keys."""
    return {"env": env, "algorithm": algorithm, "robots": 4, "hyperparameters": {"policy": "MlpPolicy", **values}}


DETERMINISTIC = {
    "n_timesteps": 20000,
    "gamma": 0.98,
    "buffer_size": 200000,
    "learning_starts": 10000,
    "noise_type": "normal",
    "noise_std": 0.1,
    "gradient_steps": 1,
    "train_freq": 1,
    "learning_rate": 1e-3,
    "policy_kwargs": "dict(net_arch=[400, 300])",
}
NO_HER = {
    "config": "reach_her",
    "hyperparameters.replay_buffer_class": None,
    "hyperparameters.replay_buffer_kwargs": None,
}
SHIPPED = (
    "pendulum",
    "pendulum_td3",
    "pendulum_ddpg",
    "cartpole_dqn",
    "pendulum_droq",
    "pendulum_crossq",
    "pendulum_d4pg",
)
CASES = {
    "sac_six_robots": {"env": "Pendulum-v1", "robots": 6, "total_transitions": 10000},
    **{
        name: {"config": name}
        for name in (*SHIPPED, "apex_dqn", "apex_ddpg", "reach_her", "pixels_dqn", "pendulum_100")
    },
    "reach_plain": NO_HER,
    "zoo_sac": zoo("Pendulum-v1", "sac", n_timesteps=20000, learning_rate=1e-3),
    "zoo_tqc": zoo("Pendulum-v1", "tqc", n_timesteps=20000, learning_rate=1e-3),
    "zoo_td3": zoo("Pendulum-v1", "td3", **DETERMINISTIC),
    "zoo_ddpg": zoo("Pendulum-v1", "ddpg", **DETERMINISTIC),
    "zoo_gsde": zoo(
        "MountainCarContinuous-v0",
        "sac",
        n_timesteps=50000,
        learning_rate=3e-4,
        buffer_size=50000,
        batch_size=512,
        ent_coef=0.1,
        train_freq=32,
        gradient_steps=32,
        gamma=0.9999,
        tau=0.01,
        learning_starts=0,
        use_sde=True,
        policy_kwargs="dict(log_std_init=-3.67, net_arch=[64, 64])",
    ),
    "zoo_dqn": zoo(
        "CartPole-v1",
        "dqn",
        n_timesteps=50000,
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100000,
        learning_starts=1000,
        gamma=0.99,
        target_update_interval=10,
        train_freq=256,
        gradient_steps=128,
        exploration_fraction=0.16,
        exploration_final_eps=0.04,
        policy_kwargs="dict(net_arch=[256, 256])",
    ),
}


def measure(name, folder):
    runs = []
    for seed in SEEDS:
        summary = train(folder / str(seed), {**CASES[name], "seed": seed})
        score = evaluate(folder / str(seed), 200)
        runs.append({key: (summary | score)[key] for key in ("transitions", "updates", "mean_return", "success_rate")})
    save(f"learning_{name}", {"median_return": statistics.median(run["mean_return"] for run in runs), "runs": runs})


if __name__ == "__main__":
    for name in choose(CASES):
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))
