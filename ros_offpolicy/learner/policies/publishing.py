"""The training thread's side of policies: number one, export it, and offer it to the robots."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.learner.policies.export import Exporter
from ros_offpolicy.learner.policies.versions import Version, Versions
from ros_offpolicy.learner.training import Training
from ros_offpolicy.robot.base import is_code

_FILE_SECONDS = 2.0


class Publisher:
    def __init__(self, folder: Path, training: Training, versions: Versions) -> None:
        self._folder, self._training, self._versions = folder, training, versions
        self._exporter = Exporter(training.acting())
        versions.as_file = as_file(training, self._exporter)
        self._number, self._updates, self._written_at = versions.stored_number, -1, -math.inf

    def publish_if_wanted(self, robots_rest: bool) -> None:
        """Sending and loading policies takes a tenth of two cores, which is wasted on robots that will not act yet."""
        if robots_rest and self._updates > 0:
            return
        if self._versions.wanted and self._training.updates != self._updates and not self._versions.offers:
            self.publish()

    def publish(self, keep: bool = False) -> None:
        self._training.require_finite()
        self._number, self._updates = self._number + 1, self._training.updates
        change = self._training.demonstrated_change
        model = self._exporter.export(self._number, self._training.is_pretrained(), change)
        self._versions.offers.append(Version(self._number, model, self._updates, keep))
        if keep or time.monotonic() - self._written_at >= _FILE_SECONDS:
            deployed = model if self._versions.proven else self._exporter.export(0, False, change)
            write_atomically(self._folder / "policy.onnx", self._versions.as_file(deployed))
            self._written_at = time.monotonic()


def as_file(training: Training, exporter: Exporter) -> Callable[[bytes], bytes]:
    """A file contains its ONNX base policy. Robots in training have that already, so they are not sent it."""
    spec = training.settings.base_policy
    if not spec or is_code(spec.source):
        return lambda model: model
    from ros_offpolicy.learner.policies.containing import Container

    base = training.load_base()
    if base.label != training.view.spaces.base:
        raise SettingsError(f"base_policy: the learner's {spec.source} is not the file that the robots have")
    return Container(base, training.view, exporter.export(0))
