"""A deployed policy as a skill: each request is one episode, and is answered with how that went."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ros_offpolicy.core.errors import Interrupted
from ros_offpolicy.core.log import log
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.robot.actor import Actor, Unusable
from ros_offpolicy.robot.agents import Step
from ros_offpolicy.robot.deployment import Deployment
from ros_offpolicy.robot.marks import Amend
from ros_offpolicy.robot.recorder import Recorder
from ros_offpolicy.robot.safety import AN_ATTEMPT, Safety

_MARK = "a mark (ros-offpolicy control success, or failure)"


class Verdict(NamedTuple):
    success: bool
    reason: str


class Attempts(Deployment):
    """With `marked_by_hand`, an episode that runs out of time is answered only once a person has marked it."""

    def __init__(self, safety: Safety, marked_by_hand: bool) -> None:
        super().__init__(safety)
        self.store: Callable[[bytes], None] | None = None
        """Takes each record, if attempts are recorded."""
        self._marked_by_hand = marked_by_hand
        self._answer: Callable[[Verdict], None] | None = None
        self._recorder: Recorder | None = None
        self._cancelled = False
        self._count = self._holds = 0
        safety.idle = True

    def request(self, answer: Callable[[Verdict], None]) -> None:
        """On any thread. `answer` is called once, unless this raises ValueError."""
        safety = self._safety
        with safety.lock:
            if self._answer:
                raise ValueError("another attempt is under way")
            if (obstacle := safety.obstacle()) != AN_ATTEMPT or not (self.actor and self.policy):
                raise ValueError(f"it is waiting for {'a policy' if obstacle == AN_ATTEMPT else obstacle}")
            self._answer, self._cancelled, self._holds = answer, False, safety.holds
            safety.set_idle(False)

    def cancel(self) -> None:
        with self._safety.lock:
            if not self._answer:
                raise ValueError("no attempt is under way")
            self._cancelled = True
            self._safety.set_idle(True)
        self._safety.confirm()

    def run(self) -> None:
        safety = self._safety
        while True:
            with safety.lock:
                while not (safety.closing or self._answer):
                    safety.wait_for(safety.obstacle())
                    safety.lock.wait(0.1)
                if not self._answer:
                    log.info(f"stopped after {self._count} attempt{'s' * (self._count != 1)}")
                    return
                safety.wait_for("")
            try:
                with self.busy:
                    verdict = self._attempt(self.actor, self.policy) if self.actor and self.policy else self._held()
            except BaseException as error:
                safety.close()
                self._finish(Verdict(False, f"the node ends with an error: {error}"))
                raise
            self._finish(verdict)

    def _finish(self, verdict: Verdict) -> None:
        with self._safety.lock:
            self._safety.set_idle(True)
            answer, self._answer, self._count = self._answer, None, self._count + 1
        try:
            self._safety.confirm()
        except ValueError as error:
            verdict = Verdict(False, f"{verdict.reason}, but {error}")
        log.info(f"attempt {self._count}: {verdict.reason}")
        assert answer
        answer(verdict)

    def _attempt(self, actor: Actor, policy: Policy) -> Verdict:
        safety, played, last = self._safety, 0, b""
        self._recorder = recorder = self._recorder or Recorder(actor.agents.spaces, 1)
        helped = False
        actor.reset()
        try:
            while True:
                began = time.monotonic()
                (step,) = actor.act(policy)
                success, interrupted = bool(step.info.get("is_success")), step.info.get("interrupted")
                step = step._replace(truncated=step.truncated or (success and not step.terminated))
                self.steps, self.action, played = self.steps + 1, step.action, played + 1
                helped |= bool(step.info.get("override"))
                record = recorder.record(step, policy.version, now := time.monotonic(), now - began)
                last = last if interrupted else record
                if self.store:
                    self.store(record)
                if step.terminated or step.truncated:
                    break
        except (Interrupted, Unusable) as cause:
            if isinstance(cause, Unusable):
                safety.stop(str(cause))
            recorder.end_episode(0)
            return self._held(str(cause))
        with safety.lock:
            held, stops = safety.holds != self._holds, safety.stops
            verdict = self._held(str(interrupted)) if interrupted and step.truncated and held else None
            safety.set_idle(True)
        marks = self._offer_for_marks(recorder, last, record)
        after = f"after {played} steps" + ", with a person's help" * helped
        if verdict and not success:
            return verdict
        if self._marked_by_hand and last and not (step.terminated and step.info.get("by_person")):
            return self._wait_for_mark(marks, stops, after)
        return _judged(step, marks, after)

    def _offer_for_marks(self, recorder: Recorder, last: bytes, final: bytes) -> list[bool]:
        """The list gets each mark that is given from now on."""
        marks: list[bool] = []
        stored: Amend | None = recorder.amender(last, final, self.store) if last and self.store else None

        def amend(success: bool, more: float) -> None:
            marks.append(success)
            if stored:
                stored(success, more)

        if last:
            self._safety.marks.offer(amend)
        return marks

    def _wait_for_mark(self, marks: list[bool], stops: int, after: str) -> Verdict:
        safety = self._safety
        with safety.lock:
            while not marks:
                if self._cancelled or safety.closing or safety.stops != stops:
                    how = "cancelled" if self._cancelled else "stopped"
                    return Verdict(False, f"{how} before anybody had marked it, {after}")
                safety.wait_for(_MARK)
                safety.lock.wait(0.05)
        return _marked(marks[-1], after)

    def _held(self, cause: str = "") -> Verdict:
        held_by = self._safety.held_by if self._safety.holds != self._holds else ""
        return Verdict(False, f"stopped by {held_by or cause}" if held_by or not self._cancelled else "cancelled")


def _marked(success: bool, after: str) -> Verdict:
    return Verdict(success, f"marked as a {'success' if success else 'failure'}, {after}")


def _judged(step: Step, marks: list[bool], after: str) -> Verdict:
    info: dict[str, Any] = step.info
    if marks or (info.get("by_person") and step.terminated):
        return _marked(marks[-1] if marks else bool(info.get("is_success")), after)
    if info.get("is_success"):
        return Verdict(True, "its success held before anything was done" if info.get("trivial") else f"success {after}")
    if info.get("interrupted"):
        return Verdict(False, f"ended by {info['interrupted']}, {after}")
    return Verdict(False, f"{'its episode ended' if step.terminated else 'out of time'} without success, {after}")
