"""The learner's loop: absorb what intake has stored, do the updates that are owed, publish, checkpoint."""

import contextlib
import time
from pathlib import Path

from ros_offpolicy.core.log import log
from ros_offpolicy.learner.checkpoints import save_checkpoint
from ros_offpolicy.learner.curves import Curves
from ros_offpolicy.learner.intake.intake import Inbox
from ros_offpolicy.learner.observers import Observers
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.policies.publishing import Publisher
from ros_offpolicy.learner.run.ending import Ending
from ros_offpolicy.learner.run.steering import Steering
from ros_offpolicy.learner.timing import TimedUpdates
from ros_offpolicy.learner.training import Training

_REPORT_SECONDS, _PRETRAINING_SECONDS, _EDITS_SECONDS = 2.0, 3.0, 1.0


class LearningLoop:
    def __init__(
        self,
        folder: Path,
        training: Training,
        publisher: Publisher,
        inbox: Inbox,
        pacing: Pacing,
        ending: Ending,
        steering: Steering,
        observers: Observers,
    ) -> None:
        self._folder, self._training, self._publisher, self._inbox = folder, training, publisher, inbox
        self._pacing, self._ending, self._steering, self._observers = pacing, ending, steering, observers
        pacing.updates = self._reported_updates = training.updates
        self._updates = TimedUpdates(training, pacing)
        self._saved_at = self._reported_at = self._looked_at = time.monotonic()

    def run(self) -> None:
        """Learn until the run ends or is stopped. Either way, leave a checkpoint and the newest policy."""
        inbox, pacing, training = self._inbox, self._pacing, self._training
        ending, steering = self._ending, self._steering
        log.info(training.describe())
        if not (self._rebuild_replay() and self._pretrain()):
            return
        if inbox.resumed_until:
            log.info(f"resumed at {training.updates} updates, with {len(training.replay)} transitions in replay")
        self._publisher.publish()
        with contextlib.closing(Curves(self._folder)) as curves:
            while not steering.stopping:
                steering.state = "paused" if steering.paused else "finishing" if ending.reason else "training"
                inbox.news.clear()
                collected, owed = ending.collected, pacing.owed()  # read first, so that their transitions are absorbed
                self._follow_edits()
                for arrival in inbox.take():
                    training.absorb(arrival)
                if not ending.reason and training.prepare_with_base(pacing.learning_starts) and self._pretrain():
                    self._publisher.publish()
                if steering.shares_changed:
                    steering.shares_changed = False
                    training.adder.apply_shares()
                pacing.starved = owed > 0 and not (training.batches.ready() and training.is_pretrained())
                if collected and (not owed or pacing.starved or ending.reason != "total_transitions"):
                    break
                if owed and not (pacing.starved or steering.paused):
                    self._updates.take(owed, pacing.robots_can_wait)
                else:
                    inbox.news.wait(0.1)
                now = time.monotonic()
                due = owed and now - self._saved_at >= training.settings.checkpoint_interval
                if due or steering.checkpoint_wanted:
                    self._checkpoint()
                self._publisher.publish_if_wanted(pacing.robots_rest())
                if now - self._reported_at >= _REPORT_SECONDS:
                    self._report(curves)
                self._observers.deliver()
            self._report(curves)
        self._checkpoint()

    def _rebuild_replay(self) -> bool:
        training = self._training
        training.load_demonstrations()
        for arrival in self._inbox.earlier():
            training.absorb(arrival)
            training.prepare_with_base(self._pacing.learning_starts)
            if self._steering.stopping:
                return False
        return True

    def _follow_edits(self) -> None:
        if time.monotonic() - self._looked_at >= _EDITS_SECONDS:
            if episodes := self._inbox.corrected():
                self._training.correct(episodes)
                log.info(f"took up the edits of episodes; replay holds {len(self._training.replay)} transitions")
            self._looked_at = time.monotonic()

    def _pretrain(self) -> bool:
        """No robot has a learned policy yet, so a stop loses nothing but this."""
        training, told_at = self._training, time.monotonic()
        while not (self._steering.stopping or self._ending.reason) and training.pretrain():
            wanted = training.settings.pretrain_updates
            if time.monotonic() - told_at > _PRETRAINING_SECONDS or training.pretrained == wanted:
                told_at = time.monotonic()
                if not training.pretrained and training.vision:
                    done, loss = training.vision.pretrained, training.metrics["forecast_loss"]
                    total = done + training.vision.pretraining_left(wanted)
                    log.info(f"pretrained the cameras' encoder for {done} of {total} updates; its loss is {loss:.2g}")
                    continue
                loss = training.metrics.get("imitation_loss", 0)
                log.info(f"pretrained for {training.pretrained} of {wanted} updates; imitation's loss is {loss:.2g}")
        return not self._steering.stopping

    def _report(self, curves: Curves) -> None:
        self._reported_at, pacing = time.monotonic(), self._pacing
        while self._inbox.points:
            curves.add(*self._inbox.points.popleft())
        if self._reported_updates != pacing.updates:
            self._reported_updates = pacing.updates
            metrics = {name: float(value) for name, value in self._training.metrics.items()}
            metrics |= {"n_updates": pacing.updates, "updates_owed": pacing.owed()}
            curves.add(metrics, pacing.transitions)
            self._observers.tell("on_update", metrics | {"transitions": pacing.transitions})

    def _checkpoint(self) -> None:
        self._steering.checkpoint_wanted = False
        self._training.require_finite()
        self._training.remember_scenes(str(self._folder))
        save_checkpoint(self._folder, self._training.state())
        self._publisher.publish(keep=True)
        self._saved_at = time.monotonic()
