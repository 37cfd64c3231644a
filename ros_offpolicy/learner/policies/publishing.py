"""The training thread's side of policies: number one, export it, and offer it to the robots."""

from collections.abc import Callable

import onnx

from ros_offpolicy.core import held_encoders
from ros_offpolicy.learner.policies.export import Exporter, base_alone
from ros_offpolicy.learner.policies.versions import Version, Versions
from ros_offpolicy.learner.training import Training
from ros_offpolicy.robot.base import is_file


class Publisher:
    def __init__(self, training: Training, versions: Versions) -> None:
        self._training, self._versions = training, versions
        self._exporter, self._prepared = Exporter(training.acting()), False
        versions.as_file = as_file(training, self._exporter)
        self._number, self._updates = versions.stored_number, -1

    def publish_if_wanted(self, robots_rest: bool) -> None:
        """Sending and loading policies takes a tenth of two cores, which is wasted on robots that will not act yet."""
        if robots_rest and self._updates > 0:
            return
        if self._versions.wanted and self._training.updates != self._updates and not self._versions.offers:
            self.publish()

    def publish(self, keep: bool = False) -> None:
        self._training.require_finite()
        self._number, self._updates = self._number + 1, self._training.updates
        training, alone = self._training, self._training.settings.base_policy and not self._training.is_pretrained()
        known = training.demonstrated_change, training.scenes
        if training.settings.base_policy and not (alone or self._prepared):  # which decides what the network takes
            self._exporter, self._prepared = Exporter(training.acting()), True
        model = (
            base_alone(training.view, self._number, *known) if alone else self._exporter.export(self._number, *known)
        )
        if training.settings.base_policy and not self._versions.base:
            self._versions.base = base_alone(training.view, 0, *known)
        self._versions.offers.append(Version(self._number, model, self._updates, keep))


def as_file(training: Training, exporter: Exporter) -> Callable[[bytes], bytes]:
    """A file contains its encoders and a plain ONNX base policy. Robots in training have those already."""
    onnx.helper.set_model_props(encoders := onnx.ModelProto(), held_encoders.as_metadata(training.settings))
    with_base, more = _with_base(training, exporter), encoders.SerializeToString()
    return lambda model: with_base(model) + more  # protocol buffers merge when they are joined


def _with_base(training: Training, exporter: Exporter) -> Callable[[bytes], bytes]:
    spec = training.settings.base_policy
    if not (spec and is_file(spec.source)):
        return lambda model: model
    from ros_offpolicy.learner.policies.containing import container

    return container(spec, training.view, exporter.export(0))
