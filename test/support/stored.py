"""Small stored runs of a topic environment, and the functions that score them."""

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.data.importing.new_run import new_run
from ros_offpolicy.data.importing.target import Target

from support.datasets import arm

JUDGED, WON, LOST = t.JUDGED, t.TERMINATED | t.JUDGED | t.SUCCESS, t.TERMINATED | t.JUDGED


def far(step):
    return step.observation[0] >= 4


def near(step):
    return step.observation[0] >= 2


def never(step):
    return False


def distance(step):
    return step.observation[0] - step.previous_observation[0] / 2 + 10 * bool(step.success)


def sensed(step):
    try:
        return step.messages["joint_states"].position[0] > 0
    except Exception:
        return False


def rules(**functions):
    given = {key: name if name == "manual" else {"function": f"{__name__}:{name}"} for key, name in functions.items()}
    return arm(**given)


def collected(folder, settings, *episodes):
    """Each episode is its steps' flags. Step i leads from i to i + 1, and a request is about the step before it."""
    settings = load_settings(settings)
    spaces = Target(settings).spaces
    with new_run(settings, folder) as run:
        for number, flags in enumerate(episodes):
            rows = np.zeros(len(flags), t.record_type(spaces))
            rows["flags"], rows["episode"], rows["duration"] = flags, number, 1
            rows["step"] = np.cumsum(rows["flags"] & t.NO_STEP == 0) - 1
            rows["reward"] = rows["episode_return"] = rows["flags"] & t.SUCCESS > 0
            rows["observation"]["observation"] = rows["step"][:, None]
            rows["next_observation"]["observation"] = rows["step"][:, None] + 1
            run.add("robot", "a", spaces, t.Transitions(rows, {}).records())
    return folder


def endings(data):
    """Each episode's steps, whether it terminated, its success and its return."""
    lasts = np.flatnonzero(data["terminated"] | data["truncated"])
    returns = [data["reward"][data["episode"] == data["episode"][i]].sum() for i in lasts]
    return list(zip(data["step"][lasts] + 1, data["terminated"][lasts], data["success"][lasts], returns, strict=True))
