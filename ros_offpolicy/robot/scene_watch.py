"""Noticing that a camera no longer sees what the policy or the classifier was trained on."""

import base64
from collections.abc import Callable, Sequence

import numpy as np

from ros_offpolicy.core import wire
from ros_offpolicy.core.scene import Sample, Scene, changes, in_words, thumbnail
from ros_offpolicy.core.spaces import Arrays

_FROZEN = "is frozen, since its picture stays the same while the robot moves"
_STEPS_BETWEEN_LOOKS = 15
"""Within an episode. A look takes about a millisecond for each camera."""
_LOOKS_TO_BE_SURE = 3
"""A hand may pass in front of a camera."""
_STEADY_STEPS = 4
"""A number shows motion once it has gone one way so often. A velocity or an action may jump while all is still."""


class Still:
    """A camera's frame, and how the observation's numbers have gone since it last changed."""

    def __init__(self, frame: np.ndarray, numbers: np.ndarray) -> None:
        self.frame, self._numbers = frame, numbers
        self._way, self._steps = np.zeros((2, len(numbers)))

    def moved(self, numbers: np.ndarray) -> np.ndarray:
        step, self._numbers = numbers - self._numbers, numbers
        onward = step * self._way >= 0
        self._way, self._steps = onward * self._way + step, onward * self._steps + (step != 0)
        return self._way * (self._steps >= _STEADY_STEPS)


class SceneWatch:
    """For one agent. `live_frames` gives each camera's newest frame on any thread, if the robot can."""

    def __init__(self, live_frames: Callable[[], Arrays] | None) -> None:
        self._live_frames = live_frames
        self._accepted: list[Scene] = []
        self._alarm: tuple[Scene, Sample, dict[str, str]] | None = None
        self._still: dict[str, Still] = {}
        self._may_be_still: set[str] = set()
        self._working: set[str] = set()
        """The cameras whose frames have changed since this episode's start."""
        self._steps = self._doubts = 0

    def look(self, trained: Sequence[Sequence[Scene]], sample: Sample, moment: str) -> str:
        """What has changed, in words. `moment` is `start`, `step` or `success`, and `trained` is of each file."""
        self._steps += 1
        due = moment != "step" or self._steps % _STEPS_BETWEEN_LOOKS == 0
        scene, found = trained[0][-1], dict[str, str]()
        for scenes in trained if due else ():
            if found := changes([*scenes, *self._accepted], sample, moment == "start"):
                scene = scenes[-1]
                break
        self._doubts = (self._doubts + 1) * bool(found) if due else self._doubts
        sure = moment != "step" or self._doubts >= _LOOKS_TO_BE_SURE
        found = found if found and sure else self._frozen(scene, sample, moment == "start")
        self._alarm = (scene, sample, found) if found else None
        if found:
            self._still, self._doubts = {}, 0
        return in_words(found)

    def accept(self) -> None:
        """Take what the cameras see now for a start that is right."""
        if not (alarm := self._alarm):
            raise ValueError("no camera's view has changed")
        scene, sample, found = alarm
        self._may_be_still |= {name for name, change in found.items() if change == _FROZEN}
        self._accepted.append(scene.moved_to(self._now(sample), found))
        self._alarm = None

    def views(self) -> list[wire.ChangedView]:
        """Then and now, for a person who puts a camera back."""
        if not (alarm := self._alarm):
            return []
        scene, sample, found = alarm
        still = scene.changes(now := self._now(sample), starting=True)
        return [
            wire.ChangedView(
                camera=name,
                change=still.get(name, change if change == _FROZEN else "looks right again"),
                width=scene.cameras[name].picture.shape[1],
                then=_text(scene.cameras[name].picture),
                now=_text(thumbnail(now.frames[name])),
            )
            for name, change in found.items()
        ]

    def _now(self, sample: Sample) -> Sample:
        return sample._replace(frames=sample.frames | self._live_frames()) if self._live_frames else sample

    def _frozen(self, scene: Scene, sample: Sample, starting: bool) -> dict[str, str]:
        found: dict[str, str] = {}
        if starting:
            self._working.clear()
        for name in sorted((sample.frames.keys() & scene.unseen.keys()) - self._may_be_still):
            frame, still = sample.frames[name], self._still.get(name)
            if not still or not np.array_equal(frame, still.frame):
                self._still[name] = Still(frame, sample.numbers)
                if still and not starting:
                    self._working.add(name)
            elif scene.is_frozen(name, still.moved(sample.numbers), sample):
                found |= {} if name in self._working and _is_plain(frame) else {name: _FROZEN}
        return found


def _is_plain(frame: np.ndarray) -> bool:
    """Most pixels equal their neighbours, as only a simulator's do. Such a picture may show nothing of a motion."""
    return bool(np.mean(frame[:, 1:] == frame[:, :-1]) > 0.8)


def _text(picture: np.ndarray) -> str:
    return base64.b64encode(picture.astype(np.uint8).tobytes()).decode()
