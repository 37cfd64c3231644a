"""The observations in replay. Consecutive steps share theirs, and stacked images share their parts."""

import math
from typing import Any

import numpy as np

from ros_offpolicy.core.spaces import Arrays, Spaces, channel_axis, is_image


class Pool:
    """Hands out the numbers below `size`, freed ones first, so that memory is touched only as far as it is needed."""

    def __init__(self, size: int) -> None:
        self.left = self._size = size
        self._users = np.zeros(size, np.int32)
        self._freed: list[int] = []

    def take(self) -> int:
        self.left -= 1
        number = self._freed.pop() if self._freed else self._size - self.left - 1
        self._users[number] = 1
        return number

    def share(self, number: int) -> int:
        self._users[number] += 1
        return number

    def give(self, number: int) -> bool:
        """Whether that was its last user."""
        self._users[number] -= 1
        if self._users[number]:
            return False
        self.left += 1
        self._freed.append(number)
        return True


class Frames:
    """Observations by number."""

    def __init__(self, spaces: Spaces, count: int) -> None:
        self.columns = {key: np.empty((count, *space.shape), space.dtype) for key, space in spaces.inputs.items()}
        self.pool = Pool(count)

    def has_room(self) -> bool:
        """For one more transition."""
        return self.pool.left >= 2

    def add(self, observations: Arrays, row: int, after: int | None = None) -> int:
        """`after` is the observation that came just before."""
        number = self.pool.take()
        for key, column in self.columns.items():
            column[number] = observations[key][row]
        return number

    def drop(self, number: int) -> None:
        self.pool.give(number)

    def take(self, numbers: np.ndarray) -> Arrays:
        return {key: column.take(numbers, axis=0) for key, column in self.columns.items()}


class StackedFrames(Frames):
    """For `frame_stack`. A part is shared only where its pixels are equal, so any image comes back as it was."""

    def __init__(self, space: Any, count: int, stack: int, parts: int) -> None:
        self._shape, self._stack, self._axis = space.shape, stack, channel_axis(space)
        shape = list(space.shape)
        shape[self._axis] //= stack
        self._images, self._image_pool = np.empty((parts, *shape), np.uint8), Pool(parts)
        self._parts, self.pool = np.zeros((count, stack), np.int32), Pool(count)

    def has_room(self) -> bool:
        return super().has_room() and self._image_pool.left >= 2 * self._stack

    def add(self, observations: Arrays, row: int, after: int | None = None) -> int:
        number = self.pool.take()
        parts = self._parts[number]
        for i, image in enumerate(np.split(observations["observation"][row], self._stack, self._axis)):
            likely = [*(self._parts[after, i + 1 : i + 2] if after is not None else ()), *parts[:i][-1:]]
            same = next((part for part in likely if np.array_equal(self._images[part], image)), None)
            parts[i] = self._image_pool.take() if same is None else self._image_pool.share(int(same))
            if same is None:
                self._images[parts[i]] = image
        return number

    def drop(self, number: int) -> None:
        if self.pool.give(number):
            for part in self._parts[number].tolist():
                self._image_pool.give(part)

    def take(self, numbers: np.ndarray) -> Arrays:
        parts = [self._images.take(column, axis=0) for column in self._parts[numbers].T]
        return {"observation": np.concatenate(parts, 1 if self._axis == 0 else -1)}


def shared_parts(spaces: Spaces, stack: int) -> int:
    """Into how many images each observation is split."""
    space = spaces.observation
    return stack if not spaces.keyed and is_image(space) and space.shape[channel_axis(space)] % stack == 0 else 1


def make_frames(spaces: Spaces, capacity: int, stack: int, room: float) -> Frames:
    """`room` is the memory that there is, over what `capacity` steps of unbroken episodes need."""
    if (stack := shared_parts(spaces, stack)) == 1:
        return Frames(spaces, int(capacity * min(2, room)) + 2)  # each unbroken stretch of steps needs one more
    parts = math.floor(capacity * min(2 * stack, room)) + 2 * stack
    return StackedFrames(spaces.observation, 2 * capacity + 2, stack, parts)
