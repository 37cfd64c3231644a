"""The training thread's side of policies: number one, export it, and offer it to the robots."""

import math
import time
from pathlib import Path

from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.learner.policies.export import Exporter
from ros_offpolicy.learner.policies.versions import Version, Versions
from ros_offpolicy.learner.training import Training

_FILE_SECONDS = 2.0


class Publisher:
    def __init__(self, folder: Path, training: Training, versions: Versions) -> None:
        self._folder, self._training, self._versions = folder, training, versions
        self._exporter = Exporter(training.algorithm.actor, training.normalizer, training.spaces)
        self._number, self._updates, self._written_at = versions.stored_number, -1, -math.inf

    def publish_if_wanted(self) -> None:
        if self._versions.wanted and self._training.updates != self._updates and not self._versions.offers:
            self.publish()

    def publish(self, keep: bool = False) -> None:
        self._training.require_finite()
        self._number, self._updates = self._number + 1, self._training.updates
        model = self._exporter.export(self._number)
        self._versions.offers.append(Version(self._number, model, self._updates, keep))
        if keep or time.monotonic() - self._written_at >= _FILE_SECONDS:
            write_atomically(self._folder / "policy.onnx", model)
            self._written_at = time.monotonic()
