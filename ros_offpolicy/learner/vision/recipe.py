"""The numbers of learning from cameras. `benchmarks.cameras` measures what a change does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    # The keypoints.
    cells: int = 24
    """A frame is cut into about so many patches along each side."""
    channels: int = 32
    context_channels: int = 16
    """Of the layer that sees six patches across, for things that their colour does not tell apart."""
    keypoints: int = 16
    sharpness: float = 8.0
    """Of the softmax at first. A sharp one locks on to things, where a soft one learns frames by heart."""
    keypoint_error: float = 0.03
    view_error: float = 0.04
    """The algorithm learns from keypoints with this much noise: each one's own, and one that a camera's all share.

    A frame is 2 wide. With less, the algorithm tells its few examples apart by chance details.
    """

    # What training does to each frame.
    shift: float = 0.04
    """Of its width, at most."""
    light: float = 0.3
    tint: float = 0.03
    noise: float = 6.0
    """In levels of 255, at most."""

    # The things that are placed anew for each episode.
    finders: int = 8
    """So many of each camera's keypoints are drawn to them."""
    finding_weight: float = 0.1
    finding_batch_size: int = 2
    least_difference: float = 0.08
    """A pixel shows such a thing if it differs from the usual start by this share of the frame's brightness."""

    # The forecast.
    waypoints: tuple[float, ...] = (1 / 3, 2 / 3, 1.0)
    """As shares of an episode's path, so that a pause does not count."""
    width: int = 128
    state_noise: float = 0.1

    # Training.
    batch_size: int = 16
    pretraining: float = 0.25
    """Updates, as a share of `pretrain_updates`."""
    pretraining_rate: float = 4e-3
    rate: float = 2e-4
    """It is low, since the algorithm and the features in replay must follow every change of the keypoints."""
    interval: int = 8
    """Of so many of the algorithm's updates, one also trains the encoder."""
    averaging: float = 0.005
    """The robots see through a slow average of the encoder, which follows it by this share in each update."""
    refreshed: int = 24
    """So many observations in replay are encoded anew after each update."""
