"""How fast and how smoothly a robot was commanded."""

import numpy as np


def motion(episodes):
    """From each episode's commands: the median jump, the largest, and the share of steps in which a joint reverses.

    A jump is the largest change of any joint from one command to the next. The reversals are the worst joint's.
    """
    steps = [np.diff(commands, axis=0) for commands in episodes if len(commands) > 1]
    jumps = np.concatenate([np.abs(part).max(axis=1) for part in steps])
    reversals = sum(
        np.array([np.count_nonzero(np.diff(np.sign(joint[joint != 0]))) for joint in part.T]) for part in steps
    )
    return float(np.median(jumps)), float(jumps.max()), float(reversals.max() / len(jumps))
