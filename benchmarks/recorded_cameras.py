"""Real pictures. `python -m benchmarks.recorded_cameras RUN`

RUN is an imported dataset with cameras. A policy is pretrained on the first two thirds of its episodes, once with the
cameras and once without, and predicts the chunks of the others. The view is checked in those as a robot would.
"""

import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.common import save, train
from ros_offpolicy import Episodes, Policy, write_transitions
from ros_offpolicy.core.scene import Sample
from ros_offpolicy.core.spaces import is_image
from ros_offpolicy.robot.scene_watch import SceneWatch


class Recorded(gymnasium.Env):
    """It has the spaces of a run, so that a learner can be started. It does nothing."""

    def __init__(self, run, cameras):
        spaces = Episodes(run).spaces()
        parts = {key: space for key, space in spaces.inputs.items() if cameras or not is_image(space)}
        self.observation_space, self.action_space = gymnasium.spaces.Dict(parts), spaces.action

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, True, {}


def pretrained(run, ids, cameras, folder):
    settings = {"env": "benchmarks.recorded_cameras:Recorded", "env_kwargs": {"run": run, "cameras": cameras}}
    keys, episodes = list(Recorded(run, cameras).observation_space), list(map(Episodes(run).read, ids))
    arrays = {
        side: {key: np.concatenate([episode[side][key] for episode in episodes]) for key in keys}
        for side in ("observation", "next_observation")
    }
    arrays |= {
        key: np.concatenate([episode[key] for episode in episodes])
        for key in ("action", "reward", "terminated", "truncated", "success")
    }
    write_transitions(folder / "shown", arrays, settings)
    train(
        folder / "run",
        settings | {"demonstrations.runs": folder / "shown", "total_transitions": 1, "check_view": False},
    )
    return Policy.load(folder / "run/policy.onnx")


def error(policy, episode):
    """The mean absolute error of the chunk at every tenth step."""
    seen = {key: episode["observation"][key][:-10:10] for key in policy.inputs}
    (chunks,) = policy.run(["actions"], seen)
    return np.mean([np.abs(chunk - episode["action"][10 * i :][: len(chunk)]).mean() for i, chunk in enumerate(chunks)])


def alarm(policy, episode):
    watch, seen = SceneWatch(None), episode["observation"]
    samples = (Sample.of({key: seen[key][i] for key in seen}, policy.spaces) for i in range(len(episode["step"])))
    return next(
        filter(None, (watch.look([policy.scenes], own, "step" if i else "start") for i, own in enumerate(samples))), ""
    )


if __name__ == "__main__":
    (run,) = sys.argv[1:]
    ids = [episode["id"] for episode in Episodes(run)]
    shown, unseen = ids[: 2 * len(ids) // 3], list(map(Episodes(run).read, ids[2 * len(ids) // 3 :]))
    with tempfile.TemporaryDirectory() as scratch:
        seeing, blind = (pretrained(run, shown, cameras, Path(scratch, str(cameras))) for cameras in (True, False))
    errors = {name: [float(error(own, e)) for e in unseen] for name, own in {"seeing": seeing, "blind": blind}.items()}
    results = {name: round(float(np.mean(own)), 5) for name, own in errors.items()}
    results |= {"better_in": int(np.less(*errors.values()).sum()), "uncompared": seeing.scenes[-1].uncompared()}
    save("recorded_cameras", results | {"alarms": [alarm(seeing, episode) for episode in unseen]})
