"""The learner's loop: absorb what intake has stored, do the updates that are owed, publish, checkpoint."""

import contextlib
import time

from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.core.log import log
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.learner.intake.intake import Intake
from ros_offpolicy.learner.policies.export import Exporter
from ros_offpolicy.learner.policies.versions import Version
from ros_offpolicy.learner.run.steering import Steering
from ros_offpolicy.learner.storage.checkpoints import load_checkpoint, save_checkpoint
from ros_offpolicy.learner.storage.curves import Curves
from ros_offpolicy.learner.storage.journal import Journal
from ros_offpolicy.learner.timing import TimedUpdates
from ros_offpolicy.learner.training import Training, configure_torch

_FILE_SECONDS = 2.0


class LearningLoop:
    def __init__(self, intake: Intake, spaces: Spaces, steering: Steering, last_version: int) -> None:
        self._intake, self._steering, self._settings = intake, steering, intake.settings
        self._folder, self._pacing = intake.journal.path.parent, intake.pacing
        configure_torch(self._settings)
        self._training = training = Training(self._settings, spaces, load_checkpoint(self._folder))
        self._pacing.updates = training.updates
        log.info(training.describe())
        self._exporter = Exporter(training.model, training.normalizer, spaces)
        self._version, self._published_updates = last_version, -1
        self._updates = TimedUpdates(training, self._pacing)
        self._saved_at = self._written_at = time.monotonic()

    def run(self) -> None:
        """Learn until the run ends or is stopped. Either way, leave a checkpoint and the newest policy."""
        intake, steering, pacing, training = self._intake, self._steering, self._pacing, self._training
        if not self._rebuild_replay():
            return
        self._publish(write=True)
        with contextlib.closing(Curves(self._folder)) as curves:
            while not steering.stopping:
                steering.state = "paused" if steering.paused else "finishing" if intake.ending else "training"
                intake.news.clear()
                collected, owed = intake.collected, pacing.owed()  # read first, so that their transitions are absorbed
                while intake.arrivals:
                    arrival = intake.arrivals.popleft()
                    training.absorb(arrival)
                    curves.episodes(arrival, pacing.transitions)
                if steering.shares_changed:
                    steering.shares_changed = False
                    training.apply_shares()
                pacing.starved = owed > 0 and not training.batches.ready()
                if collected and (not owed or pacing.starved or intake.ending != "total_transitions"):
                    break
                if owed and not (pacing.starved or steering.paused):
                    self._updates.take(owed, robots_can_wait=intake.roster.all_can_wait)
                else:
                    intake.news.wait(0.1)
                now = time.monotonic()
                changed = training.updates != self._published_updates
                if steering.checkpoint_wanted or (now - self._saved_at >= self._settings.checkpoint_interval and owed):
                    self._checkpoint()
                elif intake.versions.wanted and changed and not intake.versions.offers:
                    write = now - self._written_at >= _FILE_SECONDS
                    self._publish(write)
                    if write:
                        curves.training(training.model, pacing)
            curves.training(training.model, pacing)
        self._checkpoint()

    def _rebuild_replay(self) -> bool:
        self._training.load_demonstrations()
        with contextlib.closing(Journal(self._intake.journal.path)) as journal:
            for arrival in journal.read(self._intake.resumed_until):
                self._training.absorb(arrival)
                if self._steering.stopping:
                    return False
        if self._intake.resumed_until:
            log.info(
                f"resumed at {self._training.updates} updates, with {len(self._training.replay)} transitions in replay"
            )
        return True

    def _publish(self, write: bool, keep: bool = False) -> None:
        self._training.require_finite()
        self._version += 1
        self._published_updates = self._training.updates
        model = self._exporter.export(self._version)
        self._intake.versions.offers.append(Version(self._version, model, self._training.updates, keep))
        if write:
            write_atomically(self._folder / "policy.onnx", model)
            self._written_at = time.monotonic()

    def _checkpoint(self) -> None:
        self._steering.checkpoint_wanted = False
        self._training.require_finite()
        save_checkpoint(self._folder, self._training.state())
        self._publish(write=True, keep=True)
        self._saved_at = time.monotonic()
