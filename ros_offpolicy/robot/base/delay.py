"""What `check` measures of a base policy: how long it takes, and whether its chunks last that long."""

import contextlib
import math
import time
from concurrent import futures
from typing import Any

import numpy as np

from ros_offpolicy.core.action_queue import is_quick, lead
from ros_offpolicy.core.errors import Failure
from ros_offpolicy.core.findings import Finding
from ros_offpolicy.core.view import Memory, View
from ros_offpolicy.robot.agents import Agents
from ros_offpolicy.robot.live_inputs import base_inputs

_CALLS = 6
_NAME = "base policy"


def delay_of(base: Any, view: View, agents: Agents, real_time: bool) -> Finding:
    """The first call may compile a model, so it does not count."""
    observation, is_real = _observation(agents)
    inputs, seconds = base_inputs(agents, Memory(view, observation).inputs), []
    try:
        for _ in range(_CALLS):
            began = time.monotonic()
            length = len(base.ask(0, inputs).result(base.timeout))
            seconds.append(time.monotonic() - began)
    except futures.TimeoutError:
        return Finding(False, _NAME, f"no answer within {base.timeout:g} s", "if it is only slow, raise its timeout")
    except Failure as error:
        given = "" if is_real else "on a made-up observation, since `check` resets nothing: "
        return Finding(False if is_real or not base.is_code else None, _NAME, f"{given}{error}")
    delay, rate = max(seconds[1:]), agents.spaces.interface.get("rate")
    gives = f"chunks of {length}" if length > 1 else "single actions"
    text = f"gives {gives} within {1000 * delay:.0f} ms"
    if not (real_time and rate) or is_quick(delay, 1 / rate):
        return Finding(True, _NAME, text)
    # A chunk loses the ticks that it took to arrive, and must then last until the next does.
    least, ample = 2 * math.ceil(delay * rate), math.ceil(delay * rate) + lead(delay, 1 / rate)
    if length >= ample:
        return Finding(True, _NAME, f"{text}, which is long enough: {ample} would do")
    outcome = "leaves no margin" if length >= least else "is too short, so the robot will pause"
    if length == 1 and delay < 1 / rate:
        outcome = f"takes {delay * rate:.0%} of a tick, so the rate may not hold"
    return Finding(None, _NAME, f"{text}, which {outcome}", f"give chunks of {ample}, answer sooner, or lower the rate")


def _observation(agents: Agents) -> tuple[dict[str, Any], bool]:
    """A ROS robot's present one, or else one within its space."""
    spaces, env = agents.spaces, agents.env.unwrapped
    if hasattr(env, "offpolicy_wait"):
        with contextlib.suppress(Exception):  # a sensor is silent, which has been said
            return {key: values[0] for key, values in spaces.copy_observation(env.observe()).items()}, True
    for encoder in getattr(agents, "encoders", {}).values():
        encoder(np.zeros(encoder.frame_space.shape, np.uint8))
    for space in spaces.inputs.values():
        space.seed(0)
    return {key: space.sample() for key, space in spaces.inputs.items()}, False
