"""A dataset's episodes as a robot's steps, with their endings made sense of."""

import math
from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import channel_axis, is_image
from ros_offpolicy.data.datasets import Dataset, Episode
from ros_offpolicy.data.datasets.columns import match_columns
from ros_offpolicy.data.importing.steps import Steps
from ros_offpolicy.data.importing.target import Target, require_bounded
from ros_offpolicy.task.observe import images

_NO_RESULT = "the dataset lacks the observation after an episode's last action, which a time-out needs"


class Conversion:
    def __init__(self, dataset: Dataset, target: Target, mapped: dict[str, list[str]], successful: bool) -> None:
        self._dataset, self._target, self._successful = dataset, target, successful
        self._encoders = target.playback.offpolicy_encoders
        self._inputs = target.bare.inputs | {key: encoder.frame_space for key, encoder in self._encoders.items()}
        cameras = target.task.observer.cameras() if target.task else {}
        self._resizes = {key: reader.spec.resize for key, reader in cameras.items()}
        self.columns = match_columns(dataset, self._inputs, mapped)
        self.found: Counter[str] = Counter()
        self.done = 0
        rate = target.spaces.interface.get("rate")
        if rate and dataset.rate and not math.isclose(rate, dataset.rate, rel_tol=0.01):
            raise SettingsError(
                f"the dataset has {dataset.rate:g} steps a second, but the settings have a rate of {rate:g}; "
                "its actions would mean something else"
            )

    def run(self, steps: Steps) -> None:
        for episode in self._dataset.read({name: None for names in self.columns.values() for name in names}):
            if len(episode.actions):
                self._episode(episode, steps)
            self.done += 1
        if self.done != self._dataset.episodes:
            self.found[f"are in its files, of the {self._dataset.episodes} that it lists"] = self.done

    def _episode(self, episode: Episode, steps: Steps) -> None:
        actions = require_bounded(episode.actions, self._target.spaces, f"the actions of episode {self.done}")
        count, success = len(actions), episode.success
        rewards = next((own for own in (episode.rewards, success) if own is not None), np.zeros(count))
        terminated, truncated = self._endings(episode, count)
        observations: Iterator[Any] = map(self._observation, episode.observations)
        steps.begin(observation := next(observations))
        for i in range(count):
            if (following := next(observations, None)) is None and not (terminated[i] or self._successful):
                steps.skipped[_NO_RESULT + ", although it was rewarded" * bool(rewards[i])] += 1
                break
            observation = observation if following is None else following  # nothing is learned from a terminal one
            ends, judged = (terminated[i], truncated[i]), None if success is None else bool(success[i])
            steps.add(actions[i], observation, float(rewards[i]), ends, is_success=judged)
            if any(ends) and i + 1 < count:
                steps.skipped["they follow the end of their episode"] += count - i - 1
                break
        steps.cut("at a time-out")

    def _endings(self, episode: Episode, count: int) -> tuple[np.ndarray, np.ndarray]:
        terminated, truncated, limit = episode.terminated.copy(), episode.truncated.copy(), self._target.limit
        succeeded = episode.success is not None and episode.success[-1]
        terminated[:-1] &= ~np.logical_and.accumulate(terminated[::-1])[:0:-1]  # some mark the last few steps
        if succeeded and not (terminated.any() or truncated.any()):
            self.found["mark no ending but a success, and count as terminated"] += 1
            terminated[-1] = True
        elif not (terminated.any() or truncated.any()):
            self.found[f"mark no ending, and count as {'successes' if self._successful else 'timed out'}"] += 1
        elif terminated[-1] and count == limit and not (truncated[-1] or succeeded):
            self.found[f"are marked terminal at the limit of {limit} steps, and count as timed out"] += 1
            terminated[-1], truncated[-1] = False, True
        elif terminated[-1] and not (limit or truncated[-1] or succeeded):
            self.found["are marked terminal; if some only timed out, set env_kwargs.max_episode_steps"] += 1
        return terminated, truncated

    def _observation(self, row: dict[str, Any]) -> Any:
        parts = {}
        for key, space in self._inputs.items():
            values = [row[name] for name in self.columns[key]]
            if is_image(space):
                parts[key] = self._resized(values[0], key)
            else:
                parts[key] = np.concatenate([np.ravel(value) for value in values]).reshape(space.shape)
        parts |= {key: encoder(parts[key]) for key, encoder in self._encoders.items()}
        return parts if self._target.bare.keyed else parts["observation"]

    def _resized(self, pixels: np.ndarray, key: str) -> np.ndarray:
        """As a camera's message would be."""
        space = self._inputs[key]
        if pixels.shape == space.shape:
            return pixels
        pixels, first = np.moveaxis(pixels, int(np.argmin(pixels.shape)), -1), channel_axis(space) == 0
        (height, width, channels), shape = pixels.shape, (*space.shape[1:], space.shape[0]) if first else space.shape
        message = SimpleNamespace(height=height, width=width, is_bigendian=False, data=pixels.tobytes())
        message.encoding = "mono8" if channels == 1 else "rgb8"
        picture = images.picture(message, shape, self._resizes.get(key, "nearest"), (-math.inf, math.inf))
        return np.moveaxis(picture, -1, 0) if first else picture
