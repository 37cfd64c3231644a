"""SB3 and SBX, each measurement in a process of its own: `python -m benchmarks.peers FUNCTION JSON_ARGUMENTS`.

SBX runs under the interpreter in SBX_PYTHON, so this file imports nothing of the package.
"""

import json
import sys
import time


def make(library, algorithm, width, seed, envs=1, **options):
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import Logger

    torch.set_num_threads(options.pop("threads", 1))
    network = {"net_arch": [width, width]}
    if algorithm == "droq":
        network, options = network | {"dropout_rate": 0.01, "layer_norm": True}, options | {"policy_delay": 20}
    options |= {"use_sde": True} if algorithm == "gsde" else {}
    kind = __import__("stable_baselines3" if library == "sb3" else "sbx").SAC
    model = kind("MlpPolicy", make_vec_env("Pendulum-v1", envs, seed), policy_kwargs=network, seed=seed, **options)
    model.set_logger(Logger(None, []))
    return model


def updates(library, algorithm, width, seed, count):
    """Updates a second, in calls of 20, after a warm-up that includes any compiling."""
    model = make(library, algorithm, width, seed, learning_starts=10**6).learn(2000)
    for _ in range(3):
        model.train(20, 256)
    started = time.perf_counter()
    for _ in range(count // 20):
        model.train(20, 256)
    model.predict(model.observation_space.sample())  # JAX works ahead; this waits for it
    return count / (time.perf_counter() - started)


def score(model):
    """The mean return of whatever has SB3's `predict`, always on the same 200 episodes."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    return float(evaluate_policy(model, make_vec_env("Pendulum-v1", 20, 1000), 200)[0])


def whole_run(library, seed, transitions, threads):
    """The mean return, and the seconds that scoring took, which are not part of the run."""
    model = make(library, "sac", 256, seed, envs=4, gradient_steps=-1 if library == "sb3" else 4, threads=threads)
    model.learn(transitions)
    started = time.perf_counter()
    return score(model), time.perf_counter() - started


def solved(library, seed, threads):
    """The steps that it took, with RL Zoo's values for SAC on Pendulum."""
    model = make(library, "sac", 256, seed, learning_rate=1e-3, threads=threads)

    def goes_on(*_):
        returns = [episode["r"] for episode in model.ep_info_buffer][-20:]
        return len(returns) < 20 or sum(returns) / 20 < -200

    return model.learn(20_000, goes_on).num_timesteps


def predict():
    """Seconds of CPU for one sampled action."""
    model = make("sb3", "sac", 256, 0)
    observation, started = model.observation_space.sample(), time.process_time()
    for _ in range(3000):
        model.predict(observation)
    return (time.process_time() - started) / 3000


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
