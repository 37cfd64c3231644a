"""Rewards for any topic environment."""

from ros_offpolicy.task.scorer import Step


def each_success(step: Step) -> float:
    """Pays 1 on every step for which `success` holds, without ending the episode."""
    return float(bool(step.success))
