"""The apprentice's numbers. `benchmarks.ablation` measures what each part does."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    # The networks. `policy_kwargs` replaces these three.
    actor_widths: tuple[int, ...] = (256, 256, 256)
    critic_widths: tuple[int, ...] = (192, 192)
    critics: int = 2

    # Chunks.
    chunk_change: float = 0.1
    """A chunk lasts while the demonstrated actions change by under this share of their variance, apart from noise."""
    chunks_in_an_episode: float = 12
    """At least."""
    longest_chunk: int = 8
    """In ticks."""
    knots: int = 4
    """A chunk is a polyline through so many actions. That is smooth, and averages a demonstrator's noise away."""
    anchor_distance: float = 0.5
    """A number is a position if its commands are nearer to an observed number than this share of their spread..."""
    anchor_pull: float = 0.3
    """...and that number's steps correlate with the difference by more than this."""
    offset_room: float = 1.25
    """A position may be commanded so many times as far away as it ever was in the demonstrations."""

    # The flow.
    flow_steps: int = 4
    temperature: float = 1.0
    """Of the noise that candidates begin as."""
    least_time_left: float = 0.2
    """An error is divided by the flow's time that is left, but by no less."""
    weight_decay: float = 0.0
    input_noise: float = 0.05
    """On the scaled features, or the flow learns the examples by heart. Positions get `stray` in its place."""
    lasso: float = 12.0
    """The weight of a penalty that drops idle features, times the demonstrated steps and a chunk's length squared."""
    pretraining_rate: float = 4e-3
    actor_rate: float = 0.5
    """After pretraining, as a share of the critics' rate."""
    averaging: float = 0.005
    """The robots act on a slow average of the flow, which follows it by this share in each update."""
    stray: float = 0.7
    """The robot is imagined beside an example, by up to so many of its usual offsets..."""
    stray_return: float = 0.4
    """...and each step of the example then leads back by this share."""
    coasting: float = 0.88
    """Positions keep this share of their speed in each imagined step after a success that the task detected.

    To hold still there would teach the robot to stop at the very edge of success, and often just short of it.
    """

    # Beyond the teacher.
    own_episodes: int = 300
    """So many of the robots' latest successes are examples."""
    candidates: int = 32
    episodes_to_trust: int = 80
    """The critics choose among all candidates after so many episodes. At first they have seen no failure."""
    patient_ticks: float = 40
    """A longer demonstration is discounted as if it had so many."""
    expectile: float = 0.7
    haste: float = 1.0
    """Examples of positions are also imitated at up to this much more than their speed.

    Not where they have a speed limit. That would hold some joints back, so the arm lifted before its gripper was shut.
    """
    advantage_weight: float = 1.0
    """An example weighs the exponential of this times its standardised advantage."""

    # With a base policy that gives chunks.
    base_candidates: int = 4
    """So many of the candidates are the base's chunk, each shifted a little."""
    position_shift: float = 0.4
    """That shift's spread at a chunk's end, as a share of a position's usual offset..."""
    other_shift: float = 0.15
    """...or of any other number's spread."""
    episodes_to_leave_base: int = 160
    """The flow takes part in every choice after so many episodes. At first it knows only the base's few successes."""
    hopeless_base: float = 0.2
    """A base with less success than this is left out, if a person has shown the task. Its chunks would only mislead."""


FOR_CAMERAS: dict[str, Any] = {"temperature": 0.5, "stray": 1.2, "weight_decay": 0.3, "input_noise": 0.01}
"""Keypoints are noisy in training, which spreads the candidates, and make it easy to learn the examples by heart."""
