"""gym-hil's pick, a third party's task. `python -m benchmarks.pick [NAME...]`

It needs gym-hil, MuJoCo 3 and MUJOCO_GL=osmesa. Demonstrations are 20 episodes of a noisy script. The transitions to
90% are those until 18 of the latest 20 training episodes succeed. The final policy plays 50 new ones.
"""

import os
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.common import SEEDS, choose, evaluate, query, run, save, successes, train
from ros_offpolicy import write_transitions
from ros_offpolicy.core.nested import flat_space, part

TRANSITIONS = int(os.environ.get("TRANSITIONS", 30_000))
STATE = {
    "env": "gym_hil:gym_hil/PandaPickCube-v0",
    "env_kwargs": {"reset_delay_seconds": 0},
    "algorithm": "xqc",
    "threads": 1,
    "hyperparameters": {"gamma": 0.97, "n_steps": 3, "buffer_size": 100_000},
}


class Plain(gymnasium.Wrapper):
    """Shadows, reflections and multisampling make a frame twenty times as dear in software."""

    def __init__(self, env):
        import mujoco

        super().__init__(env)
        world = env.unwrapped
        world._viewer.close()
        world.model.vis.quality.offsamples = world.model.light_castshadow[:] = world.model.mat_reflectance[:] = 0
        world._viewer = mujoco.Renderer(world.model, 128, 128)


def demonstrate(folder, settings, seed):
    env = gymnasium.make(settings["env"], **settings["env_kwargs"])
    env, random, steps = Plain(env), np.random.default_rng(seed), []
    sensor = env.unwrapped.data.sensor
    for _ in range(20):
        before, over, closed = env.reset()[0], False, 0
        while not over:
            to_cube = sensor("block_pos").data - sensor("2f85/pinch_pos").data
            closed += bool(closed or np.linalg.norm(to_cube) < 0.015)
            move = [0, 0, 1] if closed > 3 else 14 * np.add(to_cube, [0, 0, min(0.08, np.linalg.norm(to_cube[:2]))])
            action = np.append(move, 2 * bool(closed)) + random.normal(0, 0.1, 4)
            action = np.clip(action, env.action_space.low, env.action_space.high).astype(np.float32)
            after, reward, terminated, truncated, info = env.step(action)
            steps.append((before, action, reward, after, terminated, truncated, info["succeed"]))
            before, over = after, terminated or truncated
    keys = ("observation", "action", "reward", "next_observation", "terminated", "truncated", "success")
    arrays = dict(zip(keys, zip(*steps, strict=True), strict=True))
    for side in ("observation", "next_observation"):
        arrays[side] = {
            key: np.array([part(one, key) for one in arrays[side]]) for key in flat_space(env.observation_space)
        }
    env.close()
    write_transitions(folder, arrays, settings)
    return {"demonstrated": len(steps), "of_them_succeeded": int(sum(arrays["success"]))}


def measure(name, seed, folder):
    settings, result = STATE, {}
    if name == "pixels":
        run("encoder", "--output", folder / "resnet18.onnx")
        settings = STATE | {"encoder": str(folder / "resnet18.onnx"), "keep_frames": True}
        settings |= {
            "env_kwargs": STATE["env_kwargs"] | {"image_obs": True},
            "hyperparameters.env_wrapper": "benchmarks.pick:Plain",
        }
    if name != "alone":
        result = demonstrate(folder / "shown", settings, seed)
        settings = settings | {"demonstrations.runs": str(folder / "shown"), "pretrain_updates": 2000}
    train(folder / "run", settings | {"seed": seed, "total_transitions": TRANSITIONS})
    if name == "pixels":
        result["frame_bytes_per_transition"] = (
            query(folder / "run", "SELECT sum(length(pixels)) FROM frames")[0][0] / TRANSITIONS
        )
    return (
        result
        | successes(folder / "run")
        | {"final": evaluate(folder / "run", int(os.environ.get("EPISODES", 50)))["success_rate"]}
    )


if __name__ == "__main__":
    for name in choose(["demonstrations", "alone", "pixels"]):
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                save(f"pick_{name}_{seed}", measure(name, seed, Path(folder)))
