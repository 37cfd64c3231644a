"""Imported steps, on their way through a robot's own recorder into a new run."""

import uuid
from typing import Any

import numpy as np

from ros_offpolicy.data.importing.job import Job
from ros_offpolicy.data.importing.new_run import BATCH_BYTES
from ros_offpolicy.data.importing.target import Target
from ros_offpolicy.robot.agents import Step
from ros_offpolicy.robot.recorder import Recorder


class Steps:
    """The latest step is held back, since its episode may turn out to end there."""

    def __init__(self, target: Target, job: Job) -> None:
        self._target, self._job = target, job
        self._recorder, self._tick = Recorder(target.spaces, 1), 1 / target.spaces.interface.get("rate", 1)
        self._session = uuid.uuid4().hex[:16]
        self._held: Step | None = None
        self._records: list[bytes] = []
        self._time, self._paid = 0.0, False

    def begin(self, observation: Any) -> None:
        self._target.playback.result, self._target.agents.between_episodes = (observation, {}), True
        self._target.agents.observe()

    def add(self, action: Any, observation: Any, reward: float, ends: tuple[bool, bool], **info: Any) -> None:
        self._release()
        self._target.playback.result = observation, reward, *ends, info
        (self._held,) = self._target.agents.step(np.asarray(action)[None])
        self._paid |= reward != 0
        if any(ends):
            self.cut("by terminating" if ends[0] else "at a time-out")

    def cut(self, reason: str, whole: bool = True) -> None:
        """Ends the episode under way. Only one that is `whole` can be a demonstration's success."""
        if step := self._held:
            if self._job.successful and whole:
                reward, info = step.reward + (not self._paid), step.info | {"is_success": True, "by_classifier": False}
                step = step._replace(reward=reward, terminated=True, truncated=False, info=info)
            self._held, self._paid = step._replace(truncated=step.truncated or not step.terminated), False
            self._job.endings[f"{reason}, so not in success" if self._job.successful and not whole else reason] += 1
            self._release()

    def flush(self) -> None:
        if self._records:
            self._job.run.add(self._target.robot, self._session, self._target.spaces, self._records)
        self._records = []

    def _release(self) -> None:
        if step := self._held:
            self._time += (seconds := self._tick * step.info.get("duration", 1))
            self._records.append(record := self._recorder.record(step, 0, self._time, seconds))
            self._held = None
            self._job.rewarded |= step.reward != 0
            if len(self._records) * len(record) > BATCH_BYTES:
                self.flush()
